"""`Excerpt`: the part of an agenda that a process has read, at one stamp."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Sequence
from operator import itemgetter
from typing import Any

from turnstate.backends.contract import Document, Load, Span
from turnstate.format import layout
from turnstate.format.envelope import Envelope
from turnstate.format.item import Item
from turnstate.format.ranges import merged
from turnstate.format.records import Head

ITEMS = Span(layout.QUEUE, layout.BY_ID)

_ALL = [(b"", b"\xff")]
# Most agendas are this small, and so are known after one read.
_LIKELY = (
    Span(layout.QUEUE, layout.BODY, 24),
    layout.kind_span(layout.SCHEDULE)._replace(limit=2),
    layout.kind_span(layout.SHELF)._replace(limit=2),
)


class Unread(Exception):
    """An edit needs these as well: cells of the agenda, and turn ids of its conversation."""

    def __init__(
        self, spans: Sequence[Span] = (), keys: Sequence[bytes] = (), ids: Sequence[bytes] = ()
    ) -> None:
        self.spans, self.keys, self.ids = spans, keys, ids


def parsed(envelope: Envelope, key: bytes, stored: bytes) -> Any:
    record = envelope.unpack(key, stored)
    if key >= ITEMS.high:
        return record
    if (item := Item.of(record)).cell != key:
        raise envelope.damaged(key, "is out of place")
    return item


class Excerpt:
    def __init__(self, envelope: Envelope) -> None:
        """Of an absent agenda, of which all is known."""
        self.envelope, self.name = envelope, envelope.document
        self.stamp, self.head, self.updated = b"", Head(), 0
        self.cells: dict[bytes, Any] = {}
        """Records by key, and `None` for a key that is known to be absent."""
        self.whole: list[tuple[bytes, bytes]] = _ALL
        """The stretches of keys in which it has every cell, in order and apart."""
        self.tags: frozenset[str] = frozenset()

    def load(self, spans: Collection[Span], keys: Collection[bytes]) -> Load:
        return Load(self.name, [*_LIKELY, *spans], list(keys))

    @classmethod
    def of(cls, envelope: Envelope, load: Load, document: Document | None) -> "Excerpt":
        excerpt = cls(envelope)
        if document is None:
            return excerpt
        excerpt.stamp, excerpt.updated = document.stamp, document.updated
        excerpt.head = envelope.head(document.head)
        excerpt.cells = dict.fromkeys(load.keys)
        for key, stored in document.cells.items():
            excerpt.cells[key] = parsed(envelope, key, stored)
        keys, whole = sorted(document.cells), []
        for low, high, limit in load.spans:
            start, stop = bisect_left(keys, low), bisect_left(keys, high)
            if limit and stop - start >= limit:
                high = keys[start + limit - 1] + b"\0"
            whole.append((low, high))
        excerpt.whole = merged(whole)
        return excerpt

    def reach(self, key: bytes) -> bytes:
        """From this key on, it has every cell below the one returned."""
        after = bisect_right(self.whole, key, key=itemgetter(0))
        return max(key, self.whole[after - 1][1]) if after else key
