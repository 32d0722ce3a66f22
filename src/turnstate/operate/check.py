"""`store.check`: reads every record, and names those that are damaged or missing."""

import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from itertools import filterfalse
from typing import Any, NamedTuple

from turnstate.backends.contract import Document
from turnstate.errors import CorruptRecord, EncryptionKeyError
from turnstate.format import kinds, layout, meta
from turnstate.format.item import Item
from turnstate.format.layout import ERASED_KEY
from turnstate.format.ranges import Ranges
from turnstate.format.records import Head
from turnstate.history import notes
from turnstate.turn.documents import ALL_CELLS, Changed, Documents, Progress

_REST = ALL_CELLS._replace(low=layout.EAGER_SPAN.high)
_MISSHAPEN = (ValueError, TypeError, AttributeError)


class Damage(NamedTuple):
    kind: str
    """Whose record it is: "conversation", "user" or "shared"; or "namespace"."""
    id: str
    problem: str
    """A sentence that names the record and what is wrong with it."""

    def __str__(self) -> str:
        return self.problem


def _damage(name: bytes, problem: str) -> Damage:
    kind = kinds.DOCUMENTS.get(name[:1])
    return Damage(kind.word if kind else "namespace", layout.id_of(name), problem)


async def check(documents: Documents, progress: Progress | None) -> AsyncIterator[Damage]:
    await documents.require_key()  # a wrong key is one error, and no damage to every record
    if key_check := await documents.read(layout.KEY_CHECK):
        async for damage in _Inspection(documents, key_check).run():
            yield damage
    async for document in documents.each([layout.EAGER_SPAN, _REST], progress=progress):
        if isinstance(document, Document):
            async for damage in _Inspection(documents, document).run():
                yield damage
        else:
            yield _unreadable(*document)


def _unreadable(name: bytes, error: CorruptRecord) -> Damage:
    return _damage(name, f"{kinds.describe(name)} cannot be read. {error}")


