"""The record of removed messages."""

from hypothesis import given
from hypothesis import strategies as st

from turnstate.format.ranges import Gaps, read_ranges, with_last_range, write_ranges

RANGES = st.lists(st.tuples(st.integers(0, 300), st.integers(1, 9)), max_size=20).map(
    lambda pairs: write_ranges((start, start + size) for start, size in pairs)
)


@given(RANGES, RANGES, st.integers(0, 1), st.integers(1, 60))
def test_a_pop_gives_the_same_gaps_as_reading_them_all_again(removed, erased, spare, popped):
    end = max([100, *(stop for _, stop in read_ranges(removed) + read_ranges(erased))]) + spare
    gaps = Gaps({"removed": removed, "erased": erased}, end)
    kept = max(0, gaps.length(end) - popped)
    if kept < gaps.length(end):
        after = with_last_range(removed, gaps.number(kept), end)
        assert after == write_ranges([*read_ranges(removed), (gaps.number(kept), end)])
        again = Gaps({"removed": after, "erased": erased}, end)
        assert gaps.cut(kept, end).ranges(0, kept + 3) == again.ranges(0, kept + 3)
