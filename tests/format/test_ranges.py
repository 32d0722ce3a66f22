"""Ranges of message numbers, against a plain set."""

from hypothesis import given
from hypothesis import strategies as st

from turnstate.format.ranges import Ranges

RANGES = st.lists(st.tuples(st.integers(0, 90), st.integers(0, 9)), max_size=12).map(
    lambda pairs: [(start, start + size) for start, size in pairs]
)


def members(ranges):
    return [number for start, stop in ranges for number in range(start, stop)]


@given(RANGES, RANGES, st.integers(0, 100), st.integers(0, 30))
def test_a_union_counts_and_finds_what_a_set_would(first, more, start, size):
    covered, stop = set(members(first + more)), start + size
    left = [number for number in range(400) if number not in covered]
    for ranges in (Ranges(first).union(more), Ranges(first + more)):
        assert ranges.below(start) == sum(number < start for number in covered)
        assert members(ranges.clipped(start, stop)) == sorted(covered & set(range(start, stop)))
        assert ranges.number(start) == left[start]
        assert members(ranges.numbers(start, stop)) == left[start:stop]
