"""The backend contract, as calls to the routines in `sql/`."""

import asyncio
import time
from collections.abc import Iterable, Sequence
from functools import cache
from hashlib import blake2b
from typing import Any

from turnstate.backends.contract import (
    Backend,
    Busy,
    Disconnected,
    Document,
    Lease,
    Load,
    Outcome,
    Password,
    Write,
)
from turnstate.backends.postgres import arrays
from turnstate.backends.postgres.address import Address
from turnstate.backends.postgres.arrays import Begin, Commit, Locks, Read
from turnstate.backends.postgres.batching import MOST_LOCKS, Batcher
from turnstate.backends.postgres.pool import Pool
from turnstate.backends.postgres.schema import Schema
from turnstate.backends.postgres.wakeups import Wakeups
from turnstate.errors import StorageError, Unreachable

LARGEST_COMMIT = 1_000_000_000
"""The server hangs up on a message of 1 GiB."""

_BIGGEST = 2**63 - 1
_RETRY_SECONDS = 0.1


class PostgresBackend(Backend):
    def __init__(self, url: str, password: Password | None = None) -> None:
        self._address = Address(url)
        self.location = self._address.location
        self._pool = Pool(self._address, password)
        self._wakeups = Wakeups(self._pool)
        self._read_from: int | None = None
        # With two batches away, the server works on one while we work on the other.
        self._begins = Batcher(self._send_begins, width=2)
        self._commits = Batcher(self._send_commits, width=2)
        self._reads = Batcher(self._send_reads, width=2)
        self._releases = Batcher(self._send_releases, width=1)
        self._confirmations = Batcher(self._send_confirmations, width=1)

    async def connect(self, *, create: bool) -> None:
        await self._pool.use(lambda link: Schema(link, self._address).prepare(create=create))

    async def close(self) -> None:
        batchers = self._begins, self._commits, self._reads, self._releases, self._confirmations
        for batcher in batchers:
            await batcher.close(self._pool.closed_error())
        await self._wakeups.close()
        self._pool.close()
        await asyncio.sleep(0)  # sockets close in the loop's next round

    async def begin(
        self, lease: Lease, loads: Sequence[Load], *, waited: float = 0, insist: bool = False
    ) -> list[Document | None] | Busy:
        locks = _locks(lease.namespace, lease.names)
        self._wakeups.asking(locks.values())
        return await self._begins.submit(Begin(lease, locks, loads, waited, insist), locks.values())

    async def renew(self, leases: Sequence[Lease]) -> None:
        rows = [
            (lock, namespace, name, token, seconds)
            for namespace, names, token, seconds in leases
            for name, lock in _locks(namespace, names).items()
        ]
        for start in range(0, len(rows), MOST_LOCKS):
            locks, *rest = arrays.columns(rows[start : start + MOST_LOCKS], 5)
            await self._call("renew_leases", [sorted(locks), *rest])

    async def release(self, lease: Lease) -> None:
        locks = _locks(lease.namespace, lease.names)
        await self._releases.submit((lease, locks), locks.values())

    async def commit(self, lease: Lease, writes: Sequence[Write], *, release: bool) -> Outcome:
        size = 0
        for write in writes:
            size += len(write.head) + sum(map(len, write.put.values())) + sum(map(len, write.put))
            size += sum(map(len, write.remove)) + 16 * (len(write.put) + len(write.remove))
        if size > LARGEST_COMMIT:
            raise StorageError(
                f"This commit has {size:,} bytes, and PostgreSQL takes {LARGEST_COMMIT:,} at most."
            )
        locks = _locks(lease.namespace, [*lease.names, *[write.name for write in writes]])
        call = Commit(lease, locks, writes, release)
        return await self._commits.submit(call, locks.values(), size)

    async def read(self, namespace: bytes, loads: Sequence[Load]) -> list[Document | None]:
        return await self._reads.submit(Read(namespace, loads), ())

    async def recent(
        self, namespace: bytes, *, tag: bytes | None, before: tuple[int, bytes] | None, limit: int
    ) -> list[Document]:
        above_all = (_BIGGEST, b"\xff" * 1101)
        return await self._list("list_recent", namespace, tag, *(before or above_all), limit)

    async def scan(
        self, namespace: bytes, *, tag: bytes | None, after: bytes, limit: int
    ) -> list[Document]:
        return await self._list("list_by_name", namespace, tag, after, limit)

    async def namespaces(self) -> list[bytes]:
        # One seek for each, where DISTINCT would read the whole index.
        first = f'select namespace from "{self._address.schema}".documents'
        query = f"""with recursive found(space) as (
            ({first} order by 1 limit 1) union all
            select ({first} where namespace > space order by 1 limit 1)
            from found where space is not null
        ) select space from found where space is not null"""
        return [space for (space,) in await self._pool.fetch(query, [])]

    async def sweep(self, limit: int) -> int:
        total = 0
        while most := min(limit - total, MOST_LOCKS):
            ((swept, seen),) = await self._call("sweep", [most], outputs=2)
            total += swept
            if seen < most:
                break
        return total

    async def watch(self, namespace: bytes, names: Sequence[bytes], seconds: float) -> None:
        await self._wakeups.watch(list(_locks(namespace, names).values()), seconds)

    async def ring(self, namespace: bytes) -> None:
        await self._wakeups.ring(self._bell(namespace))

    async def listen(self, namespace: bytes, seconds: float) -> bool:
        return await self._wakeups.listen(self._bell(namespace), seconds)

    def _bell(self, namespace: bytes) -> str:
        """All stores in a database share the channel."""
        whose = b"%b:%b" % (self._address.schema.encode(), namespace)
        return f"ring:{blake2b(whose, digest_size=8).hexdigest()}"

    async def confirm(self, namespace: bytes) -> None:
        # Only the server that was read can confirm. A new call would not know which that was,
        # so this one tries again by itself, and its failure is final.
        read_from, deadline = self._read_from, time.monotonic() + self._address.command_timeout
        while True:
            try:
                server = await self._confirmations.submit(None, ())
            except Disconnected as error:
                if time.monotonic() > deadline:
                    raise Unreachable(f"{error} Its standby may lack what was read.") from None
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                break
        if read_from not in (server, None):
            raise Unreachable(
                f"PostgreSQL at {self.location} restarted or failed over, and may have lost what "
                "was read. Try again."
            )

    async def _send_begins(
        self, calls: Sequence[Begin], size: int
    ) -> list[list[Document | None] | Busy]:
        claims = arrays.claim_columns(calls)
        loads = arrays.load_columns((call.lease.namespace, call.loads) for call in calls)
        arguments = [sorted(claims[1]), *claims, *loads]
        ((self._read_from, busy, *found),) = await self._call("begin_batch", arguments, outputs=7)
        answers: list[list[Document | None] | Busy] = []
        answers += arrays.documents(calls, zip(*found, strict=True) if found[0] else ())
        refused: dict[int, list[bytes]] = {}
        for entry in busy or ():
            refused.setdefault(claims[0][entry - 1], []).append(claims[3][entry - 1])
        for number, names in refused.items():
            answers[number] = Busy(names)
        return answers

    async def _send_commits(self, calls: Sequence[Commit], size: int) -> list[Outcome]:
        entries, changes = arrays.commit_columns(calls)
        arguments = [sorted(entries[1]), *entries, *changes]
        ((lost, stale),) = await self._call("commit_batch", arguments, outputs=2, size=size)
        outcomes = [Outcome.DONE] * len(calls)
        for number in stale or ():
            outcomes[number] = Outcome.STALE
        for number in lost or ():
            outcomes[number] = Outcome.LEASE_LOST
        return outcomes

    async def _send_reads(self, calls: Sequence[Read], size: int) -> list[list[Document | None]]:
        first, *rows = await self._select("read_documents", arrays.load_columns(calls)[1:])
        self._read_from = first["updated"]
        return arrays.documents(calls, rows)

    async def _send_confirmations(self, calls: Sequence[None], size: int) -> list[int]:
        ((server,),) = await self._call("confirm", [], outputs=1)
        return [server] * len(calls)

    async def _send_releases(self, calls: Sequence[tuple[Lease, Locks]], size: int) -> list[None]:
        rows = [
            (lock, lease.namespace, name, lease.token)
            for lease, locks in calls
            for name, lock in locks.items()
        ]
        locks, *rest = arrays.columns(rows, 4)
        await self._call("release_leases", [sorted(locks), *rest])
        return [None] * len(calls)

    async def _list(
        self, function: str, namespace: bytes, tag: bytes | None, *page: int | bytes
    ) -> list[Document]:
        digest = None if tag is None else arrays.tag_digest(namespace, tag)
        rows = await self._select(function, [namespace, digest, *page])
        return [Document._make((*row, {})) for row in rows]

    async def _call(
        self, procedure: str, arguments: Sequence[Any], *, outputs: int = 0, size: int = 0
    ) -> list[Any]:
        query = f'call "{self._address.schema}".{procedure}({_slots(len(arguments), outputs)})'
        return await self._pool.fetch(query, arguments, size)

    async def _select(self, function: str, arguments: Sequence[Any]) -> list[Any]:
        query = f'select * from "{self._address.schema}".{function}({_slots(len(arguments), 0)})'
        return await self._pool.fetch(query, arguments)


def _locks(namespace: bytes, names: Iterable[bytes]) -> Locks:
    """Two names with one lock would only take turns. This hash is part of the format."""
    prefix = b"%d:%b" % (len(namespace), namespace)
    return {
        name: int.from_bytes(blake2b(prefix + name, digest_size=8).digest(), signed=True)
        for name in names
    }


@cache
def _slots(inputs: int, outputs: int) -> str:
    return ", ".join([f"${number + 1}" for number in range(inputs)] + ["null"] * outputs)
