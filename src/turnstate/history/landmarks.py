"""Finds what a window needs from before its start, and notes it so that it is sought only once."""

from collections.abc import Iterable, Sequence

from turnstate.format.codec import decode
from turnstate.history import formats
from turnstate.history.item import outline
from turnstate.history.notes import Landmarks

_SHORT = 512  # a shorter history has no note until a window needs one, and searches it


def in_force_among(raws: Iterable[bytes], first: int) -> list[tuple[int, str]]:
    found = []
    for position, raw in enumerate(raws, first):
        for word in formats.WORDS_IN_FORCE:
            if word in raw:
                if key := outline(formats.read(decode(raw))).in_force:
                    found.append((position, key))
                break
    return found


def after_adding(note: bytes | None, raws: Sequence[bytes], first: int) -> bytes | None:
    """The note, once these messages follow the `first` that there are."""
    if note is None and first + len(raws) < _SHORT:
        return None
    found = in_force_among(raws, first)
    if note and not found:
        return note
    landmarks = Landmarks.load(note, first)
    return landmarks._replace(in_force=landmarks.in_force + found).dump()
