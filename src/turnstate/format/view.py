"""What a process knows of a document at one stamp, and a cache of that."""

from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from turnstate.backends.contract import Document
from turnstate.format import layout, records
from turnstate.format.envelope import Envelope
from turnstate.format.layout import Head
from turnstate.format.ranges import NO_GAPS, Gaps, Range

Cells = Mapping[str, bytes]

CACHE_BYTES = 32 * 1024 * 1024
_CONVERSATION_BYTES = 2 * 1024 * 1024
_ENTRY_BYTES = 120  # what Python spends on one cached value beside its bytes
_VIEW_BYTES = 1500
_NEWEST, _FIRST = 64, 8


def _weigh(entries: Mapping[Any, bytes]) -> int:
    return sum(map(len, entries.values())) + _ENTRY_BYTES * len(entries)


class Messages:
    """Encoded messages by number. The views that our own commits lead to share one of these."""

    __slots__ = ("_known", "reach", "weight")

    def __init__(self) -> None:
        self._known: dict[int, bytes] = {}
        self.weight = 0
        self.reach = _NEWEST
        """How many of the newest are worth keeping, going by what turns have fetched."""

    def get(self, number: int) -> bytes | None:
        return self._known.get(number)

    def read(self, ranges: Sequence[Range]) -> list[bytes] | None:
        found: list[bytes] = []
        try:
            for start, stop in ranges:
                found += map(self._known.__getitem__, range(start, stop))
        except KeyError:
            return None
        return found

    def add(self, found: Iterable[tuple[int, bytes]], first: int) -> None:
        """`first` is the number that the history starts at: every window looks there."""
        known = self._known
        for number, raw in found:
            if number not in known:
                known[number] = raw
                self.weight += len(raw) + _ENTRY_BYTES
        if len(known) > self.reach * 3 // 2 or self.weight > _CONVERSATION_BYTES:
            self._trim(range(first, first + _FIRST))

    def _trim(self, leading: range) -> None:
        known = self._known
        numbers = sorted(known.keys() - leading)[-self.reach :]
        numbers += filter(known.__contains__, leading)
        kept = dict(zip(numbers, map(known.__getitem__, numbers), strict=True))
        self.weight = _weigh(kept)
        for number in numbers:
            if self.weight <= _CONVERSATION_BYTES * 3 // 4:
                break
            self.weight -= len(kept.pop(number)) + _ENTRY_BYTES
        self._known = kept  # replaced whole, as other threads read it


class View:
    """One document at one stamp. More of it may become known, but nothing in it changes."""

    __slots__ = ("envelope", "gaps", "head", "messages", "name", "scopes", "stamp", "updated")

    def __init__(
        self,
        name: bytes,
        envelope: Envelope,
        stamp: bytes = b"",
        head: Head = Head(),  # noqa: B008 (immutable)
        updated: int = 0,
        scopes: dict[bytes, Cells] | None = None,
        gaps: Gaps = NO_GAPS,
        messages: Messages | None = None,
    ) -> None:
        self.name, self.envelope, self.stamp, self.head = name, envelope, stamp, head
        self.updated, self.gaps = updated, gaps
        self.scopes = scopes or ({} if stamp else {prefix: {} for prefix in layout.EAGER})
        self.messages = messages or Messages()

    @classmethod
    def of(cls, document: Document, envelope: Envelope, prefixes: Iterable[bytes] = ()) -> "View":
        """From a document read with `EAGER_SPAN` and the spans of these further scopes."""
        head = records.read_head(envelope, document.head)
        view = cls(document.name, envelope, document.stamp, head, document.updated)
        view.learn(document, [*layout.EAGER, *prefixes])
        if sum(len(view.scopes[prefix]) for prefix in layout.EAGER) != head.eager:
            raise envelope.damaged(b"", "counts keys that are missing")
        if view.scopes[layout.GAPS]:
            view.gaps = Gaps(view.scopes[layout.GAPS], head.end)
        return view

    def learn(self, document: Document, prefixes: Iterable[bytes]) -> None:
        found: dict[bytes, dict[str, bytes]] = {prefix: {} for prefix in prefixes}
        kinds = {prefix[:1] for prefix in found}
        for key, stored in document.cells.items():
            if key[:1] in kinds and not layout.is_count(key):
                raw = self.envelope.unwrap(key, stored)
                prefix, name = layout.split_state_key(key)
                found[prefix][name] = raw
        for prefix, cells in found.items():
            if prefix not in layout.EAGER:
                records.require_count(self.envelope, document.cells, prefix, len(cells))
        self.scopes = {**self.scopes, **found}

    def has(self, prefix: bytes) -> bool:
        return prefix in self.scopes or not self.stamp

    def cells(self, prefix: bytes) -> Cells:
        return self.scopes[prefix] if self.stamp else {}

    def weight(self) -> int:
        total = _VIEW_BYTES + self.messages.weight
        for cells in self.scopes.values():
            if cells:
                total += _weigh(cells)
        return total


class Cache:
    """The views used last. One is only ever served after the database confirmed its stamp."""

    def __init__(self) -> None:
        self._views: OrderedDict[tuple[bytes, bytes], tuple[View, int]] = OrderedDict()
        self._weight = 0

    def get(self, namespace: bytes, name: bytes) -> View | None:
        entry = self._views.get((namespace, name))
        return entry[0] if entry else None

    def put(self, namespace: bytes, view: View) -> None:
        self.drop(namespace, view.name)
        if view.stamp and (weight := view.weight()) <= CACHE_BYTES // 2:
            self._views[namespace, view.name] = view, weight
            self._weight += weight
        while self._weight > CACHE_BYTES:
            self._weight -= self._views.popitem(last=False)[1][1]

    def drop(self, namespace: bytes, name: bytes) -> None:
        if entry := self._views.pop((namespace, name), None):
            self._weight -= entry[1]
