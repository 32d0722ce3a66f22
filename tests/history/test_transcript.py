"""Describing messages for people, and dividing a conversation into exchanges."""

import json

import pytest
from hypothesis import given

from tests.history.judge import FORMATS
from tests.history.shapes import ANTHROPIC, SYSTEM, calls, chat, results, says, step, user
from tests.history.test_recorded import RECORDED
from tests.history.test_repair import FRAMEWORKS, odd_messages
from tests.support.needs import data_rows
from turnstate.cli.transcript import message_lines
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


def shown(messages):
    """What `show --full` prints, as each speaker's text without white space."""
    texts, speaker = {}, None
    for line in message_lines(messages, fold=False):
        speaker = line.plain[:9].strip() or speaker
        texts[speaker] = texts.get(speaker, "") + squeezed(line.plain[12:])
    return texts


def squeezed(text):
    return "".join(filter(str.isprintable, "".join(text.split())))


def strings_in(value):
    if isinstance(value, dict):
        hidden = ("type", "source", "encrypted_content", "page_age", "format", "name", "document")
        value = [inner for key, inner in value.items() if key not in hidden]
    if isinstance(value, list):
        return [text for inner in value for text in strings_in(inner)]
    return [value] if isinstance(value, str) else []


def what_is_said(message):
    """Each text, call and result with its speaker, by the providers' own field names."""
    role = {"model": "assistant", "developer": "system"}.get(
        message.get("role"), message.get("role")
    )
    content = message.get("content") or message.get("parts") or []
    if isinstance(content, str):
        yield role, content
        content = []
    for piece in [message, *content, *(message.get("tool_calls") or ())]:
        if "text" in piece:
            yield role, piece["text"]
        for key in ("functionCall", "toolUse", "function", "functionResponse", "toolResult"):
            piece = (
                {"is_result": key.endswith(("Response", "Result")), **piece[key]}
                if key in piece
                else piece
            )
        if piece.get("is_result") or str(piece.get("type")).endswith(("tool_result", "_output")):
            output = piece.get("content") or piece.get("output") or piece.get("response")
            yield from (("tool", text) for text in strings_in(output))
        elif arguments := piece.get("arguments") or piece.get("input") or piece.get("args"):
            yield from (
                ("assistant", text) for text in [piece.get("name", ""), *strings_in(arguments)]
            )


@pytest.mark.parametrize("file", RECORDED)
def test_nothing_of_a_recorded_request_is_missing_or_in_anothers_mouth(file):
    checked = 0
    for row in data_rows(f"{file}.jsonl"):
        for message in row["messages"]:
            texts, said = shown([message]), list(what_is_said(message))
            for speaker, text in said:
                forms = text, json.dumps(text, ensure_ascii=False)[1:-1]
                assert any(squeezed(form) in texts.get(speaker, "") for form in forms), message
                checked += 1
            assert "user" not in texts or describe(message).role == message["role"] == "user"
            assert "unknown" not in texts
    assert checked > 100


def test_a_frameworks_prompt_and_feedback_are_not_the_users_words():
    prompt = {"part_kind": "system-prompt", "content": "Prompt"}
    asks = {"part_kind": "user-prompt", "content": "Hi"}
    first = {"kind": "request", "parts": [prompt, asks]}
    assert shown([first]) == {"system": "Prompt", "user": "Hi"}
    assert describe(first).text == "Hi"
    for kind in ("retry-prompt", "retry-feedback"):
        feedback = {"kind": "request", "parts": [{"part_kind": kind, "content": "Too long"}]}
        assert describe(feedback).role == "system"


@pytest.mark.parametrize("type_", ["mobile_data", "image", "text", "file"])
@pytest.mark.parametrize("wrapped", [lambda data: data, lambda data: [data]])
def test_a_tools_own_data_is_shown_whatever_its_type_says(type_, wrapped):
    output = wrapped({"type": type_, "gb_left": 0.2})
    for f in FORMATS:
        [part] = describe(results(f, "a", text=output)[0]).parts
        assert "0.2" in part.text


def test_a_reply_with_citations_reads_as_one_text_with_its_sources():
    [reply] = data_rows("anthropic_messages.jsonl")[70]["reply"]
    [text] = [part for part in describe(reply).parts if part.kind == "text"]
    sources = {cited["url"] for block in reply["content"] for cited in block.get("citations") or ()}
    assert {cited.source for cited in text.citations} == sources != set()
    assert all(source in shown([reply])["assistant"] for source in sources)


@pytest.mark.parametrize(
    ("item", "seen"),
    [
        ({"type": "mcp_call", "id": "1", "name": "pay", "output": "paid"}, "paid"),
        ({"type": "mcp_call", "id": "1", "name": "pay", "error": "no funds"}, "(failed)nofunds"),
        ({"type": "code_interpreter_call", "outputs": [{"type": "logs", "logs": "42"}]}, "42"),
        ({"type": "file_search_call", "queries": [], "results": [{"text": "page 3"}]}, "page3"),
        (user([{**step(ANTHROPIC)[1]["content"][0], "is_error": True}]), "(failed)found"),
        ({"type": "tool", "data": {"content": "no", "status": "error"}}, "(failed)no"),
    ],
)
def test_a_result_is_shown_with_its_outcome(item, seen):
    assert seen in shown([item])["tool"]


@pytest.mark.parametrize(
    "message",
    [
        says([{"type": "new", "x": 7}]),
        {"x": 7},
        {**says(None), "x": 7},
        {"role": "model", "parts": [{"x": 7}]},
        {"type": "new_item", "x": 7},
        {"author": "bot", "x": 7},
        {"kind": "response", "parts": [{"x": 7}]},
    ],
)
def test_an_unknown_part_is_never_blank(message):
    assert '"x":7' in "".join(shown([message]).values())
