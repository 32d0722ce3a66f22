"""How redis-py is set up: no retries, a limit on silence, and the URL's password and TLS."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

from redis.asyncio import Connection, ConnectionPool, Redis
from redis.asyncio.connection import DefaultParser
from redis.credentials import CredentialProvider
from redis.exceptions import ResponseError

from turnstate.backends.contract import Disconnected
from turnstate.backends.redis.url import Address, Target
from turnstate.errors import StorageError

Command = Sequence[bytes | memoryview | str | int]


class _Credentials(CredentialProvider):
    def __init__(self, target: Target) -> None:
        self._target = target

    async def get_credentials_async(self) -> Any:
        target = self._target
        password = target.options.get("password", "")
        if target.password:
            try:
                async with asyncio.timeout(target.timeout):
                    password = await target.password()
            except StorageError:
                raise
            except Exception as error:
                raise Disconnected(
                    f"The function that gives the password of {target.location} raised "
                    f"{type(error).__name__}.",
                    maybe_applied=False,
                ) from error
        if username := target.options.get("username"):
            return username, password
        return (password,) if password else ()


class _CountingParser(DefaultParser):  # type: ignore[misc,valid-type]
    reads = 0

    async def read_from_socket(self) -> Any:
        self.reads += 1
        return await super().read_from_socket()


class Link(Connection):
    """redis-py's connection, which can also be written to while a task waits for its replies."""

    failure: Exception | None = None

    def __init__(self, target: Target, **settings: Any) -> None:
        super().__init__(parser_class=_CountingParser, **settings)
        self._target = target
        self._seen = 0, 0

    def _connection_arguments(self) -> Mapping[str, Any]:
        # redis-py's own context would trust the system's authorities as well as ssl_ca_certs.
        return {**super()._connection_arguments(), "ssl": self._target.tls}

    def has_moved(self) -> bool:
        """Whether bytes came or went since last asked. A limit on a call would end a big one."""
        parser: Any = self._parser
        reads, backlog = self._seen
        self._seen = (
            parser.reads,
            self._writer.transport.get_write_buffer_size() if self._writer else 0,
        )
        return self._seen[0] > reads or self._seen[1] < backlog

    def write(self, commands: Sequence[Command]) -> bool:
        """False, with nothing sent, if the connection has ended."""
        if (
            not (self._writer and self._reader)
            or self._reader.at_eof()
            or self._writer.is_closing()
        ):
            return False
        self._writer.writelines(self.pack_commands(commands))
        return True

    def abort(self, failure: Exception | None = None) -> None:
        self.failure = failure
        if self._writer:
            self._writer.transport.abort()
            self._close()  # type: ignore[no-untyped-call]


def settings_for(target: Target) -> dict[str, Any]:
    """For a `Link`, which repeats nothing unless it is given a `retry`."""
    return {
        "credential_provider": _Credentials(target),
        "db": target.db,
        "driver_info": None,
        "protocol": 2,
        "socket_connect_timeout": target.timeout,
        "socket_timeout": target.timeout,
        "target": target,
    }


def client_for(target: Target, address: Address, **settings: Any) -> Redis:
    settings = settings_for(target) | settings | {"connection_class": Link}
    return Redis.from_pool(ConnectionPool(host=address[0], port=address[1], **settings))


async def reply_from(connection: Connection, seconds: float | None = None) -> Any:
    """A refusal by the server is a reply like any other."""
    try:
        return await connection.read_response(timeout=seconds)
    except ResponseError as refusal:
        return refusal


async def ask(connection: Connection, *commands: Command) -> list[Any]:
    """The replies to a few short commands, in one round trip."""
    await connection.send_packed_command(connection.pack_commands(commands))
    return [await reply_from(connection) for _ in commands]
