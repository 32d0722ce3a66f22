"""Wakes waiters when the server announces a release, and idle workers when it announces a ring."""

import asyncio
import contextlib
from collections.abc import Iterable, Sequence

from turnstate.backends.postgres.pool import IDLE_SECONDS, Pool
from turnstate.backends.rings import Rings

CHANNEL = "turnstate"

_RETRY_SECONDS = 1
_MOST_REMEMBERED = 4096


class Wakeups:
    """Only ever a hint. Without a listening connection, waiters sleep their time and ask again."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._listener: asyncio.Task[None] | None = None
        self._behind_pooler = False
        self._watchers: dict[int, set[asyncio.Event]] = {}
        self._released: set[int] = set()
        self._rings = Rings(is_hearing=False)

    def asking(self, locks: Iterable[int]) -> None:
        """A claim is about to be sent: only releases from now on are news to it."""
        if self._released:
            self._released.difference_update(locks)

    async def watch(self, locks: Sequence[int], seconds: float) -> None:
        self._subscribe()
        if not self._released.isdisjoint(locks):  # between the refusal and now
            self._released.difference_update(locks)
            return
        woken = asyncio.Event()
        timer = asyncio.get_running_loop().call_later(seconds, woken.set)
        for lock in locks:
            self._watchers.setdefault(lock, set()).add(woken)
        try:
            await woken.wait()
        finally:
            timer.cancel()
            for lock in set(locks):
                self._watchers[lock].discard(woken)
                if not self._watchers[lock]:
                    del self._watchers[lock]

    async def ring(self, bell: str) -> None:
        """This passes a pooler, and waits for no flush."""
        await self._pool.fetch("select pg_catalog.pg_notify($1, $2)", [CHANNEL, bell])

    async def listen(self, bell: str, seconds: float) -> bool:
        self._subscribe()
        return await self._rings.wait(bell.encode(), seconds)

    async def close(self) -> None:
        if self._listener:
            self._listener.cancel()
            await asyncio.gather(self._listener, return_exceptions=True)

    def _subscribe(self) -> None:
        if not self._behind_pooler and (self._listener is None or self._listener.done()):
            self._listener = asyncio.create_task(self._listen())

    async def _listen(self) -> None:
        """Listen for a while. The next waiter starts again, so a dead connection cannot linger."""
        with contextlib.suppress(Exception):
            link = await self._pool.connect()
            connection, ended = link.connection, asyncio.Event()
            connection.add_termination_listener(lambda _: ended.set())
            timer = asyncio.get_running_loop().call_later(IDLE_SECONDS, connection.terminate)
            try:
                # LISTEN would stay behind on a pooler's connection, for other clients to hear.
                self._behind_pooler = not link.direct
                if not self._behind_pooler:
                    await connection.add_listener(CHANNEL, self._notified)
                    for lock in self._watchers:  # they may have missed their release
                        self._wake(lock)
                    self._rings.set_hearing(True)
                    await ended.wait()
            finally:
                self._rings.set_hearing(False)
                timer.cancel()
                self._pool.discard(link)
        await asyncio.sleep(_RETRY_SECONDS)

    def _notified(self, connection: object, pid: int, channel: str, payload: object) -> None:
        self._rings.ring(str(payload).encode())
        with contextlib.suppress(ValueError):  # a ring, and anybody can notify
            lock = int(str(payload))
            if len(self._released) >= _MOST_REMEMBERED:
                self._released.clear()
            self._released.add(lock)
            self._wake(lock)

    def _wake(self, lock: int) -> None:
        for woken in self._watchers.get(lock, ()):
            woken.set()
