"""What history keeps beside its messages: the summary, and what each budget's window holds.

A note is a list. Fields may be added at its end, and those that are not known are ignored.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from turnstate.format.codec import decode, encode, encode_unchecked
from turnstate.format.shapes import checked, misshapen
from turnstate.history import note_shapes

SUMMARY = "summary"
STARTS = "starts"
PROVIDED = "provided"  # starts in the list that a ChatHistoryProvider was given
LANDMARKS = "landmarks"
DERIVED = "derived/"  # and a name: how many messages a value was worked out from, and the value
NAMES = (SUMMARY, STARTS, PROVIDED, LANDMARKS)
BUDGETS_KEPT = 4
_SHAPES = {
    SUMMARY: note_shapes.Summary,
    STARTS: note_shapes.Starts,
    LANDMARKS: note_shapes.Landmarks,
    PROVIDED: note_shapes.Provided,
}


def fields_of(name: str, raw: bytes) -> Any:
    """The note of that name as it is stored, or `CorruptRecord`."""
    shape = note_shapes.Derived if name.startswith(DERIVED) else _SHAPES.get(name, Any)
    return checked(decode(raw), shape, "A note on the history")


class Summary(NamedTuple):
    text: str
    covers: int  # it stands for the messages before this position
    made_at: int  # the length of the history then
    waits: bool = False  # it came during a tool loop with signed thinking, and shows after it
    earlier: "Summary | None" = None  # what shows meanwhile
    asked: int | None = None  # if it ends within an exchange: the user's message, which stays

    @classmethod
    def load(cls, raw: bytes | None) -> "Summary | None":
        if raw is None:
            return None
        text, covers, made_at, waits, earlier, *added = fields_of(SUMMARY, raw)
        try:
            return cls(text, covers, made_at, waits, cls.load(earlier), *added[:1])
        except RecursionError:
            raise misshapen("A summary") from None

    def dump(self) -> bytes:
        fields = [*self[:4], self.earlier and self.earlier.dump()]
        return encode(fields if self.asked is None else [*fields, self.asked], "summary")


class Start(NamedTuple):
    """Where one budget's window starts, and how it is shortened from there."""

    budget: str
    position: int
    covered: int  # `covers` of the summary that this window shows, or 0
    moved_at: int  # the length of the history when it last moved
    stale: int  # thinking before this position is left out
    gaps: Sequence[Sequence[int]] = ()  # the starts and stops of the steps that are left out
    cuts: Sequence[Sequence[Any]] = ()  # a block's position, and then its `Cut`
    owed: int = 0  # becomes `stale` once the tool loop that needs that thinking has ended
    seen: int = 0  # about how long the history was, which says how much to read at once
    dialect: str = ""  # the format that its messages have shown

    @classmethod
    def of(cls, fields: list[Any]) -> "Start":
        return cls(*fields[:5], *fields[9 : len(cls._fields) + 4])

    def fields(self) -> list[Any]:
        # Stored format 1 has four fields here, which only served to save work.
        return [*self[:5], 0, None, 0, False, list(self.gaps), list(self.cuts), *self[7:]]


class Starts(NamedTuple):
    recent: list[Start]  # the budget used last comes first
    first_move: int | None = None  # the length of the history when a window was first trimmed
    stale: int = 0  # thinking before this position is left out under every budget

    @classmethod
    def load(cls, raw: bytes | None) -> "Starts":
        if raw is None:
            return cls([])
        recent, first_move, stale, *_ = fields_of(STARTS, raw)
        return cls(list(map(Start.of, recent)), first_move, stale)

    def dump(self) -> bytes:
        return encode_unchecked([list(map(Start.fields, self.recent)), self.first_move, self.stale])

    def of(self, budget: str) -> Start | None:
        for start in self.recent:
            if start.budget == budget:
                return start
        return None

    def using(self, start: Start, first_move: int | None) -> "Starts":
        others = [other for other in self.recent if other.budget != start.budget]
        return Starts([start, *others][:BUDGETS_KEPT], first_move, self.stale)

    def joined(self, at_fork: "Starts", branch: "Starts") -> "Starts":
        """With the starts that a branch has set since the fork."""
        moves = [move for move in (self.first_move, branch.first_move) if move is not None]
        starts = self.with_stale(branch.stale)
        for start in reversed(branch.recent):
            if start not in at_fork.recent or start == branch.recent[0]:
                starts = starts.using(start, min(moves, default=None))
        return starts

    def with_stale(self, position: int) -> "Starts":
        """With the thinking before `position` left out under every budget."""
        return self._replace(stale=max(self.stale, position))


class Landmarks(NamedTuple):
    """What windows need from before their start. It holds none of the messages' words."""

    in_force: list[tuple[int, str]]  # a position, and what a later one must have to replace it
    unsearched: int  # those before this position are not listed yet
    calls: dict[tuple[int, int], int | None]  # where each result that came late was asked for

    @classmethod
    def load(cls, raw: bytes | None, length: int) -> "Landmarks":
        if raw is None:
            return cls([], length, {})
        in_force, unsearched, calls, *_ = fields_of(LANDMARKS, raw)
        found = {(position, nth): call for position, nth, call, *_ in calls}
        return cls([(position, key) for position, key, *_ in in_force], unsearched, found)

    def dump(self) -> bytes:
        calls = [[*stray, call] for stray, call in self.calls.items()]
        return encode_unchecked([list(map(list, self.in_force)), self.unsearched, calls])

    def before(self, length: int) -> "Landmarks":
        return Landmarks(
            [each for each in self.in_force if each[0] < length],
            min(self.unsearched, length),
            {stray: call for stray, call in self.calls.items() if stray[0] < length},
        )


def require_sound(name: str, raw: bytes) -> None:
    if name == SUMMARY:
        Summary.load(raw)
    else:
        fields_of(name, raw)


def after_removal(notes: Mapping[str, bytes], first: int, length: int) -> dict[str, bytes]:
    """The notes that stay valid once messages were removed or changed.

    `first` is the lowest position touched, and `length` is how many messages are left. Notes of
    other names are passed on.
    """
    kept = {
        name: raw
        for name, raw in notes.items()
        if name not in NAMES and not (name.startswith(DERIVED) and fields_of(name, raw)[0] > first)
    }
    if length == 0:
        return kept

    stored = Summary.load(notes.get(SUMMARY))
    summary = stored
    while summary and summary.covers > first:
        summary = summary.earlier
    if summary:
        made_at = min(summary.made_at, length)
        kept[SUMMARY] = summary._replace(made_at=made_at).dump()

    starts = Starts.load(notes.get(STARTS))
    if first < length or summary is not stored:
        # What came before the remaining messages has changed, so their thinking no longer holds.
        starts = Starts([], None, length)
    else:
        recent = [
            start._replace(
                cuts=[cut for cut in start.cuts if cut[0] < length], owed=min(start.owed, length)
            )
            for start in starts.recent
            if max(start.position + 1, start.moved_at, start.stale) <= length
            and all(stop < length for _, stop in start.gaps)
        ]
        undone = starts.first_move is None or starts.first_move > length
        starts = Starts(recent, None if undone else starts.first_move, min(starts.stale, length))
    if starts != Starts([]):
        kept[STARTS] = starts.dump()
    if LANDMARKS in notes and first >= length:
        kept[LANDMARKS] = Landmarks.load(notes[LANDMARKS], length).before(length).dump()
    return kept
