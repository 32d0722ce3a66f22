"""What a backend is: leases, and documents of ordered cells, all as opaque bytes.

A *document* has a name within a namespace, a header, a set of *tags*, and *cells*: a map from
bytes to bytes, ordered bytewise by key. A *lease* is on a name, whether or not that document
exists. Namespaces, names and tags are 1 to 1,100 arbitrary bytes, cell keys 1 to 2,200, and a
value can be empty or a little over 64 MiB. Times are microseconds since 1970.

A document is *expired* when its `expires` has passed by the database's clock and no live lease is
on its name. An expired document is absent for every reader, but keeps its stamp until `begin` or
`sweep` deletes it. Leases go by the database's clock too.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from enum import Enum
from typing import NamedTuple

from turnstate.errors import StorageError

FORMAT = 1
"""The number of a backend's first schema. It refuses, untouched, one newer than its own."""

Password = Callable[[], Awaitable[str]]
"""Gives the password for a new connection, where that expires."""

RESERVATION_SECONDS = 0.25
"""How long a waiter's place is kept. Waiters ask again well within it."""

POLL_SECONDS = 0.1
"""How often idle workers look for work where they can hear no bell."""

DEAD_LEASE_SECONDS = 86_400
"""How long after it lapsed a lease that nobody took over may be swept away."""


class Disconnected(StorageError):
    """The database did not answer. The store tries again; any other `StorageError` is final.

    Pass `maybe_applied=False` if the request surely never left. Never repeat a commit in the
    backend: the store finds out what became of it.
    """

    def __init__(self, message: str, *, maybe_applied: bool = True) -> None:
        super().__init__(message)
        self.maybe_applied = maybe_applied


class Lease(NamedTuple):
    """One holder's claim on some names. `token` is random, and never used for another claim."""

    namespace: bytes
    names: Sequence[bytes]
    token: bytes
    seconds: float


class Span(NamedTuple):
    """The cells with `low <= key < high`; with a `limit`, only that many of the lowest."""

    low: bytes
    high: bytes
    limit: int | None = None


class Load(NamedTuple):
    """What to read of one document."""

    name: bytes
    spans: Sequence[Span] = ()
    keys: Sequence[bytes] = ()
    known: bytes = b""
    """A stamp that the caller has cached. If it is current, `spans` are skipped; `keys` are not."""


class Document(NamedTuple):
    """A document's header, and the cells that were asked for, in any order."""

    name: bytes
    stamp: bytes
    head: bytes
    updated: int
    expires: int | None
    cells: Mapping[bytes, bytes]


class Write(NamedTuple):
    """A change to one document, which replaces its header. No key is both put and removed."""

    name: bytes
    expect: bytes
    """The stamp that the stored document, expired or not, must have; empty if there is none."""
    stamp: bytes
    """The new stamp. Empty deletes the document with its cells and tags."""
    head: bytes = b""
    updated: int = 0
    """The document's place in `recent`: below 2**53, and not always a time. Zero keeps it out."""
    expires: int | None = None
    put: Mapping[bytes, bytes] = {}
    remove: Sequence[bytes] = ()
    tag: Sequence[bytes] = ()
    untag: Sequence[bytes] = ()


class Busy(NamedTuple):
    """The names that stood in the way of a `begin`."""

    names: Sequence[bytes]


class Outcome(Enum):
    DONE = "done"
    LEASE_LOST = "lease lost"
    STALE = "stale"


