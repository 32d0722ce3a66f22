"""Lists a namespace's conversations, a page at a time."""

from collections.abc import AsyncIterator, Awaitable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from turnstate.backends.contract import Document
from turnstate.engine.thread import Connector, Engine
from turnstate.format import layout, records

PAGE = 200
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class ConversationInfo(NamedTuple):
    id: str
    version: int
    updated_at: datetime


def moment(microseconds: int) -> datetime:
    return _EPOCH + timedelta(microseconds=microseconds)


async def conversations(
    connector: Connector, namespace: bytes, user: str | None
) -> AsyncIterator[ConversationInfo]:
    tag = None if user is None else user.encode()
    seen: set[bytes] = set()
    async for engine, page in _pages(connector, namespace, tag):
        for document in page:
            if document.updated and document.name not in seen:
                seen.add(document.name)
                envelope = engine.database.envelopes.of(namespace, document.name)
                version = records.read_head(envelope, document.head).version
                yield ConversationInfo(
                    document.name[1:].decode(), version, moment(document.updated)
                )


async def _pages(
    connector: Connector, namespace: bytes, tag: bytes | None
) -> AsyncIterator[tuple[Engine, list[Document]]]:
    before: tuple[int, bytes] | None = None
    after = layout.CONVERSATION

    def recent(engine: Engine) -> Awaitable[list[Document]]:
        call = engine.database.backend.recent
        return engine.database.call(lambda: call(namespace, tag=tag, before=before, limit=PAGE))

    def scan(engine: Engine) -> Awaitable[list[Document]]:
        call = engine.database.backend.scan
        return engine.database.call(lambda: call(namespace, tag=tag, after=after, limit=PAGE))

    while True:
        engine, job = connector.start(recent)
        yield engine, (page := await job.wait())
        if len(page) < PAGE:
            break
        before = page[-1].updated, page[-1].name

    # A conversation that had a turn between two pages moved to the front, past the cursor.
    while before is not None and after.startswith(layout.CONVERSATION):
        engine, job = connector.start(scan)
        yield engine, (page := await job.wait())
        after = page[-1].name if len(page) == PAGE else b""
