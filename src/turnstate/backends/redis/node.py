"""One server, and the connection on which all calls to it are pipelined."""

import asyncio
import math
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any

from turnstate.backends.redis.admission import Admission, admit
from turnstate.backends.redis.client import Command, Link, reply_from, settings_for
from turnstate.backends.redis.refusals import error_for
from turnstate.backends.redis.replicas import Replicas
from turnstate.backends.redis.url import Address, Target
from turnstate.errors import StorageError

OnConnect = Callable[[Link], Awaitable[None]]

_BATCH = 16
"""Few enough that the server works on one batch while we make the next."""
_TICKS = 4
"""Silence is counted in ticks, so that a pause of this process is not blamed on the server."""


class _Batch:
    def __init__(self) -> None:
        self.commands: list[Command] = []
        self.calls: list[tuple[asyncio.Future[Any], bool]] = []
        """Each one's reply, and whether that must wait for the replicas."""
        self.held: list[tuple[asyncio.Future[Any], Any]] = []
        """Commits that the server has answered, with their answers."""
        self.replicated = False
        self.wanted = 0
        """How many replicas its WAIT is for."""


class Node:
    """redis-py's `Pipeline` would not say whether a failed call was sent, which a commit needs."""

    def __init__(self, target: Target, address: Address, key: bytes, on_connect: OnConnect) -> None:
        self.address = address
        self.key = key
        """One that this server has: a cluster runs a script nowhere else."""
        self.admission = Admission()
        self._target, self._on_connect = target, on_connect
        self._loop = asyncio.get_running_loop()
        self._reader: asyncio.Task[None] | None = None
        self._ready: tuple[Link, Replicas] | None = None
        self._next = _Batch()
        self._sent: deque[_Batch] = deque()
        self._watchdog: asyncio.TimerHandle | None = None
        self._retired = False

    def send(self, command: Command, *, replicated: bool) -> asyncio.Future[Any]:
        """The reply may be a `ResponseError`. Any other failure is raised as a `StorageError`."""
        reply, batch = self._loop.create_future(), self._next
        batch.commands.append(command)
        replicated &= self._target.durable
        batch.calls.append((reply, replicated))
        batch.replicated |= replicated
        if self._reader is None:
            self._reader = asyncio.create_task(self._serve())
        elif len(batch.calls) == 1:
            self._loop.call_soon(self._flush)
        elif len(batch.calls) == _BATCH:
            self._flush()
        return reply

    def reconnect(self) -> None:
        """Once the calls under way are answered. A host name may lead to a new primary by then."""
        self._retired = self._ready is not None
        self._flush()

    async def close(self) -> None:
        if reader := self._reader:
            reader.cancel()
            await asyncio.wait([reader])
        self._fail(ConnectionError("The store was closed"))

    def _flush(self) -> None:
        if not self._ready:
            return
        (link, replicas), batch = self._ready, self._next
        if self._retired and not self._sent:
            link.abort()
        # The server reads nothing during a WAIT, so what comes meanwhile can share the next one.
        if (
            self._retired
            or not (batch.calls or batch.held)
            or (self._sent and self._sent[-1].wanted)
        ):
            return
        if link.write(batch.commands + (replicas.questions() if batch.replicated else [])):
            batch.wanted = batch.replicated and replicas.wanted
            batch.commands.clear()
            self._sent.append(batch)
            self._next = _Batch()
            if not self._watchdog:
                self._watch(link, -1)

    async def _serve(self) -> None:
        """Connect, and hand out replies until the connection ends."""
        link = Link(host=self.address[0], port=self.address[1], **settings_for(self._target))
        try:
            await link.connect()  # type: ignore[no-untyped-call]
            self.admission = await admit(link, self._target, self.key)
            await self._on_connect(link)
            replicas = Replicas(self._target, self.address, self.admission)
            self._ready = link, replicas
            while True:
                self._flush()
                await self._answer(link, replicas)
        except Exception as error:
            if self._ready and not self._sent and not self._next.held:  # It ended while idle.
                self._reader = asyncio.create_task(self._serve()) if self._next.calls else None
            else:
                self._fail(link.failure or error)
        finally:
            if self._watchdog:
                self._watchdog.cancel()
            self._ready, self._watchdog, self._retired = None, None, False
            link.abort()

    async def _answer(self, link: Link, replicas: Replicas) -> None:
        replies = [await reply_from(link, math.inf)]  # While idle, this notices a hang-up.
        batch = self._sent[0]
        for future, replicated in batch.calls:
            reply = replies.pop() if replies else await reply_from(link, math.inf)
            if replicated and not isinstance(reply, Exception):
                batch.held.append((future, reply))
            elif not future.done():
                future.set_result(reply)
        if batch.replicated:
            while len(replies) < 1 + bool(batch.wanted):
                replies.append(await reply_from(link, math.inf))
            try:
                safe = await replicas.have_all(batch.wanted, replies)
            except StorageError as error:
                self._refuse(batch, error)
                self._retired = True  # A host name may lead to a new primary by now.
            else:
                self._settle(batch, safe=safe)
        self._sent.popleft()

    def _settle(self, batch: _Batch, *, safe: bool) -> None:
        if not safe:
            self._next.held += batch.held
            self._next.replicated = True
            return
        for future, reply in batch.held:
            if not future.done():
                future.set_result(reply)

    def _watch(self, link: Link, silent: int) -> None:
        """One timer for all calls, which costs far less than a timeout around each."""
        silent = 0 if link.has_moved() else silent + 1
        if not self._sent:
            self._watchdog = None
        elif silent < _TICKS:
            tick = self._target.timeout / _TICKS
            self._watchdog = self._loop.call_later(tick, self._watch, link, silent)
        else:
            link.abort(TimeoutError(f"No answer for {self._target.timeout:g} s"))

    def _fail(self, error: Exception) -> None:
        for batch in (*self._sent, self._next):
            self._refuse(batch, error)
        self._sent.clear()
        self._next, self._reader = _Batch(), None

    def _refuse(self, batch: _Batch, error: Exception) -> None:
        calls = [(future, batch is not self._next) for future, _ in batch.calls]
        for future, sent in calls + [(future, True) for future, _ in batch.held]:
            if not future.done():
                future.set_exception(error_for(error, self._target, sent=sent))
