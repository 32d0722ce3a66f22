"""Stored values as the nearest JSON, for people and `jq`. Only an export keeps their types."""

import base64
import json
import math
from collections import deque
from collections.abc import Iterator
from datetime import date, time
from typing import Any

from turnstate import Change, Marker

_PRINTABLE_BITS = 14_000  # Python refuses to write longer integers in decimal


def nearest_json(value: Any) -> Any:
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, dict):
        return dict(zip(_keys(value), map(nearest_json, value.values()), strict=True))
    if isinstance(value, list | tuple | deque):
        return list(map(nearest_json, value))
    if isinstance(value, set | frozenset):
        return sorted(map(nearest_json, value), key=json.dumps)
    if isinstance(value, int):
        return value if value.bit_length() <= _PRINTABLE_BITS else hex(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value.isoformat() if isinstance(value, date | time) else str(value)


def _keys(entries: dict[Any, Any]) -> Iterator[str]:
    """Text for each key, and no two alike: 1 and "1" are two keys."""
    taken = set(entries)
    for key in entries:
        text = key
        if not isinstance(key, str):
            near = nearest_json(key)
            text = near if isinstance(near, str) else json.dumps(near)
            while text in taken:
                text += f" ({type(key).__name__})"
            taken.add(text)
        yield text


def change_as_json(change: Change) -> dict[str, Any]:
    """Without a side whose value is absent or not kept."""
    sides = {"before": change.before, "after": change.after}
    values = {side: value for side, value in sides.items() if not isinstance(value, Marker)}
    return {"per": change.per, "scope": change.scope, "key": change.key, **values}


def readable(value: Any, indent: int | None = None) -> str:
    return json.dumps(nearest_json(value), ensure_ascii=False, indent=indent)


def count(number: int, noun: str) -> str:
    plural = "replies" if noun == "reply" else f"{noun}s"
    return f"{number:,} {noun if number == 1 else plural}"
