"""Vectors as they are kept, a byte for each dimension, and how near they are to a query's."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from turnstate.memory.embedder import Embedder

Floats = NDArray[np.float32]

_ROWS_AT_ONCE = 1024  # so that their floats stay in the processor's cache


async def embedded(embedder: Embedder, texts: Sequence[str]) -> list[bytes]:
    # Half a surrogate pair would make a model's client fail on that message for ever.
    sent = [text.encode(errors="replace").decode() for text in texts]
    matrix = _checked(embedder, await embedder.call(sent), len(texts))
    largest = np.abs(matrix).max(axis=1, keepdims=True)
    scaled = np.rint(matrix / np.where(largest, largest, 1) * 127).astype(np.int8)
    return list(map(bytes, scaled))


def _checked(embedder: Embedder, answer: object, count: int) -> NDArray[np.float64]:
    try:
        matrix = np.array(list(answer), np.float64)  # type: ignore[call-overload]
    except (TypeError, ValueError):
        matrix = np.empty(0)
    if not (
        matrix.ndim == 2 and len(matrix) == count and matrix.size and np.isfinite(matrix).all()
    ):
        raise ValueError(
            f"The embedder {embedder.name!r} was given {count} texts. It must return as many "
            "lists of finite numbers, all of one length."
        )
    return matrix


def common_length(vectors: Iterable[bytes]) -> int:
    """Of those that are not empty."""
    if len(lengths := set(map(len, vectors)) - {0}) > 1:
        raise ValueError(
            "The embedder's vectors differ in length from those that are stored under its name. "
            "Give another model another name."
        )
    return max(lengths, default=0)


class Matrix:
    """A vector for each row, which is empty where there is none yet."""

    def __init__(self, vectors: Sequence[bytes]) -> None:
        self._absent = absent = bytes(width := common_length(vectors))
        joined = b"".join([vector or absent for vector in vectors])
        self._rows = np.frombuffer(joined, np.int8).reshape(len(vectors), width)
        self._norms = np.sqrt(np.einsum("ij,ij->i", self._rows, self._rows, dtype=np.float32))
        self.weight = len(joined)

    def cosines(self, vector: bytes) -> Floats:
        """NaN for a row that has no vector."""
        query, rows = np.frombuffer(vector, np.int8).astype(np.float32), self._rows
        products = np.zeros(len(rows), np.float32)
        common_length([self._absent, vector])
        for start in range(0, len(rows) if rows.size else 0, _ROWS_AT_ONCE):
            some = slice(start, start + _ROWS_AT_ONCE)
            products[some] = np.einsum("ij,j->i", rows[some].astype(np.float32), query)
        with np.errstate(invalid="ignore"):
            cosines: Floats = products / (self._norms * np.linalg.norm(query))
        return cosines
