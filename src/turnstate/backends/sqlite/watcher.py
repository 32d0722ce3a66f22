"""Wakes waiters at a release, and workers at a ring, by any process. One poll serves them all."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from sqlite3 import Connection

from turnstate.backends.leases import FREE
from turnstate.backends.rings import Rings
from turnstate.backends.sqlite import bells, slots
from turnstate.backends.sqlite.file import Blocked, File
from turnstate.errors import StorageError

_POLL_SECONDS, _IDLE_SECONDS = 0.001, 0.01
_REMEMBERED = 10_000


class Watcher:
    def __init__(self, file: File) -> None:
        self._file = file
        self._waiters: dict[asyncio.Future[None], tuple[bytes, Sequence[bytes]]] = {}
        self._refused: dict[bytes, None] = {}
        self._seen: object = None
        self._rings, self._listeners = Rings(is_hearing=True), 0
        self._bells, self._rung_at = b"", 0.0
        self._next: asyncio.TimerHandle | None = None

    def refused(self, token: bytes) -> None:
        """Note that this token waits here, so a name that it has reserved is worth waking for."""
        self._refused.pop(token, None)
        self._refused[token] = None
        if len(self._refused) > _REMEMBERED:
            del self._refused[next(iter(self._refused))]

    async def watch(self, space: bytes, names: Sequence[bytes], seconds: float) -> None:
        woken = asyncio.get_running_loop().create_future()
        self._waiters[woken] = space, names
        self._seen = None  # the release may have come before this call
        self._poll_within(_POLL_SECONDS)
        try:
            await asyncio.wait([woken], timeout=seconds)
        finally:
            del self._waiters[woken]

    async def listen(self, space: bytes, seconds: float) -> bool:
        self._listeners += 1
        self._poll_within(_POLL_SECONDS)
        try:
            return await self._rings.wait(space, seconds)
        finally:
            self._listeners -= 1

    def close(self) -> None:
        if self._next is not None:
            self._next.cancel()
            self._next = None
        for woken in self._waiters:
            if not woken.done():
                woken.set_result(None)

    def _poll_within(self, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        if self._next is not None:
            if self._next.when() <= loop.time() + seconds:
                return
            self._next.cancel()
        self._next = loop.call_later(seconds, self._poll)

    def _poll(self) -> None:
        self._next = None
        if not (self._waiters or self._listeners):
            return
        started = time.thread_time()
        with suppress(Blocked, StorageError):  # the next `begin`, or look for work, reports it
            if self._listeners:
                self._hear(self._file.notes(bells.read))
            if self._waiters:
                self._file.read(self._wake)
        # Work comes in bursts, so the workers' pause grows with the silence.
        idle = 0 if self._waiters else min((time.monotonic() - self._rung_at) / 10, _IDLE_SECONDS)
        # However many wait, polling gets about a tenth of the loop at most.
        self._poll_within(max(_POLL_SECONDS, idle, 10 * (time.thread_time() - started)))

    def _hear(self, now: bytes) -> None:
        if now != self._bells:
            for space in self._rings.quiet():
                if bells.has_rung(space, self._bells, now):
                    self._rings.ring(space)
            self._bells, self._rung_at = now, time.monotonic()

    def _wake(self, db: Connection) -> None:
        # `data_version` counts only the commits of other connections.
        state = db.execute("PRAGMA data_version").fetchall(), db.total_changes, self._file.openings
        if state == self._seen:
            return
        for woken, (space, names) in self._waiters.items():
            if not woken.done() and self._worth_asking(db, space, names):
                woken.set_result(None)
        self._seen = state

    def _worth_asking(self, db: Connection, space: bytes, names: Sequence[bytes]) -> bool:
        """Whether a name can be taken, or at least reserved, so its holder cannot keep it."""
        found = slots.load(db, space, names)
        return any(
            slot.reserved_until <= 0 or (slot.held_until <= 0 and slot.waiter in self._refused)
            for slot in (found.get(name, FREE) for name in names)
        )
