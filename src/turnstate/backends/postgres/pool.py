"""A few connections to the primary, on which every call ends in bounded time.

asyncpg's own pool forgets prepared statements at each release. Behind a pooler, where the driver's
cache must be off, that would make every call two round trips.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

import asyncpg

from turnstate.backends.contract import Disconnected, Password
from turnstate.backends.postgres.address import Address, Host
from turnstate.backends.postgres.failures import translate
from turnstate.backends.postgres.link import Link
from turnstate.errors import StorageError

T = TypeVar("T")

IDLE_SECONDS = 120
"""A connection that was idle for longer is replaced: a firewall may have dropped it silently."""

_BYTES_A_SECOND = 1_000_000


class Pool:
    def __init__(self, address: Address, password: Password | None) -> None:
        self._address = address
        self._password = password
        self._hosts = list(address.hosts)  # in the order in which to try them
        self._room = asyncio.Semaphore(address.pool_size)
        self._idle: list[Link] = []
        self._open: dict[Link, Host] = {}
        self._closed = False

    async def fetch(self, query: str, arguments: Sequence[Any], size: int = 0) -> list[Any]:
        """Run one statement. One that sends many bytes, by `size`, is given more time."""
        return await self.use(lambda link: link.fetch(query, arguments), size)

    async def use(self, work: Callable[[Link], Awaitable[T]], size: int = 0) -> T:
        loop = asyncio.get_running_loop()
        link = await self._acquire(loop)
        link.sent, host = False, self._open[link]
        # The driver's own timeout goes on to wait for the server to confirm a cancellation.
        seconds = self._address.command_timeout + size / _BYTES_A_SECOND
        timer = loop.call_later(seconds, link.connection.terminate)
        try:
            result = await work(link)
        except BaseException as error:
            lost = link.connection.is_closed()
            self.discard(link)
            if isinstance(error, StorageError) or not isinstance(error, Exception):
                raise
            cause = TimeoutError() if lost and loop.time() >= timer.when() - 0.02 else error
            failure = translate(cause, self._address.location, sent=link.sent, lost=lost)
            if isinstance(cause, TimeoutError | asyncpg.ReadOnlySQLTransactionError):
                self._try_last(host)
        else:
            link.last_used = loop.time()
            self._idle.append(link)
            return result
        finally:
            timer.cancel()
            self._room.release()
        if isinstance(failure, Disconnected):
            # The others have most likely gone the same way, and each would cost a try to find out.
            while self._idle:
                self.discard(self._idle.pop())
        raise failure  # out here, so that the driver's error and its details are not chained to it

    async def connect(self) -> Link:
        """A new connection, for the caller alone. It is closed with the pool, or by `discard`."""
        arguments = self._address.arguments()
        if self._password:
            arguments["password"] = await self._ask(self._password)
        failures = []
        for host in list(self._hosts):  # as in libpq, each has the whole timeout
            try:
                async with asyncio.timeout(self._address.connect_timeout):
                    return await self._connect_to(host, arguments)
            except StorageError:
                raise
            except Exception as error:
                failures.append(translate(error, self._address.location))
            if not isinstance(failures[-1], Disconnected):
                raise failures[-1]
            self._try_last(host)
        raise Disconnected(" ".join(dict.fromkeys(map(str, failures))), maybe_applied=False)

    def discard(self, link: Link) -> None:
        self._open.pop(link, None)
        link.connection.terminate()

    def close(self) -> None:
        self._closed = True
        self._idle.clear()
        for link in list(self._open):
            self.discard(link)

    def closed_error(self) -> StorageError:
        return StorageError(f"The store at {self._address.location} was closed.")

    async def _ask(self, password: Password) -> str:
        try:
            async with asyncio.timeout(self._address.connect_timeout):
                answer: object = await password()
        except Exception as error:  # its text may hold a secret
            what = f"failed with {type(error).__name__}"
        else:
            if isinstance(answer, str):
                return answer
            what = f"gave {type(answer).__name__}, not str"
        where = self._address.location
        raise Disconnected(f"The password function for {where} {what}.", maybe_applied=False)

    async def _connect_to(self, host: Host, arguments: dict[str, Any]) -> Link:
        seconds = self._address.connect_timeout
        connection = await asyncpg.connect(
            host=host[0], port=host[1], timeout=seconds, statement_cache_size=0, **arguments
        )
        self._open[link := Link(connection)] = host
        try:
            await link.set_up(self._address.schema)
            if self._closed:
                raise self.closed_error()
        except BaseException:
            self.discard(link)
            raise
        return link

    def _try_last(self, host: Host) -> None:
        self._hosts.sort(key=lambda each: each == host)

    async def _acquire(self, loop: asyncio.AbstractEventLoop) -> Link:
        if not self._room.locked():
            await self._room.acquire()
        else:
            try:
                async with asyncio.timeout(self._address.command_timeout):
                    await self._room.acquire()
            except TimeoutError as error:
                raise translate(error, self._address.location) from None
        try:
            if self._closed:
                raise self.closed_error()
            oldest = loop.time() - IDLE_SECONDS
            while self._idle and self._idle[0].last_used < oldest:
                self.discard(self._idle.pop(0))
            while self._idle:
                if not (link := self._idle.pop()).connection.is_closed():
                    return link
                self.discard(link)
            return await self.connect()
        except BaseException:
            self._room.release()
            raise
