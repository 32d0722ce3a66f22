"""A few connections, on which a statement is one round trip, in bounded time, with our errors.

asyncpg's own pool resets a connection after each use, which is a second round trip, and its
timeouts go on to wait for the server to confirm a cancellation.
"""

import asyncio
import ssl
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

import asyncpg
from asyncpg.prepared_stmt import PreparedStatement

from turnstate.backends.contract import Disconnected, Password
from turnstate.backends.postgres.address import Address
from turnstate.errors import StorageError, StoreNotFound

T = TypeVar("T")

IDLE_SECONDS = 120
"""A connection that was idle for longer is replaced: a firewall may have dropped it silently."""

_BYTES_A_SECOND = 1_000_000
# SQLSTATEs: conflicts, a lock timeout, a primary that became a standby, too many connections.
_ROLLED_BACK = ("40001", "40P01", "55P03", "25006", "53300")
_INTERRUPTED = ("08", "57", "25P03", "25P04", "40003")


def routine_settings(schema: str) -> dict[str, str]:
    """What the routines in `sql/` run under. reading.sql says why."""
    return {
        "search_path": f'"{schema}", pg_temp',
        "enable_seqscan": "off",
        "enable_bitmapscan": "off",
        "plan_cache_mode": "force_generic_plan",
        "jit": "off",
        "lock_timeout": "8000",
    }


class Link:
    """One connection, and the statements whose types it has learnt."""

    def __init__(self, connection: "asyncpg.Connection[asyncpg.Record]", schema: str) -> None:
        self.connection = connection
        self._schema = schema
        self.last_used = 0.0
        self.sent = False
        self._direct: bool | None = None
        self._statements: dict[str, PreparedStatement[asyncpg.Record]] = {}

    async def fetch(self, query: str, arguments: Sequence[Any] = ()) -> list[asyncpg.Record]:
        statement = self._statements.get(query)
        if statement is None:
            # A pooler may swap the server's connection between any two transactions. An unnamed
            # statement leaves nothing there: it is parsed again within each round trip.
            name = f"turnstate_{len(self._statements)}" if await self.is_direct() else ""
            statement = self._statements[query] = await self.connection.prepare(query, name=name)
        self.sent = True
        return await statement.fetch(*arguments)

    async def is_direct(self) -> bool:
        """A pooler greets its clients with a process id of its own making.

        A session that is ours alone gets the routines' settings now, and not in each transaction.
        """
        if self._direct is None:
            settings = routine_settings(self._schema) | {"turnstate.schema": f'"{self._schema}"'}
            calls = (f"set_config('{name}', '{value}', false)" for name, value in settings.items())
            pid = self.connection.get_server_pid()
            same = f"select {', '.join(calls)} where pg_backend_pid() = {pid}"
            self._direct = await self.connection.execute(same) == "SELECT 1"
        return self._direct


class Pool:
    def __init__(self, address: Address, password: Password | None) -> None:
        self.address = address
        self._password = password
        self._room = asyncio.Semaphore(address.pool_size)
        self._idle: list[Link] = []
        self._open: set[Link] = set()
        self._closed = False

    async def fetch(self, query: str, arguments: Sequence[Any], size: int = 0) -> list[Any]:
        """Run one statement. One that sends many bytes, by `size`, is given more time."""
        return await self.use(lambda link: link.fetch(query, arguments), size)

    async def use(self, work: Callable[[Link], Awaitable[T]], size: int = 0) -> T:
        loop = asyncio.get_running_loop()
        seconds = self.address.command_timeout + size / _BYTES_A_SECOND
        link = await self._acquire(loop)
        link.sent = False
        timer = loop.call_later(seconds, link.connection.terminate)
        try:
            result = await work(link)
        except BaseException as error:
            lost = link.connection.is_closed()
            self.discard(link)
            if isinstance(error, StorageError) or not isinstance(error, Exception):
                raise
            late = lost and loop.time() >= timer.when() - 0.02
            failure = self._translate(TimeoutError() if late else error, link.sent, lost)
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
        arguments: dict[str, Any] = self.address.arguments | {"password": self._password}
        try:
            connection = await asyncpg.connect(
                **arguments, timeout=self.address.connect_timeout, statement_cache_size=0
            )
        except Exception as error:
            failure = self._translate(error, sent=False, lost=False)
        else:
            link = Link(connection, self.address.schema)
            self._open.add(link)
            if not self._closed:
                return link
            self.discard(link)
            failure = self.closed_error()
        raise failure

    def discard(self, link: Link) -> None:
        self._open.discard(link)
        link.connection.terminate()

    def close(self) -> None:
        self._closed = True
        self._idle.clear()
        for link in list(self._open):
            self.discard(link)

    def closed_error(self) -> StorageError:
        return StorageError(f"The store at {self.address.location} was closed.")

    async def _acquire(self, loop: asyncio.AbstractEventLoop) -> Link:
        if not self._room.locked():
            await self._room.acquire()
        else:
            try:
                async with asyncio.timeout(self.address.command_timeout):
                    await self._room.acquire()
            except TimeoutError as error:
                raise self._translate(error, sent=False, lost=False) from None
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

    def _translate(self, error: Exception, sent: bool, lost: bool) -> StorageError:
        where = f"PostgreSQL at {self.address.location}"
        if isinstance(error, TimeoutError):
            return Disconnected(f"{where} did not answer in time.", maybe_applied=sent)
        if isinstance(error, ssl.SSLCertVerificationError):
            return StorageError(
                f"The certificate of {where} is not trusted: {error.verify_message}. "
                "Name its authority's file in the URL, with sslrootcert=."
            )
        if isinstance(error, asyncpg.PostgresError) and not isinstance(error, asyncpg.DataError):
            # Only the first line: the details can quote a row.
            state, said = error.sqlstate or "", str(error).partition("\n")[0]
            if state.startswith(_ROLLED_BACK):
                return Disconnected(f"{where} is not ready: {said}.", maybe_applied=False)
            if lost or state.startswith(_INTERRUPTED):
                return Disconnected(f"{where} broke off: {said}.", maybe_applied=sent)
            kind = StoreNotFound if state == "3D000" else StorageError
            return kind(f"{where} refused: {said} (SQLSTATE {state}).")
        if isinstance(error, ConnectionError) and "rejected SSL" in str(error):
            return StorageError(f"{where} does not offer SSL, which the URL asks for.")
        if isinstance(error, asyncpg.ClientConfigurationError):
            return StorageError(f"The settings for {where} are not valid: {error}")
        if isinstance(error, OSError | asyncpg.TargetServerAttributeNotMatched):
            why = str(error).rstrip(".")
            return Disconnected(f"{where} cannot be reached: {why}.", maybe_applied=sent)
        # What is left may quote an argument, so only its kind is told.
        if lost or isinstance(error, asyncpg.InternalClientError):
            return Disconnected(f"{where} broke off ({type(error).__name__}).", maybe_applied=sent)
        return StorageError(f"A call to {where} failed with {type(error).__name__}.")
