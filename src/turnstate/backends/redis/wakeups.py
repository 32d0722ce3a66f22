"""Wakes waiters when a script announces that a name has changed hands, and workers at a ring."""

import asyncio
import itertools
from collections.abc import Sequence

from redis.exceptions import RedisError

from turnstate.backends.redis.client import client_for
from turnstate.backends.redis.url import Address, Target
from turnstate.backends.rings import Rings
from turnstate.errors import StorageError

BELL = b"ring:"
"""Starts a ring's announcement. That of a name starts with a digit."""

_REMEMBERED = 4096
_PAUSE_AFTER_FAILURE = 2


class Wakeups:
    """Only a shortcut: a waiter that hears nothing asks again when its pause is over."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self.channel = b"turnstate:released:%d" % target.db
        self.heard = 0
        """Counts announcements. Note it before asking for a name, and pass it to `refused`."""
        self._subscribed_at = 0
        self._heard_at: dict[bytes, int] = {}
        self._asked_at: dict[bytes, int] = {}
        self._waiters: dict[bytes, set[asyncio.Event]] = {}
        self._rings = Rings(is_hearing=False)
        self._listener: asyncio.Task[None] | None = None

    def refused(self, ids: Sequence[bytes], asked_at: int) -> None:
        for each in ids:
            _remember(self._asked_at, each, asked_at)

    async def wait(self, ids: Sequence[bytes], seconds: float, address: Address) -> None:
        self._subscribe(address)
        # The release may have come between the refusal and this call.
        woken = asyncio.Event()
        if any(self._missed(each) for each in ids):
            woken.set()
        for each in ids:
            self._waiters.setdefault(each, set()).add(woken)
        timer = asyncio.get_running_loop().call_later(seconds, woken.set)
        try:
            await woken.wait()
        finally:
            timer.cancel()
            for each in set(ids):
                self._asked_at.pop(each, None)
                self._waiters[each].discard(woken)
                if not self._waiters[each]:
                    del self._waiters[each]

    async def listen(self, bell: bytes, seconds: float, address: Address) -> bool:
        self._subscribe(address)
        return await self._rings.wait(bell, seconds)

    def restart(self) -> None:
        """The server may have changed, so the next waiter subscribes anew."""
        if self._listener and not self._listener.cancelling():
            self._listener.cancel()

    async def close(self) -> None:
        self.restart()
        if self._listener:
            await asyncio.wait([self._listener])

    def _missed(self, each: bytes) -> bool:
        changed_at = max(self._heard_at.get(each, 0), self._subscribed_at)
        return changed_at > self._asked_at.get(each, changed_at)

    def _subscribe(self, address: Address) -> None:
        if self._listener is None or self._listener.done():
            self._listener = asyncio.create_task(self._listen(address))

    async def _listen(self, address: Address) -> None:
        client = client_for(self._target, address)
        try:
            async with client, client.pubsub() as subscriber:
                async with asyncio.timeout(self._target.timeout):
                    await subscriber.subscribe(self.channel)
                async for message in subscriber.listen():
                    self.heard += 1
                    if message["type"] != "message":
                        self._subscribed_at = self.heard
                        self._rings.set_hearing(True)
                        for each in filter(self._missed, self._waiters):
                            self._wake(each)
                    elif message["data"].startswith(BELL):
                        self._rings.ring(message["data"])
                    else:
                        _remember(self._heard_at, message["data"], self.heard)
                        self._wake(message["data"])
        except (RedisError, StorageError, TimeoutError):
            pass
        finally:
            self._rings.set_hearing(False)
        await asyncio.sleep(_PAUSE_AFTER_FAILURE)

    def _wake(self, each: bytes) -> None:
        for woken in self._waiters.get(each, ()):
            woken.set()


def _remember(counts: dict[bytes, int], each: bytes, count: int) -> None:
    counts.pop(each, None)
    counts[each] = count
    if len(counts) > _REMEMBERED:
        for oldest in list(itertools.islice(counts, _REMEMBERED // 2)):
            del counts[oldest]
