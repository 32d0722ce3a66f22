"""Decide whether a value can be stored, and name the place in it that cannot.

This runs before the packer, which has no limit on size and lets its own classes through.
"""

import re
from typing import Any

from turnstate.errors import UnsupportedValue
from turnstate.format.scalars import WRITERS, MarkedDict, UnknownZone

MAX_BYTES = 64 * 1024 * 1024
MAX_DEPTH = 200

_SMALL = 1024 * 1024
_CONTAINERS = frozenset({dict, MarkedDict, list, tuple, set, frozenset})
_FIELD_NAME = re.compile(r"[^\W\d][\w-]{0,39}")
_OPEN = (0, -1)
_ADVICE = "Convert it to plain data, or keep a dataclass, model or enum under a turnstate.Key."

AnySet = set[Any] | frozenset[Any]


class _Refusal(Exception):
    def __init__(self, reason: str, *, located: bool = True) -> None:
        self.reason = reason
        self.located = located
        self.steps: list[str] = []


def step(key: object, position: int) -> str:
    """A dict key as part of a path. One that is not like a field's name may be somebody's data."""
    if type(key) is str and _FIELD_NAME.fullmatch(key):
        return f".{key}"
    return f"[entry {position}]"


def too_large(path: str) -> UnsupportedValue:
    return UnsupportedValue(f"{path} is over the limit of 64 MiB. Store a reference to it instead.")


def is_small_json(value: Any) -> bool:
    """A quick yes for most messages: too few containers to be deep, too little text to be large."""
    size = 0
    boxes: list[Any] = [value if type(value) is dict else [value]]
    for box in boxes:
        if type(box) is dict:
            for key in box:
                if type(key) is not str:
                    return False
                size += len(key)
            box = box.values()
        for item in box:
            kind = type(item)
            if kind is str:
                size += len(item) + 1
            elif kind is dict or kind is list:
                boxes.append(item)
            elif item is None or kind is bool or kind is float:
                size += 9
            elif kind is int:
                size += 9 + item.bit_length()
            else:
                return False
        if size > _SMALL or len(boxes) > MAX_DEPTH:
            return False
    return True


def check(value: Any, path: str) -> list[AnySet]:
    """Refuse what cannot be stored. Returns the sets in `value`, inner ones first."""
    sets: list[AnySet] = []
    try:
        size = _weigh(value, 1, {}, sets) if type(value) in _CONTAINERS else _weigh_scalar(value)
    except _Refusal as refusal:
        problem = f"{path}{''.join(reversed(refusal.steps))} {refusal.reason}"
    else:
        if size > MAX_BYTES:
            raise too_large(path)
        return sets
    raise UnsupportedValue(problem)


def _weigh(box: Any, depth: int, seen: dict[int, tuple[int, int]], sets: list[AnySet]) -> int:
    """A lower bound on a container's encoded size. What is shared is walked once."""
    identity = id(box)
    if identity in seen:
        size, checked_at = known = seen[identity]
        if known is _OPEN:
            raise _Refusal("contains itself, and a cycle cannot be stored.")
        if depth <= checked_at:
            return size
    if depth > MAX_DEPTH:
        raise _Refusal(f"is nested over the limit of {MAX_DEPTH} deep.", located=False)
    seen[identity] = _OPEN
    size = len(box)
    shape = dict if type(box) is MarkedDict else type(box)
    # A dict's keys come first, then its values.
    for item in (*box, *box.values()) if shape is dict else box:
        kind = type(item)
        if kind is str:
            size += len(item)
        elif kind is int:
            size += item.bit_length() >> 3
        elif kind is float:
            size += 8
        elif item is not None and kind is not bool:
            try:
                if kind in _CONTAINERS:
                    size += _weigh(item, depth + 1, seen, sets)
                else:
                    size += _weigh_scalar(item)
            except _Refusal as refusal:
                if refusal.located:
                    refusal.steps.append(_place(item, box))
                raise
            if size > MAX_BYTES:
                break
    if shape is set or shape is frozenset:
        sets.append(box)
    seen[identity] = size, depth
    return size


def _weigh_scalar(value: Any) -> int:
    kind = type(value)
    if kind is str or kind is bytes or kind is bytearray:
        return len(value)
    if value is None or kind is bool or kind is float:
        return 0
    if kind in WRITERS:
        try:
            return len(WRITERS[kind][1](value))
        except UnknownZone as zone:
            raise _Refusal(f"is {zone}. Convert it with astimezone().") from None
    if kind is memoryview and _is_bytes(value):
        return len(value)
    advice = "Is an await missing?" if hasattr(kind, "__await__") else _ADVICE
    raise _Refusal(f"is of type {kind.__qualname__}, which cannot be stored. {advice}")


def _is_bytes(view: memoryview) -> bool:
    try:
        return view.format == "B" and view.ndim == 1 and view.c_contiguous
    except ValueError:  # released
        return False


def _place(item: object, box: Any) -> str:
    if isinstance(box, dict):
        for position, (key, value) in enumerate(box.items()):
            if key is item:
                return f"[key of entry {position}]"
            if value is item:
                return step(key, position)
    elif type(box) in (list, tuple):
        for position, value in enumerate(box):
            if value is item:
                return f"[{position}]"
    return "[member]"
