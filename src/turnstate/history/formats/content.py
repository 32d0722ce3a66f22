"""Reads the pieces of content that the formats share: text, media, citations and results."""

import json
import math
import zlib
from typing import Any

from turnstate.history.formats.format import Reading
from turnstate.history.media import Medium, medium_in
from turnstate.history.part import Citation, Outcome, Part, Role
from turnstate.history.tree import DROP, Message, Path, as_text, fields, first, pieces, string

NO_OUTPUT = "[no output]"
UNNAMED = "unnamed_tool"
PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")
PDF = "application/pdf"
_DEEPEST = 100  # leaves room for the message around them

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "model": "assistant",
    "tool": "tool",
    "function": "tool",
}
_TEXT = (None, "text", "input_text", "output_text", "summary_text", "reasoning_text")
_OUTCOMES: dict[str | None, Outcome] = {
    **dict.fromkeys(["failed", "error", "incomplete", "interrupted", "retried"], "failed"),
    **dict.fromkeys(["denied", "skipped"], "denied"),
    **dict.fromkeys(["running", "in_progress", "searching", "calling"], "running"),
}


def role_of(role: object) -> Role:
    return _ROLES.get(role, "unknown") if isinstance(role, str) else "unknown"


def outcome_of(status: object, failed: object = None) -> Outcome:
    return "failed" if failed else _OUTCOMES.get(string(status), "ok")


def read_piece(piece: Any, path: Path) -> Part:
    """Text or a medium. Anything else is "unknown", and has its JSON as text."""
    if isinstance(piece, str):
        return Part("text", piece, path=path)
    if not isinstance(piece, dict):
        return Part("unknown", as_text(piece), path=path)
    type_ = string(piece.get("type"))
    if type_ in _TEXT and isinstance(text := piece.get("text"), str):
        cited = citations(first(piece, "citations", "annotations"))
        return Part("text", text, path=path, citations=cited)
    if type_ == "refusal":
        return Part("text", as_text(piece.get("refusal")), path=path)
    if medium := medium_in(piece):
        return medium_part(medium, path)
    return Part("unknown", as_text(piece), type_, path=path)


def add_piece(reading: Reading, piece: Any, path: Path) -> None:
    reading.parts.append(part := read_piece(piece, path))
    if part.is_blank and len(path) > 1:
        reading.blanks.append(path)
    elif (part.medium and part.medium.data in ("", b"")) or is_hollow(piece):
        reading.fixes.append((path, DROP))


def is_hollow(piece: Any) -> bool:
    """Whether this is a piece that never got its content."""
    if isinstance(piece, dict) and piece.get("type") in _TEXT:
        return all(value is None for key, value in piece.items() if key != "type")
    return piece is None


def medium_part(medium: Medium, path: Path) -> Part:
    about = medium.text or medium.name or medium.url or ""
    return Part("media", about, medium.type or medium.kind, path=path, medium=medium)


def words(value: Any) -> str:
    """The text of a string, or of a list of pieces."""
    return "\n".join(read_piece(*each).text for each in pieces(value, ()))


def citations(value: Any) -> tuple[Citation, ...]:
    found = []
    for each, _ in pieces(value, ()):
        cited = fields(each)
        for inner in ("url_citation", "location", "web", "source"):
            cited = cited | fields(cited.get(inner))
        title = string(first(cited, "title", "document_title", "filename", "file_name", "name"))
        source = string(first(cited, "url", "uri", "source", "document_uri", "file_id"))
        quoted = string(cited.get("cited_text"))
        if title or source or quoted:
            found.append(Citation(title or (None if source else quoted), source))
    return tuple(dict.fromkeys(found))


def call(name: Any, call_id: Any, arguments: Any, path: Path, **details: Any) -> Part:
    return Part(
        "tool_call", as_text(arguments), string(name), string(call_id), path=path, **details
    )


