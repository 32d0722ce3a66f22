"""`Objects`: the classes that graph state may hold. Each comes back as it was, or is refused."""

import dataclasses
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from enum import Enum
from typing import Any, get_args

from langchain_core.documents import Document
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.event_hooks import SerdeEvent, register_serde_event_listener
from langgraph.types import Interrupt
from pydantic import BaseModel

from turnstate import InvalidStoredValue, UnsupportedValue

_ADVICE = "Pass the class to Checkpointer(store, types=[...]), and define it at a module's top."
_OF_A_MODEL = ("__pydantic_extra__", "__pydantic_private__")


def name_of(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def with_their_parts(classes: Iterable[type]) -> dict[str, type]:
    """By name. A pydantic model brings the classes that its fields declare."""
    found: dict[str, type] = {}

    def add(cls: type) -> None:
        if name_of(cls) not in found:
            found[name_of(cls)] = cls
            for field in cls.model_fields.values() if issubclass(cls, BaseModel) else ():
                for part in _declared(field.annotation):
                    add(part)

    for cls in (*classes, Interrupt, Document):
        add(cls)
    return found


def _declared(annotation: Any) -> Iterator[type]:
    if isinstance(annotation, type) and (_has_fields(annotation) or issubclass(annotation, Enum)):
        yield annotation
    for argument in get_args(annotation):
        yield from _declared(argument)


def _has_fields(cls: type) -> bool:
    if dataclasses.is_dataclass(cls):
        return not issubclass(cls, dict | list | set | Enum | BaseException)
    return issubclass(cls, BaseModel) or (issubclass(cls, tuple) and hasattr(cls, "_fields"))


def _fields(value: Any) -> dict[str, Any]:
    if isinstance(value, tuple):
        return dict(zip(type(value)._fields, value, strict=True))  # type: ignore[attr-defined]
    if isinstance(value, BaseModel):
        declared = type(value).model_fields
        fields = {name: item for name, item in vars(value).items() if name in declared}
        return fields | {name: item for name in _OF_A_MODEL if (item := getattr(value, name))}
    names = [field.name for field in dataclasses.fields(value)]
    names += [name for name in getattr(value, "__dict__", ()) if not name.startswith("__")]
    return {name: getattr(value, name) for name in names if hasattr(value, name)}


class Objects:
    """Models, dataclasses and named tuples are taken apart. LangGraph's serializer has the rest."""

    def __init__(self, serde: SerializerProtocol, classes: dict[str, type]) -> None:
        self._serde, self._classes = serde, classes

    def take_apart(self, value: Any) -> tuple[str, list[str], dict[str, Any]] | None:
        """Its class's name, the fields that a model counts as not set, and all its fields."""
        cls = type(value)
        if self._classes.get(name_of(cls)) is not cls or not _has_fields(cls):
            return None
        unset = (
            cls.model_fields.keys() - value.model_fields_set if issubclass(cls, BaseModel) else ()
        )
        return name_of(cls), sorted(unset), _fields(value)

    def assemble(self, name: str, unset: list[str], fields: dict[str, Any]) -> Any:
        """A field that is new to the class, or was erased, has its default, or else `None`."""
        cls: Any = self._classes.get(name)
        if cls is None or not _has_fields(cls):
            raise _not_loaded(name)
        if issubclass(cls, tuple):
            known = cls._field_defaults | fields
            return tuple.__new__(cls, map(known.get, cls._fields))
        if issubclass(cls, BaseModel):
            given = {*fields, *fields.get(_OF_A_MODEL[0], ())}.difference(unset, _OF_A_MODEL)
            required = (name for name, field in cls.model_fields.items() if field.is_required())
            fields = dict.fromkeys(required) | fields
            value = cls.model_construct(given, **{n: fields[n] for n in fields if n[0] != "_"})
        else:
            value = object.__new__(cls)
            for field in dataclasses.fields(cls):
                if field.default_factory is not dataclasses.MISSING and field.name not in fields:
                    fields[field.name] = field.default_factory()
                elif field.default is not dataclasses.MISSING:
                    fields.setdefault(field.name, field.default)
                elif field.init:
                    fields.setdefault(field.name, None)
        for field_name, item in fields.items():
            object.__setattr__(value, field_name, item)
        return value

    def dump(self, value: object) -> bytes:
        name = type(value).__name__
        try:
            form, data = self._serde.dumps_typed(value)
        except TypeError:
            form, data = None, b""
        if form != "msgpack":
            raise UnsupportedValue(
                f"A {name} in the graph's state is, or holds, something that cannot be stored."
                + (" Use add_messages in place of TranscriptChannel." * ("Transcript" in name))
            )
        loaded, blocked = self._load(data)
        if blocked or not _same(value, loaded):
            raise UnsupportedValue(
                f"A {blocked or name} in the graph's state would not come back as it is. "
                + (_ADVICE if blocked else "Store plain values, a dataclass or a pydantic model.")
            )
        return data

    def load(self, data: bytes) -> Any:
        value, blocked = self._load(data)
        if blocked:
            raise _not_loaded(blocked)
        return value

    def _load(self, data: bytes) -> tuple[Any, str | None]:
        """For a class that is not allowed the serializer gives its fields, and tells listeners."""
        blocked: list[str] = []
        thread = threading.get_ident()

        def listen(event: SerdeEvent) -> None:
            if threading.get_ident() == thread:
                blocked.append(f"{event['module']}.{event['name']}")

        stop_listening = register_serde_event_listener(listen)
        try:
            return self._serde.loads_typed(("msgpack", data)), next(iter(blocked), None)
        finally:
            stop_listening()


def _not_loaded(name: str) -> InvalidStoredValue:
    return InvalidStoredValue(f"A checkpoint holds a {name!r}, which was not loaded. {_ADVICE}")


def _same(one: Any, other: Any) -> bool:
    """In type and contents, at every depth."""
    if type(one) is not type(other):
        return False
    if isinstance(one, dict):
        return _same([*one.items()], [*other.items()])
    if isinstance(one, list | tuple | deque):
        return len(one) == len(other) and all(map(_same, one, other))
    if _has_fields(type(one)):
        return _same(_fields(one), _fields(other))
    if isinstance(one, set | frozenset):
        return sorted(map(repr, one)) == sorted(map(repr, other))
    return repr(one) == repr(other)
