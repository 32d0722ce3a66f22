"""`store.restore`: writes an export's documents, skips those it finds, and replaces none."""

import contextlib
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from turnstate.backends.contract import Busy, Document, Lease, Load, Write
from turnstate.engine.database import Database
from turnstate.engine.jobs import finish
from turnstate.engine.sending import apply
from turnstate.errors import AlreadyExists, InvalidExport, LeaseLost
from turnstate.format import kinds, layout
from turnstate.format.builder import WRITE_BYTES, Builder
from turnstate.format.parts import Fingerprint, Opening, Part
from turnstate.format.records import new_stamp
from turnstate.operate.export_reader import Lines, Reader
from turnstate.operate.source import SPANS, Source
from turnstate.operate.stage import stage
from turnstate.turn.documents import Changed, Documents, Progress

_AT_ONCE = 100
_NAMED = 10


@dataclass
class Restored:
    conversations: int = 0
    users: int = 0
    shared_scopes: int = 0
    unchanged: int = 0
    """Conversations, users and shared scopes that the store had already, exactly so."""
    expired: int = 0
    """Conversations whose time had passed, and that were left out."""
    inboxes: int = field(default=0, compare=False)
    outboxes: int = field(default=0, compare=False)
    """Conversations with pending work, and with replies, which come parked."""


async def restore(documents: Documents, lines: Lines, progress: Progress | None) -> Restored:
    return await _Restorer(documents, Reader(lines), progress).run()


class _Restorer:
    def __init__(self, documents: Documents, reader: Reader, progress: Progress | None) -> None:
        self._documents, self._reader, self._progress = documents, reader, progress
        self._batch: dict[bytes, Builder] = {}
        self._report = Restored()
        self._done = self._clashes = 0
        self._clashed: list[bytes] = []

    async def run(self) -> Restored:
        try:
            while (opening := await self._reader.opening()) is not None:
                with contextlib.suppress(Changed):  # withdrawn by the export
                    await self._document(opening, self._reader.parts(opening))
        except InvalidExport:
            await self._flush()
            raise
        await self._flush()
        if self._clashes:
            named = "; ".join(map(kinds.describe, self._clashed))
            more = self._clashes - len(self._clashed)
            raise AlreadyExists(
                f"The store has other data for {self._clashes:,} of the export's entries, and "
                f"kept it: {named}{f'; and {more:,} more' if more else ''}. The rest was "
                "restored. Delete those and restore again, or restore into another namespace."
            )
        return self._report

    async def _document(self, opening: Opening, parts: AsyncIterator[Part]) -> None:
        if opening.expires is not None and opening.expires <= time.time() * 1e6:
            async for _ in parts:
                pass
            self._report.expired += 1
            return self._advance()
        builder = Builder(self._documents.envelope(opening.name), opening)
        is_whole = await builder.fill(parts)
        if opening.name in self._batch or not is_whole:
            await self._flush()
        if not is_whole:
            return await self._alone(builder, parts)
        self._batch[opening.name] = builder
        weight = sum(builder.weight for builder in self._batch.values())
        if len(self._batch) == _AT_ONCE or weight > WRITE_BYTES:
            await self._flush()
        return None

    async def _flush(self) -> None:
        """Small documents share a commit, since each commit waits for the disk."""
        batch, self._batch = list(self._batch.values()), {}
        if not batch:
            return
        documents, writes = self._documents, [builder.published() for builder in batch]
        await documents.confirm_key()
        work = partial(_write_new, documents.namespace, writes)
        written = await finish(documents.connector.submit(lambda engine: work(engine.database)))
        for builder in batch:
            if builder.opening.name in written:
                self._count(builder)
            elif (document := await documents.read(builder.opening.name, SPANS)) is None or not (
                await self._compare(builder, document)
            ):
                await self._alone(builder, None)

    async def _alone(self, builder: Builder, rest: AsyncIterator[Part] | None) -> None:
        """Waits for the document as a turn would."""
        documents, name = self._documents, builder.opening.name
        async with documents.holding([name], [Load(name, SPANS)]) as held:
            [document] = held.documents
            if rest is not None and document is None:
                await stage(builder, held, rest)
                return self._count(builder)
            if rest is not None:
                async for part in rest:
                    builder.fingerprint.add(part)
            while document is None or not await self._compare(builder, document):
                write = builder.published()._replace(expect=document.stamp if document else b"")
                if await held.try_writes([write]):
                    return self._count(builder)
                document = await documents.read(name, SPANS)
        return None

    async def _compare(self, builder: Builder, document: Document) -> bool:
        """Count it as unchanged or as a clash. False if it is empty, and can be replaced."""
        source, found = Source(self._documents, document), Fingerprint()
        if source.is_empty:
            return False
        with contextlib.suppress(Changed):
            async for part in source.parts():
                found.add(part)
        if found.digest() == builder.fingerprint.digest():
            self._report.unchanged += document.name[:1] not in layout.AGENDAS
        else:
            self._clashes += 1
            self._clashed = [*self._clashed, document.name][:_NAMED]
        self._advance()
        return True

    def _count(self, builder: Builder) -> None:
        vars(self._report)[kinds.DOCUMENTS[builder.opening.name[:1]].counted_as] += 1
        self._advance()

    def _advance(self) -> None:
        self._done += 1
        if self._progress is not None:
            self._progress(self._done)


async def _write_new(namespace: bytes, writes: Sequence[Write], database: Database) -> set[bytes]:
    """Write those that do not exist, unless one is held. Says which were written."""
    backend, names = database.backend, [write.name for write in writes]
    lease = Lease(namespace, names, new_stamp(), database.settings.lease)
    try:
        found = await database.call(lambda: backend.begin(lease, list(map(Load, names))))
        if isinstance(found, Busy):
            return set()
        new = [write for write, document in zip(writes, found, strict=True) if document is None]
        return {write.name for write in new} if new and await apply(lease, new, database) else set()
    except LeaseLost:
        return set()
    finally:
        await database.call(partial(backend.release, lease))
