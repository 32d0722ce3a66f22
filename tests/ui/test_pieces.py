"""How the inspector puts a turn's messages together."""

from tests.history.shapes import CHAT, calls, results, user
from turnstate.ui import chat


def test_a_result_goes_under_the_latest_call_that_has_its_id(open_store):
    store = open_store("memory://").sync
    with store.turn("c") as turn:
        turn.history.extend([*calls(CHAT, "a"), user(), *calls(CHAT, "a"), *results(CHAT, "a")])
    [step] = chat.steps(store, store.read("c"), 1, None)
    assert [piece.result and piece.result.part.text for piece in step.pieces] == [
        None,
        None,
        "found",
    ]
