"""Describes any stored message in terms that no provider owns, for people to read."""

import json
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any, Literal

from turnstate.history import formats
from turnstate.history.formats import gemini
from turnstate.history.formats.frameworks import LANGCHAIN_ROLES
from turnstate.history.formats.item import Message, dicts_in, text_of
from turnstate.history.repair import repair

Role = Literal["system", "user", "assistant", "tool", "unknown"]
PartKind = Literal["text", "tool_call", "tool_result", "thinking", "media", "unknown"]

_ROLES: dict[str | None, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "request": "user",
    "assistant": "assistant",
    "model": "assistant",
    "response": "assistant",
    "tool": "tool",
    "function": "tool",
}
_TEXT = ("text", "input_text", "output_text", "summary_text", "user-prompt", "system-prompt")
_THINKING = ("thinking", "redacted_thinking", "reasoning", "reasoning_text", "text_reasoning")
_MEDIA = ("image", "audio", "video", "file", "document", "screenshot", "binary", "data", "uri")
_CALL_ENDINGS = ("tool_use", "_call", "tool-call")
_RESULT_ENDINGS = ("_result", "_output", "tool-return", "retry-prompt")


@dataclass(frozen=True, slots=True)
class Part:
    """All its strings are users' text: escape them for wherever they are shown."""

    kind: PartKind
    text: str = ""  # the words, a call's arguments, a result, or JSON; never inline media
    name: str | None = None  # the tool, the media type, or the type of an unknown part
    call_id: str | None = None


@dataclass(frozen=True, slots=True)
class Description:
    role: Role  # "tool" for a message of nothing but tool results, whatever its format calls it
    parts: tuple[Part, ...]

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.parts if part.kind == "text")


def describe(message: Any) -> Description:
    """What a message says. A shape that is not known gives parts of the kind "unknown"."""
    if not isinstance(message, dict):
        return Description("unknown", (Part("unknown", _show(message)),))
    role, parts = _role_and_parts(message)
    if parts and all(part.kind == "tool_result" for part in parts):
        role = "tool"
    return Description(role, tuple(parts))


def split_exchanges(messages: list[Any]) -> list[list[Any]]:
    """`messages`, unchanged and in order, cut where each exchange starts.

    What precedes the first exchange, such as system messages, goes with it.
    """
    exchanges, _ = repair(formats.read_all(messages), [])
    cuts = [0, *(exchange[0].position for exchange in exchanges[2:]), len(messages)]
    return [messages[start:stop] for start, stop in pairwise(cuts) if start < stop]


def _role_and_parts(message: Message) -> tuple[Role, list[Part]]:
    type_ = text_of(message.get("type"))
    said = message.get("role") or message.get("kind")
    if isinstance(said, dict):
        said = said.get("value")
    if type_ in LANGCHAIN_ROLES and said is None:
        said = LANGCHAIN_ROLES[type_]
        message = message["data"] if isinstance(message.get("data"), dict) else message
    elif "author" in message and said is None:  # an ADK event
        said = "user" if message["author"] == "user" else "assistant"
        if not isinstance(message.get("content"), dict):
            return _ROLES[said], [Part("unknown", _show(message), "event")]
        message = message["content"]
    role = _ROLES.get(text_of(said), "user" if said is None and "parts" in message else "unknown")

    content = _first(message, "content", "parts", "contents")
    if role == "unknown" and said is None:  # an item of the Responses API, or who knows what
        part = _part(message)
        return "assistant" if part.kind in ("tool_call", "thinking") else role, [part]
    if role == "tool" and not _first(message, "parts", "contents"):
        return role, [_tool("tool_result", message, content)]

    parts = _parts(content)
    if message.get("role") == "model":  # Gemini
        parts = _rejoined(parts)
    if thought := text_of(_first(message, "reasoning_content", "reasoning")):
        parts.insert(0, Part("thinking", thought))
    if refusal := text_of(message.get("refusal")):
        parts.append(Part("text", refusal))
    known = {part.call_id for part in parts if part.kind == "tool_call"}
    for call in dicts_in(message.get("tool_calls")) + dicts_in([message.get("function_call")]):
        inner = _first(call, "function", "custom")
        part = _call({**call, **inner} if isinstance(inner, dict) else call)
        if part.call_id not in known:  # LangChain holds Anthropic's calls twice
            parts.append(part)
    if content is None and not parts and message.keys() - {"role", "content", "parts"}:
        parts.append(Part("unknown", _show(message), type_))
    return role, parts


