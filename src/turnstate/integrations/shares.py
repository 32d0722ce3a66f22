"""`Shares`: splits a dict of state that a group has in common, so that each part has its author.

Each user's parts are under one random key of an authored scope. An *outline* puts them together:

- `["said", key, *path]` is a user's part, where a path counts through items and a dict's pairs;
- `["value", value]` is nobody's;
- `["list", outlines]` and `["dict", outlines of pairs]` have parts of several.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from functools import reduce
from secrets import token_hex
from typing import Any

from turnstate import TurnState
from turnstate.format.codec import encode
from turnstate.integrations.plain import put, same

Outline = list[Any]

_GONE: Any = object()


class Shares:
    """For one load or one save."""

    def __init__(self, scope: TurnState) -> None:
        self._scope = scope
        self._cells: dict[str, list[Any]] = scope.to_dict()
        """Each is [user, *parts]."""
        self._pairs: dict[int, list[Any]] = {}

    def whole(self, outline: Outline) -> dict[Any, Any]:
        """Without what was erased."""
        return {} if (state := self._value(outline)) is _GONE else dict(state)

    def split(
        self,
        state: dict[Any, Any],
        old: Outline,
        user: str | None,
        is_object: Callable[[dict[Any, Any]], bool],
    ) -> Outline:
        """Store what differs from `old` as the user's. An object stays in one piece."""
        key = next((key for key, cell in self._cells.items() if cell[0] == user), token_hex(8))
        self._key, self._is_object = key, is_object
        self._mine: list[Any] = [user]
        outline = self._changed(state, old) or self._keep(state)
        if len(self._mine) > 1:
            put(self._scope, key, self._mine)
        for unused in self._cells.keys() - _keys(outline):
            del self._scope[unused]
        return outline

    def _keep(self, value: Any) -> Outline:
        if self._mine[0] is None:
            return ["value", value]
        self._mine.append(value)
        return ["said", self._key, len(self._mine) - 1]

    def _changed(self, new: Any, old: Outline | None) -> Outline | None:
        """`None` if all of it is the user's."""
        if old is None or self._is_mine(old) or (before := self._value(old)) is _GONE:
            return None
        if old[0] in ("said", "value") and same(before, new):
            return old
        if {type(new), type(before)} <= {bool, int, float}:  # a count is all of theirs
            return ["value", new]
        if type(new) is type(before) is list:
            return self._joined("list", new, self._changed_items(new, old))
        if type(new) is type(before) is dict and not self._is_object(new):
            pairs = [[*pair] for pair in new.items()]
            return self._joined("dict", pairs, self._changed_pairs(pairs, old))
        return None

    def _joined(self, kind: str, parts: list[Any], found: list[Outline | None]) -> Outline | None:
        if not any(found):
            return None
        return [kind, [each or self._keep(part) for part, each in zip(parts, found, strict=True)]]

    def _changed_items(self, items: list[Any], old: Outline) -> list[Outline | None]:
        equal: defaultdict[bytes, deque[Outline | None]] = defaultdict(deque)
        for each, item in self._children(old):
            equal[encode(item)].append(None if self._is_mine(each) else each)
        return [alike.popleft() if (alike := equal[encode(item)]) else None for item in items]

    def _changed_pairs(self, pairs: list[Any], old: Outline) -> list[Outline | None]:
        earlier = {pair[0]: (each, pair) for each, pair in self._children(old) if len(pair) == 2}
        found: list[Outline | None] = []
        for key, value in pairs:
            each, pair = earlier.get(key, (None, None))
            if each is None or self._is_mine(each):
                found.append(None)
            elif each[0] != "list" and same(pair, [key, value]):
                found.append(each)
            else:  # a key that several have something under is nobody's
                inner = self._changed(value, self._children(each)[1][0])
                found.append(inner and ["list", [["value", key], inner]])
        return found

    def _is_mine(self, outline: Outline) -> bool:
        return outline[:2] == ["said", self._key]

    def _children(self, outline: Outline) -> list[tuple[Outline, Any]]:
        """Those that are left, each with its value."""
        if outline[0] in ("list", "dict"):
            found = ((each, self._value(each)) for each in outline[1])
            return [child for child in found if child[1] is not _GONE]
        parts = enumerate(self._parts(self._value(outline)))
        return [([*outline, n] if outline[0] == "said" else ["value", p], p) for n, p in parts]

    def _value(self, outline: Outline) -> Any:
        match outline:
            case "value", value:
                return value
            case "said", key, *path:
                if key not in self._cells:
                    return _GONE
                return reduce(lambda whole, n: self._parts(whole)[n], path, self._cells[key])
        parts = [value for _, value in self._children(outline)]
        return parts if outline[0] == "list" else dict(pair for pair in parts if len(pair) == 2)

    def _parts(self, value: Any) -> Any:
        if type(value) is not dict:
            return value
        if id(value) not in self._pairs:  # with `value` itself, so that its id stays its own
            self._pairs[id(value)] = [value, [[*pair] for pair in value.items()]]
        return self._pairs[id(value)][1]


def _keys(outline: Outline) -> Iterator[str]:
    if outline[0] == "said":
        yield outline[1]
    elif outline[0] != "value":
        for each in outline[1]:
            yield from _keys(each)
