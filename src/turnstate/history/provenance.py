"""`Provenance`: notices the messages that a turn adds and that are not its own words.

Frameworks compact a history by clearing it and adding some of it again, beside a summary.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterable

from turnstate.format.codec import decode
from turnstate.format.records import Byline
from turnstate.format.view import View
from turnstate.history import formats
from turnstate.history.formats.format import Reading
from turnstate.history.timeline import HistoryDelta

_OWN = -1  # stands for the number of a message that the turn added and removed before any commit
_may_sum_up = re.compile(b"compaction").search

_Pool = list[tuple[int, Hashable]]
"""Messages that can be repeated, the oldest first, each as its number and its likeness."""


class Provenance:
    def __init__(self) -> None:
        self.seen: dict[int, bytes] = {}
        """The stored messages that the turn has read, by number. It can repeat no others."""
        self.summaries: set[bytes] = set()
        """Added messages that an adapter knows to sum up those before them."""

    def bylines(self, view: View, delta: HistoryDelta) -> list[Byline]:
        removed = self._removed(view, delta.kept)
        if not (removed or self.summaries or any(map(_may_sum_up, delta.added))):
            return []
        likenesses = {number: likeness_of(raw) for number, raw in removed.items()}
        own: _Pool = []
        for kept, dropped in filter(lambda each: each[1], delta.dropped):
            pool = [(number, likenesses[number]) for number in self._removed(view, kept)] + own
            again = _repeats(some := list(map(likeness_of, dropped)), pool)
            own += [(_OWN, likeness) for n, likeness in enumerate(some) if n not in again]
        repeats = _repeats(map(likeness_of, delta.added), [*likenesses.items(), *own])

        readings = [formats.read(decode(raw)) for raw in delta.added]
        summaries = {n for n, reading in enumerate(readings) if _sums_up(reading)}
        summaries |= {n for n, raw in enumerate(delta.added) if raw in self.summaries}
        first, left_out = min([view.gaps.number(0), *removed]), removed.keys() - repeats.values()
        last, found = max([*repeats, *summaries], default=0), []
        for offset, reading in enumerate(readings):
            if (number := repeats.get(offset, _OWN)) != _OWN:
                found.append(Byline(offset, number, number + 1, False))
            elif offset in summaries:
                found.append(Byline(offset, first, view.head.end, True))
            elif left_out and offset not in repeats and (offset < last or reading.role == "system"):
                # It stands where messages stood that did not come back.
                found.append(Byline(offset, min(left_out), max(left_out) + 1, True))
        return found

    def saved(self, bylines: Iterable[Byline]) -> None:
        for byline in bylines:
            if not byline.is_summary:
                self.seen.pop(byline.first, None)

    def _removed(self, view: View, kept: int) -> dict[int, bytes]:
        if kept == view.head.end:
            return {}
        seen, gaps = self.seen.copy(), view.gaps
        numbers = sorted(seen)
        cut = bisect_left(numbers, gaps.number(kept))
        return {number: seen[number] for number in gaps.among(numbers[:cut]) + numbers[cut:]}


def _sums_up(reading: Reading) -> bool:
    return any(part.kind == "summary" for part in reading.parts)


def likeness_of(raw: bytes) -> Hashable:
    """A provider hands back the words that it was sent, but with other ids and in other parts."""
    reading = formats.read(decode(raw))
    text = "".join(part.text for part in reading.parts if part.kind == "text")
    if _sums_up(reading) or not (text or reading.role == "user"):
        return raw
    return reading.role, text, *((p.kind, p.text) for p in reading.parts if p.kind != "text")


def _repeats(added: Iterable[Hashable], pool: _Pool) -> dict[int, int]:
    """For each added message that is in the pool, its number there. Equal ones pair in order."""
    numbers, offsets = defaultdict(list), defaultdict(list)
    for number, likeness in pool:
        numbers[likeness].append(number)
    for offset, likeness in enumerate(added):
        offsets[likeness].append(offset)
    repeats: dict[int, int] = {}
    for likeness, some in offsets.items():  # of too many, the newest are those that are kept
        repeats.update(zip(some, numbers[likeness][-len(some) :], strict=False))
    return repeats
