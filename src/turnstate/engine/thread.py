"""The thread and event loop on which a store does its I/O.

Having its own loop lets one store serve any loop or thread, renew leases while a handler blocks,
and finish a commit whose caller was cancelled.
"""

import asyncio
import atexit
import contextlib
import contextvars
import os
import sys
import threading
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from turnstate.backends.contract import Backend, Disconnected
from turnstate.engine.agendas import Agendas
from turnstate.engine.database import Database
from turnstate.engine.expiry import keep_sweeping
from turnstate.engine.jobs import Job, Mailbox
from turnstate.engine.leases import RELEASE_SECONDS, Hold, Leases
from turnstate.engine.settings import Settings
from turnstate.errors import StorageError, Unreachable

T = TypeVar("T")

_EXIT_SECONDS = 3.0


class Engine:
    def __init__(self, backend: Backend, settings: Settings) -> None:
        if (gevent := sys.modules.get("gevent.monkey")) and gevent.is_module_patched("threading"):
            raise StorageError(
                "A store needs a real thread, and gevent has patched those away. Use threads or "
                "asyncio, such as gunicorn's gthread worker."
            )
        self.database = Database(backend, settings)
        self.leases = Leases(self.database)
        self.agendas = Agendas(self.database)
        self.inherited = False
        """True in a forked child, where the thread is gone and the connections are the parent's."""
        self.stopped: Job[None] = Job()
        self._loop = asyncio.SelectorEventLoop()
        self._mailbox = Mailbox(self._loop)
        self._lock = threading.RLock()  # re-entered when the garbage collector ends a turn
        self._jobs: dict[Job[Any], asyncio.Task[None]] = {}
        self._chores: list[asyncio.Task[None]] = []
        self._closing = self._stopping = False
        run = partial(contextvars.Context().run, self._run)  # not the caller's, which has its turn
        self.thread = threading.Thread(target=run, name="turnstate", daemon=True)
        self.thread.start()
        _engines.add(self)

    def offer(
        self, work: Callable[["Engine"], Awaitable[T]], *, answer_within: float | None = None
    ) -> Job[T] | None:
        """Start `work` on the loop, unless this engine has stopped."""
        job: Job[T] = Job()
        if self.inherited:
            return None
        with self._lock:
            if self._stopping:
                return None
            self._mailbox.post(partial(self._start, job, work, answer_within))
        return job

    def submit(self, work: Callable[["Engine"], Awaitable[T]]) -> Job[T]:
        """For work on a hold, whose engine runs for as long as it is open."""
        if (job := self.offer(work)) is None:
            raise StorageError("This turn belongs to a process that has forked or is exiting.")
        return job

    def release(self, hold: Hold) -> Job[None] | None:
        hold.leaving = True
        return self.offer(lambda _: self.leases.release(hold), answer_within=RELEASE_SECONDS)

    def start_chores(self) -> None:
        """Not before the first hold, so that a store that is only read is never written."""
        if not self._chores:
            self._chores.append(asyncio.create_task(self.leases.keep_renewing(self.release)))
            self._chores.append(asyncio.create_task(keep_sweeping(self.database)))

    def close(self) -> None:
        """Stop as soon as no turn is open and no work is under way."""
        if not self.inherited:
            self._closing = True
            self._mailbox.post(self._stop_if_idle)

    def _start(
        self, job: Job[T], work: Callable[["Engine"], Awaitable[T]], answer_within: float | None
    ) -> None:
        self._jobs[job] = asyncio.Task(self._do(job, work, answer_within), name="turnstate")

    async def _do(
        self, job: Job[T], work: Callable[["Engine"], Awaitable[T]], answer_within: float | None
    ) -> None:
        timer = self._loop.call_later(answer_within, job.resolve) if answer_within else None
        value: T | None = None
        failure: BaseException | None = None
        try:
            value = await work(self)
        except Disconnected as error:
            failure = Unreachable(f"{error} Nothing was written; try again later.")
        except BaseException as error:
            failure = error
        job.resolve(value, failure, self._loop if len(self._jobs) > 1 else None)
        if timer is not None:
            timer.cancel()
        del self._jobs[job]
        if self._closing:
            self._stop_if_idle()

    def _stop_if_idle(self) -> None:
        with self._lock:
            if not (self._stopping or self._jobs or self._mailbox.due or self.leases.open):
                self._stopping = True
                self._loop.stop()

    def _run(self) -> None:
        try:
            self._loop.run_forever()
            self._loop.run_until_complete(self._shut_down())
        finally:
            self._loop.close()
            _engines.discard(self)
            self.stopped.resolve()

    async def _shut_down(self) -> None:
        await self.agendas.bell.close()
        for chore in self._chores:
            chore.cancel()
        await asyncio.gather(*self._chores, return_exceptions=True)
        with contextlib.suppress(StorageError):  # every commit has been answered already
            await self.database.backend.close()
        for task in (left := asyncio.all_tasks() - {asyncio.current_task()}):
            task.cancel()
        await asyncio.gather(*left, return_exceptions=True)


_engines: set[Engine] = set()


@atexit.register
def _close_all() -> None:
    engines = [engine for engine in _engines.copy() if not engine.inherited]
    for engine in engines:
        for hold in engine.leases.open.copy():
            engine.release(hold)
        engine.close()
    deadline = time.monotonic() + _EXIT_SECONDS
    for engine in engines:
        engine.thread.join(max(0, deadline - time.monotonic()))


def _disown_all() -> None:
    # They stay in the set: collecting one would close sockets that the parent still uses.
    for engine in _engines:
        engine.inherited = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)
