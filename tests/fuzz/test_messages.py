"""Whatever a message holds, it can be windowed, shown and searched."""

import base64
from contextlib import suppress
from datetime import UTC, datetime

from hypothesis import note

import turnstate
from tests.fuzz import sample
from tests.fuzz.mutations import fuzzed, garbled, nested, reshaped
from tests.history import shapes
from turnstate.history.transcript import describe, split_exchanges

MEDIA = [
    b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\1\0\0\0\1\0\x08\2\0\0\0",
    b"\xff\xd8\xff\xe0\0\4ab\xff\xc0\0\x11\x08\1\0\1\0\3",
    b"GIF89a\0\1\0\1",
    b"RIFF\x20\0\0\0WEBPVP8X\x0a\0\0\0\0\0\0\0\xff\0\0\xff\0\0",
    b"RIFF\x24\0\0\0WAVEfmt \x10\0\0\0\1\0\1\0\x40\x1f\0\0\x80\x3e\0\0\2\0\x10\0data\0\0\0\0",
    b"%PDF-1.4\n1 0 obj<</Type/Pages/Count 3>>endobj 2 0 obj<</Type/Page>>",
]
LONG = "found " * 200
CALL = {"name": "look", "id": "a", "args": {}}
OTHERS = [
    [
        {"type": "human", "data": {"content": [{"type": "text", "text": "hi"}]}},
        {"type": "ai", "content": "", "tool_calls": [CALL]},
        {"type": "tool", "content": LONG, "tool_call_id": "a", "status": "error"},
    ],
    [
        {"kind": "request", "parts": [{"part_kind": "user-prompt", "content": ["hi"]}]},
        {"kind": "response", "parts": [{"part_kind": "tool-call", "tool_call_id": "a", **CALL}]},
        {"kind": "request", "parts": [{"part_kind": "tool-return", "content": LONG}]},
    ],
    [
        {"author": "user", "content": shapes.user("hi", shapes.GEMINI)},
        *({"author": "bot", "content": each} for each in shapes.step(shapes.GEMINI, text=LONG)),
    ],
    [
        {"role": "user", "contents": [{"type": "text", "text": "hi"}]},
        {"role": "assistant", "contents": [{"type": "function_call", "call_id": "a", **CALL}]},
        {"role": "tool", "contents": [{"type": "function_result", "call_id": "a", "result": LONG}]},
    ],
    [
        shapes.user(),
        {
            "role": "assistant",
            "content": [
                {"type": "compaction", "content": "So far"},
                {"type": "thinking", "thinking": "Hm", "signature": "s"},
                {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}},
                {"type": "web_search_tool_result", "tool_use_id": "s", "content": [{"url": LONG}]},
                {"type": "text", "text": "So", "citations": [{"url": "u", "cited_text": "t"}]},
            ],
        },
    ],
    [
        shapes.user(),
        {"type": "reasoning", "id": "r", "summary": [{"type": "summary_text", "text": "Hm"}]},
        {"type": "mcp_approval_request", "id": "m", "name": "look", "arguments": "{}"},
        {"type": "mcp_approval_response", "approval_request_id": "m", "approve": True},
        {"type": "mcp_call", "id": "c", "name": "look", "arguments": "{}", "output": LONG},
    ],
]
ODD = [b"\xff", (1,), {1}, {1: 2}, 10**5000, datetime(2030, 1, 1, tzinfo=UTC)]
DEEP = [nested(90, lambda inner, key=key: {key: [inner]}) for key in ("content", "parts")]
WORDS = ["user", "assistant", "tool", "system", "model", "text", "image", "tool_result", "document"]


def conversation(random):
    if random.random() < 0.4:
        return random.choice(OTHERS)
    format_ = random.choice(list(shapes.NAMES))
    data = base64.b64encode(garbled(random, random.choice(MEDIA))).decode()
    said = [shapes.photo(format_, data), *shapes.step(format_, text=LONG)]
    return [shapes.SYSTEM, *said, shapes.says("so", format_)]


@fuzzed(250)
def test_a_damaged_message_of_any_format_gives_a_value_or_our_error(capped, random):
    sound = conversation(random)
    at = random.randrange(len(sound))
    message = reshaped(random, sound[at], [*ODD, *DEEP, *WORDS])
    messages = [*sound[:at], message, *sound[at + 1 :], *sound[: random.choice([0, 2, 9])]]
    note(f"{at} {sound[at]}")
    capped()
    parts = [describe(each).parts for each in messages]
    assert all(type(part.text) is str for some in parts for part in some)
    assert sum(map(len, split_exchanges(messages))) == len(messages)
    if not isinstance(message, dict):
        return
    with sample.opened() as store, suppress(turnstate.UnsupportedValue):
        with store.turn("chat", user="ann") as turn:
            turn.history.extend(messages)
        history = store.read("chat").history
        for format_ in (None, *random.sample(list(shapes.NAMES.values()), 2)):
            for budget in ({}, {"max_tokens": 150}, {"max_messages": 2}):
                with suppress(turnstate.TurnstateError):
                    assert all(type(m) is dict for m in history.window(**budget, format=format_))
        store.search("found", user="ann"), list(store.find("found"))
