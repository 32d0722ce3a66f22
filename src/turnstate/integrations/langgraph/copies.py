"""Finds an earlier value in a copy of it, such as a reducer makes that goes through JSON."""

from collections import defaultdict
from collections.abc import Sequence

from turnstate.integrations.langgraph.values import Tree, kind_of, mark, marked


def relinked(tree: Tree, old: Tree, written: Sequence[Tree]) -> Tree:
    """`tree`, made of the very objects of `old` and of what was `written` to it, where equal."""
    for source in (*written, old):
        if repr(source) == repr(tree):
            return source
    if found := marked(tree):
        old, *written = (marked(t)[-1] if kind_of(t) == found[0] else t for t in (old, *written))
        return mark(*found[:-1], relinked(found[-1], old, written))
    if type(tree) is type(old) is list:
        added = [item for each in written for item in (each if type(each) is list else [each])]
        equal = defaultdict(list)
        for item in reversed(old + added):
            equal[repr(item)].append(item)
        edited = dict(enumerate(old if written else ()))
        return [
            same.pop() if (same := equal[repr(item)]) else relinked(item, edited.get(n), added)
            for n, item in enumerate(tree)
        ]
    if type(tree) is type(old) is dict:
        keys, dicts = {key: key for key in old}, [each for each in written if type(each) is dict]
        return {
            keys.get(key, key): relinked(item, old.get(key), [d[key] for d in dicts if key in d])
            for key, item in tree.items()
        }
    return tree


def has_grown(tree: Tree, old: Tree) -> bool:
    """Whether it goes on where `old` ends. One that is only like it may have been said anew."""
    if kind_of(tree) or kind_of(old):
        return kind_of(tree) == kind_of(old) and has_grown(marked(tree)[-1], marked(old)[-1])
    if type(tree) is type(old) is list and tree and tree[0] in old:
        end = old[old.index(tree[0]) :]
        return len(tree) > len(end) and tree[: len(end)] == end
    if type(tree) is type(old) is dict and old and tree != old:
        return all(k in tree and (tree[k] == v or has_grown(tree[k], v)) for k, v in old.items())
    return False
