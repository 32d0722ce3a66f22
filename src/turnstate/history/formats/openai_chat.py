"""OpenAI Chat Completions, and the services that copy it. Plain talk is read here too."""

from typing import Any

from turnstate.history.formats import content
from turnstate.history.formats.format import ProviderFormat, Reading
from turnstate.history.media import Medium
from turnstate.history.part import Part, Role
from turnstate.history.tree import DROP, Message, Path, as_text, fields, first, pieces, string

_SHARED = {
    "user": frozenset({"openai-chat", "openai-responses", "ollama", "anthropic"}),
    "assistant": frozenset({"openai-chat", "openai-responses", "ollama", "anthropic"}),
    "system": frozenset({"openai-chat", "openai-responses", "ollama"}),
    "developer": frozenset({"openai-chat", "openai-responses"}),
}
_SHARED_AS_PIECES = frozenset({"openai-chat", "anthropic"})
_THINKING = ("reasoning_content", "reasoning", "reasoning_details")
_KNOWN = {"role", "content", "name", "prefix", "provider_specific_fields", "cache_control"}
_CALLING = {"role", "content", "tool_calls"}
_AUDIO = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}


class OpenAIChat(ProviderFormat):
    name = "openai-chat"
    joins_neighbours = False
    unique_call_ids = True

    def read(self, message: Message) -> Reading:
        reading = Reading(self, content.role_of(message["role"]))
        said = message.get("content")
        if reading.role == "tool":
            self._read_result(reading, message)
        else:
            for piece, path in pieces(said, ("content",)):
                self._read_piece(reading, piece, path)
            if len(message) > 2 or "content" not in message:
                self._read_fields(reading, message)
            elif isinstance(said, str):
                reading.fits = _SHARED.get(message["role"])
            elif message["role"] != "developer" and all(p.kind == "text" for p in reading.parts):
                reading.fits = _SHARED_AS_PIECES
        if not isinstance(said, str):
            marked = [at for p, at in pieces(said, ("content",)) if fields(p).get("cache_control")]
            reading.marks += [(*path, "cache_control") for path in marked]
        if message.get("cache_control"):
            reading.marks.append(("cache_control",))
        return reading

    def _read_piece(self, reading: Reading, piece: Any, path: Path) -> None:
        if isinstance(piece, dict) and piece.get("type") == "thinking":  # Mistral's
            reading.parts.append(Part("thinking", content.words(piece.get("thinking")), path=path))
        else:
            content.add_piece(reading, piece, path)

    def _read_result(self, reading: Reading, message: Message) -> None:
        output, call_id = message.get("content"), message.get("tool_call_id")
        reading.parts.append(content.result(message.get("name"), call_id, output, (), "content"))
        has_pieces = (
            isinstance(output, list) and output and all("type" in fields(p) for p in output)
        )
        if not isinstance(output, str) and not has_pieces:
            reading.fixes.append((("content",), as_text(output)))

    def _read_fields(self, reading: Reading, message: Message) -> None:
        if message.keys() <= _CALLING and reading.role == "assistant":
            self._read_calls(reading, message)
            return
        parts = reading.parts
        thought = [
            Part("thinking", as_text(b.get("thinking")), path=path, signed=True)
            for block, path in pieces(message.get("thinking_blocks"), ("thinking_blocks",))
            if (b := fields(block))
        ]
        for block, path in pieces(message.get("thinking_blocks"), ("thinking_blocks",)):
            if not any(map(fields(block).get, ("signature", "data"))):
                reading.fixes.append((path, DROP))
        if message.get("thinking_blocks") == []:
            reading.fixes.append((("thinking_blocks",), DROP))
        if not thought and (key := next((k for k in _THINKING if message.get(k)), None)):
            texts = (
                first(fields(p), "text", "summary") or string(p)
                for p, _ in pieces(message[key], ())
            )
            thought = [Part("thinking", "".join(map(as_text, texts)), path=(key,))]
        if parts and (cited := content.citations(message.get("annotations"))):
            parts[-1].citations += cited
        parts[:0] = thought
        if refusal := string(message.get("refusal")):
            parts.append(Part("text", refusal, path=("refusal",)))
        if audio := fields(message.get("audio")):
            parts.append(Part("media", as_text(audio.get("transcript")), "audio", path=("audio",)))
        for image, path in pieces(message.get("images"), ("images",)):
            parts.append(content.read_piece(image, path))
        if reading.role == "assistant":
            self._read_calls(reading, message)
        if all(part.is_blank for part in parts):
            others = {key: value for key, value in message.items() if value and key not in _KNOWN}
            if others.keys() - {"tool_calls", "function_call"}:
                parts.append(Part("unknown", as_text(others)))

    def _read_calls(self, reading: Reading, message: Message) -> None:
        if message.get("tool_calls") == [] and "prefix" not in message:  # Mistral takes it
            reading.fixes.append((("tool_calls",), DROP))
        for each, path in pieces(message.get("tool_calls"), ("tool_calls",)):
            call = fields(each)
            body = fields(first(call, "function", "custom"))
            arguments = first(body, "arguments", "input")
            reading.parts.append(content.call(body.get("name"), call.get("id"), arguments, path))
            if not body or string(call.get("id")) is None:
                reading.fixes.append((path, DROP))
            elif fields(call.get("function")):
                content.mend_call(reading, body, (*path, "function"), "arguments", as_json=True)
        if legacy := fields(message.get("function_call")):
            path = ("function_call",)
            reading.parts.append(
                content.call(legacy.get("name"), None, legacy.get("arguments"), path)
            )
            content.mend_call(reading, legacy, path, "arguments", as_json=True)

    def stand_in(self, call: Part, body: Message, text: str) -> Message:
        if call.call_id is None:
            return {"role": "function", "name": call.name, "content": text}
        return super().stand_in(call, body, text)

    def takes(self, medium: Medium, role: Role) -> bool:
        if role != "user":
            return False
        if medium.kind == "image":
            return medium.type in content.PICTURES if medium.data else bool(medium.web_url)
        return bool(medium.data) and medium.type in (content.PDF, *_AUDIO)

    def write(self, role: Role, parts: list[Part]) -> list[Message]:
        if role == "tool":
            return [
                {"role": "tool", "tool_call_id": part.call_id, "content": content.said(part)}
                for part in parts
            ]
        if any(part.medium for part in parts):
            return [{"role": role, "content": list(map(self._piece, parts))}]
        message: Message = {"role": role, "content": content.joined(parts) or None}
        if calls := [_call(part) for part in parts if part.kind == "tool_call"]:
            message["tool_calls"] = calls
        return [message]

    def _piece(self, part: Part) -> Any:
        medium = part.medium
        if medium is None:
            return self.text_piece(part.text, "user")
        if medium.kind == "image":
            return {"type": "image_url", "image_url": {"url": medium.address()}}
        if medium.type in _AUDIO:
            audio = {"data": medium.base64(), "format": _AUDIO[medium.type]}
            return {"type": "input_audio", "input_audio": audio}
        file = {"filename": medium.name or "document.pdf", "file_data": medium.address()}
        return {"type": "file", "file": file}


def _call(part: Part) -> Message:
    function = {"name": part.name, "arguments": content.json_arguments_of(part)}
    return {"id": part.call_id, "type": "function", "function": function}


class Mistral(OpenAIChat):
    """Known by the `prefix` field of its replies."""

    after_results: Message | None = {"role": "assistant", "content": "[no reply]"}  # noqa: RUF012


class PlainTalk(OpenAIChat):
    """Where no message tells the provider, blanks go: no provider minds their absence."""

    takes_blanks = False
