"""`store.outcome`: what has become of a message, for a caller that must hold nothing."""

import asyncio
import time
from functools import partial
from typing import Any, Literal, NamedTuple

from turnstate.format import layout
from turnstate.format.agenda.agenda import Agenda
from turnstate.format.codec import decode
from turnstate.format.item import Item, identity
from turnstate.format.records import Commit
from turnstate.turn.documents import Documents
from turnstate.turn.orders import Order
from turnstate.work.posting import apply

_LEAST_SECONDS, _MOST_SECONDS = 0.01, 0.25


class Outcome(NamedTuple):
    status: Literal["done", "pending", "parked", "unknown"]
    result: Any = None
    """The `turn.result` of the turn that it was done in."""
    error: str | None = None
    """Until it is done, the name of the class of the last try's exception."""


async def outcome(
    documents: Documents, conversation: str, user: str | None, id: str, wait: float
) -> Outcome:
    began = time.monotonic()
    while True:
        found, waited = await _now(documents, conversation, user, id), time.monotonic() - began
        if found.status in ("done", "parked") or waited >= wait:
            return found
        pause = min(max(waited / 4, _LEAST_SECONDS), _MOST_SECONDS, wait - waited)
        await documents.run(partial(_sleep, pause))


async def _sleep(seconds: float, _: object) -> None:
    await asyncio.sleep(seconds)


async def _now(documents: Documents, conversation: str, user: str | None, id: str) -> Outcome:
    # The inbox first: a commit between the two reads moves the id from there to the conversation.
    order = Order(layout.inbox_name(conversation), partial(_item, user, id))
    item: Item | None = (await apply(documents, order)).result
    if commit := await _final_commit(documents, layout.conversation_name(conversation), user, id):
        return Outcome("done", None if commit.result is None else decode(commit.result))
    if item is None:
        return Outcome("unknown")
    return Outcome("parked" if item.is_parked else "pending", error=item.error)


def _item(user: str | None, id: str, agenda: Agenda) -> Item | None:
    item = agenda.find(identity(user, id))
    return None if item is None or item.kind == "gone" else item


async def _final_commit(
    documents: Documents, name: bytes, user: str | None, id: str
) -> Commit | None:
    key, envelope = layout.turn_id_key(user, id), documents.envelope(name)
    if (found := await documents.read(name, keys=[key])) is None or key not in found.cells:
        return None
    version = envelope.unpack(key, cell := found.cells[key])[0]
    await documents.run(lambda database: database.confirm(documents.namespace))
    found = await documents.read(name, keys=[key, layout.commit_key(version)])
    if found is None or found.cells.get(key) != cell:  # saved again, or deleted, meanwhile
        return await _final_commit(documents, name, user, id)
    commit = envelope.commit(found.cells, version)
    return commit if commit.finished else None
