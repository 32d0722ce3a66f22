"""A backend as the core uses it: connected on first use, retried, and read through the cache.

Everything here runs on the engine's loop.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import TypeVar
from weakref import WeakValueDictionary

from turnstate.backends.contract import Backend, Disconnected, Document, Load
from turnstate.engine.settings import Settings
from turnstate.errors import StorageError
from turnstate.format import layout
from turnstate.format.envelope import Envelopes
from turnstate.format.view import Cache, View

T = TypeVar("T")

PATIENCE_SECONDS = 10.0
"""How long a call keeps trying a database that is away. A commit tries twice as long."""

_FIRST_CONTACT_SECONDS = 2.0  # a database that never answered is most often a wrong URL
_EAGER_SPANS = (layout.EAGER_SPAN,)


class Database:
    def __init__(self, backend: Backend, settings: Settings) -> None:
        self.backend, self.settings = backend, settings
        self.envelopes = Envelopes(settings.cipher)
        self.cache = Cache()
        self.confirmed: set[bytes] = set()
        """The namespaces for which this store is known to have the right key, or to need none."""
        self.merging: WeakValueDictionary[tuple[bytes, bytes], asyncio.Lock] = WeakValueDictionary()
        self._connected = False
        self._connecting: asyncio.Task[None] | None = None
        self._gave_up: tuple[float, str] | None = None
        self._clock = 0

    async def call(self, attempt: Callable[[], Awaitable[T]], *, patience: float = 1) -> T:
        """Make a backend call that is safe to repeat, until the database answers."""
        started, pause = time.monotonic(), 0.0
        while True:
            try:
                if not self._connected:
                    await self._connect()
                answer = await attempt()
            except Disconnected as error:
                allowed = PATIENCE_SECONDS * patience
                if not self._connected:
                    allowed = min(allowed, _FIRST_CONTACT_SECONDS)
                if time.monotonic() - started >= allowed:
                    self._gave_up = time.monotonic(), str(error)
                    raise
                await asyncio.sleep(pause)
                pause = min(pause * 2 + 0.01, 0.5)
            else:
                self._gave_up = None
                return answer

    def fail_if_given_up(self, since: float) -> None:
        """Spares a queue of turns from each waiting out the same outage, one after another."""
        if self._gave_up is not None and self._gave_up[0] > since:
            raise StorageError(self._gave_up[1])

    async def _connect(self) -> None:
        if self._connecting is None or self._connecting.done():
            self._connecting = asyncio.create_task(
                self.backend.connect(create=self.settings.create)
            )
        await self._connecting
        self._connected = True

    async def read(self, namespace: bytes, loads: Sequence[Load]) -> list[Document | None]:
        found = await self.call(lambda: self.backend.read(namespace, loads))
        return [None if each is None or layout.is_staged(each) else each for each in found]

    async def views(self, namespace: bytes, names: Sequence[bytes]) -> list[View]:
        """These documents as they are now, all as of one moment."""
        loading = Loading(self, namespace, names)
        return loading.views(await self.read(namespace, loading.loads()))

    async def view(self, namespace: bytes, name: bytes, prefixes: Collection[bytes]) -> View:
        """A document as it is now, with these scopes."""
        view = self.cache.get(namespace, name)
        further = [prefix for prefix in prefixes if prefix not in layout.EAGER]
        lacking = [prefix for prefix in further if not view.has(prefix)] if view else []
        if view and lacking:
            if await self.extend(namespace, view, lacking):
                return view
            view = None
        spans = [layout.EAGER_SPAN, *map(layout.scope_span, further)]
        [document] = await self.read(
            namespace, [Load(name, spans, (), view.stamp if view else b"")]
        )
        return self.adopt(namespace, name, document, view, further)

    async def extend(self, namespace: bytes, view: View, prefixes: Sequence[bytes]) -> bool:
        """Add further scopes to a view, unless its document has changed since."""
        spans = [layout.scope_span(prefix) for prefix in prefixes]
        [document] = await self.read(namespace, [Load(view.name, spans)])
        if document is None or document.stamp != view.stamp:
            return False
        view.learn(document, prefixes)
        self.reweigh(namespace, view)
        return True

    def reweigh(self, namespace: bytes, view: View) -> None:
        if self.cache.get(namespace, view.name) is view:
            self.cache.put(namespace, view)

    def adopt(
        self,
        namespace: bytes,
        name: bytes,
        document: Document | None,
        cached: View | None,
        further: Sequence[bytes] = (),
    ) -> View:
        if document is not None and cached is not None and document.stamp == cached.stamp:
            return cached
        envelope = self.envelopes.of(namespace, name)
        view = View(name, envelope) if document is None else View.of(document, envelope, further)
        self.cache.put(namespace, view)
        return view

    def now(self, after: int = 0) -> int:
        """The time in microseconds, but always later than the last, whatever the clock does."""
        self._clock = max(time.time_ns() // 1000, self._clock + 1)
        return max(self._clock, after + 1)


class Loading:
    """One read of some documents, which skips those whose cached view is still current."""

    __slots__ = ("_cached", "_database", "_keys", "_names", "_namespace")

    def __init__(
        self,
        database: Database,
        namespace: bytes,
        names: Sequence[bytes],
        keys: Sequence[bytes] = (),
    ) -> None:
        """`keys` are further cells to read from the first document."""
        self._database, self._namespace, self._names, self._keys = database, namespace, names, keys
        self._cached: list[View | None] = []

    def loads(self) -> list[Load]:
        loads, keys, self._cached = [], self._keys, []
        for name in self._names:
            self._cached.append(view := self._database.cache.get(self._namespace, name))
            loads.append(Load(name, _EAGER_SPANS, keys, view.stamp if view else b""))
            keys = ()
        return loads

    def views(self, documents: Sequence[Document | None]) -> list[View]:
        return [
            self._database.adopt(self._namespace, *found)
            for found in zip(self._names, documents, self._cached, strict=True)
        ]
