"""`Words`: what users' runs put into a thread, in authored scopes, so that it goes with them.

A record has `["said", page, number, *path]` in its place. Each number is one user's key.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from copy import copy
from functools import partial, reduce
from typing import Any

from turnstate import Store, Turn, TurnState
from turnstate.integrations.langgraph.log import View
from turnstate.integrations.langgraph.values import GONE, Pointer, Tree, marked
from turnstate.integrations.plain import put

_SCOPE = "langgraph/said#{}"
_PAGE_BYTES = 16 * 1024
_NONE = 0, 0, 0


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
        self._parts: dict[int, list[Tree]] = {}

    async def load(self, view: View, wanted: Iterable[Pointer]) -> None:
        pages: dict[int, TurnState] = {}
        for page, number, *_ in wanted:
            if number not in self._cells:
                if page not in pages:
                    # A copy decodes only what is asked for, and no save looks at that again.
                    pages[page] = copy(await view.scope(_SCOPE.format(page), per="conversation"))
                self._cells.setdefault(number, _with_own_keys(pages[page].get(str(number))))

    def author(self, said: list[Any]) -> str | None:
        cell = self._cells[said[2]]
        return cell[0] if cell else None

    def tree(self, said: list[Any]) -> Tree:
        cell = self._cells[said[2]]
        return GONE if cell is None else reduce(self._part, said[3:], cell)

    def _part(self, tree: Tree, index: int) -> Tree:
        if id(tree) not in self._parts:
            self._parts[id(tree)] = parts(tree)
        found = self._parts[id(tree)]
        return found[index] if index < len(found) else GONE  # pruned under a run with no turn


class Page:
    """Where a turn adds words. The root's "said" is their count, and the last page and its size."""

    def __init__(self, root: TurnState, number: int, scope: TurnState) -> None:
        self._root, self._number, self._scope = root, number, scope
        self.is_full = False

    @classmethod
    async def of(cls, turn: Turn[Any], root: TurnState) -> "Page":
        _, page, size = root.get("said", _NONE)
        number = page + (size >= _PAGE_BYTES)
        return cls(root, number, await _open(turn, number))

    def add(self, cell: list[Any], size: int) -> list[int]:
        count, page, used = self._root.get("said", _NONE)
        size += used if self._number <= page else 0
        put(self._root, "said", [count + 1, max(page, self._number), size])
        put(self._scope, str(count), cell)
        self.is_full = size >= _PAGE_BYTES
        return [self._number, count]


async def remove_all_but(
    store: Store, turn: Turn[Any], root: TurnState, held: Collection[Pointer]
) -> None:
    """A key is its last writer's, so one that is held in part is cut down in its author's turn."""
    paths, cuts = defaultdict(set), defaultdict(list)
    for page, number, *path in held:
        paths[page, str(number)].add((*path,))
    for page in range(root.get("said", _NONE)[1] + 1):
        scope = await _open(turn, page)
        for key, cell in scope.to_dict().items():
            if (page, key) not in paths:
                del scope[key]
            elif repr(left := _only(cell, {(0,), *paths[page, key]})) != repr(cell):
                cuts[cell[0]].append((page, key, repr(cell), left))

    async def cut(user: str) -> None:
        async with store.turn(turn.conversation_id, user=user, hold_user=False) as theirs:
            is_cut = False
            for page, key, whole, left in cuts[user]:
                if repr((scope := await _open(theirs, page)).get(key)) == whole:
                    put(scope, key, left)
                    is_cut = True
            if is_cut:
                await theirs.forget()  # the earlier versions

    for user in cuts:
        turn.after_commit(partial(cut, user))


def _only(tree: Tree, paths: Collection[tuple[int, ...]]) -> Tree:
    """What `paths` lead to, in the same places."""
    if () in paths or not paths:
        return tree if paths else None
    below = defaultdict(set)
    for index, *rest in paths:
        below[index].add((*rest,))
    return [_only(part, below[index]) for index, part in enumerate(parts(tree))]


async def _open(turn: Turn[Any], page: int) -> TurnState:
    return await turn.scope(_SCOPE.format(page), per="conversation", authored=True)
