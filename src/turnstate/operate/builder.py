"""Puts parts together into a new document, which nobody sees until it is whole."""

import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable

from turnstate.backends.contract import Write
from turnstate.errors import TurnstateError
from turnstate.format import layout, records
from turnstate.format.draft import new_stamp
from turnstate.format.envelope import Envelope
from turnstate.operate.namespace import Held
from turnstate.operate.parts import Cell, Fingerprint, Message, Opening, Part, Step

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
        self._counts: Counter[bytes] = Counter()
        self._undo: dict[int, records.Undo] = {
            version: {} for version in range(opening.oldest + 1, opening.version + 1)
        }
        self._eager = self._end = self._number = self._chunk_bytes = 0
        self._chunk: list[bytes] = []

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
        if cell.before:
            self._undo[cell.before][cell.key] = cell.raw
        elif cell.raw is not None:
            if cell.key[:1] in layout.EAGER:
                self._eager += 1
            else:
                self._counts[layout.key_prefix(cell.key)] += 1
            self._store(cell.key, self._envelope.wrap(cell.key, cell.raw))

    def _step(self, step: Step) -> None:
        self._end_chunk()
        version, commit = step
        self._number, self._end = commit.start, commit.end
        self._record(layout.commit_key(version), commit)
        if commit.turn_id is not None:
            key = layout.turn_id_key(commit.user, commit.turn_id)
            self._record(key, (version, commit.finished))
        if commit.user is not None:
            self._tags.add(commit.user.encode())

    def _message(self, raw: bytes) -> None:
        full = len(self._chunk) == layout.CHUNK_MESSAGES
        if full or self._chunk_bytes + len(raw) > layout.CHUNK_BYTES:
            self._end_chunk()
        self._chunk.append(raw)
        self._number += 1
        self._chunk_bytes += len(raw)

    def _end_chunk(self) -> None:
        if self._chunk:
            self._record(layout.chunk_key(self._number), self._chunk)
            self._chunk, self._chunk_bytes = [], 0

    def _record(self, key: bytes, record: object) -> None:
        self._store(key, records.pack(self._envelope, key, record))

    def _store(self, key: bytes, stored: bytes) -> None:
        self._put[key] = stored
        self.weight += len(stored) + _CELL_BYTES

    def staged(self) -> Write:
        """Writes what there is so far, to a document that is absent for every reader."""
        write = self._write(b"", 0, layout.STAGED)
        self._put, self._tags, self.weight, self.stamp = {}, set(), 0, write.stamp
        return write

    def published(self) -> Write:
        _, version, oldest, updated, expires = self.opening
        head = layout.Head(version, self._end, new_stamp(), oldest, self._eager)
        return self._write(records.pack(self._envelope, b"", head), updated, expires)

    def _write(self, head: bytes, updated: int, expires: int | None) -> Write:
        name, tags = self.opening.name, sorted(self._tags)
        return Write(name, self.stamp, new_stamp(), head, updated, expires, self._put, (), tags)

    async def stage(
        self,
        held: Held,
        parts: AsyncIterator[Part],
        confirm: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """Write the rest of a conversation, and publish it unless `confirm` raises."""
        try:
            while not await self.fill(parts):
                await held.write(self.staged())
            if confirm is not None:
                await held.write(self.staged())
                await confirm()
            await held.write(self.published())
        except Exception:
            if self.stamp:
                with contextlib.suppress(TurnstateError):  # then the sweep does it
                    await held.try_writes([Write(self.opening.name, self.stamp, b"")])
            raise
