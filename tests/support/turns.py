"""Ways to stop a turn at a chosen point."""

import asyncio
import threading

from turnstate.backends.memory import MemoryBackend


class Holder:
    """A turn in a task of its own. `async with` waits until it is in, and then ends it."""

    def __init__(self, store, conversation, **options):
        self.entered, self._leave = asyncio.Event(), asyncio.Event()
        self._task = asyncio.create_task(self._hold(store.turn(conversation, **options)))

    async def _hold(self, context):
        async with context as self.turn:
            self.entered.set()
            await self._leave.wait()

    async def leave(self):
        self._leave.set()
        await self._task

    async def __aenter__(self):
        await asyncio.wait_for(self.entered.wait(), 30)
        return self

    async def __aexit__(self, *_):
        await self.leave()


async def until_waiting(store, holds):
    """Until this many turns of the store are in or waiting."""

    async def count(engine):
        return len(engine.leases.open)

    while await store._connector.submit(count).wait() < holds:
        await asyncio.sleep(0)


class Pausing(MemoryBackend):
    """Stops in the first call of one kind, until it is told to go on."""

    def __init__(self, call):
        super().__init__()
        self._reached, self._resumed = threading.Event(), threading.Event()
        real = getattr(self, call)

        async def paused(*args, **options):
            self._reached.set()
            await asyncio.to_thread(self._resumed.wait, 30)
            return await real(*args, **options)

        setattr(self, call, paused)

    async def reached(self):
        assert await asyncio.to_thread(self._reached.wait, 30)

    def resume(self):
        self._resumed.set()


class Metered(MemoryBackend):
    """Counts the calls and the bytes that cross the contract."""

    calls = moved = 0

    async def read(self, namespace, loads):
        found = await super().read(namespace, loads)
        self.calls += 1
        self.moved += sum(len(cell) for one in found if one for cell in one.cells.values())
        return found

    async def commit(self, lease, writes, *, release):
        self.calls += 1
        self.moved += sum(len(cell) for write in writes for cell in write.put.values())
        return await super().commit(lease, writes, release=release)
