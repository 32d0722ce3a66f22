"""`Cache`: the indexes that were searched last, up to a number of bytes."""

import asyncio
import os
import threading
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Generic, TypeVar
from weakref import WeakValueDictionary

from turnstate.engine.jobs import is_blocking, running_loop

T = TypeVar("T")

MOST_BYTES = 256 * 1024 * 1024

Key = tuple[bytes, str, str | None]
"""A namespace, a user, and a conversation or `None` for all of theirs."""


class Cache(Generic[T]):
    """The newest stays even if it alone is larger. Any thread may use it."""

    def __init__(self) -> None:
        self._entries: OrderedDict[Key, tuple[T, int]] = OrderedDict()
        self._lock = threading.Lock()
        self._updating: WeakValueDictionary[object, Any] = WeakValueDictionary()
        self.weight = 0

    @asynccontextmanager
    async def updating(self, namespace: bytes, user: str) -> AsyncIterator[None]:
        """One at a time, so that a user's searches do not each read and embed the same texts.

        Blocking callers wait only for one another: the loop of any other may be waiting for them.
        """
        loop = None if is_blocking() else running_loop()
        with self._lock:
            new = threading.Lock() if loop is None else asyncio.Lock()
            lock = self._updating.setdefault((os.getpid(), loop, namespace, user), new)
        if loop is None:
            with lock:
                yield
        else:
            async with lock:
                yield

    def get(self, key: Key) -> T | None:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: Key, value: T, weight: int) -> None:
        with self._lock:
            self.weight += weight - self._entries.pop(key, (value, 0))[1]
            self._entries[key] = value, weight
            while self.weight > MOST_BYTES and len(self._entries) > 1:
                self.weight -= self._entries.popitem(last=False)[1][1]

    def drop(self, *start: bytes | str) -> None:
        """Those of a namespace, or of a user in it."""
        with self._lock:
            for key in [key for key in self._entries if key[: len(start)] == start]:
                self.weight -= self._entries.pop(key)[1]
