"""Turns a graph's values into plain trees and back. In a tree, a message is just its number.

`{"__as__": [kind, ...]}` in a tree is never data: `kind` says what it stands for. Trees have no
tuples, because the store reads and writes JSON's own types several times as fast.
"""

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, Protocol
from uuid import UUID

from langchain_core import messages as lc
from langchain_core.runnables.utils import AddableDict
from langgraph.checkpoint.serde.types import _DeltaSnapshot
from langgraph.types import Overwrite, Send

from turnstate import UnsupportedValue
from turnstate.integrations.langgraph.objects import Objects

Tree = Any
Pointer = tuple[int, ...]
"""The page, number and path of a user's words."""

MESSAGE_CLASSES: dict[str, type[lc.BaseMessage]] = {
    cls.model_fields["type"].default: cls
    for cls in (
        *(lc.HumanMessage, lc.AIMessage, lc.SystemMessage, lc.ToolMessage),
        *(lc.ChatMessage, lc.FunctionMessage, lc.AIMessageChunk),
    )
}
GONE: Any = object()
"""Stands for what was erased, or a message that was removed. Lists and dicts leave it out."""

_MESSAGES = frozenset(MESSAGE_CLASSES.values())
_SCALARS = frozenset(
    {type(None), bool, int, float, str, bytes, date, datetime, time, timedelta, Decimal, UUID}
)
ROLES = ("user", "human", "assistant", "ai", "system", "developer", "tool")
_DEEPEST = 90  # well within the store's 200, since a mark adds levels
_AS = "__as__"
_FACTORIES = (list, dict, set, tuple, bool, int, float, str, Decimal, Counter, OrderedDict, deque)
_DEFAULTS = {"": None} | {cls.__name__: cls for cls in _FACTORIES}
_SEQUENCES, _MAPPINGS = (tuple, set, frozenset), (OrderedDict, Counter, AddableDict)
_WRAPPERS: dict[str, Callable[..., Any]] = {
    **{cls.__name__: cls for cls in (*_SEQUENCES, *_MAPPINGS)},
    "overwrite": Overwrite,
    "snapshot": _DeltaSnapshot,
    "deque": lambda longest, items: deque(items, longest),
    "defaultdict": lambda factory, items: defaultdict(_DEFAULTS[factory], items),
    "dict": lambda pairs: dict(pair for pair in pairs if len(pair) == 2),
    "send": lambda fields: Send(**dict.fromkeys(["arg"]) | fields) if "node" in fields else GONE,
    "any": lambda copies: copies[0] if copies else GONE,
    "text": "".join,
}
"""What each kind of mark is made with. A mark's last item is a tree; the others are as they are."""


def mark(*items: Tree) -> Tree:
    return {_AS: [*items]}


def marked(tree: Tree) -> Any:
    return tree.get(_AS) if type(tree) is dict and len(tree) == 1 else None


def kind_of(tree: Tree) -> str | None:
    return found[0] if (found := marked(tree)) else None


class Numbering(Protocol):
    def number(
        self, message: lc.BaseMessage, taken: set[int], codec: "Codec", likely: int | None = None
    ) -> int: ...

    def message(self, number: int, codec: "Codec") -> Any: ...


