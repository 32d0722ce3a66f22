"""Lists a namespace's conversations, a page at a time."""

import base64
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple, Self

from turnstate.arguments import MAX_ID_BYTES
from turnstate.backends.contract import Document, Load
from turnstate.errors import CorruptRecord
from turnstate.format import layout, meta
from turnstate.format.records import microseconds, moment
from turnstate.turn.documents import Documents

PAGE = 200

Place = tuple[int, bytes]


class _Fields(NamedTuple):
    id: str
    version: int
    updated_at: datetime


class ConversationInfo(_Fields):
    """It unpacks and compares as its first three fields. The others go by name."""

    meta: dict[str, Any]
    created_at: datetime

    def __new__(
        cls,
        id: str,
        version: int,
        updated_at: datetime,
        *,
        meta: dict[str, Any] | None = None,
        created_at: datetime | None = None,
    ) -> Self:
        info = super().__new__(cls, id, version, updated_at)
        info.meta, info.created_at = meta or {}, created_at or updated_at
        return info

    def _replace(self, **changes: Any) -> Self:
        return type(self)(**{**self._asdict(), **vars(self), **changes})

    @property
    def cursor(self) -> str:
        """For `after`. It is safe in a URL, and holds whatever becomes of this conversation."""
        place = microseconds(self.updated_at).to_bytes(8) + layout.conversation_name(self.id)
        return base64.urlsafe_b64encode(place).decode().rstrip("=")


def place_of(cursor: str) -> Place:
    if not isinstance(cursor, str):
        raise TypeError(f"after must be a conversation's cursor, not {type(cursor).__name__}.")
    plain = cursor.replace("-", "+").replace("_", "/")
    try:
        raw = base64.b64decode(plain + "=" * (-len(plain) % 4), validate=True)
    except ValueError:
        raw = b""
    updated, name = int.from_bytes(raw[:8]), raw[8:]
    is_name = name[:1] == layout.CONVERSATION and 1 < len(name) <= 1 + MAX_ID_BYTES
    if not (is_name and 0 < updated < layout.DUE_FLOOR):
        raise ValueError("after is not the cursor of a conversation in a listing.")
    return updated, name


async def conversations(
    documents: Documents, user: str | None, limit: int | None, after: Place | None
) -> AsyncIterator[ConversationInfo]:
    seen: set[bytes] = set()
    async for page in _pages(documents, user, limit, after):
        page = [
            each
            for each in page
            if each.name[:1] == layout.CONVERSATION and each.updated and each.name not in seen
        ]
        seen.update(each.name for each in page)
        for info in await _infos(documents, page):
            yield info


async def _infos(documents: Documents, page: Sequence[Document]) -> list[ConversationInfo]:
    heads = {each.name: documents.head(each) for each in page}
    created = {name: head.created for name, head in heads.items() if head.created}
    # Format 1 has that time only in the first commit.
    if loads := [Load(name, keys=[layout.commit_key(1)]) for name in heads if name not in created]:
        for found in await documents.read_all(loads):
            with suppress(CorruptRecord):  # which `check` reports, and need not end a listing
                if found is not None:
                    created[found.name] = documents.envelope(found.name).commit(found.cells, 1).time
    return [
        ConversationInfo(
            layout.id_of(each.name),
            heads[each.name].version,
            moment(each.updated),
            meta=meta.values(heads[each.name].meta),
            created_at=moment(created.get(each.name, each.updated)),
        )
        for each in page
    ]


async def _pages(
    documents: Documents, user: str | None, limit: int | None, after: Place | None
) -> AsyncIterator[list[Document]]:
    before, count = after, 0
    while size := PAGE if limit is None else min(PAGE, limit - count):
        yield (page := await documents.recent(user, before, size))
        count += len(page)
        if len(page) < size:
            break
        before = page[-1].updated, page[-1].name

    # A whole listing misses none: one that had a turn between two pages moved past the cursor.
    name = layout.CONVERSATION if count >= PAGE and limit is None and after is None else b""
    while name.startswith(layout.CONVERSATION):
        yield (page := await documents.scan(user, name, PAGE))
        name = page[-1].name if len(page) == PAGE else b""
