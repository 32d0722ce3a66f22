"""`Agenda`: the next version of an agenda, drafted on an excerpt of it.

An edit is a plain function of one. Where it needs more than was read, it raises `Unread`, and is
run again from the start. So it costs what it looks at, however long the backlog is.
"""

from bisect import bisect_left, insort
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from turnstate.backends.contract import Span, Write
from turnstate.format import layout, records
from turnstate.format.agenda.due import Band, Due
from turnstate.format.agenda.excerpt import Excerpt, Unread
from turnstate.format.item import NEVER, Body, Item, StepRecord, unpack_body
from turnstate.format.records import RECEIPT_BYTES, RECEIPTS

_SHORT_BODY = 1024
_REMEMBERED_CELLS = 200
_EXPIRED_AT_ONCE = 32


class Agenda:
    wakes_workers = False
    """Whether a worker that has it in hand should look again."""
    is_second = False
    """Whether an earlier run of these edits may have been written."""
    _has_left_queue = False
    """Whether an item has. The agenda then goes behind the others that are ready."""

    def __init__(
        self, before: Excerpt, now: int, ttl: float | None, ids: Mapping[bytes, bool] = {}
    ) -> None:
        """`ids` says of some turn ids, as of the same moment, whether they have committed."""
        self.before, self.name, self.now, self._ids = before, before.name, now, ids
        self.expiry = 0 if ttl is None else now + int(ttl * 1e6)
        """Of an item that is shelved now."""
        self._number, self._lasts = before.head.end, before.head.lasts
        self._cells, self._changed = dict(before.cells), set[bytes]()
        self._order = sorted([key for key, record in self._cells.items() if record is not None])
        self._tags, self._untag = set[str](), set[str]()

    # Reading

    def need(self, keys: Iterable[bytes] = (), ids: Iterable[bytes] = ()) -> None:
        """Ask for several things in one read."""
        reach = self.before.reach
        keys = [key for key in keys if key not in self._cells and reach(key) == key]
        ids = [key for key in ids if key not in self._ids]
        if keys or ids:
            raise Unread(keys=keys, ids=ids)

    def get(self, key: bytes) -> Any:
        if key not in self._cells:
            self.need([key])
        return self._cells.get(key)

    def scan(self, span: Span, count: int) -> list[Any]:
        """The first `count` records in it."""
        high = min(span.high, self.before.reach(span.low))
        start, stop = bisect_left(self._order, span.low), bisect_left(self._order, high)
        if stop - start < count and high < span.high:
            raise Unread([span._replace(limit=count + len(self._changed) + 8)])
        return [self._cells[key] for key in self._order[start : min(stop, start + count)]]

    def first(self, lane: bytes, count: int = 1) -> list[Item]:
        return self.scan(layout.kind_span(lane), count)

    def follow(self, entry: bytes) -> Item | None:
        """The item that an index entry leads to, unless it has expired."""
        if (cell := self.get(entry)) is None:
            return None
        item: Item = self.required(cell)
        if item.has_expired(self.now):
            self.remove(item)
            return None
        return item

    def find(self, identity: bytes) -> Item | None:
        return self.follow(layout.BY_ID + identity)

    def has_committed(self, user: str | None, turn_id: str) -> bool:
        self.need(ids=[key := layout.turn_id_key(user, turn_id)])
        return self._ids[key]

    def bodies(self, items: Sequence[Item]) -> list[Body]:
        self.need(layout.BODY + item.identity for item in items if item.body is None)
        return [
            unpack_body(
                self.required(layout.BODY + item.identity) if item.body is None else item.body
            )
            for item in items
        ]

    def steps(self, item: Item) -> list[StepRecord]:
        self.need(keys := item.step_keys())
        return [StepRecord(*self.required(key)[:3]) for key in keys]

    def required(self, key: bytes) -> Any:
        if (record := self.get(key)) is None:
            raise self.before.envelope.damaged(key, "is missing")
        return record

    # Changing

    def next_number(self) -> int:
        self._number += 1
        return self._number

    def add(self, item: Item, body: Body | None = None) -> Item:
        """Store a new item, after all that were accepted before."""
        packed = b"" if body is None else records.pack(body)
        if len(packed) > _SHORT_BODY:
            self._set(layout.BODY + item.identity, packed)
        short = None if len(packed) > _SHORT_BODY else packed
        self._number = max(self._number, item.number)
        return self._put(item._replace(body=short, number=item.number or self.next_number()))

    def change(self, old: Item, **fields: Any) -> Item:
        new = old._replace(**fields)
        if (new.cell, new.can_be_cancelled) == (old.cell, old.can_be_cancelled):
            self._set(new.cell, new)
            return new
        self._unlist(old)
        return self._put(new)

    def park(self, item: Item, **fields: Any) -> Item:
        parked = {"is_queued": False, "is_parked": True, "expires": self.expiry, "claim": b""}
        return self.change(item, **parked, **fields)

    def add_step(self, item: Item, step: StepRecord) -> Item:
        self._set(item.step_key(item.steps), step)
        return self.change(item, steps=item.steps + 1)

    def remove(self, item: Item, *, keep_steps: bool = False) -> None:
        self._unlist(item)
        for key in () if keep_steps else item.step_keys():
            self._set(key, None)
        if item.body is None:
            self._set(layout.BODY + item.identity, None)

    def untag(self, user: str) -> None:
        self._untag.add(user)

    def _put(self, item: Item) -> Item:
        self._set(cell := item.cell, item)
        for entry in item.entries():
            self._set(entry, cell)
        if cell[:1] == layout.SHELF:
            self._lasts = max(self._lasts, item.expires or NEVER)
        self._tags |= item.people()
        return item

    def _unlist(self, item: Item) -> None:
        self._has_left_queue |= item.is_queued
        for key in (item.cell, *item.entries()):
            self._set(key, None)

    def _set(self, key: bytes, record: object) -> None:
        if self._cells.get(key) is None:
            if record is not None:
                insort(self._order, key)
        elif record is None:
            del self._order[bisect_left(self._order, key)]
        self._cells[key] = record
        self._changed.add(key)

    # Writing

    def drop_expired(self) -> None:
        if (first := self.first(layout.SHELF)) and first[0].has_expired(self.now):
            for item in self.first(layout.SHELF, _EXPIRED_AT_ONCE):
                if item.has_expired(self.now):
                    self.remove(item)

    def close(self) -> bool:
        """Call this after the last edit. Says whether there is anything to write."""
        self.drop_expired()
        if not (self._changed or (self._untag and self.before.stamp)):
            return False
        queued, scheduled, shelved = map(self.first, (layout.QUEUE, layout.SCHEDULE, layout.SHELF))
        self._is_empty = not (queued or scheduled or shelved)
        times = [item.due for item in queued + scheduled]
        # Beside live work the agenda does not expire as a whole, so a worker drops what has.
        times += [item.expires for item in shelved if item.expires and times]
        self.due = Due(Band.WAITING if queued else Band.SCHEDULED, min(times)) if times else None
        if queued and not queued[0].due:
            was = Due.of(self.before.updated)
            keeps_place = was is not None and was.band is Band.READY and not self._has_left_queue
            self.due = was if keeps_place else Due(Band.READY, self.now)
        return True

    def write(self, stamp: bytes) -> tuple[Write, Excerpt]:
        """The write, and what is known once it has been applied."""
        before, envelope, head = self.before, self.before.envelope, self.before.head
        after = Excerpt(envelope)
        if self._is_empty:
            return Write(self.name, before.stamp, b""), after
        receipts = (head.receipts + stamp[:RECEIPT_BYTES])[-RECEIPTS * RECEIPT_BYTES :]
        after.stamp, after.updated = stamp, self.due.updated(self.name[:1]) if self.due else 0
        after.head = head._replace(
            version=head.version + 1,
            end=self._number,
            epoch=head.epoch or stamp,
            receipts=receipts,
            lasts=self._lasts,
        )
        after.tags = (before.tags | self._tags) - self._untag
        self._remember(after)
        put, remove = {}, []
        for key in self._changed:
            if (record := self._cells[key]) is None:
                remove.append(key)
            else:
                put[key] = envelope.pack(key, record)
        expires = None if self.due or self._lasts == NEVER else self._lasts
        header = stamp, envelope.pack(b"", after.head), after.updated, expires
        tags = (
            [name.encode() for name in some] for some in (after.tags - before.tags, self._untag)
        )
        return Write(self.name, before.stamp, *header, put, remove, *tags), after

    def _remember(self, after: Excerpt) -> None:
        """Only the small records, and only so many."""
        after.whole = []
        if len(self._cells) <= _REMEMBERED_CELLS:
            after.whole = [(low, min(high, layout.BODY)) for low, high in self.before.whole]
            after.cells = {
                key: held for key, held in self._cells.items() if held and key < layout.BODY
            }


Edit = Callable[[Agenda], Any]
