"""Gemini: `user` and `model` contents made of parts, with keys in camelCase or snake_case."""

from base64 import b64encode
from typing import Any

from turnstate.history.formats import content
from turnstate.history.formats.format import ProviderFormat, Reading
from turnstate.history.media import Medium
from turnstate.history.part import Part, Role
from turnstate.history.tree import DROP, Message, Path, as_text, fields, first, pieces, string

# Gemini 3 refuses an unsigned call. This is Google's signature for calls that it did not make.
NOT_SIGNED = b64encode(b"skip_thought_signature_validator").decode()
_CALLS = ("function_call", "functionCall")
_RESPONSES = ("function_response", "functionResponse")
_CODE_RESULTS = ("code_execution_result", "codeExecutionResult")


class Gemini(ProviderFormat):
    name = "gemini"
    results_key = "parts"
    results_together = takes_lone_thinking = True
    model_may_open = "never"
    has_system_role = strict_tool_names = needs_ids = False

    def read(self, message: Message) -> Reading:
        reading = Reading(self, content.role_of(message.get("role") or "user"))
        read_parts(reading, message, ())
        if reading.role == "system":
            reading.fits = frozenset()
        return reading

    def text_piece(self, text: str, role: Role) -> Message:
        return {"text": text}

    def with_output(self, body: Message, text: str, media: list[Any]) -> Message:
        if key := _key_in(body, _CODE_RESULTS):
            return {**body, key: {**body[key], "output": text}}
        if (key := _key_in(body, _RESPONSES)) is None:
            return body
        failed = fields(body[key].get("response")).get("error")
        kept = {name: value for name, value in body[key].items() if name != "parts"}
        kept["response"] = {"error" if failed else "output": text}
        return {**body, key: {**kept, "parts": media} if media else kept}

    def stand_in(self, call: Part, body: Message, text: str) -> Message:
        response = {"id": call.call_id} if call.call_id else {}
        key = "functionResponse" if body.get("functionCall") else "function_response"
        part = {key: {**response, "name": call.name, "response": {"error": text}}}
        return {"role": "user", "parts": [part]}

    def detached(self, message: Message) -> Message:
        opening, *others = message["parts"]
        if first(opening, "thought_signature", "thoughtSignature"):
            return message
        key = "thoughtSignature" if opening.get("functionCall") else "thought_signature"
        return {**message, "parts": [{**opening, key: NOT_SIGNED}, *others]}

    def takes(self, medium: Medium, role: Role) -> bool:
        return role in ("user", "assistant") and can_read(medium)

    def write(self, role: Role, parts: list[Part]) -> list[Message]:
        written = list(map(_part, parts))
        if call := next((part for part in written if "function_call" in part), None):
            call["thought_signature"] = NOT_SIGNED
        return [{"role": "model" if role == "assistant" else "user", "parts": written}]


def can_read(medium: Medium) -> bool:
    is_readable = medium.kind != "document" or medium.type == content.PDF
    if medium.data:
        return is_readable and bool(medium.type)
    return is_readable and (medium.url or "").startswith(("http://", "https://", "gs://"))


def read_parts(reading: Reading, message: Message, path: Path) -> None:
    for piece, at in pieces(message.get("parts"), (*path, "parts")):
        part = fields(piece)
        if key := _key_in(part, _CALLS):
            call = part[key]
            reading.parts.append(
                content.call(call.get("name"), call.get("id"), call.get("args"), at)
            )
            if reading.role != "assistant":
                reading.fixes.append((at, DROP))
            elif not string(call.get("name")) or not isinstance(call.get("args"), dict | None):
                content.mend_call(reading, call, (*at, key), "args", as_json=False)
        elif key := _key_in(part, _RESPONSES):
            reading.parts.append(_response(part[key], at, key))
            if reading.role == "assistant":
                reading.fixes.append((at, DROP))
            elif not isinstance(response := part[key].get("response"), dict | None):
                reading.fixes.append(((*at, key, "response"), {"output": response}))
        elif part.get("thought"):
            reading.parts.append(Part("thinking", as_text(part.get("text")), path=at))
        elif served := _server_part(part, at):
            reading.parts.append(served)
        elif isinstance(piece, dict | None) and all(v in (None, {}) for v in part.values()):
            reading.fixes.append((at, DROP))
        else:
            reading.parts.append(content.read_piece(piece, at))


def _response(body: Message, path: Path, key: str) -> Part:
    response = body.get("response")
    named = fields(response)
    if len(named) == 1 and isinstance(alone := first(named, "output", "error"), str):
        response = alone
    media = [content.read_piece(*p) for p in pieces(body.get("parts"), (*path, key, "parts"))]
    return Part(
        "tool_result",
        as_text(response),
        string(body.get("name")),
        string(body.get("id")),
        path=path,
        outcome=content.outcome_of(None, named.get("error")),
        media=tuple(part for part in media if part.medium),
    )


def _server_part(part: Message, path: Path) -> Part | None:
    if code := fields(first(part, "executable_code", "executableCode")):
        return content.call("code_execution", code.get("id"), code.get("code"), path, server=True)
    if ran := fields(first(part, *_CODE_RESULTS)):
        outcome = content.outcome_of(None, ran.get("outcome") not in (None, "OUTCOME_OK"))
        name, output = "code_execution", ran.get("output")
        return content.result(name, ran.get("id"), output, path, "", server=True, outcome=outcome)
    if call := fields(first(part, "tool_call", "toolCall")):
        name = first(call, "tool_type", "toolType")
        return content.call(name, call.get("id"), call.get("args"), path, server=True)
    if got := fields(first(part, "tool_response", "toolResponse")):
        name, output = first(got, "tool_type", "toolType"), as_text(got.get("response"))
        return content.result(name, got.get("id"), output, path, "", server=True)
    return None


def _key_in(part: Message, keys: tuple[str, ...]) -> str | None:
    return next((key for key in keys if fields(part.get(key))), None)


def _part(part: Part) -> Message:
    if medium := part.medium:
        typed = {"mime_type": medium.type} if medium.type else {}
        if medium.data:
            return {"inline_data": {**typed, "data": medium.base64()}}
        return {"file_data": {**typed, "file_uri": medium.url}}
    if part.kind == "text":
        return {"text": part.text}
    tool = {"id": part.call_id, "name": part.name}
    if part.kind == "tool_call":
        return {"function_call": {**tool, "args": content.arguments_of(part)}}
    key = "error" if part.outcome in ("failed", "denied") else "output"
    return {"function_response": {**tool, "response": {key: part.text}}}
