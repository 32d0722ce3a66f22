"""Where two long values differ."""

from hypothesis import given, settings
from hypothesis import strategies as st

from turnstate.display.differences import MOST_SPOTS, differences


@settings(max_examples=40)
@given(st.integers(20, 900), st.data())
def test_each_of_a_few_changes_is_shown_wherever_it_is(length, data):
    old = [f'{{"item": "thing {n}", "count": 1}}' for n in range(length)]
    places = data.draw(st.sets(st.integers(0, length - 1), min_size=1, max_size=4))
    new = list(old)
    for place in places:
        new[place] = data.draw(st.sampled_from([f"<{place}>", f"{old[place]}, <{place}>"]))
    shown = " ".join(after for _, after in differences(", ".join(old), ", ".join(new)))
    assert [place for place in places if f"<{place}>" not in shown] == []


def test_very_many_changes_are_shown_in_few_spots_up_to_the_last():
    old, new = (" ".join(f"{'same ' * 9}{word}{n}" for n in range(5000)) for word in "ab")
    spots = differences(old, new)
    assert len(spots) <= MOST_SPOTS and "b0" in spots[0][1] and "b4999" in spots[-1][1]
