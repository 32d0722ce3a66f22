"""`store.check`: reads every record, and names those that are damaged or missing."""

import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, NamedTuple

from turnstate.backends.contract import Document
from turnstate.errors import CorruptRecord, EncryptionKeyError
from turnstate.format import layout, records
from turnstate.format.codec import decode, decode_many, split_version
from turnstate.format.layout import Commit, Head
from turnstate.format.ranges import read_ranges
from turnstate.operate.cover import ERASED_KEY, Cover
from turnstate.operate.lines import OWNERS
from turnstate.operate.namespace import ALL_CELLS, Changed, Place, Progress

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
    return Damage(OWNERS.get(name[:1], "namespace"), name[1:].decode(errors="replace"), problem)


async def check(place: Place, progress: Progress | None) -> AsyncIterator[Damage]:
    await place.require_key()  # a wrong key is one error, and no damage to every record
    if key_check := await place.read(layout.KEY_CHECK):
        async for damage in _Inspection(place, key_check).run():
            yield damage
    async for document in place.documents([layout.EAGER_SPAN, _REST], progress=progress):
        if isinstance(document, Document):
            async for damage in _Inspection(place, document).run():
                yield damage
        else:
            yield _unreadable(*document)


def _unreadable(name: bytes, error: CorruptRecord) -> Damage:
    return _damage(name, f"{layout.describe(name)} cannot be read. {error}")


class _Inspection:
    """Turns may commit between two pages, so only what must outlast them counts as missing."""

    def __init__(self, place: Place, first: Document) -> None:
        self._place, self._first, self._name = place, first, first.name
        self._envelope = place.envelope(first.name)
        self._found: list[Damage] = []
        self._head: Head | None = None
        """As first read. `None` when it cannot tell what there should be."""
        self._erased: Cover | None = Cover()
        self._version = self._number = 0
        self._undone: set[int] = set()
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
                async for page in self._place.pages(first, _REST):
                    self._follow(page)
                    for key, stored in page.cells.items():
                        self._cell(key, stored)
                    await self._find_turn_ids(page)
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
        self._found.append(_damage(self._name, f"{layout.describe(self._name, key)} {how}."))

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
        return records.read_head(self._envelope, stored)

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
        kind = key[:1]
        if kind == layout.COMMIT:
            self._reach_version(layout.key_number(key))
            self._read(key, stored, self._commit)
        elif kind == layout.MESSAGES:
            count = self._read(key, stored, self._chunk)
            if count is not None:
                self._reach_message(layout.key_number(key) - count)
            self._number = layout.key_number(key)
        elif kind == layout.UNDO:
            self._undone.add(layout.key_number(key))
            self._read(key, stored, self._undo)
        elif kind == layout.TURN_ID:
            self._read(key, stored, self._turn_id)
        elif kind == layout.GAPS:
            ranges = self._read(key, stored, self._gaps)
            if key == ERASED_KEY:
                self._erased = None if ranges is None else Cover(ranges)
        elif layout.is_count(key):
            self._read(key, stored, self._count)
        else:
            if kind in layout.FURTHER:
                self._uncounted[layout.key_prefix(key)] += 1
            self._read(key, stored, self._value)

    def _count(self, key: bytes, stored: bytes) -> None:
        found = self._uncounted.pop(prefix := layout.key_prefix(key), 0)
        if self._has_moved:
            records.unpack(self._envelope, key, stored)
        else:
            records.require_count(self._envelope, {key: stored}, prefix, found)

    def _value(self, key: bytes, stored: bytes) -> None:
        decode(split_version(self._envelope.unwrap(key, stored))[1])

    def _gaps(self, key: bytes, stored: bytes) -> list[tuple[int, int]]:
        return read_ranges(self._envelope.unwrap(key, stored))

    def _chunk(self, key: bytes, stored: bytes) -> int:
        return len(decode_many(records.unpack(self._envelope, key, stored)))

    def _turn_id(self, key: bytes, stored: bytes) -> None:
        _version, _finished = records.unpack(self._envelope, key, stored)

    def _undo(self, key: bytes, stored: bytes) -> None:
        version, undone = records.unpack(self._envelope, key, stored)
        for raw in filter(None, undone.values()):
            decode(split_version(raw)[1])
        if self._head is not None and version <= self._head.version - layout.KEPT_VERSIONS:
            self._report(key, "belongs to another version")

    def _commit(self, key: bytes, stored: bytes) -> None:
        commit = Commit(*records.unpack(self._envelope, key, stored))
        if commit.result is not None:
            decode(commit.result)
        if commit.turn_id is not None:
            self._turn_ids[layout.turn_id_key(commit.user, commit.turn_id)] = self._version

    async def _find_turn_ids(self, page: Document) -> None:
        wanted = {key: version for key, version in self._turn_ids.items() if key not in page.cells}
        self._turn_ids = {}
        if wanted and self._head is not None:
            if (found := await self._place.read(self._name, keys=list(wanted))) is None:
                raise Changed
            self._follow(found)
            for key, version in wanted.items():
                if key not in found.cells and self._head is not None:
                    self._report(key, f"is missing, for version {version}")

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
                self._found.append(_damage(self._name, f"{layout.describe(self._name)} {problem}"))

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
