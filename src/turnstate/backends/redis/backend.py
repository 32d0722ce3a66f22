"""The backend's calls. Each is one Lua script, with all its input in one MessagePack argument."""

import asyncio
from collections.abc import Awaitable, Sequence
from contextlib import nullcontext
from typing import Any

import msgpack
from redis.asyncio import Connection

from turnstate.backends.contract import (
    DEAD_LEASE_SECONDS,
    RESERVATION_SECONDS,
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
from turnstate.backends.migrations import migrate, steps_after
from turnstate.backends.redis import layout, scripts
from turnstate.backends.redis.client import ask
from turnstate.backends.redis.layout import locate, pack_write, unpack_answer, unpack_document
from turnstate.backends.redis.rewrites import Debt, Rewrites
from turnstate.backends.redis.topology import Topology
from turnstate.backends.redis.url import parse
from turnstate.backends.redis.wakeups import BELL, Wakeups
from turnstate.errors import CorruptRecord, StorageError, StoreNotFound

LARGEST_CALL = 512 * 2**20
"""The server's default proto-max-bulk-len. Past it, the server would drop the connection."""

STEPS = (scripts.FORMAT, scripts.FORMAT)
"""Each is run with its number. Format 2 has the same keys as 1, and newer records in them."""

_OUTCOMES = (Outcome.DONE, Outcome.LEASE_LOST, Outcome.STALE)
_SWEPT_AT_ONCE = 100


class RedisBackend(Backend):
    sweep_pause = 60  # a sweep is a call to each of the 256 shards, even when nothing is due
    scrubs_in_case = False

    def __init__(self, url: str, password: Password | None = None) -> None:
        self._target = parse(url, password)
        self.location = self._target.location
        self._wakeups = Wakeups(self._target)
        self._topology = Topology(self._target, self._on_connect, self._wakeups.restart)
        self._packer = _new_packer()
        self._rewrites = Rewrites(self._target, self._topology)
        self._debt = Debt.NONE
        """What the next `scrub` is for."""
        self._in_use = self._met_expired = False

    async def connect(self, *, create: bool) -> None:
        found = await self._format()
        if not found and not create:
            raise StoreNotFound(f"There is no store at {self.location}.")
        # A user who may only read can do that in either format.
        if not (found and self._topology.read_only):
            # Each step is one script that only ever raises the number, so it needs no lock.
            what = f"The store at {self.location}"
            await migrate(what, STEPS, number=self._format, lock=nullcontext, apply=self._step)
        self._in_use = True

    async def _format(self) -> int:
        try:
            found = await self._topology.run(scripts.FORMAT, layout.FORMAT_KEY, b"0")
        except CorruptRecord:
            found = b""
        return self._checked(found)

    async def _step(self, number: int, script: scripts.Script) -> None:
        await self._topology.run(script, layout.FORMAT_KEY, b"%d" % number)

    async def _on_connect(self, connection: Connection) -> None:
        if self._in_use:
            # The server may have come back empty, or a newer version may have been there since.
            check = ("EVAL", scripts.FORMAT.source, 1, layout.FORMAT_KEY, len(STEPS))
            [found] = await ask(connection, check)
            if isinstance(found, bytes):
                self._checked(found)

    def _checked(self, found: bytes) -> int:
        if not found.isdigit():
            raise StorageError(
                f"The key turnstate:format in {self.location} belongs to another program. "
                "Use another database number."
            )
        steps_after(f"The store at {self.location}", int(found), STEPS)
        return int(found)

    async def close(self) -> None:
        await self._topology.close()
        await self._wakeups.close()

    async def begin(
        self, lease: Lease, loads: Sequence[Load], *, waited: float = 0, insist: bool = False
    ) -> list[Document | None] | Busy:
        shard, space = locate(lease.namespace)
        asked_at, self._debt = self._wakeups.heard, self._debt or Debt.PRECAUTION
        claim = (lease.names, lease.token, lease.seconds, waited, insist, RESERVATION_SECONDS)
        granted, answers = await self._run(
            scripts.BEGIN, shard, self._wakeups.channel, space, *claim, loads
        )
        if granted:
            self._met_expired |= granted == 2
            return list(map(unpack_answer, loads, answers))
        self._wakeups.refused([space + name for name in answers], asked_at)
        return Busy(answers)

    async def renew(self, leases: Sequence[Lease]) -> None:
        by_shard: dict[bytes, list[object]] = {}
        for namespace, names, token, seconds in leases:
            shard, space = locate(namespace)
            by_shard.setdefault(shard, []).append((space, names, token, seconds))
        runs = [self._run(scripts.RENEW, shard, held) for shard, held in by_shard.items()]
        _raise_first(await asyncio.gather(*runs, return_exceptions=True))

    async def release(self, lease: Lease) -> None:
        shard, space = locate(lease.namespace)
        channel = self._wakeups.channel
        await self._run(scripts.RELEASE, shard, channel, space, lease.names, lease.token)

    async def commit(self, lease: Lease, writes: Sequence[Write], *, release: bool) -> Outcome:
        shard, space = locate(lease.namespace)
        script = scripts.COMMIT if any(write.put for write in writes) else scripts.SHRINK
        packed = list(map(pack_write, writes))
        removes = any(w.expect and (w.remove or w.untag or not w.stamp) for w in writes)
        claim = (self._wakeups.channel, space, lease.names, lease.token, release)
        try:
            outcome: int = await self._run(script, shard, *claim, packed)
        finally:  # Not before: another call's scrub would take it, and rewrite too early.
            self._debt = Debt.ERASED if removes else self._debt or Debt.PRECAUTION
        return _OUTCOMES[outcome]

    async def read(self, namespace: bytes, loads: Sequence[Load]) -> list[Document | None]:
        shard, space = locate(namespace)
        return list(map(unpack_answer, loads, await self._run(scripts.READ, shard, space, loads)))

    async def recent(
        self, namespace: bytes, *, tag: bytes | None, before: tuple[int, bytes] | None, limit: int
    ) -> list[Document]:
        found = await self._list(namespace, b"recent", tag, layout.recent_bound(before), limit)
        by_place = {(document.updated, document.name): document for document in found}
        places = [place for place in by_place if before is None or place < before]
        return [by_place[place] for place in sorted(places, reverse=True)[:limit]]

    async def scan(
        self, namespace: bytes, *, tag: bytes | None, after: bytes, limit: int
    ) -> list[Document]:
        return await self._list(namespace, b"names", tag, b"(" + after, limit)

    async def namespaces(self) -> set[bytes]:
        found: set[bytes] = set()
        walked = None
        while walked != (owners := await self._topology.owners()):  # or a slot moved meanwhile
            for key in {address: key for key, address in owners.items()}.values():
                cursor = None
                while cursor != b"0":
                    cursor, some = await self._topology.run(scripts.SPACES, key, cursor or b"0")
                    found.update(some)
            walked = owners
        return found

    async def sweep(self, limit: int) -> int:
        def sweep_shard(shard: bytes, most: int) -> Awaitable[Any]:
            return self._run(scripts.SWEEP, shard, most, DEAD_LEASE_SECONDS)

        looks = [sweep_shard(shard, 0) for shard in layout.SHARDS]
        reports = await asyncio.gather(*looks, return_exceptions=True)
        total = 0
        for shard, report in zip(layout.SHARDS, reports, strict=True):
            more = isinstance(report, list) and report[1]
            while more and total < limit:
                swept, more = await sweep_shard(shard, min(limit - total, _SWEPT_AT_ONCE))
                total, self._debt = total + swept, Debt.ERASED
        if not total:  # A node that is away does not keep the others from being swept.
            _raise_first(reports)
            met, self._met_expired = self._met_expired, False
            await self._rewrites.owe(Debt.ERASED if met else Debt.NONE)
        return total

    async def watch(self, namespace: bytes, names: Sequence[bytes], seconds: float) -> None:
        _, space = locate(namespace)
        await self._wakeups.wait([space + name for name in names], seconds, self._topology.entry)

    async def ring(self, namespace: bytes) -> None:
        shard, space = locate(namespace)
        await self._run(scripts.RING, shard, self._wakeups.channel, BELL + space)

    async def listen(self, namespace: bytes, seconds: float) -> bool:
        _, space = locate(namespace)
        return await self._wakeups.listen(BELL + space, seconds, self._topology.entry)

    async def confirm(self, namespace: bytes) -> None:
        if self._target.durable:
            await self._run(scripts.CONFIRM, locate(namespace)[0])

    async def scrub(self) -> bool:
        debt, self._debt = self._debt, Debt.NONE
        try:
            under_way = debt is not Debt.ERASED and await self._rewrites.under_way()
            return await self._rewrites.owe(debt) is Debt.ERASED or under_way
        except BaseException:
            self._debt = max(self._debt, debt)
            raise

    async def _list(
        self, namespace: bytes, index: bytes, tag: bytes | None, bound: bytes, limit: int
    ) -> list[Document]:
        shard, space = locate(namespace)
        found: list[Document] = []
        while bound:
            page, crowded, bound = await self._run(
                scripts.LIST, shard, space, index, tag or b"", bound, limit - len(found)
            )
            found += [unpack_document(name, header, {}) for name, header in page + crowded]
        return found

    def _run(self, script: scripts.Script, shard: bytes, *values: object) -> Awaitable[Any]:
        argument: bytes | memoryview = self._packer.pack(values)
        if len(argument) > 2**20:
            self._packer = _new_packer()  # A packer never gives memory back.
            if len(argument) > LARGEST_CALL:
                raise StorageError(
                    f"Redis takes at most {LARGEST_CALL >> 20} MiB in one commit, and this one has "
                    f"{len(argument) >> 20} MiB. Nothing was written."
                )
            argument = memoryview(argument)  # which redis-py sends without copying
        return self._topology.run(script, shard, argument)


def _new_packer() -> msgpack.Packer:
    # The server's MessagePack has no type for bytes, and takes its strings as bytes.
    return msgpack.Packer(use_bin_type=False, default=list)


def _raise_first(results: Sequence[object]) -> None:
    errors = [result for result in results if isinstance(result, BaseException)]
    if errors:
        if isinstance(errors[0], Disconnected) and len(results) > 1:
            raise Disconnected(str(errors[0]))  # The other shards may have done their part.
        raise errors[0]
