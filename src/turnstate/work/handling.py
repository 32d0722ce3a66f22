"""`Handling`: a worker's turn, for what is next in a conversation's inbox."""

import asyncio
import contextlib
import inspect
from functools import partial
from typing import Any, cast

from turnstate.engine.jobs import finish
from turnstate.errors import CorruptRecord, DuplicateTurn, StorageError
from turnstate.format import layout
from turnstate.format.agenda import trying
from turnstate.format.agenda.trying import Claimed, Ending
from turnstate.format.codec import decode
from turnstate.format.item import Body, Item
from turnstate.format.records import moment
from turnstate.turn.contexts import TurnContext
from turnstate.turn.orders import Incoming
from turnstate.turn.progress import GivenBack
from turnstate.turn.telemetry import watched
from turnstate.turn.transaction import Transaction
from turnstate.turn.turn import SyncTurn, Turn
from turnstate.work import calls
from turnstate.work.visit import BUSY_SECONDS, Line, Visit, log

_LEAST_SECONDS, _LOOK_SECONDS = 0.02, 1.0


def _incoming(item: Item, body: Body) -> Incoming:
    payload, question = (None if raw is None else decode(raw) for raw in body)
    kind = cast(Any, item.kind)
    return Incoming(kind, item.id, payload, moment(item.time), item.key, question, item.by)


class Handling(Visit):
    async def _try(self, item: Item, line: Line | None) -> float | None:
        documents, conversation = self._documents, layout.id_of(self._name)
        transaction = Transaction(
            documents.connector, documents.namespace, conversation, item.user, item.id
        )
        wait = 0 if line is None else line.seconds
        steps = watched(transaction, is_workers=True)
        options = wait, self._crew.hold_user, True, self._crew.searcher, steps
        claimed, has_run = None, False
        try:
            async with TurnContext[Turn[Any]](transaction, Turn, *options) as turn:
                if line is not None:
                    await line.leave()
                claimed = await self._claim(item, lambda edit: finish(transaction.aside(edit)))
                if claimed is None:
                    raise GivenBack
                steps.serve(claimed.items, tuple(map(_incoming, claimed.items, claimed.bodies)))
                await self._handle(turn, claimed)
                has_run = True
        except GivenBack:
            return BUSY_SECONDS if claimed is None else None
        except DuplicateTurn:
            await self._edit(partial(trying.discard, item.user, item.id))
            return BUSY_SECONDS
        except Exception as error:
            if has_run and not transaction.failed:
                text = "%s has committed, and then an after_commit function failed."
                log.exception(text, self._describe(item))
            elif claimed is not None:
                await self._failed(claimed.items[0], error, _ending(transaction, claimed))
            elif isinstance(error, CorruptRecord):
                await self._failed(item, error, Ending(is_pinned=True))
            else:
                raise
        return None

    async def _handle(self, turn: Turn[Any], claimed: Claimed) -> None:
        """A try that fails is given back while its lease still keeps other workers away."""
        transaction, lead = turn.transaction, claimed.items[0]
        if calls.is_async(self._fn):
            task = calls.start(partial(self._fn, turn), in_thread=False)
        else:
            task = calls.start(partial(self._call_blocking, turn.sync), in_thread=True)
        watching = (
            [asyncio.create_task(self._interrupt(transaction, claimed))]
            if lead.is_interruptible
            else []
        )
        try:
            error = await self._outcome(task, *watching)
        except asyncio.CancelledError:
            transaction.seal_for_good()
            await calls.give_up(task)
            await self._give_back(lead, _ending(transaction, claimed))
            raise
        finally:
            for watcher in watching:
                watcher.cancel()
                self._crew.watching.pop(self._name, None)
        was_interrupted = not transaction.is_open
        if error is None and not was_interrupted:
            return
        transaction.seal_for_good()
        await calls.give_up(task)
        if error is None or was_interrupted:
            await self._give_back(lead, Ending(was_interrupted=True))
        else:
            await self._failed(lead, error, _ending(transaction, claimed))
        raise GivenBack from None if was_interrupted else error

    def _call_blocking(self, turn: SyncTurn[Any]) -> Any:
        with turn.bind():
            result = self._fn(turn)
        if inspect.isawaitable(result):
            # A lambda or a decorator hid an async function, which has this object and is to start.
            cast(Any, turn).__class__ = Turn
        else:  # its after_commit functions block too, and the commit runs on the worker's loop
            callbacks = turn.transaction.work().callbacks
            callbacks[:] = [partial(calls.run, each, in_thread=True) for each in callbacks]
        return result

    async def _interrupt(self, transaction: Transaction, claimed: Claimed) -> None:
        """Ends once the user's next message has come, and the turn has been sealed for it."""
        stirred = self._crew.watching[self._name] = asyncio.Event()
        while True:
            stirred.clear()
            with contextlib.suppress(StorageError):
                is_followed = not transaction.progress.has_begun and await self._edit(
                    partial(trying.is_followed, claimed)
                )
                if is_followed and transaction.seal_for_good(unless_begun=True):
                    return
            await asyncio.sleep(_LEAST_SECONDS)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_SECONDS):  # `wait_for` can swallow a cancellation
                    await stirred.wait()


def _ending(transaction: Transaction, claimed: Claimed) -> Ending:
    progress = transaction.progress
    return Ending(is_final=progress.is_hopeless, is_pinned=claimed.was_pinned or progress.has_begun)
