"""Runs a script on the primary that has its key: alone, in a cluster, or under Sentinels."""

import asyncio
from collections.abc import Callable
from typing import Any

from redis.asyncio.cluster import ClusterNode, NodesManager
from redis.crc import key_slot
from redis.exceptions import MovedError, NoScriptError, RedisClusterException, ResponseError

from turnstate.backends.contract import Disconnected
from turnstate.backends.redis import layout
from turnstate.backends.redis.client import Link, settings_for
from turnstate.backends.redis.node import Node, OnConnect
from turnstate.backends.redis.refusals import error_for
from turnstate.backends.redis.scripts import Script
from turnstate.backends.redis.sentinels import find_primary
from turnstate.backends.redis.url import Address, Target
from turnstate.errors import StorageError

_KEYS = [layout.FORMAT_KEY, layout.REWRITE_KEY, *layout.SHARDS]
_MOST_TRIES = 4


class Topology:
    """`RedisCluster` would follow ASK, and so run a script on half a namespace. We use its map."""

    def __init__(self, target: Target, on_connect: OnConnect, on_doubt: Callable[[], None]) -> None:
        self._target, self._on_connect, self._on_doubt = target, on_connect, on_doubt
        self._nodes: dict[Address, Node] = {}
        self._owners: dict[bytes, Node] = {}
        self._members: list[Address] = []
        """A cluster's nodes, to have someone to ask when the URL's is gone."""
        self._suspect: Node | None = None
        self._locating: asyncio.Task[None] | None = None

    @property
    def entry(self) -> Address:
        return self._owners[layout.FORMAT_KEY].address

    @property
    def logging_primaries(self) -> set[Address]:
        """Those that may have an append-only file."""
        return {node.address for node in self._owners.values() if node.admission.logs}

    @property
    def read_only(self) -> bool:
        return self._owners[layout.FORMAT_KEY].admission.read_only

    async def run(self, script: Script, key: bytes, argument: bytes | memoryview) -> Any:
        """It is sent again only where the server says that it did not start, and what to change."""
        verb, body = b"EVALSHA", script.sha
        for _ in range(_MOST_TRIES):
            if not self._owners or self._owners[key] is self._suspect:
                if self._locating is None or self._locating.done():
                    self._locating = asyncio.create_task(self._locate())
                await self._locating
            node = self._owners[key]
            try:
                reply = await node.send(
                    (verb, body, 1, key, argument), replicated=script.replicated
                )
            except Disconnected:
                self._doubt(node)
                raise
            if node.admission.clustered and not self._members:
                self._suspect = node
            if not isinstance(reply, ResponseError):
                return reply
            if isinstance(reply, NoScriptError):
                verb, body = b"EVAL", script.source
            elif isinstance(reply, MovedError):
                self._doubt(node)
            else:
                if reply.status_code in ("READONLY", "MASTERDOWN", "CLUSTERDOWN"):
                    self._doubt(node)
                    node.reconnect()
                break
        raise error_for(reply, self._target)

    async def owners(self) -> dict[bytes, Address]:
        """Who has each of our keys now. A cluster is asked again."""
        self._suspect = self._owners[layout.FORMAT_KEY]
        await self._locate()
        return {key: node.address for key, node in self._owners.items()}

    async def close(self) -> None:
        if self._locating:
            self._locating.cancel()
            await asyncio.gather(self._locating, return_exceptions=True)
        await asyncio.gather(*(node.close() for node in self._nodes.values()))

    def _doubt(self, node: Node) -> None:
        self._suspect = node
        self._on_doubt()

    async def _locate(self) -> None:
        if self._target.service:
            addresses = dict.fromkeys(_KEYS, await find_primary(self._target))
        elif self._suspect and (self._members or self._suspect.admission.clustered):
            addresses = await self._read_slots(self._suspect)
        else:
            addresses = dict.fromkeys(_KEYS, self._target.addresses[0])
        for key, address in addresses.items():
            if address not in self._nodes:
                self._nodes[address] = Node(self._target, address, key, self._on_connect)
            self._owners[key] = self._nodes[address]
            self._owners[key].key = key
        self._suspect = None

    async def _read_slots(self, suspect: Node) -> dict[bytes, Address]:
        settings: dict[str, Any] = settings_for(self._target) | {"connection_class": Link}
        first = not self._members
        known = [ClusterNode(*at, **settings) for at in {*self._target.addresses, *self._members}]
        cluster = NodesManager(known, False, settings, dynamic_startup_nodes=False)
        try:
            await cluster.initialize(last_failed_node_name=ClusterNode(*suspect.address).name)
        except (RedisClusterException, IndexError) as error:  # IndexError: it has no slots yet
            cause = error.__cause__ if isinstance(error.__cause__, Exception) else error
            failure: StorageError = error_for(cause, self._target)
        else:
            self._members = [(node.host, int(node.port)) for node in cluster.nodes_cache.values()]
            if first:  # Its connection was admitted with a key that it may not have.
                suspect.reconnect()
            owners = {key: cluster.slots_cache.get(key_slot(key), known)[0] for key in _KEYS}
            return {key: (node.host, int(node.port)) for key, node in owners.items()}
        finally:
            await asyncio.gather(*(node.disconnect() for node in known), return_exceptions=True)
        raise failure
