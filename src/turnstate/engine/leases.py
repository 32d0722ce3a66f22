"""Takes, renews and releases leases. Everything but `Hold()` runs on the engine's loop."""

import asyncio
import contextlib
import os
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from turnstate.backends.contract import Busy, Document, Lease, Load
from turnstate.engine import key_check
from turnstate.engine.arrivals import Gate, Ticket
from turnstate.engine.database import Database
from turnstate.errors import StorageError, TurnBusy
from turnstate.format.layout import describe

RELEASE_SECONDS = 1.0
"""How long anybody waits for a release. Past that it finishes in the background."""

_SENIORITY_SECONDS = 86_400
_RENEWALS_AT_ONCE = 500

Loads = Callable[[], Sequence[Load]]
Documents = list[Document | None]


class Hold:
    """One attempt to hold a conversation, a user or both, from asking to letting go."""

    __slots__ = ("arrived", "asked", "granted", "lease", "lock", "renewed", "ticket", "wait")

    def __init__(
        self, namespace: bytes, names: Sequence[bytes], lease: float, wait: float, senior: bool
    ) -> None:
        self.lease = Lease(namespace, names, b"", lease)
        """`Holds.take` replaces it with one that has a token. Drawing that lets go of the GIL."""
        self.ticket = Ticket(namespace, names, senior)
        self.wait = wait
        self.arrived = time.monotonic()
        self.granted = self.renewed = 0.0
        self.asked = False
        """Whether the database may have a lease or a reservation with this token."""
        self.lock = asyncio.Lock()
        """Keeps this hold's steps on the engine from overlapping."""


class Holds:
    def __init__(self, database: Database) -> None:
        self.open: set[Hold] = set()
        self._database, self._backend = database, database.backend
        self._gate = Gate()
        self._renewing: set[Hold] = set()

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
        await hold.lock.acquire()  # quicker than `async with`
        try:
            if (called := self._gate.enter(hold.ticket)) is not None:
                await self._queue(hold, called)
            documents = await self._database.call(partial(self._begin, hold, loads, False))
            if isinstance(documents, Busy):
                documents = await self._wait_for_lease(hold, loads, documents)
            hold.granted = hold.renewed = time.monotonic()
            self._renewing.add(hold)
            return documents
        finally:
            hold.lock.release()

    async def _queue(self, hold: Hold, called: asyncio.Future[None]) -> None:
        await asyncio.wait([called], timeout=hold.arrived + hold.wait - time.monotonic())
        owners = [self._gate.owner(key) for key in hold.ticket.keys]
        if not called.done() and all(owner is None or owner.leaving for owner in owners):
            await asyncio.wait([called], timeout=RELEASE_SECONDS)
        if not called.done():
            held = [name for name, owner in zip(hold.lease.names, owners, strict=False) if owner]
            raise _busy(hold, held or hold.lease.names[-1:], "this process")
        self._database.fail_if_given_up(hold.arrived)

    def _begin(self, hold: Hold, loads: Loads, insist: bool) -> Awaitable[Documents | Busy]:
        if hold.ticket.leaving:
            raise TurnBusy("The wait was given up.")
        hold.asked = True
        waited = time.monotonic() - hold.arrived + (_SENIORITY_SECONDS if hold.ticket.senior else 0)
        return self._backend.begin(hold.lease, loads(), waited=waited, insist=insist)

    async def _wait_for_lease(
        self, hold: Hold, loads: Loads, answer: Documents | Busy
    ) -> Documents:
        namespace, names = hold.lease[:2]
        passed_over = False
        while isinstance(answer, Busy):
            waited = time.monotonic() - hold.arrived
            if waited >= hold.wait:
                raise _busy(hold, answer.names, "another process")
            free = [name for name in names if name not in answer.names]
            self._gate.leave(hold.ticket, [(namespace, name) for name in free])
            # As at the gate: once passed over, it keeps its user while it waits for the rest.
            passed_over = passed_over or names[0] in free
            insist = passed_over and names[-1] in free
            pause = min(max(waited / 4, 0.01), 0.1, hold.wait - waited)
            await self._backend.watch(namespace, answer.names, pause)
            answer = await self._database.call(partial(self._begin, hold, loads, insist))
        return answer

    async def release(self, hold: Hold) -> None:
        hold.ticket.leaving = True
        if hold.ticket.called is not None:
            self._gate.leave(hold.ticket)
        async with hold.lock:
            self._renewing.discard(hold)
            try:
                if hold.asked:
                    with contextlib.suppress(StorageError):  # then the lease lapses by itself
                        await self._database.call(partial(self._backend.release, hold.lease))
            finally:
                self.forget(hold)

    def forget(self, hold: Hold) -> None:
        """The database no longer has this hold's lease."""
        hold.asked = False
        self.open.discard(hold)
        self._renewing.discard(hold)
        self._gate.leave(hold.ticket)

    async def keep_renewing(self) -> None:
        settings = self._database.settings
        interval = min(settings.lease, settings.max_hold) / 4
        while True:
            await asyncio.sleep(interval)
            now, due = time.monotonic(), []
            for hold in list(self._renewing):
                if now - hold.granted >= settings.max_hold:
                    self._renewing.discard(hold)
                    self._gate.leave(hold.ticket)
                elif now - hold.renewed >= interval / 2:
                    hold.renewed = now
                    due.append(hold.lease)
            for start in range(0, len(due), _RENEWALS_AT_ONCE):
                renew = partial(self._backend.renew, due[start : start + _RENEWALS_AT_ONCE])
                with contextlib.suppress(StorageError):  # the next round tries again
                    await self._database.call(renew)


def _busy(hold: Hold, names: Sequence[bytes], where: str) -> TurnBusy:
    held = " and ".join(text[0].lower() + text[1:] for text in map(describe, names))
    return TurnBusy(
        f"After {hold.wait:g} s, a turn in {where} still held {held}. "
        "Try again later, or pass a longer wait=."
    )
