"""Looks into a message of any shape without failing, and makes edited copies of one."""

import json
from typing import Any

Message = dict[str, Any]
Path = tuple[str | int, ...]
"""The keys that lead from a message to something in it."""

DROP: Any = object()
"""In an edit, in place of a new value."""
Edit = tuple[Path, Any]


def edited(value: Any, edits: list[Edit]) -> Any:
    """A copy with these edits, or `DROP`. An edit of the whole wins over those inside it."""
    inside: dict[Any, list[Edit]] = {}
    for path, new in edits:
        if not path:
            return new
        inside.setdefault(path[0], []).append((path[1:], new))
    if not inside:
        return value
    entries = dict(value) if isinstance(value, dict) else dict(enumerate(value))
    for key, inner in inside.items():
        entries[key] = edited(entries.get(key), inner)
    kept = {key: inner for key, inner in entries.items() if inner is not DROP}
    return kept if isinstance(value, dict) else list(kept.values())


def found_at(value: Any, path: Path) -> Any:
    for key in path:
        value = value[key]
    return value


def string(value: object) -> str | None:
    return value if isinstance(value, str) else None


def fields(value: object) -> Message:
    return value if isinstance(value, dict) else {}


def pieces(value: object, path: Path) -> list[tuple[Any, Path]]:
    """What a list holds, each with its path. Any other value is its own one piece."""
    if isinstance(value, (list, tuple)):
        return [(piece, (*path, n)) for n, piece in enumerate(value)]
    return [] if value is None else [(value, path)]


def first(message: Message, *keys: str) -> Any:
    for key in keys:
        if (value := message.get(key)) is not None and value != []:
            return value
    return None


def as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    try:
        return _JSON.encode(value)
    except (TypeError, ValueError):  # keys that JSON cannot have, or an integer too long to print
        return f"<{type(value).__name__} that cannot be shown as JSON>"


def _other_as_text(value: object) -> str:
    return f"<{len(value)} bytes>" if isinstance(value, bytes) else str(value)


_JSON = json.JSONEncoder(ensure_ascii=False, default=_other_as_text)
