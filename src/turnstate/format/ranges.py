"""Maps positions in a history to the numbers of stored messages.

Messages are numbered as they are appended and never move. A history is those numbers without its
gaps: the ranges that were popped, cleared, rewound or erased.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping
from itertools import accumulate

from msgpack import packb

from turnstate.format.codec import decode, encode

Range = tuple[int, int]


def merged(ranges: Iterable[Range]) -> list[Range]:
    joined: list[Range] = []
    for start, stop in sorted(ranges):
        if joined and start <= joined[-1][1]:
            joined[-1] = (joined[-1][0], max(stop, joined[-1][1]))
        elif start < stop:
            joined.append((start, stop))
    return joined


def read_ranges(raw: bytes | None) -> list[Range]:
    return [(start, stop) for start, stop in decode(raw)] if raw else []


def write_ranges(ranges: Iterable[Range]) -> bytes:
    return encode([list(gap) for gap in merged(ranges)])


def with_last_range(raw: bytes | None, start: int, stop: int) -> bytes:
    """`write_ranges` with one more, past which there is none. It leaves the earlier ones to C."""
    ranges = decode(raw) if raw else []
    while ranges and ranges[-1][1] >= start:
        start = min(start, ranges.pop()[0])
    packed: bytes = packb([*ranges, [start, stop]])
    return packed


class Gaps:
    __slots__ = ("_positions", "_skipped")

    def __init__(self, cells: Mapping[str, bytes], end: int) -> None:
        """`cells` are those under `layout.GAPS`. Gaps past `end` belong to later versions."""
        gaps = merged((a, min(b, end)) for raw in cells.values() for a, b in read_ranges(raw))
        self._skipped = list(accumulate((stop - start for start, stop in gaps), initial=0))
        self._positions = [start - self._skipped[n] for n, (start, _) in enumerate(gaps)]

    def cut(self, length: int, end: int) -> "Gaps":
        """With all but the first `length` messages removed."""
        cut, before = Gaps({}, 0), bisect_left(self._positions, length)
        cut._positions = [*self._positions[:before], length]
        cut._skipped = [*self._skipped[: before + 1], end - length]
        return cut

    def length(self, end: int) -> int:
        return end - self._skipped[-1]

    def number(self, position: int) -> int:
        return position + self._skipped[bisect_right(self._positions, position)]

    def ranges(self, start: int, stop: int) -> list[Range]:
        """The numbers of the messages at these positions."""
        found = []
        passed = bisect_right(self._positions, start)
        while start < stop:
            until = min(stop, self._positions[passed]) if passed < len(self._positions) else stop
            found.append((start + self._skipped[passed], until + self._skipped[passed]))
            start, passed = until, passed + 1
        return found


NO_GAPS = Gaps({}, 0)
