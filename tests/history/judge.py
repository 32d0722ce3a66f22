"""What each provider rejects. It shares no code with the library, and is told the format."""

import json
from collections import Counter
from itertools import groupby, pairwise


def faults(format_, messages, *, may_open=False):
    """Why the provider would reject this request: empty if it would not.

    With `may_open`, the model spoke first in the history, which only Gemini is known to refuse.
    """
    lead = 0
    while lead < len(messages) and _is_instruction(messages[lead]):
        lead += 1
    body = messages[lead:]
    found = list(_RULES[format_](body))
    is_compacted = body and any(b.get("type") == "compaction" for b in _blocks(body[0]))
    may_open = (may_open and format_ != "gemini_contents") or is_compacted
    if body and not is_users_own(body[0]) and not may_open:
        found.append("does not start on a user's own message")
    if sum(key in ("cache_control", "cachePoint") for key in _keys(messages)) > 4:
        found.append("more than four cache marks")
    return found


def _is_instruction(message):
    settings = ("compaction", "configuration_update", "system_input")
    return message.get("role") in ("system", "developer") or message.get("type") in settings


def _keys(value):
    if isinstance(value, dict):
        yield from value
        value = list(value.values())
    if isinstance(value, list):
        for inner in value:
            yield from _keys(inner)


def _is_json(text):
    try:
        json.loads(text)
    except (TypeError, ValueError):
        return False
    return True


def is_users_own(message):
    pieces = message.get("parts") or _blocks(message)
    answers = any(
        p.get("type") == "tool_result" or "toolResult" in p or _gemini(p, "Response")
        for p in pieces
    )
    return (message.get("role") == "user" or message.get("type") == "user_input") and not answers


def _chat(messages):
    owed = []
    for message in messages:
        if message["role"] in ("tool", "function"):
            answered = message["tool_call_id" if message["role"] == "tool" else "name"]
            if answered in owed:
                owed.remove(answered)
            else:
                yield "a tool message without its call"
            continue
        if owed:
            yield "a call without its tool message"
        made = message.get("tool_calls") or ()
        owed, functions = [call["id"] for call in made], [call["function"] for call in made]
        if legacy := message.get("function_call"):
            owed, functions = [legacy["name"]], [legacy]
        if len(set(owed)) < len(owed):
            yield "one message has an id twice"
        if not all(each.get("name") and _is_json(each["arguments"]) for each in functions):
            yield "a half made call"
        has_empty_list = message.get("tool_calls") == [] and "prefix" not in message
        if has_empty_list or (message.get("content") is None and not owed):
            yield "an empty message"
    if owed:
        yield "a call without its tool message"


def _ollama(messages):
    owed = []
    for message in messages:
        if not isinstance(message.get("content", ""), str):
            yield "content that is not text"
        if message["role"] == "tool":
            name = message.get("tool_name") or (owed and owed[0])
            if name in owed:
                owed.remove(name)
            else:
                yield "a result without its call"
            continue
        if owed:
            yield "a call without its result"
        functions = [call["function"] for call in message.get("tool_calls") or ()]
        if not all(each["name"] and isinstance(each["arguments"], dict) for each in functions):
            yield "a half made call"
        owed = [each["name"] for each in functions]
    if owed:
        yield "a call without its result"


def _steps(steps):
    owed, answering = [], False
    for step in steps:
        if "role" in step:
            yield "a role"
        elif step["type"] == "function_result":
            answering = True
            if step["call_id"] in owed:
                owed.remove(step["call_id"])
            else:
                yield "a result without its call"
            continue
        elif owed and (answering or step["type"] == "user_input"):
            yield "a call without its result"
        elif step["type"] == "function_call":
            owed.append(step["id"])
            if not step["name"] or not isinstance(step["arguments"], dict):
                yield "a half made call"
        elif step["type"] in ("user_input", "model_output") and _has_blanks(step["content"]):
            yield "an empty step"
        answering = False
    if owed:
        yield "a call without its result"


def _has_blanks(blocks):
    return not blocks or any("text" in b and not b["text"].strip() for b in blocks)


def _converse(messages):
    if any(one["role"] == other["role"] for one, other in pairwise(messages)):
        yield "roles do not alternate"
    owed, media = [], []
    for message in messages:
        blocks = message["content"]
        if not isinstance(blocks, list) or any(len(block) != 1 for block in blocks):
            yield "not blocks of one key"
            return
        results = [b["toolResult"] for b in blocks if "toolResult" in b]
        if _has_blanks(blocks) or any(_has_blanks(result["content"]) for result in results):
            yield "an empty message or text"
        if message["role"] == "user" and sorted(r["toolUseId"] for r in results) != sorted(owed):
            yield "calls and results differ"
        uses = [b["toolUse"] for b in blocks if "toolUse" in b and "type" not in b["toolUse"]]
        owed = [use["toolUseId"] for use in uses]
        if len(set(owed)) < len(owed) or not all(use["name"] for use in uses):
            yield "a call without a name, or with another's id"
        if any("document" in b for b in blocks) and not any("text" in b for b in blocks):
            yield "a document without text"
        media += blocks + [block for result in results for block in result["content"]]
    names = [block["document"]["name"] for block in media if "document" in block]
    if len(names) > min(5, len(set(names))) or sum("image" in block for block in media) > 20:
        yield "too many media, or two documents of one name"
    if owed:
        yield "a call without its result"


