"""Has the servers rewrite their append-only files, which keep erased data until then."""

import asyncio
import logging
from enum import IntEnum
from typing import Any

import msgpack
from redis.exceptions import RedisError

from turnstate.backends.redis import layout, scripts
from turnstate.backends.redis.client import client_for
from turnstate.backends.redis.refusals import error_for
from turnstate.backends.redis.topology import Topology
from turnstate.backends.redis.url import Address, Target
from turnstate.errors import StorageError

LEAST_REST_SECONDS = 30
_REST = 20
"""After a rewrite, the servers are left alone for this many times as long as one takes."""

_log = logging.getLogger("turnstate")


class Debt(IntEnum):
    NONE = 0
    PRECAUTION = 1
    """Nothing was seen to go, but this may repeat an erasure that was killed before its rewrite."""
    ERASED = 2


class Rewrites:
    """The debt and the pace are kept in the store, so they hold for all its workers together."""

    def __init__(self, target: Target, topology: Topology) -> None:
        self._target, self._topology = target, topology
        self._warned: set[Address] = set()

    async def owe(self, debt: Debt) -> Debt:
        """Start a rewrite if one is owed and due. Returns the debt that there was, or is."""
        primaries = self._topology.logging_primaries
        if self._topology.read_only or not primaries:
            return Debt.NONE
        debt, start = await self._note(debt, None)
        if start:
            seconds: list[int | None] = [None]
            try:
                seconds = await asyncio.gather(*map(self._rewrite, primaries))
            finally:
                rest = _REST * max(each or 0 for each in seconds)
                await self._note(debt if None in seconds else Debt.NONE, rest)
        return Debt(debt)

    async def under_way(self) -> bool:
        for address in self._topology.logging_primaries:
            try:
                async with client_for(self._target, address) as server:
                    info = await server.info("persistence")
            except (RedisError, StorageError):
                continue
            if info.get("aof_rewrite_in_progress") or info.get("aof_rewrite_scheduled"):
                return True
        return False

    async def _note(self, debt: Debt, rest: int | None) -> Any:
        request = msgpack.packb([debt, LEAST_REST_SECONDS, rest])
        return await self._topology.run(scripts.REWRITE, layout.REWRITE_KEY, request)

    async def _rewrite(self, address: Address, offset: int | None = None) -> int | None:
        """How long one takes, or None if it is still owed. A replica must be at `offset`."""
        try:
            async with client_for(self._target, address) as server:
                info = await server.info()
                if not info.get("aof_enabled"):
                    return 0
                if info.get("aof_rewrite_in_progress") or info["master_repl_offset"] < (
                    offset or 0
                ):
                    return None  # That file might still get what was erased.
                await server.bgrewriteaof()
        except (RedisError, StorageError) as error:
            if address not in self._warned:
                self._warned.add(address)
                _log.warning(
                    "Erased data stays in the append-only file of %s:%s until BGREWRITEAOF. %s",
                    *address,
                    error_for(error, self._target),
                )
            return None if offset is None else 0  # A replica may be out of our reach for good.
        replicas = [(r["ip"], r["port"]) for r in info.values() if type(r) is dict and "ip" in r]
        others = [self._rewrite(each, info["master_repl_offset"]) for each in replicas]
        seconds = [info["aof_last_rewrite_time_sec"], *await asyncio.gather(*others)]
        return None if None in seconds else max([0, *filter(None, seconds)])
