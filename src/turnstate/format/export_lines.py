"""Writes parts as the lines of an export. docs/export.md fixes the format."""

import base64
import json
import re
from typing import Any

from msgpack import unpackb

from turnstate.format import kinds
from turnstate.format.codec import encode, split_version
from turnstate.format.parts import Cell, Message, Opening, Part, Step
from turnstate.format.records import Byline, moment

FORMAT = 1

_to_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False, check_circular=False).encode
# A terminal acts on controls and direction marks, and some readers end a line at the last two.
_UNSAFE = re.compile("[\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069\u2028\u2029]")


def line(record: dict[str, Any]) -> bytes:
    text = _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", _to_json(record))
    return f"{text}\n".encode()


def part_line(part: Part) -> bytes:
    if isinstance(part, Message):
        return line({"type": "message", **_field("value", part.raw)})
    if isinstance(part, Step):
        return line(_step(part))
    return line(_cell(part) if isinstance(part, Cell) else _opening(part))


def _field(name: str, raw: bytes) -> dict[str, Any]:
    """The value as JSON if that loses nothing, and otherwise its stored bytes."""
    try:
        value = unpackb(raw, max_ext_len=0, max_bin_len=0)
        _to_json(value)
    except (ValueError, TypeError):
        return {f"{name}_packed": base64.b64encode(raw).decode()}
    return {name: value}


def _time(microseconds: int) -> str:
    return moment(microseconds).isoformat(timespec="microseconds").replace("+00:00", "Z")


def _opening(opening: Opening) -> dict[str, Any]:
    record: dict[str, Any] = {
        "type": kinds.DOCUMENTS[opening.name[:1]].word,
        "id": opening.name[1:].decode(),
    }
    if opening.version:
        record["version"], record["oldest"] = opening.version, opening.oldest
        record["updated"] = _time(opening.updated)
        record["expires"] = None if opening.expires is None else _time(opening.expires)
    if opening.created:
        record["created"] = _time(opening.created)
    if opening.meta:
        record["meta"] = [
            _field("key", encode(key)) | _value(raw) | ({"author": author.hex()} if author else {})
            for key, (raw, author, *_) in opening.meta.items()
        ]
    return record


def _cell(cell: Cell) -> dict[str, Any]:
    prefix, name = kinds.split_key(cell.key)
    record: dict[str, Any] = {"type": kinds.kind_of(prefix).line}
    if cell.before:
        record["before_version"] = cell.before
    if digest := kinds.owner_digest(prefix):
        record["member"] = digest.hex()
    if (scope := kinds.scope_name(prefix)) is not None:
        record["scope"] = scope
    record |= _field("key", encode(name))
    if cell.raw is None:
        return record | {"absent": True}
    return record | _value(cell.raw)


def _value(stored: bytes) -> dict[str, Any]:
    version, raw = split_version(stored)
    return ({"key_version": version} if version > 1 else {}) | _field("value", raw)


def _byline(byline: Byline) -> dict[str, Any]:
    record: dict[str, Any] = {"offset": byline.offset}
    if byline.has_source:
        record |= {"first": byline.first, "stop": byline.stop, "is_summary": byline.is_summary}
    if byline.time is not None:
        record["time"] = _time(byline.time)
    return record if byline.meta is None else record | _field("meta", byline.meta)


def _step(step: Step) -> dict[str, Any]:
    commit = step.commit
    record: dict[str, Any] = {
        "type": "version",
        "version": step.version,
        "time": _time(commit.time),
        "user": commit.user,
        "turn_id": commit.turn_id,
        "finished": commit.finished,
        "start": commit.start,
        "end": commit.end,
        "removed": commit.removed,
        "size": commit.size,
        **_field("changed", encode(list(map(list, commit.changed)))),
    }
    if commit.authored:
        record["authored"] = commit.authored
    if commit.bylines:
        record["bylines"] = list(map(_byline, commit.bylines))
    if commit.merged:
        record["merged"] = list(commit.merged)
    if commit.rewound_to is not None:
        record["rewound_to"] = commit.rewound_to
    return record if commit.result is None else record | _field("result", commit.result)
