"""One namespace's documents as they are stored, read and written from the caller's side."""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from turnstate.backends.contract import Document, Load, Span
from turnstate.engine import key_check
from turnstate.engine.connector import Connector
from turnstate.engine.database import Database
from turnstate.errors import CorruptRecord
from turnstate.format import layout
from turnstate.format.agenda.excerpt import parsed
from turnstate.format.envelope import Envelope
from turnstate.format.item import Item
from turnstate.format.records import Commit, Head
from turnstate.turn.held import Held

T = TypeVar("T")

Progress = Callable[[int], object]
"""Called with how many conversations, users and shared scopes are done so far."""

ALL_CELLS = Span(b"\0", b"\xff", 32)
COMMITS = layout.kind_span(layout.COMMIT)._replace(limit=64)

_PAGE_BYTES = 1024 * 1024
_MOST_HEADERS, _MOST_DOCUMENTS, _MOST_CELLS = 200, 50, 512


class Changed(Exception):
    """A document was deleted, or erased from, between two reads of it."""


class Unreadable(NamedTuple):
    name: bytes
    error: CorruptRecord


def _weight(document: Document) -> int:
    return len(document.head) + sum(len(key) + len(raw) for key, raw in document.cells.items())


def _next_count(count: int, size: int, most: int) -> int:
    """How many to read next, when `count` of them came to `size` bytes."""
    return max(1, min(count * _PAGE_BYTES // (size + 1), count * 4, most))


class Documents:
    def __init__(self, connector: Connector, namespace: bytes) -> None:
        self.connector, self.namespace = connector, namespace
        self.origin = connector.location, namespace
        """The same for all stores on one namespace of one database."""

    def envelope(self, name: bytes) -> Envelope:
        return Envelope(self.connector.settings.cipher, self.namespace, name)

    def head(self, document: Document) -> Head:
        return self.envelope(document.name).head(document.head)

    async def run(self, work: Callable[[Database], Awaitable[T]]) -> T:
        return await self.connector.submit(lambda engine: work(engine.database)).wait()

    async def read(
        self, name: bytes, spans: Sequence[Span] = (), keys: Sequence[bytes] = ()
    ) -> Document | None:
        [document] = await self.read_all([Load(name, spans, keys)])
        return document

    async def read_all(self, loads: Sequence[Load]) -> list[Document | None]:
        return await self.run(lambda database: database.read(self.namespace, loads))

    async def require_key(self) -> None:
        """Raise `EncryptionKeyError` if the namespace is encrypted with a key that we lack."""
        if (found := await self.read(layout.KEY_CHECK)) is not None:
            key_check.require_key(self.envelope(found.name), found)

    async def confirm_key(self) -> None:
        """What a hold does first, for a write that takes its lease by itself."""

        await self.run(lambda database: key_check.require(database, self.namespace))

    async def scan(self, user: str | None, after: bytes, limit: int) -> list[Document]:
        tag = None if user is None else user.encode()

        def scan(database: Database) -> Awaitable[list[Document]]:
            call = partial(database.backend.scan, self.namespace, tag=tag, after=after, limit=limit)
            return database.call(call)

        return await self.run(scan)

    async def recent(
        self, user: str | None, before: tuple[int, bytes] | None, limit: int
    ) -> list[Document]:
        """Headers of conversations, the latest first."""
        tag, below = None if user is None else user.encode(), before or (layout.DUE_FLOOR, b"")

        def recent(database: Database) -> Awaitable[list[Document]]:
            call = database.backend.recent
            return database.call(partial(call, self.namespace, tag=tag, before=below, limit=limit))

        return await self.run(recent)

    async def names(
        self, user: str | None = None, *, kind: bytes = b""
    ) -> AsyncIterator[list[bytes]]:
        """Pages of the names of all who own data, or of those tagged with `user`; of one `kind`."""
        after = kind
        while page := await self.scan(user, after, _MOST_HEADERS):
            names = [header.name for header in page if header.name.startswith(kind)]
            yield [name for name in names if name != layout.KEY_CHECK]
            if len(names) < _MOST_HEADERS:
                break
            after = page[-1].name

    async def each(
        self, spans: Sequence[Span], *, user: str | None = None, progress: Progress | None = None
    ) -> AsyncIterator[Document | Unreadable]:
        """Each document of `names`, with these spans. It is done when the next is asked for."""
        done = 0
        async for document in self._documents(spans, user):
            yield document
            done += 1
            if progress is not None:
                progress(done)

    async def _documents(
        self, spans: Sequence[Span], user: str | None
    ) -> AsyncIterator[Document | Unreadable]:
        count = 1
        async for names in self.names(user):
            while names:
                loads = [Load(name, spans) for name in names[:count]]
                try:
                    found = [document for document in await self.read_all(loads) if document]
                except CorruptRecord as error:
                    if len(loads) == 1:
                        yield Unreadable(names.pop(0), error)
                    count = 1
                    continue
                del names[:count]
                count = _next_count(len(loads), sum(map(_weight, found)), _MOST_DOCUMENTS)
                for document in found:
                    yield document

    async def pages(
        self, first: Document, span: Span, epoch: bytes | None = None
    ) -> AsyncGenerator[Document, None]:
        """The cells of `span` in order, starting with those that `first` was read with.

        Raises `Changed` if the document goes, or no longer has this `epoch`.
        """
        page: Document | None = first
        while page is not None:
            low, high, limit = span
            cells = {key: page.cells[key] for key in sorted(page.cells) if low <= key < high}
            yield (page := page._replace(cells=cells))
            if limit is None or len(cells) < limit:
                return
            span = Span(max(cells) + b"\0", high, _next_count(limit, _weight(page), _MOST_CELLS))
            page = await self.read(first.name, [span])
            if page is not None and epoch is not None and self.head(page).epoch != epoch:
                break
        raise Changed

    async def items(self, first: Document, span: Span) -> AsyncIterator[Item]:
        """An agenda's, starting with those that `first` was read with."""
        envelope = self.envelope(first.name)
        with contextlib.suppress(Changed):  # it has become empty
            async for page in self.pages(first, span):
                for key, stored in page.cells.items():
                    yield parsed(envelope, key, stored)

    async def commits(
        self, first: Document, newest: int, epoch: bytes | None = None
    ) -> AsyncIterator[tuple[int, Commit]]:
        """A conversation's versions from 1 to `newest`. `first` was read with `COMMITS`."""
        envelope, version = self.envelope(first.name), 0
        span = COMMITS._replace(high=layout.commit_key(newest + 1))
        async for page in self.pages(first, span, epoch):
            for _ in page.cells:
                version += 1
                yield version, envelope.commit(page.cells, version)
        if version < newest:
            raise envelope.damaged(layout.commit_key(version + 1), "is missing")

    def holding(self, names: Sequence[bytes], loads: Sequence[Load]) -> Held:
        return Held(self.connector, self.namespace, names, loads)

    async def scrub(self) -> bool:
        """Wipe deleted bytes from the database's files. True if some remain for now."""
        return await self.run(Database.scrub)
