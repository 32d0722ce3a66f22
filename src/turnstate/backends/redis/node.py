"""One server. Calls that arrive together are pipelined on a connection of redis-py's pool."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple

from redis.asyncio import Connection
from redis.exceptions import RedisError

from turnstate.backends.contract import Disconnected
from turnstate.backends.redis.admission import Admission, admit, count_replicas
from turnstate.backends.redis.client import Command, client_for, reply_from
from turnstate.backends.redis.refusals import error_for
from turnstate.backends.redis.url import Address, Target
from turnstate.errors import StorageError

OnConnect = Callable[[Connection], Awaitable[None]]

RECOUNT_SECONDS = 1
"""How often commits ask how many replicas there are."""

_CONNECTIONS = 4
_BATCH = 16
"""Few enough that the server works on one batch while we make the next."""
_SLICE = 2**20


class _Call(NamedTuple):
    command: Command
    replicated: bool
    reply: asyncio.Future[Any]


class Node:
    """redis-py's `Pipeline` would not say whether a failed call was sent, which a commit needs."""

    def __init__(self, target: Target, address: Address, key: bytes, on_connect: OnConnect) -> None:
        self.address = address
        self.key = key
        """One that this server has: a cluster runs a script nowhere else."""
        self.admission = Admission()
        self._target, self._on_connect = target, on_connect
        self._pool = client_for(target, address, redis_connect_func=self._admit).connection_pool
        self._queue: list[_Call] = []
        self._senders: set[asyncio.Task[Any] | None] = set()
        self._replicas, self._counted = 0, 0.0

    def send(self, command: Command, *, replicated: bool) -> asyncio.Future[Any]:
        """The reply may be a `ResponseError`. Any other failure is raised as a `StorageError`."""
        reply = asyncio.get_running_loop().create_future()
        self._queue.append(_Call(command, replicated and self._target.durable, reply))
        if len(self._queue) % _BATCH == 1 and len(self._senders) < _CONNECTIONS:
            self._senders.add(asyncio.create_task(self._drain()))
        return reply

    async def drop_idle(self) -> None:
        """After a failover, the same host name may lead to the new primary."""
        with suppress(RedisError):
            await self._pool.disconnect(inuse_connections=False)

    async def close(self) -> None:
        senders = [sender for sender in self._senders if sender and sender.cancel()]
        await asyncio.gather(*senders, return_exceptions=True)
        self._fail(self._queue, ConnectionError("The store was closed"), sent=False)
        with suppress(RedisError):
            await self._pool.aclose()

    async def _admit(self, connection: Connection) -> None:
        await connection.on_connect()
        self.admission = await admit(connection, self._target, self.key)
        # Only a commit may find that replicas have left, because it must then look for a failover.
        self._replicas = max(self._replicas, self.admission.replicas)
        await self._on_connect(connection)

    async def _drain(self) -> None:
        batch: list[_Call] = []
        try:
            while self._queue:
                connection = await self._pool.get_connection()  # type: ignore[no-untyped-call]
                try:
                    size = max(_BATCH, len(self._queue) // _CONNECTIONS)
                    batch, self._queue = self._queue[:size], self._queue[size:]
                    if batch:
                        await self._exchange(connection, batch)
                except BaseException:
                    await connection.disconnect(nowait=True)
                    raise
                finally:
                    await self._pool.release(connection)
        except Exception as error:
            await self.drop_idle()
            self._fail(batch, error, sent=True)
            self._fail(self._queue, error, sent=False)
        finally:
            self._fail(batch, ConnectionError("The store was closed"), sent=True)
            self._senders.discard(asyncio.current_task())

    async def _exchange(self, connection: Connection, batch: list[_Call]) -> None:
        commands, wanted, recount = [call.command for call in batch], 0, False
        if any(call.replicated for call in batch):
            if wanted := min(self._replicas, self.admission.quorum):
                commands.append(("WAIT", wanted, int(self._target.timeout * 250) + 1))
            if recount := time.monotonic() > self._counted + RECOUNT_SECONDS:
                commands.append(("INFO", "replication"))
        data = memoryview(b"".join(connection.pack_commands(commands)))
        for start in range(0, len(data), _SLICE):  # A big call that is going out is no silence.
            if not connection.is_connected:  # redis-py would send the rest on a new connection
                raise ConnectionError("It was closed")
            async with asyncio.timeout(self._target.timeout):
                await connection.send_packed_command([data[start : start + _SLICE]])  # type: ignore[list-item]
        held = []
        for call in batch:
            reply = await reply_from(connection)
            if wanted and call.replicated and not isinstance(reply, Exception):
                held.append((call.reply, reply))
            elif not call.reply.done():
                call.reply.set_result(reply)
        reached = await reply_from(connection) if wanted else 0
        enough = isinstance(reached, int) and reached >= wanted
        if recount:
            found = count_replicas(await reply_from(connection))
            self._replicas = max(found, wanted) if enough else found
            self._counted = time.monotonic()
        if not enough:
            self._counted = 0
        for future, reply in held:
            if not future.done():
                future.set_result(reply) if enough else future.set_exception(self._unreplicated())

    def _unreplicated(self) -> StorageError:
        return Disconnected(f"The replicas of {self._target.location} did not confirm a commit.")

    def _fail(self, calls: list[_Call], error: Exception, *, sent: bool) -> None:
        for call in calls:
            if not call.reply.done():
                call.reply.set_exception(error_for(error, self._target, sent=sent))
        calls.clear()
