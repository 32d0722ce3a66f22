"""A bot that notes what it is given, and ways to wait for a worker."""

import asyncio


class Bot:
    def __init__(self):
        self.turns, self.replies = [], []

    async def handle(self, turn):
        self.turns.append([each.payload for each in turn.incoming])
        turn.conversation.setdefault("seen", []).extend(self.turns[-1])
        turn.send(self.turns[-1])

    async def send(self, reply):
        self.replies.append(reply)

    async def drain(self, store, **options):
        await store.worker(self.handle, send=self.send, **options).drain()


async def listed(store, *fields, **filters):
    found = [item async for item in store.pending(**filters)]
    return [tuple(getattr(item, field) for field in fields) for item in found] if fields else found


async def until(condition):
    async with asyncio.timeout(60):
        while not (await found if asyncio.iscoroutine(found := condition()) else found):
            await asyncio.sleep(0.005)


async def is_done(store):
    return not await listed(store)
