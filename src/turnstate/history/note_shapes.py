"""The fields of each note on a history as it is stored, for `format.shapes` to check."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple


class Summary(NamedTuple):
    text: str
    covers: int
    made_at: int
    waits: bool
    earlier: bytes | None
    asked: int | None = None


class Cut(NamedTuple):
    position: int
    characters: int
    media: int
    said: int | None = None


class Start(NamedTuple):
    budget: str
    position: int
    covered: int
    moved_at: int
    stale: int
    unused_1: Any = None
    unused_2: Any = None
    unused_3: Any = None
    unused_4: Any = None
    gaps: Sequence[tuple[int, int]] = ()
    cuts: Sequence[Cut] = ()
    owed: int = 0
    seen: int = 0
    dialect: str = ""


class Starts(NamedTuple):
    recent: list[Start]
    first_move: int | None
    stale: int


class InForce(NamedTuple):
    position: int
    key: str


class LateResult(NamedTuple):
    position: int
    nth: int
    call: int | None


class Landmarks(NamedTuple):
    in_force: list[InForce]
    unsearched: int
    calls: list[Annotated[LateResult, lambda late: (late[2] or 0) <= late[0]]]


class Provided(NamedTuple):
    length: int
    checksum: int
    starts: bytes


class Derived(NamedTuple):
    covers: int
    value: Any
