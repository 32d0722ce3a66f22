"""`Outlines`: splits a value that several users have a part in, such as a list that all add to.

What a run loaded and carries on goes on pointing to its author's words, wherever the run has put
it. The rest is the user's own. Text that is only equal to another's, like a second "yes", is told
from it by being another object.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

from turnstate.integrations.langgraph.copies import has_grown, relinked
from turnstate.integrations.langgraph.values import GONE, ROLES, Tree, kind_of, mark, marked
from turnstate.integrations.langgraph.words import Words, parts

_NO_WORDS = frozenset({None, "", "messages", "role", "type", *ROLES})
_OWN = object()
NO_CHANCE = 12  # no text begins by chance with all of an earlier one that is this long

Keep = Callable[[Tree], Tree]
"""Stores a part as the user's, and gives what points to it."""
_Left = dict[Hashable, Iterator[Tree]]


class Outlines:
    """For one turn, or one run with no turn."""

    def __init__(self) -> None:
        self.words = Words()
        self.states: dict[str, dict[str, Tree]] = {}
        """The channels that were last loaded from each namespace."""
        self.is_blind = False
        """Whether the graph loaded them elsewhere, so that none of its objects is known."""
        self.written: defaultdict[str | None, list[tuple[str, Any]]] = defaultdict(list)
        """The writes that were made on each checkpoint, until the next is put."""
        self._lent: list[tuple[str, Tree]] = []
        self._endings: defaultdict[str, set[str]] = defaultdict(set)
        self._user: str | None = None
        self._others: dict[Hashable, dict[Hashable, Tree]] = {}
        self._keys: dict[str, dict[str | None, Tree]] = {}
        self._texts: dict[Hashable, dict[str, list[Tree]]] = {}

    def lend(self, outlines: Iterable[tuple[str, Tree]]) -> None:
        """The graph has these values of channels now, and may bring back any part of them."""
        self._lent += outlines
        self.is_blind = False

    def wrote(self, checkpoint_id: str | None, writes: Sequence[tuple[str, Any]]) -> None:
        self.written[checkpoint_id] += writes
        for channel, value in writes:
            if type(value) is str and value:
                self._endings[channel].add(value)

    def of(
        self,
        tree: Tree,
        place: tuple[str, str],
        user: str | None,
        keep: Keep,
        reduced: Sequence[Tree] = (),
    ) -> Tree:
        """`tree`, of a namespace's channel, with its words replaced. A reducer may have made it
        of the `reduced` writes."""
        namespace, channel = place
        self._user = user
        for name, outline in self._lent:
            if has_words(outline):
                self._index(outline, None, name, is_channel=True)
        self._lent.clear()
        if self._others:
            state = self.states.get(namespace) or self.states.get("", {})
            old = self._resolved(state.get(channel, state if self.is_blind else None))
            if reduced or self.is_blind or has_grown(tree, old):
                tree = relinked(tree, old, reduced)
        found = self._split(tree, [channel], {}, lambda t: keep(t) if has_words(t) else t)
        return keep(tree) if found is _OWN else found

    def _index(self, tree: Tree, at: Any, place: Hashable, *, is_channel: bool = False) -> None:
        """Note what is not the user's: others' words, found `at` a path, and nobody's."""
        found = marked(tree) or [None]
        if found[0] == "said":
            if self.words.author(found) not in (self._user, None):
                self._index(self.words.tree(found), found, place, is_channel=is_channel)
            return
        outline = tree if at is None else mark(*at)
        if found[0] == "text" or (is_channel and type(tree) is str):
            pieces = found[1] if found[0] else [outline]
            text = "".join(piece for piece in map(self._whole, pieces) if piece is not GONE)
            self._texts.setdefault(place, {})[text] = pieces
            self._others.setdefault(text, {})[id(tree)] = outline if found[0] else _OWN
        if found[0] in ("message", "range", "text"):
            return
        if type(tree) in (list, dict) or not is_channel or any(_telling(tree)):
            identity = id(tree) if at is None and type(tree) in (list, dict) else repr(at)
            whole = self._resolved(tree) if at is None else tree
            self._others.setdefault(self._likeness(whole, place), {})[identity] = outline
        for index, part in enumerate(parts(tree)):
            if not _is_dict(tree):
                self._index(part, at and [*at, index], place)
                continue
            key, value = part
            for copy in marked(key)[1] if kind_of(key) == "any" else [key]:
                self._index_key(copy, at and [*at, index, 0])
                self._index(value, at and [*at, index, 1], next(_telling(self._whole(copy)), None))

    def _index_key(self, key: Tree, at: Any) -> None:
        said = at or (marked(key) if kind_of(key) == "said" else None)
        author = said and self.words.author(said)
        if said is None or author not in (self._user, None):
            copies = self._keys.setdefault(repr(self._whole(key)), {})
            copies[author] = mark(*said) if said else key

    def _whole(self, outline: Tree) -> Tree:
        return self.words.tree(marked(outline)) if kind_of(outline) == "said" else outline

    def _resolved(self, outline: Tree) -> Tree:
        """The tree that its value gives, if nothing of it was erased."""
        match marked(outline):
            case "said", *_:
                return self._whole(outline)
            case "any", copies:
                return next((each for each in self._resolved(copies) if each is not GONE), GONE)
            case "dict", pairs:
                pairs = self._resolved(pairs)
                is_plain = not any(type(key) is dict or key == "__as__" for key, _ in pairs)
                return dict(pairs) if is_plain else mark("dict", pairs)
        if type(outline) is dict:
            return {key: self._resolved(item) for key, item in outline.items()}
        return [*map(self._resolved, outline)] if type(outline) is list else outline

    def _likeness(self, tree: Tree, place: Hashable) -> Hashable:
        """A value with nothing telling in it, such as `[1, True]`, is known only in its place."""
        telling = tuple(_telling(tree))
        return repr(tree), telling, None if telling else place

    def _split(self, tree: Tree, places: list[Hashable], left: _Left, keep: Keep) -> Tree:
        """`_OWN` if all of it is the user's. Equal items of one list share what is `left`."""
        found = marked(tree)
        if found and found[0] in ("message", "range"):
            return tree
        if self._others and (outline := self._carried(tree, places, left)) is not _OWN:
            return outline
        if type(tree) is str:
            return self._continued(places[-1], tree, keep)
        if _is_dict(tree):
            return self._split_dict(tree, keep)
        if found and found[0] in ("instance", "send"):  # whose keys are not words
            fields = found[-1]
            split = [self._split(item, [id(k), k], {}, keep) for k, item in fields.items()]
            if all(each is _OWN for each in split):
                return _OWN
            return mark(
                *found[:-1], dict(zip(fields, _kept(fields.values(), split, keep), strict=True))
            )
        left = {}
        split = [self._split(part, places, left, keep) for part in parts(tree)]
        if all(each is _OWN for each in split) and not (found and found[0] == "fields"):
            return _OWN
        split = _kept(parts(tree), split, keep)
        return mark(*found[:-1], *split) if found else split

    def _carried(self, tree: Tree, places: list[Hashable], left: _Left) -> Tree:
        is_itself = any(_telling(tree))
        likenesses = [self._likeness(tree, place) for place in places]
        for likeness in [*likenesses, tree] if type(tree) is str else likenesses:
            alike = iter(self._others.get(likeness, {}).values())
            for outline in alike if is_itself else left.setdefault(likeness, alike):
                if outline is not _OWN:
                    return outline
        return _OWN

    def _split_dict(self, tree: Tree, keep: Keep) -> Tree:
        pairs, own = parts(tree), set()

        def keep_under(index: int) -> Keep:
            def keeping(part: Tree) -> Tree:
                own.add(index)
                return keep(part)

            return keeping

        split = [
            self._split(value, [id(key), repr(key)[1:-1]], {}, keep_under(index))
            for index, (key, value) in enumerate(pairs)
        ]
        if all(each is _OWN for each in split):
            return _OWN
        outlines = []
        for index, ((key, value), outline) in enumerate(zip(pairs, split, strict=True)):
            # A key stays for as long as anyone does who has something under it.
            copies = [] if outline is _OWN else [*self._keys.get(repr(key), {}).values()]
            if not has_words(key):
                copies = [key]
            elif index in own or not copies:
                copies.append(keep(key))
            key_outline = copies[0] if len(copies) == 1 else mark("any", copies)
            outlines.append([key_outline, keep(value) if outline is _OWN else outline])
        return mark("dict", outlines)

    def _continued(self, channel: Any, text: str, keep: Keep) -> Tree:
        """A channel's text that grows, as with `operator.add`, and so holds others' pieces."""
        for earlier, pieces in reversed(self._texts.get(channel, {}).items()):
            rest = text[len(earlier) :] if earlier and text.startswith(earlier) else ""
            is_sure = len(earlier) >= NO_CHANCE or rest.endswith((*self._endings[channel],))
            if rest and is_sure:
                return mark("text", [*pieces, keep(rest)])
            others = [each for each in pieces if self._is_others(each)]
            if others and len(pieces) > 1:  # the user's own may have been taken out
                gaps, rest = [], text
                for piece in others:
                    gap, found, rest = rest.partition(self._whole(piece))
                    gaps.append(gap)
                if found:
                    kept = [gap and keep(gap) for gap in (*gaps, rest)]
                    joined = chain.from_iterable(zip(kept, [*others, ""], strict=True))
                    return mark("text", [each for each in joined if each])
        return _OWN

    def _is_others(self, piece: Tree) -> bool:
        found = marked(piece)
        return bool(piece) if not found else self.words.author(found) not in (self._user, None)