class Codec:
    """Without `messages`, a message is stored in place. `said` looks up a user's words."""

    def __init__(
        self,
        objects: Objects,
        messages: Numbering | None = None,
        said: Callable[[list[Any]], Tree] = lambda _: GONE,
    ) -> None:
        self._objects, self._messages, self._said = objects, messages, said
        self.in_place: Codec = self if messages is None else Codec(objects)

    def pack(self, value: Any, depth: int = 0) -> Tree:
        kind, depth = type(value), depth + 1
        if kind in _SCALARS:
            return value
        if depth > _DEEPEST:
            raise UnsupportedValue(
                f"The graph's state is nested over {_DEEPEST} deep, or in itself."
            )
        if kind is list:
            return self._pack_list(value, depth)
        if self._messages is not None:
            if kind in _MESSAGES:
                return mark("message", self._messages.number(value, set(), self.in_place))
            if kind is dict and (message := _as_message(value)) is not None:
                same = [key for key in value if _is_field(message, key, value[key])]
                rest = {key: item for key, item in value.items() if key not in same}
                return mark("fields", self.pack(message), same, self.pack(rest, depth))
        if kind is dict:
            if _SCALARS.issuperset(map(type, value)) and _AS not in value:
                return {
                    key: item if type(item) in _SCALARS else self.pack(item, depth)
                    for key, item in value.items()
                }
            return mark("dict", self.pack([list(pair) for pair in value.items()], depth))
        return self._pack_object(value, depth)

    def _pack_object(self, value: Any, depth: int) -> Tree:
        kind = type(value)
        if kind in _SEQUENCES:
            return mark(kind.__name__, self._pack_list(value, depth))
        if kind in _MAPPINGS:
            return mark(kind.__name__, self.pack(dict(value), depth))
        if kind is deque:
            return mark("deque", value.maxlen, self._pack_list(value, depth))
        if kind is defaultdict and value.default_factory in _DEFAULTS.values():
            factory = getattr(value.default_factory, "__name__", "")
            return mark("defaultdict", factory, self.pack(dict(value), depth))
        if kind is Send:
            fields = {name: getattr(value, name) for name in Send.__slots__}
            return mark("send", self.pack(fields, depth))
        if kind in (Overwrite, _DeltaSnapshot):
            name = "overwrite" if kind is Overwrite else "snapshot"
            return mark(name, self.pack(value.value, depth))
        if (parts := self._objects.take_apart(value)) is not None:
            fields = {name: self.pack(item, depth + 1) for name, item in parts[2].items()}
            return mark("instance", *parts[:2], fields)
        return mark("object", self._objects.dump(value))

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
                trees.append(mark("range", number, None))
            trees[-1][_AS][2] = stop = number + 1
        return trees

    def unpack(self, tree: Tree) -> Any:
        """A value that shares nothing with `tree`."""
        kind = type(tree)
        if kind is dict and (found := marked(tree)) is None:
            return {
                key: value
                for key, item in tree.items()
                if (value := item if type(item) in _SCALARS else self.unpack(item)) is not GONE
            }
        if kind is list:
            values: list[Any] = []
            for item in tree:
                if type(item) is dict and (span := marked(item)) and span[0] == "range":
                    values += map(self._message, range(span[1], span[2]))
                else:
                    values.append(self.unpack(item))
            return [value for value in values if value is not GONE]
        if kind is not dict:
            return tree
        match found:
            case "message", number:
                return self._message(number)
            case "said", *_:
                return self.unpack(self._said(found))
            case "object", data:
                return self._objects.load(data)
            case "instance", name, unset, fields:
                return self._objects.assemble(name, unset, self.unpack(fields))
            case "fields", source, same, rest:
                if (message := self.unpack(source)) is GONE:
                    return GONE
                rest = {} if (rest := self.unpack(rest)) is GONE else rest
                return rest | {key: getattr(message, key) for key in same}
        value = self.unpack(found[-1])
        return GONE if value is GONE else _WRAPPERS[found[0]](*found[1:-1], value)

    def _message(self, number: int) -> Any:
        assert self._messages is not None
        return self._messages.message(number, self.in_place)


def references(tree: Tree) -> tuple[set[int], set[Pointer]]:
    """The numbers of the messages that `tree` refers to, and its words."""
    messages: set[int] = set()
    words: set[Pointer] = set()
    for kind, *place in _marks(tree):
        if kind == "said":
            words.add((*place,))
        else:
            messages.update(range(*place) if kind == "range" else place)
    return messages, words


def _marks(tree: Tree) -> Iterator[list[Any]]:
    if (found := marked(tree)) and found[0] in ("message", "range", "said"):
        yield found
    elif type(tree) in (dict, list, tuple):
        for item in tree.values() if type(tree) is dict else tree:
            if type(item) not in _SCALARS:
                yield from _marks(item)


def _as_message(value: dict[Any, Any]) -> lc.BaseMessage | None:
    """A run's input is often a dict. LangGraph gives it the id of the message that it will be."""
    role = value.get("role", value.get("type"))
    if type(role) is str and role in ROLES and "content" in value and type(value.get("id")) is str:
        try:
            return lc.convert_to_messages([value])[0]
        except (ValueError, TypeError, KeyError, AttributeError):
            pass  # it only looks like one, and is stored as the dict that it is
    return None


def _is_field(message: lc.BaseMessage, key: Any, value: object) -> bool:
    return type(value) in (str, list) and vars(message).get(key) == value
