"""Where a search index is stored: in the document that it is made from, so the two go together.

It is written without a lease and without a new stamp, since it changes no meaning. So whoever
removes words for good cannot know which of these cells exist, and names all that might.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from turnstate.backends.contract import Span
from turnstate.errors import CorruptRecord
from turnstate.format import layout
from turnstate.format.envelope import Envelope
from turnstate.format.memos import memo_key, memo_vectors_key
from turnstate.format.ranges import Range, Ranges, merged
from turnstate.format.view import View

BLOCK_MESSAGES = 256
"""A conversation's index is in blocks, each named for the number of its first message."""

Vectors = dict[tuple[int, int], bytes]
"""By the number of the message, which is 0 for a note, and the passage's place in it."""


def block_of(number: int) -> int:
    return number - number % BLOCK_MESSAGES


def terms_key(block: int) -> bytes:
    return layout.numbered_key(layout.TERMS, block)


def vectors_key(block: int) -> bytes:
    return layout.numbered_key(layout.VECTORS, block)


def pack_vectors(model: str, vectors: Vectors) -> object:
    return model, [(*place, vector) for place, vector in vectors.items()]


def read_vectors(
    envelope: Envelope, cells: Mapping[bytes, bytes], key: bytes
) -> tuple[str, Vectors]:
    """With the name of their embedder. Damaged ones count as absent, and so are made again."""
    with suppress(CorruptRecord):
        model, entries, *_ = envelope.unpack(key, cells.get(key))
        return model, {(number, passage): vector for number, passage, vector in entries}
    return "", {}


def memo_cells(
    envelope: Envelope, key: str, raw: bytes | None
) -> tuple[dict[bytes, bytes], list[bytes]]:
    """The cells to put and to remove as a note is replaced, or with `None` removed."""
    cell, vectors = memo_key(key), memo_vectors_key(key)
    return ({}, [cell, vectors]) if raw is None else ({cell: envelope.wrap(cell, raw)}, [vectors])


def vector_spans(gone: Sequence[Range]) -> list[Span]:
    """What `without` needs to have been read."""
    return [Span(vectors_key(low), vectors_key(high)) for low, high in _blocks(gone)]


def without(
    view: View, cells: Mapping[bytes, bytes], gone: Sequence[Range]
) -> tuple[dict[bytes, bytes], list[bytes]]:
    """The cells to put and to remove as these messages go for good. Others keep their vectors."""
    put, remove = {}, list(map(terms_key, range(0, view.head.end, BLOCK_MESSAGES)))
    within = Ranges(gone).within
    for low, high in _blocks(gone):
        for key in map(vectors_key, range(low, high, BLOCK_MESSAGES)):
            model, vectors = read_vectors(view.envelope, cells, key)
            if left := {at: each for at, each in vectors.items() if not within(at[0], at[0] + 1)}:
                put[key] = view.envelope.pack(key, pack_vectors(model, left))
            else:
                remove.append(key)
    return put, remove


def _blocks(ranges: Sequence[Range]) -> list[Range]:
    return merged((block_of(a), block_of(b - 1) + BLOCK_MESSAGES) for a, b in ranges if a < b)