def _kept(trees: Iterable[Tree], split: list[Tree], keep: Keep) -> list[Tree]:
    return [keep(tree) if each is _OWN else each for tree, each in zip(trees, split, strict=True)]


def _is_dict(tree: Tree) -> bool:
    return type(tree) is dict and kind_of(tree) in (None, "dict")


def _telling(tree: Tree) -> Iterator[int]:
    """The ids of its values but for those, like `True` or 1, that all equal ones share."""
    kind = type(tree)
    if kind_of(tree) in ("message", "range"):
        yield 0  # its number tells
    elif kind in (list, dict):
        for part in parts(tree):
            yield from _telling(part[1] if _is_dict(tree) else part)
    elif kind in (str, bytes):
        if len(tree) > 1:
            yield id(tree)
    elif tree is not None and not (kind in (bool, int) and -5 <= tree <= 256):
        yield id(tree)


def has_words(tree: Tree) -> bool:
    """Messages have their authors in the history."""
    if type(tree) not in (list, dict):
        return not (type(tree) in (str, type(None)) and tree in _NO_WORDS)
    if found := marked(tree):
        return found[0] == "object" or (
            found[0] not in ("message", "range") and has_words(found[-1])
        )
    return any(map(has_words, tree if type(tree) is list else [*tree, *tree.values()]))
