"""Ranges of message numbers.

Messages are numbered as they are appended and never move. A history is those numbers without its
gaps: the ranges that were popped, cleared, rewound or erased.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from typing import TypeVar

from turnstate.format.codec import decode, encode_unchecked
from turnstate.format.shapes import checked

Range = tuple[int, int]

_Bound = TypeVar("_Bound", int, bytes)


def merged(ranges: Iterable[tuple[_Bound, _Bound]]) -> list[tuple[_Bound, _Bound]]:
    joined: list[tuple[_Bound, _Bound]] = []
    for start, stop in sorted(ranges):
        if joined and start <= joined[-1][1]:
            joined[-1] = (joined[-1][0], max(stop, joined[-1][1]))
        elif start < stop:
            joined.append((start, stop))
    return joined


def read_ranges(*raws: bytes | None) -> list[Range]:
    lists = (checked(decode(raw), list[Range], "A list of removed messages") for raw in raws if raw)
    return [(start, stop) for ranges in lists for start, stop in ranges]


def write_ranges(ranges: Iterable[Range]) -> bytes:
    return encode_unchecked(list(map(list, merged(ranges))))


class Ranges:
    """Counts the numbers that some ranges cover, and finds those that they leave."""

    __slots__ = ("_covered", "_positions", "_starts")

    def __init__(self, ranges: Iterable[Range] = ()) -> None:
        # For each range: where it starts, and how many numbers before it are covered and left.
        self._starts, self._covered, self._positions = array("q"), array("q", [0]), array("q")
        self._extend(ranges)

    def _extend(self, ranges: Iterable[Range]) -> None:
        for start, stop in merged(ranges):
            self._starts.append(start)
            self._positions.append(start - self._covered[-1])
            self._covered.append(self._covered[-1] + stop - start)

    def append(self, start: int, stop: int) -> None:
        """Add a range past all others, in place."""
        if self._starts and self._range(len(self._starts) - 1)[1] == start:
            self._covered[-1] += stop - start
        else:
            self._extend([(start, stop)])

    def _range(self, index: int) -> Range:
        return self._starts[index], self._positions[index] + self._covered[index + 1]

    def union(self, more: list[Range]) -> "Ranges":
        """It costs what lies past the first of `more`, which for a pop is next to nothing."""
        if not more:
            return self
        kept, union = max(bisect_right(self._starts, min(more)[0]) - 1, 0), Ranges()
        union._starts, union._positions = self._starts[:kept], self._positions[:kept]
        union._covered = self._covered[: kept + 1]
        union._extend([*map(self._range, range(kept, len(self._starts))), *more])
        return union

    def below(self, number: int) -> int:
        count = bisect_right(self._starts, number)
        return count and min(self._covered[count], number - self._positions[count - 1])

    def within(self, start: int, stop: int) -> int:
        return self.below(stop) - self.below(start)

    def covers(self, start: int, stop: int) -> bool:
        return self.within(start, stop) == stop - start

    def clipped(self, start: int, stop: int) -> list[Range]:
        """The parts of the ranges that lie from `start` up to `stop`."""
        first = max(bisect_right(self._starts, start) - 1, 0)
        near = map(self._range, range(first, bisect_right(self._starts, stop)))
        return merged((max(low, start), min(high, stop)) for low, high in near)

    def among(self, numbers: Sequence[int]) -> list[int]:
        """Those of these sorted numbers that are covered, at the cost of the fewer of the two."""
        if len(numbers) < len(self._starts):
            return [number for number in numbers if self.within(number, number + 1)]
        found: list[int] = []
        for start, stop in map(self._range, range(len(self._starts))):
            found += numbers[bisect_left(numbers, start) : bisect_left(numbers, stop)]
        return found

    def number(self, position: int) -> int:
        """The number at this position among those that are left."""
        return position + self._covered[bisect_right(self._positions, position)]

    def numbers(self, start: int, stop: int) -> list[Range]:
        """The numbers at these positions among those that are left."""
        found = []
        passed = bisect_right(self._positions, start)
        while start < stop:
            until = min(stop, self._positions[passed]) if passed < len(self._positions) else stop
            found.append((start + self._covered[passed], until + self._covered[passed]))
            start, passed = until, passed + 1
        return found
