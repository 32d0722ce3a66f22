"""Pydantic AI's requests and responses. A request may hold several speakers' parts."""

from typing import Any

from turnstate.history.formats import content
from turnstate.history.formats.format import Format, Reading
from turnstate.history.part import Part, Role
from turnstate.history.tree import Message, Path, as_text, fields, first, pieces, string


class PydanticAI(Format):
    name = "Pydantic AI"
    repaired = False

    def read(self, message: Message) -> Reading:
        parts = [
            part
            for piece, path in pieces(message.get("parts"), ("parts",))
            for part in _read(fields(piece), path)
        ]
        if message["kind"] == "response":
            return Reading(self, "assistant", parts)
        for part in parts:
            part.role = part.role or "system"  # the framework's words, not a person's
        asks = any(part.role == "user" for part in parts)
        return Reading(self, "user" if asks else "system" if parts else "unknown", parts)

    def text_piece(self, text: str, role: Role) -> Any:
        return {"part_kind": "text", "content": text} if role == "assistant" else text

    def with_output(self, body: Message, text: str, media: list[Any]) -> Message:
        return {**body, "content": [text, *media] if media else text}


def _read(part: Message, path: Path) -> list[Part]:
    kind, said = string(part.get("part_kind")) or "", part.get("content")
    name, call_id = part.get("tool_name"), part.get("tool_call_id")
    server = kind.startswith("builtin-")
    if kind == "user-prompt":
        return [_prompt(*each) for each in pieces(said, (*path, "content"))]
    if kind == "system-prompt":
        return [Part("text", text := as_text(said), path=path, in_force=content.digest(text))]
    if kind.endswith("tool-call"):
        return [content.call(name, call_id, part.get("args"), path, server=server)]
    if kind.endswith("tool-return") or (kind == "retry-prompt" and name):
        outcome = content.outcome_of(part.get("outcome"), kind == "retry-prompt")
        return [
            content.result(name, call_id, said, path, "content", server=server, outcome=outcome)
        ]
    if kind in ("text", "retry-prompt", "retry-feedback"):
        cited = content.citations(part.get("citations"))
        return [Part("text", as_text(said), path=path, citations=cited)]
    if kind == "thinking":
        return [Part("thinking", as_text(said), path=path)]
    if kind == "speech" and (heard := string(part.get("transcript"))):
        return [Part("text", heard, path=path, role=content.role_of(part.get("speaker")))]
    if kind == "file":
        return [content.read_piece(said, path)]
    if kind == "compaction":
        return [content.summary(said, path)]
    if kind.endswith("-delta"):
        return [content.setting(kind, part, path)]
    return [Part("unknown", as_text(part), kind or None, path=path)]


def _prompt(piece: Any, path: Path) -> Part:
    is_text = fields(piece).get("kind") == "text-content"
    part = content.read_piece(first(piece, "content") if is_text else piece, path)
    part.role = "user"
    return part
