"""Lists a namespace's conversations, a page at a time."""

from collections.abc import AsyncIterator, Awaitable
from datetime import datetime
from typing import NamedTuple

from turnstate.backends.contract import Document
from turnstate.engine.database import Database
from turnstate.format import layout
from turnstate.format.records import moment
from turnstate.turn.documents import Documents

PAGE = 200


class ConversationInfo(NamedTuple):
    id: str
    version: int
    updated_at: datetime


async def conversations(documents: Documents, user: str | None) -> AsyncIterator[ConversationInfo]:
    seen: set[bytes] = set()
    async for page in _pages(documents, user):
        for document in page:
            if document.updated and document.name not in seen:
                seen.add(document.name)
                version = documents.head(document).version
                yield ConversationInfo(
                    layout.id_of(document.name), version, moment(document.updated)
                )


async def _pages(documents: Documents, user: str | None) -> AsyncIterator[list[Document]]:
    tag = None if user is None else user.encode()
    before: tuple[int, bytes] | None = None

    def recent(database: Database) -> Awaitable[list[Document]]:
        call = database.backend.recent
        return database.call(lambda: call(documents.namespace, tag=tag, before=before, limit=PAGE))

    while True:
        yield (page := await documents.run(recent))
        if len(page) < PAGE:
            break
        before = page[-1].updated, page[-1].name

    # A conversation that had a turn between two pages moved to the front, past the cursor.
    after = layout.CONVERSATION
    while before is not None and after.startswith(layout.CONVERSATION):
        yield (page := await documents.scan(user, after, PAGE))
        after = page[-1].name if len(page) == PAGE else b""
