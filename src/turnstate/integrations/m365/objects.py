"""The live objects that dialogs leave in the SDK's "JSON", to plain data and back.

A stored name only ever picks from a fixed table of classes.
"""

import dataclasses
from collections.abc import Iterable
from enum import Enum
from functools import cache, cached_property
from typing import Any

from microsoft_agents import activity
from pydantic import BaseModel

from turnstate import InvalidStoredValue, UnsupportedValue
from turnstate.integrations.plain import copied

_CLASS, _DATA = "$class", "data"
_DEEPEST = 200


@cache
def _sdk_classes() -> list[type]:
    exported = [kind for kind in vars(activity).values() if isinstance(kind, type)]
    classes: list[type] = [kind for kind in exported if issubclass(kind, BaseModel | Enum)]
    try:
        from microsoft_agents.hosting import dialogs
        from microsoft_agents.hosting.dialogs import choices
        from microsoft_agents.hosting.dialogs.prompts.oauth_prompt import CallerInfo
    except ModuleNotFoundError:  # a package of its own
        return classes
    return [
        *classes,
        *(dialogs.DialogState, dialogs.DialogInstance, dialogs.PromptOptions, CallerInfo),
        *(dialogs.DateTimeResolution, choices.Choice, choices.FoundChoice, choices.ListStyle),
    ]


class Objects:
    def __init__(self, classes: Iterable[type]) -> None:
        self._own: dict[str, type] = {}
        for kind in classes:
            if not isinstance(kind, type):
                raise TypeError(f"classes must hold classes, not a {type(kind).__name__}.")
            if issubclass(kind, dict | list | set | str | int) and not issubclass(kind, Enum):
                raise TypeError(f"{kind.__qualname__} extends a built-in type. Store plain data.")
            if self._own.setdefault(kind.__qualname__, kind) is not kind:
                raise ValueError(f"Two of the classes are named {kind.__qualname__}.")

    @cached_property
    def _classes(self) -> dict[str, type]:
        return {f"sdk.{kind.__name__}": kind for kind in _sdk_classes()} | self._own

    @cached_property
    def _names(self) -> dict[type, str]:
        return {kind: name for name, kind in self._classes.items()}

    def dump(self, item: Any) -> Any:
        """A copy to store. It is marked at the top if it has objects, so plain data is quick."""
        if not (isinstance(item, dict) and _CLASS in item):
            try:
                return copied(item)
            except UnsupportedValue:
                pass
        data = self._plain(item, 0)
        try:
            return {_CLASS: "objects", _DATA: copied(data)}
        except UnsupportedValue as error:
            error.add_note("To store a class of yours, name it in Storage(store, classes=[...]).")
            raise

    def load(self, stored: Any) -> Any:
        item = copied(stored)
        return self._live(item[_DATA]) if isinstance(item, dict) and _CLASS in item else item

    def _plain(self, value: Any, depth: int) -> Any:
        if depth > _DEEPEST:
            raise UnsupportedValue(f"An item has a cycle, or is nested over {_DEEPEST} deep.")
        if (name := self._names.get(type(value))) is not None:
            return {_CLASS: name, _DATA: self._plain(_contents(value), depth + 1)}
        # Subclasses of JSON's types become those, as they do in the SDK's own durable storages.
        if isinstance(value, dict):
            data = {key: self._plain(inner, depth + 1) for key, inner in value.items()}
            return {_CLASS: "dict", _DATA: data} if _CLASS in data else data
        if isinstance(value, list) or type(value) is tuple:
            items = [self._plain(inner, depth + 1) for inner in value]
            return tuple(items) if isinstance(value, tuple) else items
        if isinstance(value, int) and not isinstance(value, bool):
            return int(value)
        return "".join(value) if isinstance(value, str) and type(value) is not str else value

    def _live(self, data: Any) -> Any:
        if isinstance(data, list | tuple):
            return type(data)(map(self._live, data))
        if not isinstance(data, dict):
            return data
        name = data.get(_CLASS)
        if name in (None, "dict"):
            entries = data if name is None else data[_DATA]
            return {key: self._live(inner) for key, inner in entries.items()}
        if name not in self._classes:
            raise InvalidStoredValue(
                f"A stored item holds a {name!r}, which this storage does not know. It was left "
                "as it is. Name the class in Storage(store, classes=[...])."
            )
        return _build(self._classes[name], self._live(data[_DATA]))


def _contents(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, activity.AgentsModel):  # as it goes on the wire
        return value.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude_none=True)
    if isinstance(value, BaseModel):
        return dict(value)
    if isinstance(value, tuple):
        return list(value)
    if not hasattr(value, "__dict__") and dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return vars(value)


def _build(kind: type, contents: Any) -> Any:
    if issubclass(kind, Enum):
        return kind(contents)
    if issubclass(kind, activity.AgentsModel):
        return kind.model_validate(contents)
    if issubclass(kind, BaseModel):
        return kind.model_construct(**contents)
    if issubclass(kind, tuple):
        return tuple.__new__(kind, contents)
    value: Any = object.__new__(kind)
    if hasattr(value, "__dict__"):
        vars(value).update(contents)
    else:
        for field in dataclasses.fields(value):
            object.__setattr__(value, field.name, contents[field.name])
    return value
