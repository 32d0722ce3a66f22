"""`Item`: one piece of pending work, and the keys that it is stored under."""

import secrets
import struct
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple

from turnstate.format import layout, records
from turnstate.format.shapes import Id, Time

ItemKind = Literal["message", "timer", "question", "answer", "timeout", "reply", "turn", "gone"]
"""A "turn" has recorded steps or saved. What is "gone" was withdrawn, and leaves only its id."""

NEVER = 2**63 - 1

_MOST_STEPS = 2**20  # far beyond any turn, since each is a commit
_TIMED = struct.Struct(">cQQ").pack


def new_id() -> str:
    return secrets.token_hex(16)


def identity(user: str | None, id: str, kind: ItemKind = "message") -> bytes:
    """A question is found without knowing whose it is."""
    return layout.digest(f"?{id}") if kind == "question" else layout.turn_id_key(user, id)[1:]


def key_prefix(key: str) -> bytes:
    """Of the index entries of everybody's timers and questions with this key."""
    return layout.BY_KEY + layout.digest(key)


def key_entry(user: str | None, key: str) -> bytes:
    return key_prefix(key) + layout.digest(user or "")


class Item(NamedTuple):
    """Times are microseconds, and zero is none."""

    kind: ItemKind
    id: Id
    user: Id | None
    time: Time
    body: bytes | None = b""
    """Its payload and question. `None` if they are long, and in a cell of their own."""
    due: int = 0
    """When it fires; or, in the queue, when it is next tried."""
    key: Id | None = None
    who: Sequence[Id] = ()
    by: Id | None = None
    has_own_id: bool = False
    """Whether its sender chose the id, and so may send it again."""
    trace: str | None = None
    """The `traceparent` of the span that made it."""
    number: int = 0
    """Its place in the order of acceptance."""
    is_queued: bool = False
    is_parked: bool = False
    expires: int = 0
    has_begun: bool = False
    attempts: int = 0
    error: str | None = None
    steps: Annotated[int, _MOST_STEPS.__ge__] = 0
    claim: bytes = b""
    """Random, while a try is under way. One that outlasts its lease died with its process."""
    deaths: int = 0
    is_alone: bool = False
    """Whether the last try had no other survivor of deaths beside it."""
    interruptions: int = 0
    is_interruptible: bool = False
    batch: Sequence[int] | None = None
    """The numbers of the messages merged into its turn, once those must stay the same."""
    lead: int = 0
    """For a parked message of such a batch, the number of the first."""
    overtaken: bytes = b""
    """The last claim that was taken for a death. Its worker may yet say otherwise."""

    @classmethod
    def of(cls, fields: list[Any]) -> "Item":
        return cls(*fields[: len(cls._fields)])

    @property
    def identity(self) -> bytes:
        return identity(self.user, self.id, self.kind)

    @property
    def cell(self) -> bytes:
        if self.is_queued:
            return layout.numbered_key(layout.QUEUE, self.number)
        if self.due and not self.is_parked:
            return _TIMED(layout.SCHEDULE, self.due, self.number)
        return _TIMED(layout.SHELF, self.expires or NEVER, self.number)

    @property
    def can_be_cancelled(self) -> bool:
        is_waiting = self.kind == "timer" and not (self.has_begun or self.is_parked)
        return self.key is not None and (is_waiting or self.kind == "question")

    def entries(self) -> list[bytes]:
        """The keys of the entries that lead to its cell."""
        by_id = [layout.BY_ID + self.identity]
        return [*by_id, key_entry(self.user, self.key or "")] if self.can_be_cancelled else by_id

    def step_keys(self) -> list[bytes]:
        return [self.step_key(number) for number in range(self.steps)]

    def step_key(self, number: int) -> bytes:
        return layout.STEP + self.identity + number.to_bytes(4)

    def people(self) -> set[str]:
        """All whose erasure changes it."""
        return {name for name in (self.user, self.by, *self.who) if name is not None}

    def has_expired(self, now: int) -> bool:
        return 0 < self.expires <= now


class Body(NamedTuple):
    """Encoded values."""

    payload: bytes | None = None
    question: bytes | None = None


def unpack_body(packed: bytes) -> Body:
    return Body(*records.unpacked(packed, Body, "A stored payload")[:2]) if packed else Body()


class StepRecord(NamedTuple):
    name: str
    arguments: bytes
    """Their digest."""
    result: bytes | None
    """`None` if it could not be stored."""
