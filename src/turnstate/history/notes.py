"""What history keeps beside its messages: the summary, and where each budget's window starts."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from turnstate.format.codec import decode, encode, encode_unchecked

SUMMARY = "summary"
STARTS = "starts"
PROVIDED = "provided"  # starts in the list that a ChatHistoryProvider was given
NAMES = (SUMMARY, STARTS, PROVIDED)
BUDGETS_KEPT = 4


class Summary(NamedTuple):
    text: str
    covers: int  # it stands for the messages before this position
    made_at: int  # the length of the history then
    waits: bool = False  # it came during a tool loop with signed thinking, and shows after it
    earlier: "Summary | None" = None  # what shows meanwhile

    @classmethod
    def load(cls, raw: bytes | None) -> "Summary | None":
        if raw is None:
            return None
        text, covers, made_at, waits, earlier = decode(raw)
        return cls(text, covers, made_at, waits, cls.load(earlier))

    def dump(self) -> bytes:
        return encode([*self[:-1], self.earlier and self.earlier.dump()], "summary")


class Start(NamedTuple):
    """Where one budget's window starts."""

    budget: str
    position: int
    covered: int  # `covers` of the summary that this window shows, or 0
    moved_at: int  # the length of the history when it last moved
    stale: int  # thinking before this position is left out
    # The exchanges from `position` to `checked` need no repair, and with the `lead` system
    # messages and the summary they come to `tokens`. So later windows examine only what is new.
    lead: int = 0
    checked: int | None = None
    tokens: int = 0
    signed: bool = False  # whether they hold signed thinking


class Starts(NamedTuple):
    recent: list[Start]  # the budget used last comes first
    first_move: int | None = None  # the length of the history when a window was first trimmed
    stale: int = 0  # thinking before this position is left out under every budget

    @classmethod
    def load(cls, raw: bytes | None) -> "Starts":
        if raw is None:
            return cls([])
        recent, first_move, stale = decode(raw)
        return cls(list(map(Start._make, recent)), first_move, stale)

    def dump(self) -> bytes:
        return encode_unchecked([list(map(list, self.recent)), self.first_move, self.stale])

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
        if position <= self.stale:
            return self
        recent = [start._replace(checked=None) for start in self.recent]
        return Starts(recent, self.first_move, position)


class UsedStart:
    """One budget's start, updated within the note's own lists.

    It does what `Starts.of` and `Starts.using` do, which would cost a tenth of a small window.
    """

    __slots__ = ("_note", "last")

    def __init__(self, raw: bytes | None, budget: str) -> None:
        self._note: Any = [[], None, 0] if raw is None else decode(raw)
        self.last: Start | None = None
        for fields in self._note[0]:
            if fields[0] == budget:
                self.last = tuple.__new__(Start, fields)
                self._note[0].remove(fields)
                break

    def dump(self, position: int, moved_at: int, checked: int, tokens: int, signed: bool) -> bytes:
        """The note, with these fields of `last` replaced and its budget first."""
        assert self.last is not None
        budget, was_at, covered, _, stale, lead, _, _, _ = self.last
        others, first_move, stale_for_all = self._note
        if first_move is None and position != was_at:
            first_move = moved_at
        start = [budget, position, covered, moved_at, stale, lead, checked, tokens, signed]
        return encode_unchecked([[start, *others], first_move, stale_for_all])


def after_removal(notes: Mapping[str, bytes], first: int, length: int) -> dict[str, bytes]:
    """The notes that stay valid once messages were removed or changed.

    `first` is the lowest position touched, and `length` is how many messages are left. Notes of
    other names are passed on.
    """
    kept = {name: raw for name, raw in notes.items() if name not in NAMES}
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
            start if (start.checked or 0) < length else start._replace(checked=None)
            for start in starts.recent
            if start.position < length and start.moved_at <= length and start.stale <= length
        ]
        undone = starts.first_move is None or starts.first_move > length
        starts = Starts(recent, None if undone else starts.first_move, min(starts.stale, length))
    if starts != Starts([]):
        kept[STARTS] = starts.dump()
    return kept
