"""Counts the message numbers that some ranges cover."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping
from itertools import accumulate

from turnstate.format import layout
from turnstate.format.envelope import Envelope
from turnstate.format.ranges import Range, merged, read_ranges

REMOVED_KEY = layout.state_key(layout.GAPS, layout.REMOVED)
ERASED_KEY = layout.state_key(layout.GAPS, layout.ERASED)


class Cover:
    def __init__(self, ranges: Iterable[Range] = ()) -> None:
        self.ranges = merged(ranges)
        self._starts = [start for start, _ in self.ranges]
        self._totals = list(accumulate(stop - start for start, stop in self.ranges))

    @classmethod
    def stored(cls, envelope: Envelope, cells: Mapping[bytes, bytes], *keys: bytes) -> "Cover":
        raws = (envelope.unwrap(key, cells[key]) for key in keys if key in cells)
        return cls(gap for raw in raws for gap in read_ranges(raw))

    def below(self, number: int) -> int:
        last = bisect_right(self._starts, number) - 1
        return 0 if last < 0 else self._totals[last] - max(0, self.ranges[last][1] - number)

    def within(self, start: int, stop: int) -> int:
        return self.below(stop) - self.below(start)

    def clipped(self, start: int, stop: int) -> list[Range]:
        """The parts of the ranges that lie from `start` up to `stop`."""
        first = max(bisect_right(self._starts, start) - 1, 0)
        near = self.ranges[first : bisect_right(self._starts, stop)]
        return merged((max(low, start), min(high, stop)) for low, high in near)
