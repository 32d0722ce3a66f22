"""`Sending`: hands the next reply in a conversation's outbox to the worker's `send`."""

import asyncio
import contextlib
from functools import partial
from typing import Any, NamedTuple

from turnstate.errors import CommitUnknown, LeaseLost, Unreachable
from turnstate.format import layout
from turnstate.format.agenda import trying
from turnstate.format.agenda.trying import Ending
from turnstate.format.codec import decode
from turnstate.format.item import Item
from turnstate.turn import tracing
from turnstate.turn.held import Held
from turnstate.work import calls
from turnstate.work.visit import BUSY_SECONDS, Line, Visit


class Reply(NamedTuple):
    conversation: str
    user: str | None
    id: str
    """The same at each try, and never that of another reply."""
    payload: Any
    attempt: int
    """1 for the first try."""


class Sending(Visit):
    async def _try(self, item: Item, line: Line | None) -> float | None:
        documents, wait = self._documents, 0 if line is None else line.seconds
        async with Held(documents.connector, documents.namespace, [self._name], wait=wait) as held:
            if line is not None:
                await line.leave()
            if (claimed := await self._claim(item, partial(held.edit, self._name))) is None:
                return BUSY_SECONDS
            [item], [body] = claimed.items, claimed.bodies
            call = partial(self._send, item, body.payload)
            try:
                with tracing.span(
                    "send", documents.namespace, layout.id_of(self._name), [item]
                ) as span:
                    task = calls.start(call, in_thread=not calls.is_async(self._fn))
                    tracing.note_failure(span, error := await self._outcome(task))
            except asyncio.CancelledError:
                await calls.give_up(task)
                await self._give_back(item, Ending())
                raise
            if error is None:
                await self._sent(item, held)
            else:
                await calls.give_up(task)
                await self._failed(item, error)
        return None

    def _send(self, item: Item, payload: bytes | None) -> Any:
        conversation = layout.id_of(self._name)
        return self._fn(
            Reply(conversation, item.user, item.id, decode(payload or b""), item.attempts)
        )

    async def _sent(self, item: Item, held: Held) -> None:
        """It has gone out, whatever became of the lease."""
        done = partial(trying.discard, item.user, item.id)
        with contextlib.suppress(LeaseLost, Unreachable, CommitUnknown):
            await held.edit(self._name, done, release=True)
            return
        await self._insist(done)
