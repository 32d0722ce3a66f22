"""Where two values differ, so that no change hides behind what they have in common."""

import re
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import accumulate, islice, takewhile
from operator import eq
from typing import Any

MOST_SPOTS = 8
_WHOLE, _BEFORE, _AFTER, _LONGEST = 60, 28, 14, 160
_MOST_WORDS = 300  # for difflib, which takes more than linear time
_WORD = re.compile(r"\S{1,32}\s*|\s+")

_Spot = tuple[int, int, int, int]
"""A stretch of the old text, and what stands for it in the new."""


def differences(old: str, new: str, more: str = "…") -> list[tuple[str, str]]:
    """Each changed place in both texts, with some of its surroundings.

    Past `MOST_SPOTS` the last pair stands for all the rest, and shows their start and their end.
    """
    if max(len(old), len(new)) <= _WHOLE:
        return [(old, new)]
    start, end = _shared_ends(old, new)
    ours, theirs = (_WORD.findall(text, start, len(text) - end) for text in (old, new))
    left, right = (list(accumulate(map(len, words), initial=start)) for words in (ours, theirs))
    unlike = list(islice(_unlike(ours, theirs, 0, 0), _MOST_WORDS))
    if len(unlike) == _MOST_WORDS:  # the rest is not compared
        unlike.append((unlike[-1][1], len(ours), unlike[-1][3], len(theirs)))
    spots: list[_Spot] = []
    for a, b, c, d in unlike or [(0, 0, 0, 0)]:
        spot = left[a], left[b], right[c], right[d]
        if spots and (spot[0] - spots[-1][1] < _BEFORE or len(spots) == MOST_SPOTS):
            earlier = spots.pop()
            spot = earlier[0], spot[1], earlier[2], spot[3]
        spots.append(spot)
    return [(_around(old, a, b, more), _around(new, c, d, more)) for a, b, c, d in spots]


def _unlike(ours: list[str], theirs: list[str], a: int, c: int) -> Iterator[_Spot]:
    """In words, of which `a` and `c` come before these."""
    start, end = _shared_ends(ours, theirs)
    ours, theirs = ours[start : len(ours) - end], theirs[start : len(theirs) - end]
    a, c = a + start, c + start
    if len(ours) + len(theirs) <= _MOST_WORDS:
        for tag, i, j, k, m in SequenceMatcher(None, ours, theirs, autojunk=False).get_opcodes():
            if tag != "equal":
                yield a + i, a + j, c + k, c + m
    elif cut := _cut(ours, theirs):
        i, k = cut
        yield from _unlike(ours[:i], theirs[:k], a, c)
        yield from _unlike(ours[i:], theirs[k:], a + i, c + k)
    else:
        yield a, a + len(ours), c, c + len(theirs)


def _cut(ours: list[str], theirs: list[str]) -> tuple[int, int] | None:
    """Where to halve both: at a word that each has once, or else in step if they are as long."""
    here, there, middle = Counter(ours), Counter(theirs), len(ours) // 2
    places = range(middle // 2 + 1, middle + middle // 2)
    if once := [n for n in places if here[ours[n]] == there[ours[n]] == 1]:
        place = once[len(once) // 2]
        return place, theirs.index(ours[place])
    return (middle, middle) if len(ours) == len(theirs) else None


def _shared_ends(one: Any, other: Any) -> tuple[int, int]:
    """How long the start is that two sequences share, and the end."""
    start = sum(takewhile(bool, map(eq, one, other)))
    return start, sum(takewhile(bool, map(eq, reversed(one[start:]), reversed(other[start:]))))


def _around(text: str, start: int, stop: int, more: str) -> str:
    start, stop = max(start - _BEFORE, 0), stop + _AFTER
    shown = text[start:stop]
    if len(shown) > _LONGEST:
        shown = f"{shown[: _LONGEST // 2]} {more} {shown[-_LONGEST // 2 :]}"
    return more * (start > 0) + shown + more * (stop < len(text))
