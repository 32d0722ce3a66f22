"""The real SDKs' objects are stored as what their provider takes as input."""

import subprocess
import sys

import anthropic.types
import ollama
import pytest
from google.genai import interactions
from google.genai import types as genai
from openai.types import chat, responses

from tests.history.shapes import BEDROCK, CHAT, INTERACTIONS, OLLAMA, calls, says, user


@pytest.fixture
def stored(history_of):
    async def stored(*messages):
        async with history_of(messages) as history:
            return await history.messages()

    return stored


async def test_a_chat_completion_and_its_message_are_reduced(stored):
    [call] = calls(CHAT, "a")
    choice = {"index": 0, "finish_reason": "stop", "message": {**call, "annotations": []}}
    reply = chat.ChatCompletion(
        id="1", choices=[choice], created=0, model="m", object="chat.completion"
    )
    expected = {"role": "assistant", "tool_calls": call["tool_calls"]}
    assert await stored(reply, reply.choices[0], reply.choices[0].message) == [expected] * 3


async def test_a_parsed_chat_message_keeps_a_vendors_fields_and_loses_the_parsed_object(stored):
    message = chat.ParsedChatCompletionMessage.model_construct(
        **says("{}"), parsed=object(), tool_calls=[], reasoning_content="hm"
    )
    assert await stored(message) == [{**says("{}"), "reasoning_content": "hm"}]


async def test_responses_items_lose_fields_that_were_not_set(stored):
    thought = {"type": "reasoning", "id": "r", "summary": []}
    text = {"type": "output_text", "text": "hi", "annotations": []}
    reply = {"type": "message", "id": "m", "status": "completed", **says([text])}
    call = {"type": "function_call", "call_id": "a", "name": "look", "arguments": "{}"}
    assert await stored(
        responses.ResponseReasoningItem(**thought),
        responses.ResponseOutputMessage(**reply),
        responses.ResponseFunctionToolCall(**call),
    ) == [thought, reply, call]


async def test_an_anthropic_message_loses_usage_and_its_blocks_work_inside_a_dict(stored):
    blocks = [
        {"type": "thinking", "thinking": "", "signature": "s"},
        {"type": "text", "text": "hi"},
        {"type": "tool_use", "id": "a", "name": "look", "input": {"near": None, "parsed": 1}},
    ]
    usage = {"input_tokens": 1, "output_tokens": 1}
    reply = anthropic.types.Message(
        **says(blocks), id="1", model="m", type="message", stop_reason="tool_use", usage=usage
    )
    assert await stored(reply, says(reply.content)) == [says(blocks)] * 2


async def test_gemini_content_comes_back_as_what_its_sdk_takes(stored):
    code = genai.ExecutableCode(code="1", language=genai.Language.PYTHON)
    call = genai.FunctionCall(name="look", args={"near": None})
    parts = [
        genai.Part(function_call=call, thought_signature=b"\xff"),
        genai.Part(executable_code=code),
    ]
    content = genai.Content(role="model", parts=parts)
    reply = genai.GenerateContentResponse(candidates=[genai.Candidate(content=content)])
    for message in await stored(content, reply, {"role": "model", "parts": parts}):
        assert genai.Content.model_validate(message) == content
        assert message["parts"][1] == {"executable_code": {"code": "1", "language": "PYTHON"}}


async def test_boto3s_reply_is_taken_as_it_comes(stored):
    reply = {
        "ResponseMetadata": {},
        "output": {"message": says("hi", BEDROCK)},
        "stopReason": "end_turn",
    }
    assert await stored(reply) == [says("hi", BEDROCK)]


async def test_ollamas_reply_and_pictures_are_taken_as_they_come(stored):
    [call] = calls(OLLAMA, "a")
    reply = ollama.ChatResponse(model="m", done=True, message=call)
    assert await stored(reply, reply.message, {"done": True, "message": call}) == [call] * 3
    shown = ollama.Message(**user(), images=[ollama.Image(value=b"ABC")])
    assert await stored(shown) == [{**user(), "images": ["QUJD"]}]


async def test_the_steps_of_an_interaction_are_reduced(stored):
    steps = [says("hi", INTERACTIONS), *calls(INTERACTIONS, "a")]
    assert await stored(*interactions.Interaction(status="completed", steps=steps).steps) == steps


@pytest.mark.parametrize(
    ("reply", "advice"),
    [
        (ollama.ChatResponse(done=False, message=says("h")), "stream"),
        ({"ResponseMetadata": {}, "stream": []}, "stream"),
        (interactions.Interaction(status="completed", steps=[]), "interaction.steps"),
        (responses.Response.model_construct(object="response", output=[]), "response.output"),
        (chat.ChatCompletion.model_construct(choices=[{}, {}]), "one of them"),
        (chat.ChatCompletionChunk.model_construct(choices=[{"delta": {}}]), "stream"),
        (genai.Candidate(finish_reason="SAFETY"), "no message"),
        (genai.Part(text="hi"), "part of a message"),
        (anthropic.types.TextBlock(type="text", text="hi"), "part of a message"),
    ],
)
async def test_an_object_that_is_not_one_message_is_refused_with_advice(stored, reply, advice):
    with pytest.raises(TypeError, match=advice):
        await stored(reply)


def test_no_sdk_is_imported():
    code = (
        "import sys, turnstate.interfaces.history_provider\n"
        "assert not {'openai', 'anthropic', 'google.genai'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
