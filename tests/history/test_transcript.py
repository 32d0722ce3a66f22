"""Describing messages for people, and dividing a conversation into exchanges."""

import pytest
from hypothesis import given

from tests.history.judge import FORMATS
from tests.history.shapes import SYSTEM, calls, chat, results, says, user
from tests.history.test_recorded import RECORDED
from tests.history.test_repair import FRAMEWORKS, odd_messages
from tests.support.needs import data_rows
from turnstate.history.transcript import Part, describe, split_exchanges


@pytest.mark.parametrize("f", FORMATS)
def test_every_format_is_described_alike(f):
    described = map(describe, [*chat(1, f), *calls(f, "a"), *results(f, "a")])
    question, answer, call, result = described
    assert (question.role, question.text) == ("user", "question 0")
    assert (answer.role, answer.text) == ("assistant", "answer 0")
    assert (call.role, call.parts[0].kind) == ("assistant", "tool_call")
    assert call.parts[0].name in ("look", "a")
    assert (result.role, result.parts[0].kind) == ("tool", "tool_result")
    assert "found" in result.parts[0].text


@pytest.mark.parametrize("exchange", FRAMEWORKS.values(), ids=list(FRAMEWORKS))
def test_a_frameworks_messages_are_described(exchange):
    assert (describe(exchange[0]).role, describe(exchange[0]).text) == ("user", "go")
    assert describe(exchange[1]).role in ("assistant", "tool")


def test_thinking_media_and_unknown_blocks_are_told_apart():
    picture = {"type": "image", "source": {"media_type": "image/png", "data": "AAAA"}}
    message = says([{"type": "thinking", "thinking": "hm"}, picture, {"type": "new"}])
    assert describe(message).parts == (
        Part("thinking", "hm"),
        Part("media", name="image/png"),
        Part("unknown", '{"type": "new"}', "new"),
    )


@pytest.mark.parametrize("f", RECORDED)
def test_recorded_requests_are_described_and_split_without_loss(f):
    for row in data_rows(f"{f}.jsonl"):
        messages = row["messages"]
        assert [m for exchange in split_exchanges(messages) for m in exchange] == messages
        assert all(describe(m).role != "unknown" for m in messages if "role" in m)


@given(odd_messages)
def test_odd_shapes_are_described_and_split_without_loss(messages):
    messages = [*messages, "text", None, {(1, 2): {3}}]
    assert all(isinstance(part.text, str) for m in messages for part in describe(m).parts)
    assert [m for exchange in split_exchanges(messages) for m in exchange] == messages


@pytest.mark.parametrize("f", FORMATS)
def test_system_messages_go_with_the_first_exchange_and_a_result_with_its_call(f):
    first = [SYSTEM, user("go", f), *calls(f, "a"), *results(f, "a")]
    assert split_exchanges([*first, *chat(1, f)]) == [first, chat(1, f)]
    assert split_exchanges([]) == []


def test_the_chunks_of_a_streamed_gemini_reply_read_as_one_text():
    call = {"functionCall": {"name": "pay", "args": {}}}
    chunks = [{"text": "The ca"}, {"text": "rt is full."}, call, {"text": "Paid."}]
    said = describe({"role": "model", "parts": chunks})
    assert [part.kind for part in said.parts] == ["text", "tool_call", "text"]
    assert said.text == "The cart is full.\nPaid."