class _Inspection:
    """Turns may commit between two pages, so only what must outlast them counts as missing."""

    def __init__(self, documents: Documents, first: Document) -> None:
        self._documents, self._first, self._name = documents, first, first.name
        self._envelope = documents.envelope(first.name)
        self._found: list[Damage] = []
        self._head: Head | None = None
        """As first read. `None` when it cannot tell what there should be."""
        self._erased: Ranges | None = Ranges()
        self._version = self._number = 0
        self._undone: set[int] = set()
        self._links: set[bytes] = set()
        """The cells of an agenda that its other cells lead to."""
        self._turn_ids: dict[bytes, int] = {}
        self._uncounted: Counter[bytes] = Counter()
        """The keys of each further or member scope whose count has yet to come."""
        self._has_moved = False

    async def run(self) -> AsyncIterator[Damage]:
        first = self._first
        self._head = self._read(b"", first.head, self._as_head)
        eager = [key for key in sorted(first.cells) if key < _REST.low]
        for key in eager:
            self._cell(key, first.cells[key])
        if self._head is not None and self._head.eager != len(eager):
            self._report(b"", f"counts {self._head.eager:,} keys, and there are {len(eager):,}")
        try:
            with contextlib.suppress(Changed):
                async for page in self._documents.pages(first, _REST):
                    self._follow(page)
                    for key, stored in page.cells.items():
                        self._cell(key, stored)
                    await self._find_turn_ids(page)
                    await self._find_links(page)
                    for damage in self._drain():
                        yield damage
                self._finish()
        except CorruptRecord as error:
            self._found.append(_unreadable(self._name, error))
        for damage in self._drain():
            yield damage

    def _drain(self) -> Iterator[Damage]:
        found, self._found = self._found, []
        return iter(found)

    def _report(self, key: bytes, how: str) -> None:
        self._found.append(_damage(self._name, f"{kinds.describe(self._name, key)} {how}."))

    def _read(self, key: bytes, stored: bytes, parse: Callable[[bytes, bytes], Any]) -> Any:
        try:
            return parse(key, stored)
        except EncryptionKeyError:
            self._report(key, "is not encrypted with any of the store's keys")
        except CorruptRecord as error:
            self._report(key, error.how or "has a value that cannot be decoded")
        except _MISSHAPEN:
            self._report(key, "is not such a record")
        return None

    def _as_head(self, key: bytes, stored: bytes) -> Head:
        meta.values((head := self._envelope.head(stored)).meta)
        return head

    def _follow(self, page: Document) -> None:
        """Stop looking for what is missing once an erasure has come between."""
        self._has_moved |= page.stamp != self._first.stamp
        if self._head is not None and page.stamp != self._first.stamp:
            now = self._read(b"", page.head, self._as_head)
            if now is None or now.epoch != self._head.epoch:
                self._head = None
            else:
                self._head = self._head._replace(floor=now.oldest)

    def _cell(self, key: bytes, stored: bytes) -> None:
        if kinds.is_count(key):
            self._read(key, stored, self._count)
            return
        first, number = key[:1], layout.key_number(key)
        if first == layout.COMMIT:
            self._reach_version(number)
        record = self._read(key, stored, self._parse)
        if first == layout.COMMIT and record:
            for turn_id in record.turn_ids():
                self._turn_ids[layout.turn_id_key(record.user, turn_id)] = number
        elif isinstance(record, Item):
            long_body = [layout.BODY + record.identity] * (record.body is None)
            self._links.update([*record.entries(), *record.step_keys(), *long_body])
        elif first in (layout.BY_ID, layout.BY_KEY) and record:
            self._links.add(record)
        elif first == layout.MESSAGES:
            if record is not None:
                self._reach_message(number - len(record))
            self._number = number
        elif first == layout.UNDO:
            self._undone.add(number)
            if record and self._head and record[0] <= self._head.version - layout.KEPT_VERSIONS:
                self._report(key, "belongs to another version")
        elif key == ERASED_KEY:
            self._erased = None if record is None else Ranges(record)
        elif kinds.kind_of(key).is_labelled:
            self._uncounted[kinds.key_prefix(key)] += 1

    def _parse(self, key: bytes, stored: bytes) -> Any:
        kind, envelope = kinds.kind_of(key), self._envelope
        record = envelope.unpack(key, stored) if kind.shape else envelope.unwrap(key, stored)
        if key[:1] == layout.NOTES:
            notes.require_sound(layout.id_of(key), record)
        return kind.parse(record)

    def _count(self, key: bytes, stored: bytes) -> None:
        found = self._uncounted.pop(prefix := kinds.key_prefix(key), 0)
        if self._has_moved:
            self._envelope.unpack(key, stored)
        else:
            self._envelope.require_count({key: stored}, prefix, found)

    async def _find_turn_ids(self, page: Document) -> None:
        wanted = {key: version for key, version in self._turn_ids.items() if key not in page.cells}
        self._turn_ids = {}
        if wanted and self._head is not None:
            if (found := await self._documents.read(self._name, keys=list(wanted))) is None:
                raise Changed
            self._follow(found)
            for key, version in wanted.items():
                if key not in found.cells and self._head is not None:
                    self._report(key, f"is missing, for version {version}")

    async def _find_links(self, page: Document) -> None:
        wanted, self._links = sorted(self._links.difference(page.cells)), set()
        found = await self._documents.read(self._name, keys=wanted) if wanted else None
        if found is not None and found.stamp == page.stamp:
            for key in filterfalse(found.cells.__contains__, wanted):
                self._report(key, "is missing")

    def _reach_version(self, version: int) -> None:
        if self._head is not None and (lost := version - self._version - 1) > 0:
            how = "is missing" if lost == 1 else f"is missing, and so are the next {lost - 1:,}"
            self._report(layout.commit_key(self._version + 1), how)
        self._version = version

    def _reach_message(self, number: int) -> None:
        start = self._number
        if self._head is not None and self._erased is not None and start < number:
            lost = number - start - self._erased.within(start, number)
            if lost:
                problem = f"lacks {lost:,} of its messages {start + 1:,} to {number:,}."
                self._found.append(_damage(self._name, f"{kinds.describe(self._name)} {problem}"))

    def _finish(self) -> None:
        for prefix, found in () if self._has_moved else self._uncounted.items():
            self._report(layout.count_key(prefix), f"counts 0 keys, and there are {found}")
        head = self._head
        if head is None or self._name[:1] != layout.CONVERSATION:
            return
        self._reach_version(head.version + 1)
        self._reach_message(head.end)
        for version in range(head.oldest + 1, head.version + 1):
            if version % layout.KEPT_VERSIONS not in self._undone:
                self._report(layout.undo_key(version), f"is missing, for version {version - 1}")
