"""Takes, renews and releases leases. Everything but `Hold()` runs on the engine's loop."""

import asyncio
import contextlib
import logging
import os
import time
import weakref
from collections.abc import Awaitable, Callable, Hashable, Sequence
from functools import partial

from turnstate.backends.contract import RESERVATION_SECONDS, Busy, Document, Lease, Load
from turnstate.engine import key_check
from turnstate.engine.arrivals import Arrivals, Ticket
from turnstate.engine.database import Database
from turnstate.engine.jobs import resolve
from turnstate.errors import StorageError, TurnBusy
from turnstate.format.kinds import describe

RELEASE_SECONDS = 1.0
"""How long anybody waits for a release. Past that it finishes in the background."""

_ASKING_SECONDS = 0.1
_SENIORITY_SECONDS = 86_400
_RENEWALS_AT_ONCE = 500

Loads = Callable[[], Sequence[Load]]
Documents = list[Document | None]


class Hold(Ticket):
    """One attempt to hold a conversation, a user or both, from asking to letting go."""

    leaving = is_in_generator = False
    asked = False
    """Whether the database may have a lease or a reservation with this token."""
    granted = renewed = certain_until = 0.0
    """Until the last of these, the lease cannot have lapsed."""
    placed: asyncio.Future[None] | None = None
    """Done once the database knows that it waits."""

    def __init__(
        self, lease: Lease, wait: float, *, owner: object | None = None, senior: bool = False
    ) -> None:
        """It lasts no longer than its `owner`, so a caller that never comes back holds nothing."""
        super().__init__(lease.namespace, lease.names, senior)
        self.lease = lease
        """`Leases.take` gives it a token. Drawing that lets go of the GIL."""
        self.wait, self.arrived = wait, time.monotonic()
        self._owner = None if owner is None else weakref.ref(owner)
        self.steps: set[str] = set()
        """Those under way. A release waits a while for them, so that they are still recorded."""
        self.lock = asyncio.Lock()
        """Keeps this hold's calls on the engine from overlapping."""

    def is_abandoned(self) -> bool:
        return self._owner is not None and self._owner() is None


