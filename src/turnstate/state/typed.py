"""A typed key's class to plain data and back. Imported on first use, since pydantic is slow to."""

import dataclasses
from collections import deque
from collections.abc import Iterator, Mapping
from enum import Enum
from functools import lru_cache
from pathlib import PurePath
from typing import Any, cast

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from turnstate.errors import UnsupportedValue
from turnstate.format.codec import encode
from turnstate.format.limits import MAX_BYTES, MAX_DEPTH, step, too_large
from turnstate.format.scalars import WRITERS, MarkedDict

_SCALARS = frozenset({type(None), bool, float, str, bytes, bytearray, memoryview, *WRITERS})
_MISSING = object()


class Misfit(Exception):
    """Data that does not validate. The message says where and how, and shows no value."""


class Schema:
    def __init__(self, kind: object, name: str) -> None:
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(cast(Any, kind))
            self._adapter.rebuild(raise_errors=True)
        except Exception as error:
            raise TypeError(f"pydantic cannot validate the type of the key {name!r}.") from error

    def build(self, data: Any, name: str) -> Any:
        """The value for plain data, or `Misfit`."""
        try:
            # Not strict, even for a strict model: stored data has values where it wants enums.
            return self._adapter.validate_python(data, strict=False, by_alias=True, by_name=True)
        except ValidationError as error:
            first = error.errors(include_url=False, include_context=False, include_input=False)[0]
            problem = f"{name}{''.join(map(_located, first['loc']))}: {first['type']}"
        except Exception as error:
            problem = f"{name}: a validator raised {type(error).__name__}"
        # Raised out here because pydantic's errors quote the data.
        raise Misfit(problem)

    def reduce(self, value: Any, name: str) -> Any:
        """Plain data for the value, by field name. It shares no container with the value."""
        # pydantic cannot give a set of dataclasses as Python data, as dicts are not hashable.
        for mode in ("python", "json"):
            try:
                return _plain(
                    self._adapter.dump_python(
                        value, mode=mode, by_alias=False, round_trip=True, warnings=False
                    )
                )
            except Exception as error:
                cause = type(error).__name__
                if "unhashable" not in str(error):
                    break
        raise UnsupportedValue(
            f"{name} cannot be reduced to plain data ({cause}). "
            "Look for a cycle, very deep nesting, or a serializer that fails."
        )


def refuse_sprawl(value: Any, name: str) -> None:
    """Refuse a value that is too large once its shared parts are written out, as pydantic would."""
    counts: dict[int, int] = {}

    def count(whole: Any, depth: int) -> int:
        if id(whole) not in counts and depth <= MAX_DEPTH:
            counts[id(whole)] = 0  # a cycle is refused later
            parts: Any = ()
            if isinstance(whole, dict):
                parts = whole.values()
            elif isinstance(whole, list | tuple | deque):
                parts = whole
            elif names := field_names(whole):
                parts = [field_value(whole, name) for name in names]
            total = len(parts)
            for part in parts:
                if type(part) not in _SCALARS:
                    total += count(part, depth + 1)
            counts[id(whole)] = total
        return counts.get(id(whole), 0)

    if count(value, 0) > MAX_BYTES:
        raise too_large(name)


def _located(part: str | int) -> str:
    # A large number is a dict's key rather than an index, and may be somebody's data.
    if isinstance(part, int) and 0 <= part < 10_000:
        return f"[{part}]"
    place = step(part, 0)
    return place if place.startswith(".") else "[...]"


def _plain(data: Any) -> Any:
    if type(data) in _SCALARS:
        return data
    if type(data) is dict or isinstance(data, Mapping):
        return {_plain(key): _plain(item) for key, item in data.items()}
    if isinstance(data, Enum):
        return _plain(data.value)
    if isinstance(data, list | deque):
        return list(map(_plain, data))
    for kind in (tuple, set, frozenset):
        if isinstance(data, kind):
            return kind(map(_plain, data))
    if isinstance(data, PurePath):
        return str(data)
    if isinstance(data, Iterator):
        return data  # not to be used up
    try:
        return to_jsonable_python(data)  # a URL, an address, a pattern
    except ValueError:
        return data  # the codec refuses it by its path


@lru_cache(maxsize=1024)
def _shape(kind: type) -> tuple[bool, tuple[str, ...] | None]:
    """Whether a class is a model, and its fields."""
    if issubclass(kind, BaseModel):
        return True, tuple(kind.model_fields)
    if dataclasses.is_dataclass(kind):
        return False, tuple(field.name for field in dataclasses.fields(kind))
    return False, None


def field_names(value: Any) -> tuple[str, ...] | None:
    """The fields of a model or a dataclass. None for anything else."""
    is_model, names = _shape(value.__class__)
    return (*(names or ()), *(value.__pydantic_extra__ or ())) if is_model else names


def field_value(record: Any, name: str) -> Any:
    if _shape(record.__class__)[0]:
        # Past `getattr`, which warns of deprecated fields and finds methods before extras.
        for values in (record.__dict__, record.__pydantic_extra__, record.__pydantic_private__):
            if values and name in values:
                return values[name]
        return _MISSING
    return getattr(record, name, _MISSING)


def difference(value: Any, back: Any) -> tuple[str, str] | None:
    """The path to where `back` is not `value`, and how they differ. None if they do not."""
    kind = dict if type(value) is MarkedDict else type(value)
    if value is back:
        return None
    if kind is not type(back):
        # As in Python's typing, an int will do for a float.
        if (kind, type(back)) in ((int, float), (bytearray, bytes)) and value == back:
            return None
        return "", f"is of type {kind.__name__}, and would come back as {type(back).__name__}"
    changed = "", "would come back changed"
    if kind in _SCALARS:
        return None if equal(value, back) or encode(value) == encode(back) else changed
    if (names := field_names(value)) is not None:
        if set(names) != set(field_names(back) or ()):
            return changed
        private = getattr(value, "__pydantic_private__", None) or ()
        for position, name in enumerate([*names, *private]):
            if found := difference(field_value(value, name), field_value(back, name)):
                return step(name, position) + found[0], found[1]
    elif isinstance(value, Mapping | list | tuple | deque | set | frozenset):
        if len(value) != len(back):
            return changed
        for place, mine, theirs in _side_by_side(value, back):
            if found := difference(mine, theirs):
                return place + found[0], found[1]
    elif not equal(value, back):
        return changed
    return None


def _side_by_side(value: Any, back: Any) -> Iterator[tuple[str, Any, Any]]:
    if not isinstance(value, Mapping | set | frozenset):
        for position, pair in enumerate(zip(value, back, strict=True)):
            yield f"[{position}]", *pair
        return
    twins = {key: key for key in back}
    # NaN is not found by equality, so those that are left over pair up in order.
    left_over = iter([key for key in back if key not in value])
    for position, key in enumerate(value):
        twin = twins[key] if key in twins else next(left_over, _MISSING)
        if isinstance(value, Mapping):
            yield f"[key of entry {position}]", key, twin
            yield step(key, position), value[key], back[twin]
        else:
            yield "[member]", key, twin


def equal(one: Any, other: Any) -> bool:
    try:
        return bool(one == other)
    except Exception:  # a signalling NaN, an array
        return False
