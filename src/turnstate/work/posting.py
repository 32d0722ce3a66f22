"""`store.post` and `store.answer`: accept work from outside any turn, without waiting for one."""

from functools import partial
from typing import Any

from turnstate.backends.contract import Lease
from turnstate.engine.agendas import Edited
from turnstate.engine.jobs import finish, require_asyncio
from turnstate.engine.thread import Engine
from turnstate.errors import CommitUnknown
from turnstate.format import layout
from turnstate.format.agenda import accepting
from turnstate.format.codec import encode
from turnstate.turn import tracing
from turnstate.turn.documents import Documents
from turnstate.turn.orders import Order
from turnstate.work import backlog


async def apply(documents: Documents, order: Order, *, trusting: bool = False) -> Edited:
    """Once it has begun it finishes, as a commit does."""
    require_asyncio()
    unheld = Lease(documents.namespace, (), b"unheld", documents.connector.settings.lease)

    async def edit(engine: Engine) -> Edited:
        backlog.watch(engine, unheld.namespace)
        edited = await engine.agendas.edit(unheld, *order, trusting=trusting)
        if edited.result is False:  # the caller will rely on what it was refused for
            await engine.database.confirm(unheld.namespace)
        return edited

    return await finish(documents.connector.submit(edit))


async def post(documents: Documents, order: Order) -> bool:
    accepted, is_second = await apply(documents, order)
    return bool(accepted or is_second)


async def answer(
    documents: Documents, conversation: str, question: str, value: Any, by: str
) -> bool:
    with tracing.span("answer", documents.namespace, conversation):
        edit = partial(
            accepting.answer, question, encode(value, "value"), by, tracing.traceparent()
        )
        accepted, is_second = await apply(documents, Order(layout.inbox_name(conversation), edit))
    if is_second and not accepted:
        raise CommitUnknown(
            "The question has been answered, and the database was away for too long to tell "
            "whether by this answer."
        )
    return bool(accepted)