class Leases:
    def __init__(self, database: Database) -> None:
        self.open: set[Hold] = set()
        self._database, self._backend = database, database.backend
        self._arrivals = Arrivals[Hold]()
        self._renewing: set[Hold] = set()
        self._handing_over: dict[Hashable, tuple[Hold, asyncio.Future[None]]] = {}

    def take(self, hold: Hold, loads: Loads) -> Awaitable[Documents]:
        """Wait for the lease, and read with it. Whatever happens, `release` must follow."""
        namespace, names, _, seconds = hold.lease
        hold.lease = Lease(namespace, names, os.urandom(16), seconds)
        if namespace in self._database.confirmed:
            return self._take(hold, loads)
        return self._take_and_check_key(hold, loads)

    async def _take_and_check_key(self, hold: Hold, loads: Loads) -> Documents:
        *documents, check = await self._take(hold, lambda: [*loads(), key_check.LOAD])
        await key_check.confirm(self._database, hold.lease.namespace, check)
        return documents

    async def _take(self, hold: Hold, loads: Loads) -> Documents:
        self.open.add(hold)
        if not hold.lease.names:
            return await self._database.read(hold.lease.namespace, loads())
        async with hold.lock:
            if (called := self._arrivals.enter(hold)) is not None:
                await self._queue(hold, called)
            documents = await self._database.call(partial(self._begin, hold, loads, False))
            resolve(hold.placed)
            if isinstance(documents, Busy):
                documents = await self._wait_for_lease(hold, loads, documents)
            hold.granted = hold.renewed = time.monotonic()
            hold.certain_until = hold.granted + hold.lease.seconds / 2
            self._renewing.add(hold)
            return documents

    async def _queue(self, hold: Hold, called: asyncio.Future[None]) -> None:
        await asyncio.wait([called], timeout=hold.arrived + hold.wait - time.monotonic())
        owners = list(map(self._arrivals.owner, hold.keys))
        if not called.done() and all(owner is None or owner.leaving for owner in owners):
            await asyncio.wait([called], timeout=RELEASE_SECONDS)
        if not called.done():
            held = [name for name, owner in zip(hold.lease.names, owners, strict=True) if owner]
            raise _busy(hold, held or hold.lease.names[-1:], "this process")
        self._database.fail_if_given_up(hold.arrived)

    def _begin(self, hold: Hold, loads: Loads, insist: bool) -> Awaitable[Documents | Busy]:
        if hold.leaving:
            raise TurnBusy("The wait was given up.")
        hold.asked = True
        waited = time.monotonic() - hold.arrived + (_SENIORITY_SECONDS if hold.senior else 0)
        return self._backend.begin(hold.lease, loads(), waited=waited, insist=insist)

    async def _wait_for_lease(
        self, hold: Hold, loads: Loads, answer: Documents | Busy
    ) -> Documents:
        namespace, names = hold.lease[:2]
        passed_over = insist = False
        while isinstance(answer, Busy):
            waited = time.monotonic() - hold.arrived
            if ahead := [self._handing_over[k][1] for k in hold.keys if k in self._handing_over]:
                if waited >= hold.wait + RELEASE_SECONDS:
                    raise _busy(hold, answer.names, "this process")
                await asyncio.wait(ahead, timeout=_ASKING_SECONDS)
            elif waited >= hold.wait:
                raise _busy(hold, answer.names, "another process")
            else:
                free = [name for name in names if name not in answer.names]
                self._arrivals.lend(hold, [(namespace, name) for name in free])
                # As in this process: once passed over, it keeps its user while it waits.
                passed_over = passed_over or names[0] in free
                insist = passed_over and names[-1] in free
                pause = min(max(waited / 4, 0.01), _ASKING_SECONDS, hold.wait - waited)
                await self._backend.watch(namespace, answer.names, pause)
            answer = await self._database.call(partial(self._begin, hold, loads, insist))
        return answer

    async def hand_over(self, hold: Hold) -> None:
        """Before a lease is given up, let those behind it take their places in the database.

        Otherwise another process's waiter would go next, however late it came.
        """
        if not (hold.granted and self._arrivals.has_followers(hold)):
            return
        loop = asyncio.get_running_loop()
        self._handing_over.update(dict.fromkeys(hold.keys, (hold, loop.create_future())))
        placed = []
        for follower in self._arrivals.leave(hold):
            follower.placed = loop.create_future()
            placed.append(follower.placed)
        if placed:
            await asyncio.wait(placed, timeout=RESERVATION_SECONDS / 2)

    async def release(self, hold: Hold) -> None:
        hold.leaving = True
        if hold.called is not None:
            self._arrivals.leave(hold)
        deadline = time.monotonic() + hold.lease.seconds
        while hold.steps and hold.asked and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        async with hold.lock:
            self._renewing.discard(hold)
            try:
                if hold.asked:
                    await self.hand_over(hold)
                    with contextlib.suppress(StorageError):  # then the lease lapses by itself
                        await self._database.call(partial(self._backend.release, hold.lease))
            finally:
                self.forget(hold)

    def forget(self, hold: Hold) -> None:
        """The database no longer has this hold's lease."""
        hold.asked = False
        self.open.discard(hold)
        self._renewing.discard(hold)
        self._arrivals.leave(hold)
        resolve(hold.placed)
        for key in hold.keys if self._handing_over else ():
            if key in self._handing_over and self._handing_over[key][0] is hold:
                resolve(self._handing_over.pop(key)[1])

    async def keep_renewing(self, release: Callable[[Hold], object]) -> None:
        settings = self._database.settings
        interval = min(settings.lease, settings.max_hold) / 4
        while True:
            await asyncio.sleep(interval)
            for hold in list(filter(Hold.is_abandoned, self.open)):
                release(hold)
            now, due = time.monotonic(), []
            for hold in list(self._renewing):
                if now - hold.granted >= settings.max_hold:
                    self._renewing.discard(hold)
                    self._arrivals.leave(hold)
                elif now - hold.renewed >= interval / 2:
                    hold.renewed = now
                    due.append(hold)
            for start in range(0, len(due), _RENEWALS_AT_ONCE):
                await self._renew(due[start : start + _RENEWALS_AT_ONCE])

    async def _renew(self, holds: Sequence[Hold]) -> None:
        try:
            await self._database.call(partial(self._backend.renew, [hold.lease for hold in holds]))
            for hold in holds:
                if time.monotonic() < hold.certain_until:
                    hold.certain_until = hold.renewed + hold.lease.seconds
        except StorageError:
            pass  # the turns say so themselves, if it lasts
        except Exception:
            logging.getLogger("turnstate").exception("A renewal failed, and will be tried again.")


def _busy(hold: Hold, names: Sequence[bytes], where: str) -> TurnBusy:
    held = " and ".join(text[0].lower() + text[1:] for text in map(describe, names))
    return TurnBusy(
        f"After {hold.wait:g} s, a turn in {where} still held {held}. "
        "Try again later, or pass a longer wait=."
    )
