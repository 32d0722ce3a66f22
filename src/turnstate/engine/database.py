"""A backend as the core uses it: connected on first use, retried, and read through the cache.

Everything here runs on the engine's loop.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import partial
from typing import TypeVar
from weakref import WeakValueDictionary

from turnstate.backends.contract import Backend, Disconnected, Document, Load
from turnstate.engine.cache import Cache
from turnstate.engine.settings import Settings
from turnstate.errors import Unreachable
from turnstate.format import layout, versions
from turnstate.format.envelope import Envelope
from turnstate.format.meta import is_same_version
from turnstate.format.refresh import Refresh
from turnstate.format.view import View

T = TypeVar("T")

PATIENCE_SECONDS = 10.0
"""How long a call keeps trying a database that is away. A commit tries twice as long."""

_FIRST_CONTACT_SECONDS = 2.0  # a database that never answered is most often a wrong URL
_QUIET_READS = 64  # in a row that find the cache current, after which no change is expected
_SKEW_MICROSECONDS = 10_000_000


class Database:
    def __init__(self, backend: Backend, settings: Settings) -> None:
        self.backend, self.settings = backend, settings
        self.encrypts = settings.cipher is not None and settings.cipher.encrypts
        self.cache = Cache()
        self.confirmed: set[bytes] = set()
        """The namespaces for which this store is known to have the right key, or to need none."""
        self._merging: WeakValueDictionary[tuple[bytes, bytes], asyncio.Lock] = (
            WeakValueDictionary()
        )
        self._connected = self._has_warned = False
        self._connecting: asyncio.Task[None] | None = None
        self._gave_up: tuple[float, str] | None = None
        self._clock = self._quiet = 0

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

    def merge_lock(self, namespace: bytes, name: bytes) -> asyncio.Lock:
        """Those that write a document without holding it go one at a time within the process, or
        all but one would have to try again."""
        return self._merging.setdefault((namespace, name), asyncio.Lock())

    def fail_if_given_up(self, since: float) -> None:
        """Spares a queue of turns from each waiting out the same outage, one after another."""
        if self._gave_up is not None and self._gave_up[0] > since:
            raise Unreachable(self._gave_up[1])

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

    def envelope(self, namespace: bytes, name: bytes) -> Envelope:
        return Envelope(self.settings.cipher, namespace, name)

    def refresh(self, namespace: bytes, name: bytes, further: Collection[bytes] = ()) -> Refresh:
        cached = self.cache.get(namespace, name)
        envelope = cached.envelope if cached else self.envelope(namespace, name)
        return Refresh(envelope, cached, further, self._quiet < _QUIET_READS)

    async def refreshed(
        self,
        namespace: bytes,
        refreshes: Sequence[Refresh],
        documents: Sequence[Document | None] | None = None,
    ) -> list[View]:
        """Their views, all as of one moment. `documents` answer their first loads."""
        while True:
            if documents is None:
                documents = await self.read(namespace, list(map(Refresh.load, refreshes)))
            views = []
            for refresh, document in zip(refreshes, documents, strict=True):
                cached = refresh.cached
                if cached is not None and document is not None:
                    self._quiet = self._quiet + 1 if document.stamp == cached.stamp else 0
                if (view := refresh.take(document)) is not None:
                    views.append(view)
                    if view is not cached or refresh.lacking:
                        self.cache.put(namespace, view)
            if len(views) == len(refreshes):
                return views
            documents = None

    async def views(self, namespace: bytes, names: Sequence[bytes]) -> list[View]:
        """These documents as they are now."""
        return await self.refreshed(namespace, [self.refresh(namespace, name) for name in names])

    async def view(self, namespace: bytes, name: bytes, prefixes: Collection[bytes]) -> View:
        """A document as it is now, with these scopes."""
        further = [prefix for prefix in prefixes if prefix not in layout.EAGER]
        [view] = await self.refreshed(namespace, [self.refresh(namespace, name, further)])
        return view

    async def view_at(
        self, namespace: bytes, seen: View, version: int, further: Sequence[bytes] = ()
    ) -> View:
        """The conversation of which `seen` is a view, at `version`, with these further scopes."""
        [document] = await self.read(namespace, [versions.load_at(seen.name, version, further)])
        return versions.view_at(seen, document, version, further)

    async def extend(self, namespace: bytes, view: View, prefixes: Sequence[bytes]) -> bool:
        """Add further scopes to a view, unless its document has changed since."""
        spans = [layout.scope_span(prefix) for prefix in prefixes]
        [document] = await self.read(namespace, [Load(view.name, spans)])
        if document is None or not is_same_version(document.stamp, view.stamp):
            return False
        view.learn(document, prefixes)
        self.cache.reweigh(namespace, view)
        return True

    async def confirmed_by(self, namespace: bytes, look: Callable[[], Awaitable[bool]]) -> bool:
        """Whether `look` finds a commit. Either answer counts only once the server has confirmed
        it: a primary can show what its standby lacks, and a deposed one lacks what came later."""
        before, found = None, await look()
        while found != before:  # there may have been a failover in between
            await self.confirm(namespace)
            before, found = found, await look()
        return found

    async def confirm(self, namespace: bytes) -> None:
        await self.call(partial(self.backend.confirm, namespace))

    async def scrub(self) -> bool:
        if remain := bool(await self.call(self.backend.scrub)):
            level, self._has_warned = logging.INFO if self._has_warned else logging.WARNING, True
            logging.getLogger("turnstate").log(
                level,
                "Deleted bytes remain in the database's files for now, as beside a long reader or "
                "until Redis has rewritten its log. They are wiped then, or by a later sweep.",
            )
        return remain

    def times(self, after: int, like: Document | None = None) -> tuple[int, int | None]:
        """The time of a commit that follows one at `after`, and when it expires.

        Times rise although clocks differ a little, but a clock that was far off is not followed.
        An operator's store has no ttl, and must not make a conversation permanent: its commits
        take the ttl of the one that they are `like`.
        """
        now = latest = time.time_ns() // 1000
        for earlier in (self._clock, after):
            if latest <= earlier < now + _SKEW_MICROSECONDS:
                latest = earlier + 1
        self._clock = latest
        if (ttl := self.settings.ttl) is not None:
            return latest, latest + int(ttl * 1e6)
        if like is None or like.expires is None:
            return latest, None
        return latest, max(latest + like.expires - like.updated, like.expires)
