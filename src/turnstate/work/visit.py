"""`Visit`: one try of what is next on one agenda, from the look at it to its end."""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Protocol

from turnstate.errors import CommitUnknown, GiveUp, LeaseLost, TurnBusy, Unreachable
from turnstate.format import kinds
from turnstate.format.agenda import trying
from turnstate.format.agenda.agenda import Edit
from turnstate.format.agenda.trying import Claimed, Ending, Next, Policy
from turnstate.format.item import Item
from turnstate.format.records import new_stamp
from turnstate.turn.documents import Documents
from turnstate.turn.memory import Searcher
from turnstate.turn.orders import Order
from turnstate.turn.telemetry import count_parked
from turnstate.work import posting

log = logging.getLogger("turnstate")

NO_FAULT = (Unreachable, CommitUnknown, LeaseLost, trying.Withdrawn)
"""These say nothing about the work, and so cost no try."""

BUSY_SECONDS = 0.25
"""Also for a worker that another has beaten to it: two that take turns only slow each other."""


class Crew(Protocol):
    """What a visit needs of its worker."""

    documents: Documents
    searcher: Searcher
    policy: Policy
    timeout: float
    hold_user: bool
    is_stopping: bool
    survivors: dict["Visit", bool]
    """The tries of work that a process has died with, and whether each must be the only one."""
    watching: dict[bytes, asyncio.Event]
    """Each is set when the agenda of that name may have changed."""


class Visit(ABC):
    is_trying = False
    """Whether it has gone on to claim its item, and so may finish when the worker stops."""
    was_refused = False
    """Whether its lease was busy, most often with another worker."""
    _claimed_at = float("inf")

    def __init__(self, crew: Crew, fn: Callable[[Any], Any], name: bytes) -> None:
        self._crew, self._fn, self._name = crew, fn, name
        self._documents, self._policy = crew.documents, crew.policy
        self._is_alone = False

    async def run(self, in_line: Callable[[], "Line | None"]) -> float | None:
        """Returns the seconds after which to come again, unless the agenda's `Due` says when."""
        look = partial(trying.look, self._policy)
        found: Next | None = await self._edit(look, trusting=True)
        if found is None or found.ready_at > time.time() * 1e6:
            found = await self._edit(look)  # what is remembered is no reason to go away
        if found is None:
            return None
        if (wait := found.ready_at / 1e6 - time.time()) > 0:
            return wait if found.waits_to_merge else None
        if not found.deaths:
            return await self._when_free(found.items[0], in_line)
        self._is_alone, survivors = found.is_suspect(self._policy), self._crew.survivors
        if survivors and (self._is_alone or any(survivors.values())):
            return BUSY_SECONDS
        survivors[self] = self._is_alone
        try:
            return await self._when_free(found.items[0], lambda: None)
        finally:
            del survivors[self]

    async def _when_free(self, item: Item, in_line: Callable[[], "Line | None"]) -> float | None:
        try:
            return await self._try(item, None)
        except TurnBusy:
            self.was_refused = True
        # Most often another worker has it, and will see to what comes after it too.
        again: Next | None = await self._edit(partial(trying.look, self._policy))
        if again is None or again.ready_at > time.time() * 1e6:
            return 0 if again is not None and again.waits_to_merge else None
        if again.items[0].claim or again.items[0].id != item.id:
            return max(BUSY_SECONDS, min(self._policy.lease / 4, 1))
        if (line := in_line()) is None:
            return BUSY_SECONDS
        try:
            return await self._try(again.items[0], line)
        except TurnBusy:
            return 0

    @abstractmethod
    async def _try(self, item: Item, line: "Line | None") -> float | None:
        """Take the lease, at once or else in `line`, and then claim the item and run it."""

    async def _edit(self, edit: Edit, *, trusting: bool = False) -> Any:
        order = Order(self._name, edit)
        return (await posting.apply(self._documents, order, trusting=trusting)).result

    async def _claim(self, item: Item, held: Callable[[Edit], Awaitable[Any]]) -> Claimed | None:
        """`held` applies an edit under the lease."""
        if self._crew.is_stopping:
            return None
        self.is_trying, self._claimed_at, token = True, time.monotonic(), new_stamp()
        edit = partial(trying.claim, self._policy, item.identity, token, self._is_alone)
        try:
            claimed: Claimed | Item | None = await held(edit)
        except (CommitUnknown, asyncio.CancelledError):
            await self._give_back(item._replace(claim=token), Ending(is_pinned=True))
            raise
        if isinstance(claimed, Item):
            self._log_parked(claimed, None)
            return None
        return claimed

    async def _outcome(
        self, task: asyncio.Task[BaseException | None], *others: asyncio.Task[Any]
    ) -> BaseException | None:
        """The exception of the user's function, or `TimeoutError`."""
        either = [task, *others]
        await asyncio.wait(either, timeout=self._crew.timeout, return_when=asyncio.FIRST_COMPLETED)
        if task.done():
            return task.result()
        return TimeoutError(f"It took over the worker's timeout of {self._crew.timeout:g} s.")

    async def _failed(self, item: Item, error: BaseException, ending: Ending = Ending()) -> None:  # noqa: B008 (immutable)
        """Count the try, unless it was no fault of the work's."""
        held_for = time.monotonic() - self._claimed_at
        overstayed = held_for >= self._documents.connector.settings.max_hold
        if not isinstance(error, NO_FAULT) or (overstayed and isinstance(error, LeaseLost)):
            is_final = ending.is_final or isinstance(error, GiveUp)
            ending = ending._replace(error=type(error).__name__, is_final=is_final)
        if (after := await self._give_back(item, ending)) is None:
            return
        if after.is_parked:
            self._log_parked(after, error)
        else:
            how = f"failed at try {after.attempts}" if ending.error else "was cut short"
            text = "%s %s, and will be tried again."
            log.warning(text, self._describe(after), how, exc_info=error)

    async def _give_back(self, item: Item, ending: Ending) -> Item | None:
        after: Item | None = await self._insist(partial(trying.end, self._policy, item, ending))
        return after

    async def _insist(self, edit: Edit) -> Any:
        """Until the database answers: a claim that stayed would count as a death."""
        while True:
            try:
                return await self._edit(edit)
            except (Unreachable, CommitUnknown):
                if self._crew.is_stopping:
                    raise

    def _log_parked(self, item: Item, error: BaseException | None) -> None:
        count_parked(item)
        text = "%s is parked after try %d, with %s. See `turnstate pending`."
        log.error(text, self._describe(item), item.attempts, item.error, exc_info=error)

    def _describe(self, item: Item) -> str:
        whole = kinds.describe(self._name)
        return f"The {item.kind} {item.id!r} in {whole[0].lower()}{whole[1:]}"


class Line(Protocol):
    """A place in line for a busy lease, which takes none of the worker's places meanwhile."""

    seconds: float

    async def leave(self) -> None:
        """The lease has come: wait for a place among those under way."""