class Backend(ABC):
    """Moves bytes. Each call is atomic, and sees every call that returned before it began.

    A backend is made from its URL without any I/O. All calls then come from one event loop, on a
    thread of the store's own, many at once. They are not cancelled before `close`, so each must
    end in bounded time by itself. A child process makes a new backend and never touches its
    parent's. Driver errors leave as `StorageError`, without the password.
    """

    location: str
    """Says which database this is, in errors and to tell stores apart. It holds no password."""

    sweep_pause: float = 1
    """The fewest seconds between a store's own sweeps, however short its `ttl`."""

    scrubs_in_case: bool = True
    """Whether those sweeps call `scrub` even when nothing was due. Unset it if that is costly."""

    @abstractmethod
    async def connect(self, *, create: bool) -> None:
        """Check the format, and create or migrate the schema under a lock.

        Called before any other I/O, and again if it failed. Without `create`, a place that has no
        store is left as it is and raises `StoreNotFound`.
        """

    @abstractmethod
    async def begin(
        self, lease: Lease, loads: Sequence[Load], *, waited: float = 0, insist: bool = False
    ) -> list[Document | None] | Busy:
        """Take the lease on all its names or none, and then `read`. It need not reach the disk.

        `turnstate.backends.leases.claim` is the rule for who gets a name, and what `waited` and
        `insist` mean. Beginning again with the same token succeeds. A document that was expired
        is deleted as its name is taken.
        """

    @abstractmethod
    async def renew(self, leases: Sequence[Lease]) -> None:
        """Extend each name that still carries its lease's token, even if that has lapsed."""

    @abstractmethod
    async def release(self, lease: Lease) -> None:
        """Give up the names and reservations that carry this token. It need not reach the disk."""

    @abstractmethod
    async def commit(self, lease: Lease, writes: Sequence[Write], *, release: bool) -> Outcome:
        """Apply all the writes durably, and release if asked; or change nothing at all.

        `LEASE_LOST` unless every name of the lease, which may have none, still carries its token,
        lapsed or not. Otherwise `STALE` unless every `expect` holds. A write can be to a name
        outside the lease; no name is written twice.
        """

    @abstractmethod
    async def read(self, namespace: bytes, loads: Sequence[Load]) -> list[Document | None]:
        """One answer for each load, all as of one moment. It never waits for a lease."""

    @abstractmethod
    async def recent(
        self, namespace: bytes, *, tag: bytes | None, before: tuple[int, bytes] | None, limit: int
    ) -> list[Document]:
        """Headers by `(updated, name)`, highest first, below `before`. Fewer only at the end."""

    @abstractmethod
    async def scan(
        self, namespace: bytes, *, tag: bytes | None, after: bytes, limit: int
    ) -> list[Document]:
        """Headers by name, lowest first, above `after`. Fewer than `limit` only at the end."""

    @abstractmethod
    async def sweep(self, limit: int) -> int:
        """Delete up to `limit` expired documents, of any namespace, and say how many.

        A lapsed lease on a deleted document's name goes with it, as do long-dead leases.
        """

    @abstractmethod
    async def close(self) -> None:
        """Close every connection. Also called when `connect` failed or never ran."""

    async def watch(self, namespace: bytes, names: Sequence[bytes], seconds: float) -> None:
        """Pause a waiter. A backend that can tell when one of `names` is released ends early."""
        await asyncio.sleep(seconds)

    async def namespaces(self) -> Collection[bytes] | None:
        """Each namespace that has a document, in any order; `None` if the backend cannot tell.

        It may name some that have none. It need not be atomic. Only `store.namespaces()`
        needs it, and raises without it.
        """
        return None

    async def ring(self, namespace: bytes) -> None:  # noqa: B027 (optional)
        """End the `listen` of other backends on this namespace. It need not be reliable."""

    async def listen(self, namespace: bytes, seconds: float) -> bool:
        """Pause idle workers for up to `seconds`, and say whether they should look for work.

        They should if another backend has rung since the last call ended, or may have, as
        before the first call or during a reconnection. Unlike the others it can be cancelled.
        `turnstate.backends.rings` keeps the rings that come between two calls.
        """
        await asyncio.sleep(min(seconds, POLL_SECONDS))
        return True

    async def confirm(self, namespace: bytes) -> None:  # noqa: B027 (optional)
        """Wait until all that was read so far is as durable as a commit would be.

        For a server that shows a commit before it may answer it, as while a standby is away.
        Called before a commit that was only seen counts as done. It may raise `Disconnected`.
        """

    async def scrub(self) -> bool | None:  # noqa: B027 (optional)
        """Remove deleted bytes from the backend's own files. Called after whatever forgets.

        True if some remain for now, as beside a long reader. The backend then removes them later.
        """
