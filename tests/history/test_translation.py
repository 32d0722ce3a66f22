"""`format=`: a stored history goes to another provider."""

import base64
import json
from collections.abc import Iterator
from functools import cache

import anthropic.types
import botocore.session
import botocore.validate
import ollama
import pytest
from google.genai import interactions
from google.genai import types as genai
from openai.types import chat as openai_chat
from openai.types import responses
from pydantic import TypeAdapter

from tests.history.judge import FORMATS, faults
from tests.history.shapes import (
    ANTHROPIC,
    BEDROCK,
    CHAT,
    GEMINI,
    INTERACTIONS,
    NAMES,
    OLLAMA,
    RESPONSES,
    SYSTEM,
    calls,
    chat,
    photo,
    results,
    says,
    step,
    user,
)
from tests.history.test_recorded import RECORDED
from tests.history.test_repair import FRAMEWORKS
from tests.support.needs import data_rows

each_target = pytest.mark.parametrize("target", FORMATS)
PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n\xff\xfe\xfd picture").decode()
PDF = base64.b64encode(b"%PDF-1.7 a document").decode()
SDK_TYPES = {
    CHAT: openai_chat.ChatCompletionMessageParam,
    RESPONSES: responses.ResponseInputItemParam,
    ANTHROPIC: anthropic.types.MessageParam,
}


@cache
def validator(format_):
    if format_ == BEDROCK:
        shape = (
            botocore.session.get_session().get_service_model("bedrock-runtime").shape_for("Message")
        )
        return lambda message: botocore.validate.validate_parameters(message, shape) or message
    if format_ == GEMINI:  # whose models refuse a field that they do not have
        return lambda message: genai.Content.model_validate(message) and message
    if format_ == INTERACTIONS:
        return interactions_fields
    if format_ == OLLAMA:
        return ollama_fields
    return TypeAdapter(SDK_TYPES[format_]).validate_python


def interactions_fields(step):
    [parsed] = interactions.Interaction(status="completed", steps=[step]).steps
    assert "Unknown" not in repr(parsed)  # which is what the SDK makes of a step that is not valid
    assert not parsed.model_extra
    return parsed.model_dump(exclude_none=True)


def ollama_fields(message):
    images = (
        {"images": [{"value": image} for image in message["images"]]} if "images" in message else {}
    )
    return ollama.Message(**message | images).model_dump(exclude_none=True)


def consumed(value):
    """Pydantic checks an `Iterable` only as it is read."""
    if isinstance(value, dict):
        return {key: consumed(inner) for key, inner in value.items()}
    return list(map(consumed, value)) if isinstance(value, list | Iterator) else value


def assert_accepted(format_, window, stored=(), **options):
    """By the judge, and by the SDK's types, which must know every field that was written."""
    assert faults(format_, window, **options) == []
    for message in window:
        assert message in stored or consumed(validator(format_)(message)) == message


def essence(messages):
    """The texts, calls and results of OpenAI Chat messages."""
    for message in messages:
        content = message.get("content") or ""
        if not isinstance(content, str):
            content = "".join(piece["text"] for piece in content)
        if content or message["role"] == "tool":
            yield message["role"], content.replace("[no output]", "")
        for call in message.get("tool_calls") or ():
            yield call["function"]["name"], json.loads(call["function"]["arguments"])


@each_target
async def test_the_airline_conversations_go_there_and_back_whole(history_of, target):
    for n, row in enumerate(data_rows("airline.jsonl")):
        _, *messages = row["messages"]
        async with history_of(messages) as history:
            there = await history.window(format=NAMES[target])
        assert faults(target, there) == []
        if n < 8:
            assert_accepted(target, there, messages)
        async with history_of(there) as history:
            back = await history.window(format="openai-chat")
        assert faults(CHAT, back) == []
        assert list(essence(back)) == list(essence(messages))


@each_target
async def test_every_recorded_request_can_go_to_every_provider(history_of, target):
    for file, format_ in RECORDED.items():
        for row in data_rows(f"{file}.jsonl") if format_ != target else ():
            messages = row["messages"]
            async with history_of(messages) as history:
                window = await history.window(format=NAMES[target])
            assert_accepted(target, window, messages, may_open=messages[0]["role"] == "assistant")


