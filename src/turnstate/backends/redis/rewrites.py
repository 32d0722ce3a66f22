"""Has the servers rewrite their append-only files, which keep erased data until then."""

import asyncio
import logging

import msgpack
from redis.exceptions import RedisError

from turnstate.backends.redis import layout, scripts
from turnstate.backends.redis.client import client_for
from turnstate.backends.redis.refusals import error_for
from turnstate.backends.redis.topology import Topology
from turnstate.backends.redis.url import Address, Target

_REST = 20
"""After a rewrite, the servers are left alone for this many times as long as one takes."""

_log = logging.getLogger("turnstate")


async def rewrite_files(target: Target, topology: Topology, *, erased: bool) -> None:
    """Start a rewrite if one is owed and allowed. The store keeps the debt for any sweep."""

    async def note(*, owed: bool, rest: float | None) -> bool:
        return bool(
            await topology.run(scripts.REWRITE, layout.REWRITE_KEY, msgpack.packb([owed, rest]))
        )

    async def rewrite(address: Address, *, primary: bool) -> None:
        try:
            async with client_for(target, address) as server:
                info = await server.info()
                if not info.get("aof_enabled"):
                    return
                durations.append(info["aof_last_rewrite_time_sec"])
                replicas = [
                    each for each in info.values() if isinstance(each, dict) and "ip" in each
                ]
                await asyncio.gather(
                    *(rewrite((r["ip"], r["port"]), primary=False) for r in replicas if primary)
                )
                await server.bgrewriteaof()
        except RedisError as error:
            if "already in progress" in str(error):  # That one may have begun before the erasure.
                await note(owed=True, rest=0)
            else:
                _log.warning(
                    "Erased data stays in the append-only file of %s:%s until BGREWRITEAOF. %s",
                    *address,
                    error_for(error, target),
                )

    durations = [0]
    if not topology.read_only and await note(owed=erased, rest=None):
        try:
            await asyncio.gather(
                *(rewrite(each, primary=True) for each in topology.logging_primaries)
            )
        except BaseException:
            await note(owed=True, rest=0)
            raise
        await note(owed=False, rest=_REST * max(durations))
