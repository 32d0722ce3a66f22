"""`Connector`: gives a store a running engine, on first use and again after a close or a fork."""

import os
import threading
import weakref
from collections.abc import Awaitable, Callable
from typing import TypeVar

from turnstate.backends import BackendFactory
from turnstate.backends.contract import Backend
from turnstate.engine.jobs import Job
from turnstate.engine.settings import Settings
from turnstate.engine.thread import Engine

T = TypeVar("T")

_starting = threading.RLock()


class Connector:
    def __init__(self, factory: BackendFactory, settings: Settings) -> None:
        self.settings = settings
        self._factory = factory
        self._unused: Backend | None = factory()  # made now, so that a bad URL fails now
        self.location = self._unused.location
        self._engine: Engine | None = None

    def another(self, *, create: bool) -> "Connector":
        """For the same database, with connections of its own."""
        return Connector(self._factory, self.settings._replace(create=create))

    def submit(self, work: Callable[[Engine], Awaitable[T]]) -> Job[T]:
        return self.start(work)[1]

    def start(self, work: Callable[[Engine], Awaitable[T]]) -> tuple[Engine, Job[T]]:
        engine = self._engine
        while engine is None or (job := engine.offer(work)) is None:
            engine = self._replace(engine)
        return engine, job

    def _replace(self, stopped: Engine | None) -> Engine:
        with _starting:
            if self._engine is None or self._engine is stopped:
                backend, self._unused = self._unused or self._factory(), None
                self._engine = Engine(backend, self.settings)
                weakref.finalize(self, _close_if_alive, weakref.ref(self._engine)).atexit = False
            return self._engine

    async def close(self) -> None:
        engine = self._engine
        if engine is None or engine.inherited:
            return
        engine.close()
        if all(hold.leaving for hold in engine.leases.open.copy()):
            await engine.stopped.wait()
            engine.thread.join()


def _close_if_alive(reference: "weakref.ref[Engine]") -> None:
    if (engine := reference()) is not None:
        engine.close()


def _renew_lock() -> None:
    global _starting
    _starting = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)
