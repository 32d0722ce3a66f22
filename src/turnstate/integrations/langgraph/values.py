"""Turns a graph's values into plain trees and back. In a tree, a message is just its number.

`{"__as__": [kind, ...]}` in a tree is never data: `kind` says what it stands for. Trees have no
tuples, because the store reads and writes JSON's own types several times as fast.
"""

from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, Protocol
from uuid import UUID

from langchain_core import messages as lc
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.types import _DeltaSnapshot
from langgraph.types import Overwrite, Send

from turnstate import UnsupportedValue
from turnstate.integrations.langgraph import objects

Tree = Any

MESSAGE_CLASSES: dict[str, type[lc.BaseMessage]] = {
    cls.model_fields["type"].default: cls
    for cls in (
        *(lc.HumanMessage, lc.AIMessage, lc.SystemMessage, lc.ToolMessage),
        *(lc.ChatMessage, lc.FunctionMessage, lc.AIMessageChunk),
    )
}
GONE = object()
"""Stands for a message that was erased, popped or cleared. Lists and dicts leave it out."""

_MESSAGES = frozenset(MESSAGE_CLASSES.values())
_SCALARS = frozenset(
    {type(None), bool, int, float, str, bytes, date, datetime, time, timedelta, Decimal, UUID}
)
_ROLES = ("user", "human", "assistant", "ai", "system", "developer", "tool")
_DEEPEST = 90  # well within the store's 200, since a mark adds levels
_AS = "__as__"


def _mark(*items: Tree) -> Tree:
    return {_AS: [*items]}


def _marked(tree: dict[Any, Any]) -> Any:
    return tree.get(_AS) if len(tree) == 1 else None


class Numbering(Protocol):
    def number(
        self, message: lc.BaseMessage, taken: set[int], codec: "Codec", likely: int | None = None
    ) -> int: ...

    def message(self, number: int, codec: "Codec") -> Any: ...


class Codec:
    """Without `messages`, a message is stored in place like any other object."""

    def __init__(self, serde: SerializerProtocol, messages: Numbering | None = None) -> None:
        self._serde, self._messages = serde, messages
        self.in_place: Codec = self if messages is None else Codec(serde)

    def pack(self, value: Any, depth: int = 0) -> Tree:
        kind, depth = type(value), depth + 1
        if kind in _SCALARS:
            return value
        if depth > _DEEPEST:
            raise UnsupportedValue(
                f"The graph's state is nested over {_DEEPEST} deep, or in itself."
            )
        if isinstance(value, list):
            return self._pack_list(value, depth)
        if self._messages is not None:
            if kind in _MESSAGES:
                return _mark("message", self._messages.number(value, set(), self.in_place))
            if kind is dict and (message := _as_message(value)) is not None:
                same = [key for key in value if _is_field(message, key, value[key])]
                rest = {key: item for key, item in value.items() if key not in same}
                return _mark("fields", self.pack(message), same, self.pack(rest, depth))
        if isinstance(value, dict):
            if _SCALARS.issuperset(map(type, value)) and _AS not in value:
                return {
                    key: item if type(item) in _SCALARS else self.pack(item, depth)
                    for key, item in value.items()
                }
            return _mark("dict", self.pack([list(pair) for pair in value.items()], depth))
        if kind in (tuple, set, frozenset):
            return _mark(kind.__name__, self._pack_list(value, depth))
        if kind is Send:
            fields = {name: getattr(value, name) for name in Send.__slots__}
            return _mark("send", self.pack(fields, depth))
        if kind in (Overwrite, _DeltaSnapshot):
            name = "overwrite" if kind is Overwrite else "snapshot"
            return _mark(name, self.pack(value.value, depth))
        return _mark("object", objects.dump(self._serde, value))

    def _pack_list(self, items: Any, depth: int) -> list[Tree]:
        """Messages that were stored one after another become one ["range", start, stop]."""
        trees: list[Tree] = []
        taken: set[int] = set()
        stop = None
        for item in items:
            if self._messages is None or type(item) not in _MESSAGES:
                trees.append(self.pack(item, depth))
                stop = None
                continue
            number = self._messages.number(item, taken, self.in_place, stop)
            taken.add(number)
            if number != stop:
                trees.append(_mark("range", number, None))
            trees[-1][_AS][2] = stop = number + 1
        return trees

    def unpack(self, tree: Tree) -> Any:
        """A value that shares nothing with `tree`."""
        kind = type(tree)
        if kind is dict and (mark := _marked(tree)) is None:
            return {
                key: value
                for key, item in tree.items()
                if (value := item if type(item) in _SCALARS else self.unpack(item)) is not GONE
            }
        if kind is list:
            values: list[Any] = []
            for item in tree:
                if type(item) is dict and (mark := _marked(item)) and mark[0] == "range":
                    values += map(self._message, range(mark[1], mark[2]))
                else:
                    values.append(self.unpack(item))
            return [value for value in values if value is not GONE]
        if kind is not dict:
            return tree
        match mark:
            case "message", number:
                return self._message(number)
            case "object", data:
                return objects.load(self._serde, data)
            case "fields", source, same, rest:
                if (message := self.unpack(source)) is GONE:
                    return GONE
                return self.unpack(rest) | {key: getattr(message, key) for key in same}
            case "dict", pairs:
                return dict(pair for pair in self.unpack(pairs) if len(pair) == 2)
            case "send", fields:
                fields = {"arg": None, **self.unpack(fields)}
                return Send(**fields)
        value = self.unpack(mark[1])
        return GONE if value is GONE else _WRAPPERS[mark[0]](value)

    def _message(self, number: int) -> Any:
        assert self._messages is not None
        return self._messages.message(number, self.in_place)


_WRAPPERS: dict[str, Any] = {
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "overwrite": Overwrite,
    "snapshot": _DeltaSnapshot,
}


def numbers_in(tree: Tree) -> Iterator[int]:
    """The messages that `tree` refers to."""
    mark = _marked(tree) if type(tree) is dict else None
    if mark and mark[0] == "message":
        yield mark[1]
    elif mark and mark[0] == "range":
        yield from range(mark[1], mark[2])
    elif type(tree) in (dict, list, tuple):
        for item in tree.values() if type(tree) is dict else tree:
            if type(item) not in _SCALARS:
                yield from numbers_in(item)


def _as_message(value: dict[Any, Any]) -> lc.BaseMessage | None:
    """A run's input is often a dict. LangGraph gives it the id of the message that it will be."""
    role = value.get("role", value.get("type"))
    if type(role) is str and role in _ROLES and "content" in value and type(value.get("id")) is str:
        try:
            return lc.convert_to_messages([value])[0]
        except (ValueError, TypeError, KeyError, AttributeError):
            pass  # it only looks like one, and is stored as the dict that it is
    return None


def _is_field(message: lc.BaseMessage, key: object, value: object) -> bool:
    return type(value) in (str, list) and vars(message).get(key) == value  # type: ignore[call-overload]
