"""`Bell`: tells workers, here and elsewhere, that work has come. Runs on the engine's loop.

It is only ever a hint. A worker that hears nothing finds the work at its next look.
"""

import asyncio
import contextlib
from typing import Protocol

from turnstate.engine.database import Database
from turnstate.errors import StorageError
from turnstate.format.agenda.due import Due

_LISTEN_SECONDS = 5.0
_RING_SECONDS = 1.0


class Listener(Protocol):
    """A worker. These calls come from the engine's thread, and return at once."""

    is_listening: bool

    def hear(self, name: bytes, due: Due) -> bool:
        """This process has changed an agenda. True if the worker has room for it."""

    def hear_others(self) -> None:
        """Another process may have."""


class Bell:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._listeners: dict[bytes, set[Listener]] = {}
        self._listening: dict[bytes, asyncio.Task[None]] = {}
        self._ringing: dict[bytes, asyncio.Task[None]] = {}
        self._to_ring: set[bytes] = set()

    def subscribe(self, namespace: bytes, listener: Listener) -> None:
        self._listeners.setdefault(namespace, set()).add(listener)
        if namespace not in self._listening:
            self._listening[namespace] = asyncio.create_task(self._listen(namespace))

    def _present(self, namespace: bytes) -> list[Listener]:
        return [each for each in self._listeners.get(namespace, ()) if each.is_listening]

    async def _listen(self, namespace: bytes) -> None:
        try:
            while self._present(namespace):
                try:
                    rang = await self._database.backend.listen(namespace, _LISTEN_SECONDS)
                except StorageError:
                    await asyncio.sleep(_RING_SECONDS)
                    continue
                self._listeners[namespace] = set(self._present(namespace))
                for listener in self._listeners[namespace] if rang else ():
                    listener.hear_others()
        finally:
            del self._listening[namespace], self._listeners[namespace]

    def announce(
        self, namespace: bytes, name: bytes, due: Due, is_sooner: bool, all_hear: bool
    ) -> None:
        is_taken = any([listener.hear(name, due) for listener in self._present(namespace)])  # noqa: C419 (all hear)
        if all_hear or (is_sooner and not is_taken):
            self.ring(namespace)

    def ring(self, namespace: bytes) -> None:
        self._to_ring.add(namespace)
        if namespace not in self._ringing:
            self._ringing[namespace] = asyncio.create_task(self._ring(namespace))

    async def _ring(self, namespace: bytes) -> None:
        try:
            while namespace in self._to_ring:
                self._to_ring.remove(namespace)
                with contextlib.suppress(StorageError):
                    await self._database.backend.ring(namespace)
        finally:
            del self._ringing[namespace]

    async def close(self) -> None:
        """A process that posts and exits has still rung."""
        for task in (listening := list(self._listening.values())):
            task.cancel()
        if tasks := [*listening, *self._ringing.values()]:
            await asyncio.wait(tasks, timeout=_RING_SECONDS)
