"""Work that comes, goes or overstays at an awkward moment."""

import asyncio
import time
from contextlib import suppress

import pytest

from tests.work.support import Bot, is_done, listed, until
from turnstate.work import calls, dispatcher


@pytest.fixture
def memory(open_store):
    return open_store("memory://")


async def test_drain_handles_a_timer_that_came_due_within_this_millisecond(memory, monkeypatch):
    bot, now = Bot(), [time.time_ns() // 10**6 * 10**6 + 1000]
    monkeypatch.setattr(time, "time_ns", lambda: now[0])
    await memory.post("c", 1, after=0)
    now[0] += 5000
    asyncio.get_running_loop().call_later(0.1, monkeypatch.undo)
    await bot.drain(memory)
    assert bot.turns == [[1]]


async def test_a_post_from_elsewhere_as_a_visit_ends_waits_for_no_later_look(
    durable_url, open_store, monkeypatch
):
    monkeypatch.setattr(dispatcher, "LOOK_SECONDS", 600)
    store, other, bot = open_store(durable_url), open_store(durable_url), Bot()

    async def post_and_linger():
        await other.post("c", 2)
        await asyncio.sleep(0.2)  # while the worker hears of it

    async def handle(turn):
        await bot.handle(turn)
        if len(bot.turns) == 1:
            turn.after_commit(post_and_linger)

    await other.post("c", 1)
    async with store.worker(handle):
        await until(lambda: len(bot.turns) == 2)


async def test_a_message_dropped_during_its_step_is_not_brought_back_by_a_redelivery(memory):
    async def handle(turn):
        await memory.drop(*await listed(memory))
        await turn.step("s", int)

    await memory.post("c", 1, id="m")
    await memory.worker(handle).drain()
    assert not await memory.post("c", 1, id="m")


async def test_a_turn_that_always_outstays_max_hold_is_parked_in_the_end(open_store):
    store = open_store("memory://", lease=0.05, max_hold=0.05)

    async def handle(turn):
        await asyncio.sleep(0.06)
        await asyncio.to_thread(take_over)

    def take_over():
        with store.sync.turn("c"):
            pass

    await store.post("c", 1)
    async with store.worker(handle, attempts=2, backoff=0):
        await until(lambda: listed(store, parked=True))


async def test_a_handler_that_swallows_its_cancellation_commits_nothing(memory, monkeypatch):
    monkeypatch.setattr(calls, "_CLEAN_UP_SECONDS", 0.01)
    end = asyncio.Event()

    async def handle(turn):
        turn.send("never")
        while not end.is_set():
            with suppress(asyncio.CancelledError):
                await end.wait()

    await memory.post("c", 1)
    await memory.worker(handle, timeout=0.05, attempts=1).drain()
    end.set()
    assert await listed(memory, "kind", "error") == [("message", "TimeoutError")]


@pytest.mark.parametrize("how", ["delete", "erase_user"])
async def test_nothing_that_a_running_turn_orders_outlasts_a_removal(store, how):
    started, go = asyncio.Event(), asyncio.Event()

    async def handle(turn):
        started.set()
        await go.wait()
        await turn.step("s", int)
        turn.send(1)
        turn.ask(1)
        turn.post(1)

    await store.post("x", 1, user="x")
    async with store.worker(handle):
        await started.wait()
        removal = asyncio.ensure_future(getattr(store, how)("x"))
        await asyncio.sleep(0.02)
        go.set()
        await removal
    assert (await listed(store), await store.documents.scan("x", b"", 1)) == ([], [])


async def test_a_worker_goes_on_when_its_store_is_closed_under_it(
    sqlite_url, open_store, monkeypatch
):
    monkeypatch.setattr(dispatcher, "LOOK_SECONDS", 0.1)
    store, other, bot = open_store(sqlite_url), open_store(sqlite_url), Bot()
    async with store.worker(bot.handle, send=bot.send):
        for number in range(3):
            await store.post("c", number)
            await store.close()
        await until(lambda: is_done(other))
    assert bot.turns == [[0], [1], [2]]
