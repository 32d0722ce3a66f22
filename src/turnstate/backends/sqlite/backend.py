"""The contract, on one file: reads at once, and writes through the `Writer`."""

import asyncio
import os
import time
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from sqlite3 import Connection

from turnstate.backends.contract import Backend, Busy, Document, Lease, Load, Outcome, Write
from turnstate.backends.migrations import migrate
from turnstate.backends.sqlite import bells, opening, slots, tables
from turnstate.backends.sqlite.file import File, T, Work
from turnstate.backends.sqlite.scrubber import Scrubber
from turnstate.backends.sqlite.watcher import Watcher
from turnstate.backends.sqlite.writer import Writer, patiently
from turnstate.errors import StorageError


class SQLiteBackend(Backend):
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.location = os.path.realpath(path)
        self._file = File(self.location)
        self._writer = Writer(self._file)
        self._watcher = Watcher(self._file)
        self._scrubber = Scrubber(self._file)
        self._unreleased: list[Lease] = []
        self._scrub_due = asyncio.Event()
        """Set when `begin` deletes an expired document, of which its caller knows nothing."""

    async def connect(self, *, create: bool) -> None:
        file = self._file
        await patiently(file, lambda: file.connect(create))
        await migrate(
            self.location,
            opening.STEPS,
            number=lambda: self._read(opening.format_of),
            lock=nullcontext,  # a step takes the file lock itself, and never awaits with it
            apply=lambda number, step: patiently(file, lambda: file.take_step(number, step)),
        )
        await self._scrubber.resume()

    async def close(self) -> None:
        await self._scrubber.close()
        self._writer.close()
        self._watcher.close()
        self._file.close()

    async def begin(
        self, lease: Lease, loads: Sequence[Load], *, waited: float = 0, insist: bool = False
    ) -> list[Document | None] | Busy:
        while self._unreleased:
            await self.release(self._unreleased.pop())
        asked = time.monotonic()

        # Quoted, or the type would be built at each call.
        def work(db: Connection) -> "list[Document | None] | Busy":
            in_all = waited + time.monotonic() - asked
            return tables.begin(db, lease, loads, in_all, insist, self._scrub_due.set)

        found = await self._writer.submit(work, durable=False)
        if isinstance(found, Busy):
            self._watcher.refused(lease.token)
        return found

    async def renew(self, leases: Sequence[Lease]) -> None:
        await self._writer.submit(lambda db: slots.renew(db, leases), durable=False, first=True)

    async def release(self, lease: Lease) -> None:
        try:
            await self._writer.submit(lambda db: slots.release(db, lease), durable=False)
        except StorageError:
            # Once a full disk has room again, the next turn need not wait for this to lapse.
            self._unreleased.append(lease)
            raise

    async def commit(self, lease: Lease, writes: Sequence[Write], *, release: bool) -> Outcome:
        forgets = any(not write.stamp or write.untag for write in writes)
        return await self._writer.submit(
            lambda db: tables.commit(db, lease, writes, release),
            durable=bool(writes),
            adds=not forgets and bool(writes),
        )

    async def read(self, namespace: bytes, loads: Sequence[Load]) -> list[Document | None]:
        return await self._read(lambda db: tables.read(db, namespace, loads))

    async def recent(
        self, namespace: bytes, *, tag: bytes | None, before: tuple[int, bytes] | None, limit: int
    ) -> list[Document]:
        return await self._read(lambda db: tables.recent(db, namespace, tag, before, limit))

    async def scan(
        self, namespace: bytes, *, tag: bytes | None, after: bytes, limit: int
    ) -> list[Document]:
        return await self._read(lambda db: tables.scan(db, namespace, tag, after, limit))

    async def namespaces(self) -> list[bytes]:
        return await self._read(tables.spaces)

    async def sweep(self, limit: int) -> int:
        if self._scrub_due.is_set():
            self._scrub_due.clear()
            try:
                await self.scrub()
            except StorageError:
                self._scrub_due.set()  # the sweep itself can go on, and may free a full disk
        await self._scrubber.resume()
        return await self._writer.submit(lambda db: tables.sweep(db, limit), durable=True)

    async def watch(self, namespace: bytes, names: Sequence[bytes], seconds: float) -> None:
        await self._watcher.watch(namespace, names, seconds)

    async def ring(self, namespace: bytes) -> None:
        await patiently(self._file, lambda: self._file.notes(partial(bells.ring, namespace)))

    async def listen(self, namespace: bytes, seconds: float) -> bool:
        return await self._watcher.listen(namespace, seconds)

    async def scrub(self) -> bool:
        return await self._scrubber.scrub()

    async def _read(self, work: Work[T]) -> T:
        return await patiently(self._file, lambda: self._file.read(work))