@each_target
@pytest.mark.parametrize("source", FORMATS)
async def test_text_pictures_calls_and_results_carry_over(window_of, source, target):
    history = [photo(source, PNG), *calls(source, "a", "b"), *results(source, "b", text="for b")]
    history += [*results(source, "a", text="for a"), says("done", source)]
    window = await window_of(history, format=NAMES[target])
    assert_accepted(target, window, history)
    back = await window_of(window, format="openai-chat")
    assert back[0] == photo(CHAT, PNG)
    first, second = (call["id"] for call in back[1]["tool_calls"])
    answers = {message["tool_call_id"]: message["content"] for message in back[2:4]}
    assert answers == {first: "for a", second: "for b"}


@each_target
async def test_a_results_picture_and_failure_and_a_document_carry_over(window_of, target):
    picture = photo(ANTHROPIC, PNG)["content"][1]
    source = {"type": "base64", "media_type": "application/pdf", "data": PDF}
    history = [user([{"type": "document", "source": source}] * 2), *step(ANTHROPIC, text=[picture])]
    history[-1]["content"][0]["is_error"] = True
    window = await window_of(history, format=NAMES[target])
    assert_accepted(target, window, history)
    back = json.dumps(await window_of(window, format="anthropic"))
    assert PNG in back
    assert "is_error" in back or "[failed]" in back
    assert ("application/pdf that cannot be sent" if target == OLLAMA else PDF) in back


@each_target
async def test_a_system_message_and_a_summary_have_a_place_in_every_format(history_of, target):
    async with history_of([SYSTEM, *chat(3), SYSTEM, user()]) as history:
        await history.compact(lambda messages: "the gist", keep=4)
        window = await history.window(format=NAMES[target])
    assert_accepted(target, window)
    assert "the gist" in str(window[:2])
    has_role = target in (CHAT, RESPONSES, OLLAMA)
    assert window.count(SYSTEM) == 2 * has_role
    assert str(window).count("[System message]\\nBe brief.") == 2 * (not has_role)


@each_target
async def test_a_history_that_changed_its_provider_comes_in_one_format(window_of, target):
    history = [m for f in FORMATS for m in (user("go", f), *step(f), says("done", f))]
    window = await window_of(history, format=NAMES[target])
    assert_accepted(target, window, history)
    assert str(window).count("found") == str(window).count("done") == len(FORMATS)


@pytest.mark.parametrize("exchange", FRAMEWORKS.values(), ids=list(FRAMEWORKS))
async def test_a_frameworks_messages_can_go_to_a_provider(window_of, exchange):
    window = await window_of(exchange, format="anthropic")
    assert_accepted(ANTHROPIC, window)
    assert window[0] == user([{"type": "text", "text": "go"}])


async def test_what_only_its_maker_can_use_is_left_out_and_a_compaction_becomes_text(window_of):
    thought = {"type": "thinking", "thinking": "hm", "signature": "s"}
    blocks = [{"type": "compaction", "content": "so far"}, thought, {"type": "text", "text": "so"}]
    _, summary, reply, _ = await window_of([user(), says(blocks), user()], format="openai-chat")
    assert (summary["role"], summary["content"][-6:], reply) == ("user", "so far", says("so"))


async def test_ids_and_names_that_a_provider_would_refuse_are_replaced(window_of):
    history = [user("go", GEMINI), *step(GEMINI, "shop.look")]
    _, asked, answered = await window_of(history, format="bedrock")
    use = asked["content"][0]["toolUse"]
    assert (use["name"], use["toolUseId"].isalnum()) == ("shop_look", True)
    assert answered["content"][0]["toolResult"]["toolUseId"] == use["toolUseId"]


async def test_an_unknown_format_is_refused_with_the_known_ones(window_of):
    with pytest.raises(ValueError, match=r"'openai-chat'.*not 'openai'"):
        await window_of([], format="openai")


@pytest.mark.parametrize(
    "value", ["NaN", "1e999", "[" * 300 + "]" * 300], ids=["nan", "inf", "deep"]
)
async def test_arguments_that_no_request_could_hold_as_an_object_go_as_text(window_of, value):
    history = [user(), *step(CHAT)]
    text = history[1]["tool_calls"][0]["function"]["arguments"] = f'{{"a": {value}}}'
    window = await window_of(history, format="anthropic")
    assert window[1]["content"][0]["input"] == {"input": text}
