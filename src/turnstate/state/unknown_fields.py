"""Carry stored fields that a class does not know from the loaded value to the one written back.

They follow the object that they were loaded with. An object made since inherits them only from
the one that it clearly stands for; where that is a guess, the write is refused. It is a guess for
an item at the same index with some of the same text (or neither has any), and for one at another
index with all the same text.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from pydantic import AliasChoices, AliasPath, RootModel
from pydantic.fields import FieldInfo

from turnstate.errors import UnsupportedValue
from turnstate.format.codec import encode
from turnstate.format.limits import step
from turnstate.state.typed import field_names, field_value

_NESTED = (dict, list, tuple)
_ABSENT = object()

Path = list[Any]


@dataclass(eq=False, slots=True)
class Origin:
    """An object as it was loaded, with what was stored for it and for the objects in it."""

    value: Any
    known: Any
    unknown: dict[Any, Any] = field(default_factory=dict)
    # The known fields that an `AliasPath` reads from among the unknown ones.
    embedded: list[tuple[str, Path]] = field(default_factory=list)
    parts: dict[Any, "Origin"] = field(default_factory=dict)
    labels: frozenset[tuple[str, Any]] = frozenset()
    # The unknown fields here and below. None if there are none.
    carried: Any = None


def trace(value: Any, stored: Any, known: Any) -> Origin:
    """Find what `stored` has beyond `known`, which is `value` as plain data."""
    origin = Origin(value, known)
    parts = _parts(value, known)
    sources: dict[Any, Any] = {}
    if type(known) is dict and type(stored) is dict:
        sources, origin.unknown, origin.embedded = _split_entries(_unwrapped(value), stored, known)
    elif parts and isinstance(stored, list | tuple) and type(known) is not dict:
        sources = _pair_items(stored, known)
    for slot, part in parts.items():
        origin.parts[slot] = trace(part, sources.get(slot), known[slot])
    below = {slot: part.carried for slot, part in origin.parts.items() if part.carried}
    if origin.unknown or below:
        origin.carried = origin.unknown, below
    origin.labels = _labels(value, known)
    return origin


def restore(value: Any, known: Any, origin: Origin, name: str) -> Any:
    """`known`, which is `value` as plain data, with the unknown fields put back."""
    origins = [origin]
    for each in origins:
        origins.extend(each.parts.values())
    objects = [(value, known)]
    for whole, data in objects:
        objects.extend((part, data[slot]) for slot, part in _parts(whole, data).items())
    loaded = {id(each.value): each for each in origins}
    kept = {id(whole): loaded[id(whole)] for whole, _ in objects if id(whole) in loaded}
    return _restore(value, known, None if id(origin.value) in kept else origin, kept, name)


def _restore(
    value: Any, known: Any, origin: Origin | None, kept: dict[int, Origin], path: str
) -> Any:
    origin = kept.get(id(value), origin)
    if origin is not None and type(origin.value) is not type(value):
        origin = None
    if type(known) not in _NESTED:
        return known
    parts = _parts(value, known)
    keyed = type(known) is dict
    heirs = {}
    if origin is not None and origin.carried:
        new = {slot: part for slot, part in parts.items() if id(part) not in kept}
        gone = {slot: old for slot, old in origin.parts.items() if id(old.value) not in kept}
        if keyed:
            heirs = _inherit_by_key(new, gone, known)
        elif any(old.carried for old in gone.values()):
            heirs = _inherit_in_list(new, gone, known, path)
    whole = dict(known) if keyed else dict(enumerate(known))
    for position, slot in enumerate(whole):
        if slot in parts:
            place = path + (step(slot, position) if keyed else f"[{slot}]")
            whole[slot] = _restore(parts[slot], known[slot], heirs.get(slot), kept, place)
    if not keyed:
        return type(known)(whole.values())
    for key, data in origin.unknown.items() if origin else ():
        whole.setdefault(key, data)
    if origin and origin.embedded:
        moved = {name: whole.pop(name) for name in dict(origin.embedded) if name in whole}
        for name, route in origin.embedded:
            whole = _replaced(whole, route, moved.get(name))
    return whole


def _inherit_by_key(new: dict[Any, Any], gone: dict[Any, Origin], known: Any) -> dict[Any, Origin]:
    """A new object stands for the one that was under its key, unless their ids differ."""
    return {
        key: gone[key] for key in new if key in gone and _id(gone[key].known) == _id(known[key])
    }


def _inherit_in_list(
    new: dict[int, Any], gone: dict[int, Origin], known: Any, path: str
) -> dict[int, Origin]:
    """A new item stands for an equal one, else one with its id, else one like it in its place."""
    heirs = {}
    for mark in (encode, _id):
        olds = _grouped({slot: mark(old.known) for slot, old in gone.items()})
        for shared, slots in _grouped({slot: mark(known[slot]) for slot in new}).items():
            twins = olds.get(shared, [])
            alike = all(gone[twin].carried == gone[twins[0]].carried for twin in twins)
            if len(twins) > len(slots) and not alike:
                raise _unclear(path)
            for slot, twin in zip(slots, twins, strict=False):
                del new[slot]
                heirs[slot] = gone.pop(twin)
    gone = {slot: old for slot, old in gone.items() if not _id(old.known)}
    labels = {slot: _labels(item, known[slot]) for slot, item in new.items()}
    for slot, item in new.items():
        old = gone.get(slot)
        if old is None or type(old.value) is not type(item):
            continue
        if type(old.known) is not dict or (old.labels and old.labels == labels[slot]):
            heirs[slot] = gone.pop(slot)
        elif old.carried and (old.labels & labels[slot] or not (old.labels or labels[slot])):
            raise _unclear(path)
    orphans = {old.labels for old in gone.values() if old.carried and old.labels}
    if any(labels[slot] in orphans for slot in new if slot not in heirs):
        raise _unclear(path)
    return heirs


def _unclear(path: str) -> UnsupportedValue:
    return UnsupportedValue(
        f"An item of {path} has stored fields that its class does not know, and it is unclear "
        "whether a new item stands for it. Change items in place, give them an `id` field, or "
        "drop those fields in an upgrade."
    )


def _grouped(marks: dict[int, bytes]) -> dict[bytes, list[int]]:
    slots = defaultdict(list)
    for slot, mark in marks.items():
        if mark:
            slots[mark].append(slot)
    return slots


def _id(known: Any) -> bytes:
    return encode(known["id"]) if type(known) is dict and known.get("id") is not None else b""


def _labels(value: Any, known: Any) -> frozenset[tuple[str, Any]]:
    """The fields that tell which thing this is: its text and UUIDs, other than defaults."""
    declared = _declared(value)
    labels = set()
    for name, data in known.items() if type(known) is dict else ():
        if type(name) is str and type(data) in (str, UUID) and data:
            held = value.get(name) if isinstance(value, Mapping) else field_value(value, name)
            if type(held) is type(data) and held != getattr(declared.get(name), "default", None):
                labels.add((name, data))
    return frozenset(labels)


def _declared(value: Any) -> dict[str, Any]:
    kind = type(value)
    return getattr(kind, "__pydantic_fields__", None) or getattr(kind, "__dataclass_fields__", {})


def _unwrapped(value: Any) -> Any:
    while isinstance(value, RootModel):
        value = value.root
    return value


def _parts(value: Any, known: Any) -> dict[Any, Any]:
    """The objects directly in `value`, by their key or index in `known`."""
    value = _unwrapped(value)
    pairs: Iterable[tuple[Any, Any]] = ()
    if type(known) is dict:
        if (names := field_names(value)) is not None:
            pairs = ((name, field_value(value, name)) for name in names if name in known)
        elif isinstance(value, Mapping) and known.keys() <= value.keys():
            pairs = ((key, value[key]) for key in known)
        elif isinstance(value, Mapping) and len(value) == len(known):
            pairs = zip(known, value.values(), strict=True)
    elif (
        type(known) in _NESTED
        and isinstance(value, list | tuple | deque | set | frozenset)
        and len(value) == len(known)
    ):
        pairs = enumerate(value)
    return {slot: part for slot, part in pairs if type(known[slot]) in _NESTED}


def _split_entries(
    value: Any, stored: dict[Any, Any], known: dict[Any, Any]
) -> tuple[dict[Any, Any], dict[Any, Any], list[tuple[str, Path]]]:
    """What is stored for each key of `known`, the rest, and the known fields inside the rest."""
    sources = {key: stored[key] for key in known if key in stored}
    taken = set(known)
    deep: list[tuple[str, Path]] = []
    if (names := field_names(value)) is not None:
        taken.update(names, getattr(type(value), "__pydantic_computed_fields__", ()))
        if decorators := getattr(type(value), "__pydantic_decorators__", None):
            taken.update(decorators.computed_fields)
        for name, declared in _declared(value).items():
            for route in reversed(_aliases(declared)):
                if len(route) == 1:
                    taken.add(route[0])
                if (found := _at(stored, route)) is not _ABSENT:
                    sources[name] = found
                    if len(route) > 1 and name in known:
                        deep.append((name, route))
    elif len(sources) < len(known) == len(stored):  # a dict whose keys were converted
        return dict(zip(known, stored.values(), strict=True)), {}, []
    routes = [route for _, route in deep]
    unknown = {k: data for k, data in stored.items() if k not in taken}
    unknown = {k: data for k, data in unknown.items() if _holds_more(data, k, routes)}
    embedded = [(name, route) for name, route in deep if route[0] in unknown]
    for _, route in embedded:
        unknown = _replaced(unknown, route, None)
    return sources, unknown, embedded


def _holds_more(data: Any, key: Any, routes: list[Path]) -> bool:
    """Whether `data`, which is under `key`, holds anything that these routes do not lead to."""
    onward = [route[1:] for route in routes if route[0] == key]
    if not onward or not all(onward):
        return not onward
    entries = data.items() if type(data) is dict else enumerate(data)
    return any(_holds_more(inner, slot, onward) for slot, inner in entries)


def _at(data: Any, route: Path) -> Any:
    for slot in route:
        try:
            data = data[slot] if type(data) in _NESTED else _ABSENT
        except (LookupError, TypeError):
            return _ABSENT
    return data


def _replaced(data: Any, route: Path, new: Any) -> Any:
    """A copy of `data` with `new` at the end of the route, if it leads anywhere."""
    if not route:
        return new
    if _at(data, route) is _ABSENT:
        return data
    entries = dict(data) if type(data) is dict else list(data)
    entries[route[0]] = _replaced(data[route[0]], route[1:], new)
    return type(data)(entries)


def _aliases(declared: Any) -> list[Path]:
    info = declared if isinstance(declared, FieldInfo) else declared.default
    alias = info.validation_alias if isinstance(info, FieldInfo) else None
    choices = alias.choices if isinstance(alias, AliasChoices) else [alias] if alias else []
    return [each.path if isinstance(each, AliasPath) else [each] for each in choices]


def _pair_items(stored: Any, known: Any) -> dict[int, Any]:
    """What is stored for each item. A set, or a validator, may have reordered or left out some."""
    record = next((item for item in known if type(item) is dict), {})
    marks: list[list[bytes]] = [[] for _ in range(len(stored) + len(known))]
    for name in record:
        column = [_mark(item, name) for item in (*stored, *known)]
        # Only a field that validation left as it was says which item is which.
        if set(column[len(stored) :]) <= set(column[: len(stored)]):
            for mark, cell in zip(marks, column, strict=True):
                mark.append(cell)
    waiting: dict[tuple[bytes, ...], deque[Any]] = defaultdict(deque)
    for item, mark in zip(stored, marks, strict=False):
        waiting[tuple(mark)].append(item)
    pairs = {}
    for position, mark in enumerate(marks[len(stored) :]):
        if items := waiting[tuple(mark)]:
            pairs[position] = items.popleft()
    if len(pairs) < len(known) == len(stored):
        return dict(enumerate(stored))
    return pairs


def _mark(item: Any, name: Any) -> bytes:
    try:
        return encode(item[name]) if type(item) is dict and name in item else b""
    except UnsupportedValue:  # an upgrade may give objects
        return b"?"
