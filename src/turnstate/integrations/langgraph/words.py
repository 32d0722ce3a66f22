"""`Words`: what users' runs put into a thread, in authored scopes, so that it goes with them.

A record has `["said", page, number, *path]` in its place. Each number is a key, written once.
"""

from collections.abc import Iterable
from functools import reduce
from typing import Any

from turnstate import Turn, TurnState
from turnstate.integrations.langgraph.log import View
from turnstate.integrations.langgraph.values import GONE, Tree, marked
from turnstate.integrations.plain import put

_SCOPE = "langgraph/said#{}"
_PAGE_BYTES = 16 * 1024


def parts(tree: Tree) -> list[Tree]:
    """What a path counts through: a list's items, a dict's pairs, or a mark's contents."""
    if found := marked(tree):
        return found[1] if found[0] == "dict" else [] if found[0] == "object" else found[-1:]
    if type(tree) is dict:
        return [[*pair] for pair in tree.items()]
    return tree if type(tree) is list else []


def _with_own_keys(tree: Tree) -> Tree:
    """The decoder lets equal keys be one object, and `Outlines` tells them apart by that."""
    if type(tree) is dict:
        return {
            (key + " ")[:-1] if type(key) is str else key: _with_own_keys(item)
            for key, item in tree.items()
        }
    return [*map(_with_own_keys, tree)] if type(tree) is list else tree


class Words:
    """Those that have been read."""

    def __init__(self) -> None:
        self._cells: dict[int, list[Any] | None] = {}
        """Each is [user, *parts], or `None` if it was erased."""
        self._unused: dict[str, Any] = {}
        """The others on the same pages."""
        self._parts: dict[int, list[Tree]] = {}

    async def load(self, view: View, wanted: Iterable[tuple[int, int]]) -> None:
        for page, number in wanted:
            if number not in self._cells:
                if str(number) not in self._unused:
                    scope = await view.scope(_SCOPE.format(page), per="conversation")
                    self._unused |= scope.to_dict()
                self._cells.setdefault(number, _with_own_keys(self._unused.get(str(number))))

    def author(self, said: list[Any]) -> str | None:
        cell = self._cells[said[2]]
        return cell[0] if cell else None

    def tree(self, said: list[Any]) -> Tree:
        cell = self._cells[said[2]]
        return GONE if cell is None else reduce(self._part, said[3:], cell)

    def _part(self, tree: Tree, index: int) -> Tree:
        if id(tree) not in self._parts:
            self._parts[id(tree)] = parts(tree)
        return self._parts[id(tree)][index]


class Page:
    """Where a turn adds words. The root scope has the page's number and size, and their count."""

    def __init__(self, root: TurnState, number: int, scope: TurnState) -> None:
        self._root, self._number, self._scope = root, number, scope

    @classmethod
    async def of(cls, turn: Turn[Any], root: TurnState) -> "Page":
        size = root.get("page size", 0)
        number = root.get("page", 0) + (size >= _PAGE_BYTES)
        return cls(root, number, await _open(turn, number))

    def add(self, cell: list[Any], size: int) -> list[int]:
        root, number = self._root, self._root.get("said", 0)
        if self._number > root.get("page", 0):
            root["page"], root["page size"] = self._number, 0
        root["said"], root["page size"] = number + 1, root.get("page size", 0) + size
        put(self._scope, str(number), cell)
        return [self._number, number]


async def remove_all_but(turn: Turn[Any], root: TurnState, held: set[tuple[int, int]]) -> None:
    for page in range(root.get("page", 0) + 1):
        scope = await _open(turn, page)
        for key in scope:
            if (page, int(key)) not in held:
                del scope[key]


async def _open(turn: Turn[Any], page: int) -> TurnState:
    return await turn.scope(_SCOPE.format(page), per="conversation", authored=True)
