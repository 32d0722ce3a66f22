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


def test_a_page_shows_a_failure_and_a_source_as_text(memory, inspect):
    cited = {"type": "text", "text": "Rain.", "citations": [{"title": "<b>Met</b>", "url": "u"}]}
    with memory.sync.turn("c") as turn:
        turn.history.append({"type": "mcp_call", "id": "1", "name": "pay", "error": "no funds"})
        turn.history.append({"role": "assistant", "content": [cited]})
    page = inspect(memory).get("conversation?id=c").text
    assert '<b class="bad">failed</b>' in page
    assert "source: &lt;b&gt;Met&lt;/b&gt; u" in page
