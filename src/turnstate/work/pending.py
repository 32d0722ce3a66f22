"""`store.pending`, `retry` and `drop`: work that is not done yet."""

import time
from collections.abc import AsyncIterator, Callable
from datetime import datetime
from functools import partial
from typing import Any, Literal, NamedTuple, get_args

from turnstate.backends.contract import Document, Load
from turnstate.format import layout
from turnstate.format.agenda.agenda import Agenda
from turnstate.format.agenda.excerpt import ITEMS
from turnstate.format.codec import decode
from turnstate.format.item import Item, identity, unpack_body
from turnstate.format.records import moment
from turnstate.format.shapes import LAST_TIME
from turnstate.turn.documents import Documents
from turnstate.turn.orders import Order
from turnstate.work.posting import apply

PendingKind = Literal["message", "timer", "question", "answer", "timeout", "reply", "turn"]

_PAGE = 100


class Pending(NamedTuple):
    kind: PendingKind
    conversation: str
    user: str | None
    id: str
    key: str | None
    payload: Any
    due: datetime | None
    """When it fires, times out or is next tried; for what only waits its turn, when it came."""
    attempts: int
    error: str | None
    """The name of the class of the last try's exception."""
    parked: bool


def pending(
    documents: Documents, conversation: str | None, kind: PendingKind | None, parked: bool | None
) -> AsyncIterator[Pending]:
    if kind not in (None, *get_args(PendingKind)):
        raise ValueError(f"kind must be one of {', '.join(map(repr, get_args(PendingKind)))}.")
    if not (parked is None or isinstance(parked, bool)):
        raise TypeError(f"parked must be True, False or None, not {type(parked).__name__}.")
    return _pending(documents, conversation, kind, parked)


async def _pending(
    documents: Documents, conversation: str | None, kind: PendingKind | None, parked: bool | None
) -> AsyncIterator[Pending]:
    agendas = [layout.INBOX] * (kind != "reply") + [layout.OUTBOX] * (kind in (None, "reply"))
    span = (layout.kind_span(layout.SHELF) if parked else ITEMS)._replace(limit=_PAGE)
    async for names in _names(documents, agendas, conversation):
        for first in filter(None, await documents.read_all([Load(name, [span]) for name in names])):
            async for item in documents.items(first, span):
                is_wanted = kind in (None, item.kind) and parked in (None, item.is_parked)
                if is_wanted and (found := await _listed(documents, first, item)):
                    yield found


async def _names(
    documents: Documents, agendas: list[bytes], conversation: str | None
) -> AsyncIterator[list[bytes]]:
    if conversation is not None:
        yield [kind + conversation.encode() for kind in agendas]
        return
    for kind in agendas:
        async for names in documents.names(kind=kind):
            yield names


async def _listed(documents: Documents, agenda: Document, item: Item) -> Pending | None:
    if item.kind == "gone" or item.has_expired(time.time_ns() // 1000):
        return None
    if (body := item.body) is None:
        found = await documents.read(agenda.name, keys=[key := layout.BODY + item.identity])
        if found is None or key not in found.cells:
            return None  # it is done by now
        body = documents.envelope(agenda.name).unpack(key, found.cells[key])
    raw = unpack_body(body).payload
    waits = item.is_queued and (item.claim or not item.due)
    due = item.time if waits else 0 if item.is_parked else item.due
    return Pending(
        item.kind,
        layout.id_of(agenda.name),
        item.user,
        item.id,
        item.key,
        None if raw is None else decode(raw),
        moment(min(due, LAST_TIME)) if due else None,
        item.attempts,
        item.error,
        item.is_parked,
    )


async def act(documents: Documents, edit: Callable[[bytes, Agenda], bool], item: Pending) -> bool:
    if not isinstance(item, Pending):
        raise TypeError(f"Expected one of store.pending()'s items, not {type(item).__name__}.")
    name = (layout.outbox_name if item.kind == "reply" else layout.inbox_name)(item.conversation)
    order = Order(name, partial(edit, identity(item.user, item.id, item.kind)))
    done, is_second = await apply(documents, order)
    return bool(done or is_second)
