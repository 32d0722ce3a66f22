"""`Segment`: one user's part of many blocks, merged so that a term is found in one look."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from turnstate.format.index import Vectors
from turnstate.format.ranges import Range
from turnstate.format.shapes import LAST_TIME, misshapen
from turnstate.memory.block import COUNT_BITS, MOST_COUNT, MOST_ROW, POSTING, ROW, TERM_SHIFT, Block
from turnstate.memory.vectors import Matrix

_BLOCK_BYTES, _VECTOR_BYTES = 1200, 200  # what Python spends on one beside its bytes


class Piece(NamedTuple):
    """A block as it is to be searched."""

    document: bytes
    key: int | str
    """The number that the block starts at, or a note's key."""
    block: Block
    gone: Sequence[Range] = ()
    """Its messages that are not in the history now."""
    vectors: Vectors = {}  # noqa: RUF012 (never changed)


class Segment:
    def __init__(self, user: str, pieces: Sequence[Piece]) -> None:
        self.pieces = pieces
        blocks = [piece.block for piece in pieces]
        rows = np.frombuffer(b"".join([block.rows for block in blocks]), ROW)
        sizes = np.array([len(block.rows) for block in blocks], np.int64) // ROW.itemsize
        starts = np.cumsum(sizes) - sizes
        kept = rows["author"] == np.repeat([block.authors.index(user) for block in blocks], sizes)
        for at, piece in enumerate(pieces):
            if piece.gone:
                own = slice(starts[at], starts[at] + sizes[at])
                edges = np.searchsorted(np.ravel(piece.gone), rows["number"][own], "right")
                kept[own] &= edges % 2 == 0
        self.rows = rows[kept]
        self.owners: NDArray[np.int64] = np.repeat(np.arange(len(pieces)), sizes)[kept]
        """The piece of each row."""
        if len(rows) > MOST_ROW:
            raise OverflowError(f"A user's memory can be searched up to {MOST_ROW:,} passages.")

        postings = np.frombuffer(bytearray().join([block.postings for block in blocks]), POSTING)
        counts = np.array([len(block.postings) for block in blocks], np.int64) // POSTING.itemsize
        postings += np.repeat(starts.astype(POSTING) << COUNT_BITS, counts)
        times = rows["time"].view(np.uint64)
        if _rows(postings).max(initial=-1) >= len(rows) or times.max(initial=0) > LAST_TIME:
            raise misshapen("A search index")
        if not kept.all():
            postings = postings[kept[_rows(postings)]]
            postings -= (np.cumsum(~kept).astype(POSTING) << COUNT_BITS)[_rows(postings)]
        postings.sort()
        self._postings = postings

        self.matrix = Matrix(self._vectors())
        self.weight = postings.nbytes + 4 * rows.nbytes + 2 * self.matrix.weight
        for _, _, block, _, vectors in pieces:
            self.weight += len(block.postings) + len(block.metas) + _BLOCK_BYTES
            self.weight += len(vectors) * _VECTOR_BYTES

    def _vectors(self) -> list[bytes]:
        vectors = [piece.vectors for piece in self.pieces]
        if not any(vectors):
            return [b""] * len(self.rows)
        places = zip(self.rows["number"].tolist(), self.rows["passage"].tolist(), strict=True)
        return [
            vectors[at].get(place, b"")
            for at, place in zip(self.owners.tolist(), places, strict=True)
        ]

    def find(self, terms: Sequence[int]) -> list[tuple[NDArray[np.intp], NDArray[np.float32]]]:
        """For each term, the rows that have it, and how often."""
        lows = np.array(terms, POSTING) << TERM_SHIFT
        starts = np.searchsorted(self._postings, lows).tolist()
        stops = np.searchsorted(self._postings, lows | 2**TERM_SHIFT - 1, "right").tolist()
        found = [self._postings[start:stop] for start, stop in zip(starts, stops, strict=True)]
        return [(_rows(some), (some & MOST_COUNT).astype(np.float32)) for some in found]


def _rows(postings: NDArray[np.uint64]) -> NDArray[np.intp]:
    return np.asarray(postings >> COUNT_BITS & MOST_ROW, np.intp)
