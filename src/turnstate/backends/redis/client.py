"""How redis-py is set up: no retries, a limit on silence, and the URL's password and TLS."""

import asyncio
import ssl
from collections.abc import Sequence
from functools import partial
from typing import Any

from redis.asyncio import Connection, ConnectionPool, Redis, SSLConnection
from redis.asyncio.connection import DefaultParser
from redis.credentials import CredentialProvider
from redis.exceptions import ResponseError

from turnstate.backends.contract import Disconnected
from turnstate.backends.redis.url import Address, Target
from turnstate.errors import StorageError

Command = Sequence[bytes | str | int]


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


class _SilenceParser(DefaultParser):  # type: ignore[misc,valid-type]
    """redis-py's socket_timeout limits a whole reply, so a big one might never arrive."""

    def __init__(self, seconds: float, socket_read_size: int) -> None:
        super().__init__(socket_read_size)
        self._seconds = seconds

    async def read_from_socket(self) -> Any:
        async with asyncio.timeout(self._seconds):
            return await super().read_from_socket()


def _tls_connection(context: ssl.SSLContext, **settings: Any) -> SSLConnection:
    connection = SSLConnection(**settings)
    # redis-py's own context would trust the system's authorities as well as ssl_ca_certs.
    connection.ssl_context.context = context
    return connection


def settings_for(target: Target) -> dict[str, Any]:
    """For a `Connection`, which repeats nothing unless it is given a `retry`."""
    return {
        "connection_class": partial(_tls_connection, target.tls) if target.tls else Connection,
        "credential_provider": _Credentials(target),
        "db": target.db,
        "driver_info": None,
        "parser_class": partial(_SilenceParser, target.timeout),
        "protocol": 2,
        "socket_connect_timeout": target.timeout,
        "socket_timeout": None,
    }


def client_for(target: Target, address: Address, **settings: Any) -> Redis:
    settings = settings_for(target) | settings
    return Redis.from_pool(ConnectionPool(host=address[0], port=address[1], **settings))


async def reply_from(connection: Connection) -> Any:
    """A refusal by the server is a reply like any other."""
    try:
        return await connection.read_response()
    except ResponseError as refusal:
        return refusal


async def ask(connection: Connection, *commands: Command) -> list[Any]:
    """The replies to a few short commands, in one round trip."""
    await connection.send_packed_command(connection.pack_commands(commands))
    return [await reply_from(connection) for _ in commands]