def _parts(content: Any) -> list[Part]:
    if content is None or content == "":
        return []
    pieces = content if isinstance(content, list | tuple) else [content]
    return [part for piece in pieces for part in _pieces(piece)]


def _rejoined(parts: list[Part]) -> list[Part]:
    """A streamed reply comes in chunks, which may end in the middle of a word."""
    joined: list[Part] = []
    for kind, run in groupby(parts, key=lambda part: part.kind):
        if kind in ("text", "thinking"):
            joined.append(Part(kind, "".join(part.text for part in run)))
        else:
            joined += run
    return joined


def _pieces(piece: Any) -> list[Part]:
    if isinstance(piece, str):
        return [Part("text", piece)]
    if not isinstance(piece, dict):
        return [Part("unknown", _show(piece))]
    if piece.get("part_kind") == "user-prompt":
        return _parts(piece.get("content"))
    return [_part(piece)]


def _part(piece: Message) -> Part:
    type_ = text_of(_first(piece, "type", "part_kind", "kind"))
    if type_ is None:
        return _gemini_part(piece)
    if type_ in _TEXT or type_ == "refusal":
        return Part("text", _show(_first(piece, "text", "content", "refusal")))
    if type_ in _THINKING:
        return Part("thinking", _words(_first(piece, "thinking", "text", "summary", "content")))
    if type_.endswith(_CALL_ENDINGS):
        return _call(piece)
    if type_.endswith(_RESULT_ENDINGS):
        return _tool("tool_result", piece, _first(piece, "content", "output", "result", "tools"))
    if any(word in _MEDIA for word in type_.replace("-", "_").split("_")):
        source = piece["source"] if isinstance(piece.get("source"), dict) else piece
        return Part("media", name=text_of(source.get("media_type")) or type_)
    return Part("unknown", _show(piece), type_)


def _gemini_part(part: Message) -> Part:
    if call := gemini.call_in(part):
        return _call(call)
    if response := gemini.response_in(part):
        return _tool("tool_result", response, response.get("response"))
    if isinstance(part.get("text"), str):
        return Part("thinking" if part.get("thought") else "text", part["text"])
    media = _first(part, "inline_data", "inlineData", "file_data", "fileData")
    if isinstance(media, dict):
        return Part("media", name=text_of(_first(media, "mime_type", "mimeType")))
    return Part("unknown", _show(part))


def _call(call: Message) -> Part:
    part = _tool("tool_call", call, None)
    arguments = _first(call, "arguments", "args", "input", "action", "code", "operation")
    return Part("tool_call", _show(arguments), part.name or text_of(call.get("type")), part.call_id)


def _tool(kind: PartKind, tool: Message, said: Any) -> Part:
    call_id = _first(tool, "call_id", "tool_call_id", "tool_use_id", "id")
    return Part(kind, _words(said), text_of(_first(tool, "name", "tool_name")), text_of(call_id))


def _words(value: Any) -> str:
    """Text, or a list of blocks as their text, or else JSON."""
    blocks = dicts_in([value] if isinstance(value, dict) else value)
    if not blocks or (isinstance(value, list | tuple) and len(blocks) < len(value)):
        return _show(value)
    parts = [_part(block) if "type" in block else Part("unknown") for block in blocks]
    if any(part.kind not in ("text", "thinking", "media") for part in parts):
        return _show(value)
    return "\n".join(f"[{part.name}]" if part.kind == "media" else part.text for part in parts)


def _first(message: Message, *keys: str) -> Any:
    return next((message[key] for key in keys if message.get(key) not in (None, [])), None)


def _show(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    try:
        return json.dumps(value, ensure_ascii=False, default=_show_other)
    except (TypeError, ValueError):  # keys that JSON cannot have, or an integer too long to print
        return f"<{type(value).__name__} that cannot be shown as JSON>"


def _show_other(value: object) -> str:
    return f"<{len(value)} bytes>" if isinstance(value, bytes) else str(value)
