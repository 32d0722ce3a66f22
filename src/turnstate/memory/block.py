"""`Block`: the terms of some consecutive messages, whoever said them, or of one note."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from turnstate.format import records
from turnstate.format.shapes import checker
from turnstate.memory.passages import passages
from turnstate.memory.terms import SCHEME, TERM_BITS, terms

ROW = np.dtype(
    [
        ("time", "<i8"),
        ("number", "<u4"),
        ("passage", "<u4"),
        ("length", "<u2"),
        ("author", "<u2"),
        ("is_users", "?"),
    ]
)
"""One passage. `length` counts its terms, and `author` is a place in its block's `authors`."""

POSTING = np.dtype("<u8")
"""A term, a row that has it and how often, from the highest bits down. So they sort by term."""

COUNT_BITS = 4
TERM_SHIFT = 64 - TERM_BITS
MOST_COUNT, MOST_ROW = 2**COUNT_BITS - 1, 2 ** (TERM_SHIFT - COUNT_BITS) - 1


class Said(NamedTuple):
    number: int
    author: str
    time: int
    text: str
    is_users: bool = True
    """False for the model's words."""
    meta: bytes | None = None


class Block(NamedTuple):
    """All bytes, so that thousands of blocks become one array in one step."""

    stop: int = 0
    """The number after the last message that it has looked at."""
    authors: list[str] = []  # noqa: RUF012 (never changed)
    rows: bytes = b""
    postings: bytes = b""
    metas: bytes = records.pack({})

    @property
    def size(self) -> int:
        return len(self.rows) // ROW.itemsize

    def extended(self, more: Iterable[Said], stop: int) -> "Block":
        authors, metas = self.authors.copy(), self._metas()
        rows, postings, row = [], [], self.size
        for said in more:
            if said.author not in authors:
                authors.append(said.author)
            if said.meta is not None:
                metas[str(said.number)] = said.meta
            author = authors.index(said.author)
            for place, passage in enumerate(passages(said.text)):
                found, low = terms(passage), row << COUNT_BITS
                rows.append((said.time, said.number, place, len(found), author, said.is_users))
                postings += [
                    term << TERM_SHIFT | low | (count if count < MOST_COUNT else MOST_COUNT)
                    for term, count in Counter(found).items()
                ]
                row += 1
        return Block(
            stop,
            authors,
            self.rows + np.array(rows, ROW).tobytes(),
            self.postings + np.array(postings, POSTING).tobytes(),
            records.pack(metas),
        )

    def passages_of(self, user: str) -> list[tuple[int, int]]:
        """Each as the number of its message, and its place in that."""
        rows = np.frombuffer(self.rows, ROW)
        own = rows[rows["author"] == self.authors.index(user)]
        return list(zip(own["number"].tolist(), own["passage"].tolist(), strict=True))

    def newest(self) -> int:
        return int(np.frombuffer(self.rows, ROW)["time"].max(initial=0))

    def meta(self, number: int) -> bytes | None:
        return self._metas().get(str(number))

    def record(self) -> object:
        return SCHEME, *self

    @classmethod
    def of(cls, record: list[Any]) -> "Block | None":
        """`None` for one that is of another scheme or is damaged, and so is made anew."""
        scheme, *fields = record[: 1 + len(cls._fields)]
        if scheme != SCHEME or not checker(Block)(fields):
            return None
        block = cls(*fields)
        is_cut = len(block.rows) % ROW.itemsize or len(block.postings) % POSTING.itemsize
        return None if is_cut else block

    def _metas(self) -> dict[str, bytes]:
        metas: dict[str, bytes] = records.unpacked(self.metas, dict[str, bytes], "A search index")
        return metas
