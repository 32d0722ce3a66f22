"""One connection to one server. Commands that are sent together share writes."""

import asyncio
import socket
import ssl
from collections import deque
from collections.abc import Callable
from typing import Any, cast

import hiredis

from turnstate.backends.contract import Disconnected
from turnstate.backends.redis.url import Address, Target
from turnstate.errors import StorageError

_TICKS = 4
"""Silence is counted in ticks, so that a pause of this process is not blamed on the server."""

_BATCH = 16
"""The most commands in one write, so that the server works on these while we make the next."""


class Link(asyncio.Protocol):
    """A refusal by the server is a reply like any other, of the type `hiredis.ReplyError`."""

    _transport: asyncio.Transport

    def __init__(self, target: Target) -> None:
        self.usable = True
        self.on_message: Callable[[Any], None] | None = None
        """Gets what the server says unasked."""
        self._target = target
        self._loop = asyncio.get_running_loop()
        self.closed: asyncio.Future[None] = self._loop.create_future()
        self._reader = hiredis.Reader()
        self._unsent: list[bytes] = []
        self._replies: deque[asyncio.Future[Any]] = deque()
        self._watchdog: asyncio.TimerHandle | None = None
        self._silent_ticks = 0
        self._backlog = 0
        self._why_closed = "closed the connection"

    @classmethod
    async def open(cls, target: Target, address: Address) -> "Link":
        loop, tls = asyncio.get_running_loop(), target.tls
        try:
            async with asyncio.timeout(target.timeout):
                _, link = await loop.create_connection(lambda: cls(target), *address, ssl=tls)
        except ssl.SSLCertVerificationError as error:
            raise StorageError(
                f"The certificate of {target.location} is not trusted: {error.verify_message}. "
                "If a private authority signed it, add ssl_ca_certs=<its file> to the URL."
            ) from error
        except OSError as error:
            why = str(error) or "no answer"
            raise Disconnected(
                f"Cannot connect to {target.location}: {why}.", maybe_applied=False
            ) from error
        return link

    def send(self, *words: bytes | str | int) -> asyncio.Future[Any]:
        reply = self._loop.create_future()
        if not self.usable:
            reply.set_exception(self._lost(maybe_applied=False))
            return reply
        self._unsent.append(hiredis.pack_command(words))  # type: ignore[arg-type]
        self._replies.append(reply)
        if len(self._unsent) == _BATCH:
            self._flush()
        elif len(self._unsent) == 1:
            self._loop.call_soon(self._flush)
        return reply

    def retire(self) -> None:
        """Take no more commands, and close once those under way are answered."""
        self.usable = False
        if not self._replies:
            self.abort()

    def abort(self, why: str | None = None) -> None:
        self.usable = False
        self._why_closed = why or self._why_closed
        if not self.closed.done():
            self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        # Firewalls and load balancers forget a quiet connection without telling either end.
        raw = transport.get_extra_info("socket")
        raw.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        if hasattr(socket, "TCP_KEEPIDLE"):
            raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)

    def data_received(self, data: bytes) -> None:
        self._silent_ticks = 0
        self._reader.feed(data)
        try:
            while (answer := self._reader.gets()) is not False:
                if len(self._replies) > len(self._unsent):
                    if not (reply := self._replies.popleft()).done():
                        reply.set_result(answer)
                elif self.on_message:
                    self.on_message(answer)
                else:
                    self.abort()
        except hiredis.ProtocolError:
            self.abort("does not answer as Redis does")
        if not self.usable:
            self.retire()

    def eof_received(self) -> None:
        self.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self.usable = False
        if isinstance(exc, ssl.SSLError):
            self._why_closed = f"ended TLS with {exc.reason}"
        if self._watchdog:
            self._watchdog.cancel()
        sent = len(self._replies) - len(self._unsent)
        for position, reply in enumerate(self._replies):
            if not reply.done():
                reply.set_exception(self._lost(maybe_applied=position < sent))
        self._replies.clear()
        self._unsent.clear()
        if not self.closed.done():
            self.closed.set_result(None)

    def _lost(self, *, maybe_applied: bool) -> Disconnected:
        message = f"{self._target.location} {self._why_closed}."
        return Disconnected(message, maybe_applied=maybe_applied)

    def _flush(self) -> None:
        if not self._unsent or self.closed.done() or self._transport.is_closing():
            return
        batch, self._unsent = self._unsent, []
        self._transport.write(b"".join(batch))
        if self._watchdog is None:
            self._silent_ticks = 0
            self._watchdog = self._loop.call_later(self._target.timeout / _TICKS, self._tick)

    def _tick(self) -> None:
        self._watchdog = None
        if not self._replies or self._transport.is_closing():
            return
        # A big command that is still going out is no silence.
        backlog, self._backlog = self._backlog, self._transport.get_write_buffer_size()
        self._silent_ticks = 0 if self._backlog < backlog else self._silent_ticks + 1
        if self._silent_ticks > _TICKS:
            self.abort(f"did not answer for {self._target.timeout:g} s")
        else:
            self._watchdog = self._loop.call_later(self._target.timeout / _TICKS, self._tick)
