"""Puts parts together into a new document, which nobody sees until it is whole."""

from collections import Counter
from collections.abc import AsyncIterator

from turnstate.backends.contract import Write
from turnstate.format import chunks, kinds, layout
from turnstate.format.agenda import carrying
from turnstate.format.envelope import Envelope
from turnstate.format.parts import Cell, Fingerprint, Message, Opening, Part, Step
from turnstate.format.records import Head, Undo, new_stamp

WRITE_BYTES = 1024 * 1024
_CELL_BYTES = 200  # what Python and a database spend on one cell beside its bytes


class Builder:
    """Trusts its parts to be in order and to add up."""

    def __init__(self, envelope: Envelope, opening: Opening) -> None:
        self._envelope, self.opening = envelope, opening
        self.fingerprint = Fingerprint()
        self.fingerprint.add(opening)
        self.weight = 0
        """Of what is waiting to be written."""
        self.stamp = b""
        """Of the last write."""
        self._put: dict[bytes, bytes] = {}
        self._tags: set[bytes] = set()
        self._authors, self._created = {b""}, opening.created
        self._counts: Counter[bytes] = Counter()
        self._undo: dict[int, Undo] = {
            version: {} for version in range(opening.oldest + 1, opening.version + 1)
        }
        self._eager = self._end = self._number = self._chunk_bytes = 0
        self._chunk: list[bytes] = []
        self._items: list[bytes] = []

    async def fill(self, parts: AsyncIterator[Part]) -> bool:
        """Take parts until they end, which is true, or until a conversation is due a write."""
        async for part in parts:
            self.fingerprint.add(part)
            if isinstance(part, Message):
                self._message(part.raw)
            elif isinstance(part, Step):
                self._step(part)
            elif isinstance(part, Cell):
                self._cell(part)
            # Others are changed without a lease, so they must appear in one write.
            if self.weight > WRITE_BYTES and self.opening.version:
                return False
        self._end_chunk()
        for version, undo in self._undo.items():
            self._record(layout.undo_key(version), (version, undo))
        for prefix, count in self._counts.items():
            self._record(layout.count_key(prefix), count)
        self._undo, self._counts = {}, Counter()
        return True

    def _cell(self, cell: Cell) -> None:
        if self.opening.name[:1] in layout.AGENDAS:
            self._items.append(cell.raw or b"")
            self.weight += len(self._items[-1]) + _CELL_BYTES
        elif cell.before:
            self._undo[cell.before][cell.key] = cell.raw
        elif cell.raw is not None:
            if cell.key[:1] in layout.EAGER:
                self._eager += 1
            elif kinds.kind_of(cell.key).is_labelled:
                self._counts[kinds.key_prefix(cell.key)] += 1
            self._store(cell.key, self._envelope.wrap(cell.key, cell.raw))

    def _step(self, step: Step) -> None:
        self._end_chunk()
        version, commit = step
        self._number, self._end = commit.start, commit.end
        self._created = self._created or commit.time
        self._record(layout.commit_key(version), commit)
        for turn_id in commit.turn_ids():
            self._record(layout.turn_id_key(commit.user, turn_id), (version, commit.finished))
        if commit.user is not None:
            self._tags.add(commit.user.encode())
            self._authors.add(layout.digest(commit.user))

    def _message(self, raw: bytes) -> None:
        if chunks.is_full(len(self._chunk), self._chunk_bytes + len(raw)):
            self._end_chunk()
        self._chunk.append(raw)
        self._number += 1
        self._chunk_bytes += len(raw)

    def _end_chunk(self) -> None:
        if self._chunk:
            self._record(layout.chunk_key(self._number), self._chunk)
            self._chunk, self._chunk_bytes = [], 0

    def _record(self, key: bytes, record: object) -> None:
        self._store(key, self._envelope.pack(key, record))

    def _store(self, key: bytes, stored: bytes) -> None:
        self._put[key] = stored
        self.weight += len(stored) + _CELL_BYTES

    def staged(self) -> Write:
        """Writes what there is so far, to a document that is absent for every reader."""
        write = self._write(b"", 0, layout.STAGED)
        self._put, self._tags, self.weight, self.stamp = {}, set(), 0, write.stamp
        return write

    def published(self) -> Write:
        if self._items:
            return carrying.written(self._envelope, self._items)
        _, version, oldest, updated, expires, _, meta = self.opening
        # Erasure would not find what is left by a user who has no turn here.
        meta = {key: each for key, each in meta.items() if each[1] in self._authors}
        head = Head(version, self._end, new_stamp(), oldest, self._eager, page_id=new_stamp())
        head = head._replace(created=self._created, meta=meta)
        return self._write(self._envelope.pack(b"", head), updated, expires)

    def _write(self, head: bytes, updated: int, expires: int | None) -> Write:
        name, tags = self.opening.name, sorted(self._tags)
        return Write(name, self.stamp, new_stamp(), head, updated, expires, self._put, (), tags)
