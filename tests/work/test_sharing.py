"""Several workers on one backlog."""

import asyncio

from tests.work.support import Bot, listed
from turnstate.backends.contract import Busy
from turnstate.backends.sqlite import SQLiteBackend


async def test_workers_share_a_backlog_without_colliding_on_each_message(tmp_path, open_store):
    refused = []

    class Counting(SQLiteBackend):
        async def begin(self, lease, loads, **options):
            if isinstance(found := await super().begin(lease, loads, **options), Busy):
                refused.append(lease.names)
            return found

    stores, bot = [open_store(lambda: Counting(tmp_path / "store.db")) for _ in range(3)], Bot()
    await asyncio.gather(*(stores[0].post(f"chat-{n}", n) for n in range(240)))
    await asyncio.gather(*(bot.drain(store, limit=4) for store in stores))
    assert sorted(bot.turns) == sorted(r.payload for r in bot.replies) == [[n] for n in range(240)]
    assert await listed(stores[0]) == []
    assert len({tuple(names) for names in refused}) < 240  # of 480 inboxes and outboxes