def result(name: Any, call_id: Any, output: Any, path: Path, key: str, **details: Any) -> Part:
    """`output` is under `key` in the result at `path`. Only a list can hold pieces of content."""
    part = Part("tool_result", "", string(name), string(call_id), path=path, **details)
    if not isinstance(output, (list, tuple)):
        part.text = as_text(output)
        return part
    inner = pieces(output, (*path, key))
    read = [_output_piece(*each) for each in inner]
    if any(read):
        part.media = tuple(each for each in read if each and each.medium)
        texts = (
            as_text(piece) if each is None else each.text
            for each, (piece, _) in zip(read, inner, strict=True)
            if each is None or not each.medium
        )
        part.text = "\n".join(texts)
    else:
        part.text = as_text(output)
    return part


def _output_piece(piece: Any, path: Path) -> Part | None:
    """`None` for a tool's own data, which may use any word that a piece does."""
    if not isinstance(piece, dict):
        return None
    if piece.keys() == {"json"}:
        return Part("text", as_text(piece["json"]))
    part = read_piece(piece, path)
    if part.medium:
        has_content = part.medium.data or part.medium.text
        return part if has_content or piece.keys() <= _REFERENCE_KEYS else None
    return part if part.kind == "text" and piece.keys() <= _TEXT_KEYS else None


_SHARED_KEYS = {"type", "cache_control", "prompt_cache_breakpoint", "additional_properties"}
_TEXT_KEYS = _SHARED_KEYS | {"text", "citations", "annotations"}
_REFERENCE_KEYS = (
    _SHARED_KEYS
    | {"source", "image", "document", "video", "file", "title", "context", "citations", "detail"}
    | {"image_url", "file_url", "file_id", "filename", "uri", "mime_type", "media_type"}
)


def mend_call(reading: Reading, body: Message, path: Path, key: str, *, as_json: bool) -> None:
    """A stream that broke off leaves a call without its name, or with half of its arguments."""
    if not string(body.get("name")):
        reading.fixes.append(((*path, "name"), UNNAMED))
    arguments = body.get(key)
    if not as_json and not isinstance(arguments, dict):
        reading.fixes.append(((*path, key), _object_in(arguments) or {}))
    elif as_json and parsed(arguments) is None:
        reading.fixes.append(((*path, key), as_text(fields(arguments))))


def parsed(text: Any) -> Any:
    try:
        return json.loads(text)
    except (TypeError, ValueError, RecursionError):
        return None


def _object_in(text: Any) -> Message | None:
    """Not one that no request could hold: with NaN or an infinity, or nested too deep."""
    level = [value := parsed(text)]
    for _ in range(_DEEPEST):
        if any(isinstance(each, float) and not math.isfinite(each) for each in level):
            break
        holders = [each for each in level if isinstance(each, (dict, list))]
        level = [v for each in holders for v in (each.values() if isinstance(each, dict) else each)]
        if not level:
            return value if isinstance(value, dict) else None
    return None


def arguments_of(part: Part) -> Message:
    """As an object, which a tool that takes free text has none of."""
    if (value := _object_in(part.text)) is not None:
        return value
    return {"input": part.text} if part.text else {}


def json_arguments_of(part: Part) -> str:
    return part.text if isinstance(parsed(part.text), dict) else as_text(arguments_of(part))


def setting(name: str, value: Any, path: Path, key: str | None = None) -> Part:
    """Without a `key`, only the same setting again replaces it."""
    text = as_text(value)
    return Part("setting", text, name, path=path, role="system", in_force=key or digest(text))


def summary(text: Any, path: Path) -> Part:
    return Part("summary", as_text(text), path=path, role="system", in_force="compaction")


def digest(text: str) -> str:
    return f"{zlib.crc32(text.encode(errors='replace')):08x}"


def joined(parts: list[Part]) -> str:
    return "\n\n".join(part.text for part in parts if part.kind == "text")


def said(part: Part) -> str:
    """A result's text, for a format that has no other way to tell a failure."""
    failed = part.outcome in ("failed", "denied")
    return f"[{part.outcome}] {part.text}" if failed else part.text