def _responses(items):
    owed, running = [], []
    for item, following in zip(items, [*items[1:], {"role": "user"}], strict=False):
        type_ = item.get("type", "message")
        call_id = item["id"] if type_ == "mcp_approval_request" else item.get("call_id")
        call_id = item.get("approval_request_id") if type_ == "mcp_approval_response" else call_id
        is_clients = call_id and item.get("execution") != "server"
        if type_ == "function_call" and not (item["name"] and _is_json(item["arguments"])):
            yield "a half made call"
        if is_clients and type_.endswith(("_call", "_request", "program")):
            (running if item.get("async") else owed).append(call_id)
        elif is_clients and call_id in owed + running:
            (owed if call_id in owed else running).remove(call_id)
        elif is_clients:
            yield "an output without its call"
        elif item.get("role") == "user" and owed:
            yield "a user message between a call and its output"
        elif type_ == "reasoning":
            made = following.get("role") == "assistant" and "id" in following
            if not made and ("role" in following or following["type"].endswith("_output")):
                yield "reasoning without the item that followed it"
    if owed:
        yield "a call without its output"
    if any(n > 1 for n in Counter(item["id"] for item in items if item.get("id")).values()):
        yield "an id repeats"


def _blocks(message):
    content = message.get("content") or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _merged(messages, pieces_of):
    for role, run in groupby(messages, key=lambda message: message["role"]):
        yield role, [piece for message in run for piece in pieces_of(message)]


def _anthropic(messages):
    for message in messages:
        blocks = _blocks(message)
        inner = [b["content"] for b in blocks if b["type"] == "tool_result" and b.get("content")]
        if any(_has_blanks(each) for each in [blocks, *inner] if isinstance(each, list)):
            yield "an empty message or a blank text block"
        if any(b["type"] == "thinking" and not b.get("signature") for b in blocks):
            yield "thinking without its signature"
        uses = [b for b in blocks if b["type"] == "tool_use"]
        if not all(use["name"] and isinstance(use["input"], dict) for use in uses):
            yield "a half made call"
    roles = [role for role, _ in _merged(messages, _blocks)]
    for before, role, after in zip(["", *roles], roles, [*roles[1:], "assistant"], strict=False):
        if role == "system" and (before, after) != ("user", "assistant"):
            yield "a system message out of place"
    owed, running, still_open = [], set(), set()
    for role, blocks in _merged(messages, _blocks):
        results = [b["tool_use_id"] for b in blocks if b["type"] == "tool_result"]
        if len(set(owed)) < len(owed):
            yield "one message has an id twice"
        if sorted(r for r in results if r in owed or r not in still_open) != sorted(owed):
            yield "calls and results differ"
        still_open -= set(results)
        still_open |= {b["tool_use_id"] for b in blocks if b.get("status") == "running"}
        if any(block["type"] != "tool_result" for block in blocks[: len(results)]):
            yield "results do not come first"
        owed = [block["id"] for block in blocks if block["type"] == "tool_use"]
        if role == "user" and not results and running:
            yield "a server tool without its result"
        for block in blocks:
            if block["type"] in ("server_tool_use", "mcp_tool_use"):
                running.add(block["id"])
            elif block["type"].endswith("_tool_result"):
                if block["tool_use_id"] not in running:
                    yield "a server tool's result without its call"
                running.discard(block["tool_use_id"])
    if owed:
        yield "a call without its result"


def _gemini(part, what):
    return part.get(f"function{what}") or part.get(f"function_{what.lower()}")


def _contents(contents):
    if any(
        content["role"] not in ("user", "model") or not content["parts"] for content in contents
    ):
        yield "an unknown role, or no parts"
    owed = 0
    for content in contents:
        if content["role"] == "model":
            owed += sum(1 for part in content["parts"] if _gemini(part, "Call"))
            continue
        if sum(1 for part in content["parts"] if _gemini(part, "Response")) != owed:
            yield "calls and responses differ in number"
        owed = 0
    if owed:
        yield "a call without its response"


_RULES = {
    "openai_chat": _chat,
    "openai_responses": _responses,
    "anthropic_messages": _anthropic,
    "gemini_contents": _contents,
    "gemini_interactions": _steps,
    "bedrock_converse": _converse,
    "ollama": _ollama,
}
FORMATS = list(_RULES)


class Signer:
    """Signs thinking as Anthropic does: it holds only after the very messages it was made after."""

    def __init__(self):
        self._made_after = {}

    def think(self, request):
        signature = f"signature {len(self._made_after)}"
        self._made_after[signature] = repr(request)
        return {"type": "thinking", "thinking": "hm", "signature": signature}

    def broken(self, request):
        return [
            block["signature"]
            for at, message in enumerate(request)
            for block in _blocks(message)
            if block.get("type") == "thinking"
            and self._made_after[block["signature"]] != repr(request[:at])
        ]
