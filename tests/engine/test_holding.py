"""Turns that share a conversation or a user go one at a time, and never wait for ever."""

import asyncio
import gc
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from unittest import mock

import pytest

import turnstate
from tests.support.turns import Holder, Pausing, until_waiting
from turnstate.backends.memory import MemoryBackend
from turnstate.engine.jobs import Job
from turnstate.turn import deadlocks as claims

SHARED = {
    "conversation": lambda n: ("c", f"u{n}"),
    "user": lambda n: (f"c{n}", "u"),
    "both": lambda n: ("c", "u"),
}


def counter(turn, shared):
    return turn.user if shared == "user" else turn.conversation


@pytest.mark.parametrize("shared", SHARED)
async def test_fifty_tasks_count_to_fifty_in_order_of_arrival(store, shared):
    async def count(n):
        conversation, user = SHARED[shared](n)
        async with store.turn(conversation, user=user) as turn:
            before = counter(turn, shared).get("n", 0)
            await asyncio.sleep(0)
            counter(turn, shared)["n"] = before + 1
            return before

    assert await asyncio.gather(*map(count, range(50))) == list(range(50))
    assert counter(await store.read("c", user="u"), shared) == {"n": 50}


@pytest.mark.parametrize("shared", SHARED)
def test_fifty_threads_count_to_fifty_blocking_or_with_their_own_loops(store, shared):
    start = threading.Barrier(50)

    async def in_a_loop(conversation, user):
        async with store.turn(conversation, user=user) as turn:
            counter(turn, shared)["n"] = counter(turn, shared).get("n", 0) + 1

    def count(n):
        conversation, user = SHARED[shared](n)
        start.wait()
        if n % 2:
            return asyncio.run(in_a_loop(conversation, user))
        with store.sync.turn(conversation, user=user) as turn:
            counter(turn, shared)["n"] = counter(turn, shared).get("n", 0) + 1
        return None

    with ThreadPoolExecutor(50) as pool:
        list(pool.map(count, range(50)))
    assert counter(store.sync.read("c", user="u"), shared) == {"n": 50}


@pytest.fixture(params=["this process", "another process"])
def two(request, sqlite_url, open_store):
    """Two stores. Separately opened ones meet only in the database, as processes do."""
    first = open_store(sqlite_url)
    return first, first if request.param == "this process" else open_store(sqlite_url)


async def test_turn_busy_says_what_was_held(two):
    async with Holder(two[0], "c", user="u"):
        with pytest.raises(turnstate.TurnBusy, match=r"held user 'u'\."):
            await two[1].turn("d", user="u", wait=0.05).__aenter__()
        with pytest.raises(turnstate.TurnBusy, match=r"held conversation 'c'\."):
            await two[1].turn("c", user="v", wait=0).__aenter__()
        assert (await two[1].read("c", user="u")).version == 0
    async with two[1].turn("c", user="u", wait=0):
        pass


@pytest.mark.parametrize("passing", [("group", "other"), ("elsewhere", "waiter")])
async def test_a_waiter_keeps_neither_half_from_others(two, passing):
    busy = ("private", "waiter") if passing[0] == "group" else ("group", "third")
    async with Holder(two[0], busy[0], user=busy[1]):
        waiter = Holder(two[1], "group", user="waiter")
        await until_waiting(two[1], 2 if two[0] is two[1] else 1)
        async with two[1].turn(passing[0], user=passing[1], wait=20):
            assert not waiter.entered.is_set()
    async with waiter:
        pass


async def test_a_waiter_is_not_starved_when_its_halves_are_never_free_together(open_store):
    store = open_store("memory://")
    async with Holder(store, "group", user="a") as first:
        waiter = Holder(store, "group", user="w")
        async with Holder(store, "private", user="w") as private:
            await first.leave()
            async with Holder(store, "group", user="b") as second:
                late = Holder(store, "private", user="w")
                await until_waiting(store, 4)
                await private.leave()
                await second.leave()
                async with waiter:
                    assert not late.entered.is_set()
    async with late:
        pass


async def test_asking_for_what_the_task_holds_fails_at_once(url, open_store):
    store = open_store(url)
    async with store.turn("c", user="u"):
        for again in [store.turn("c"), store.turn("d", user="u")]:
            with pytest.raises(turnstate.AlreadyHeld):
                await again.__aenter__()
        with pytest.raises(turnstate.AlreadyHeld):
            await store.delete("c")
        with pytest.raises(turnstate.AlreadyHeld):
            store.sync.turn("c").__enter__()
        async with store.turn("d", user="u", hold_user=False):
            pass


async def test_a_blocking_call_cannot_wait_for_a_task_on_its_own_thread(sqlite_url, open_store):
    async with Holder(open_store(sqlite_url), "c"):
        with pytest.raises(turnstate.AlreadyHeld):
            open_store(sqlite_url).sync.delete("c")


def test_blocking_code_cannot_wait_for_itself(store):
    async def inside():
        await store.delete("c")

    with store.sync.turn("c"):
        with pytest.raises(turnstate.AlreadyHeld):
            store.sync.turn("c").__enter__()
        with pytest.raises(turnstate.AlreadyHeld):
            asyncio.run(inside())


async def test_a_child_task_queues_behind_its_parent(store):
    async def child():
        async with store.turn("c") as turn:
            return turn.conversation["by"]

    async with store.turn("c") as turn:
        task = asyncio.create_task(child())
        await until_waiting(store, 2)
        turn.conversation["by"] = "parent"
    assert await task == "parent"


async def test_two_tasks_that_each_want_the_others_turn_do_not_wait_long(store, monkeypatch):
    monkeypatch.setattr(claims, "SECOND_TURN_SECONDS", 0.05)
    both_in = asyncio.Barrier(2)

    async def cross(first, second):
        async with store.turn(first):
            await both_in.wait()
            async with store.turn(second):
                pass

    outcomes = await asyncio.gather(cross("a", "b"), cross("b", "a"), return_exceptions=True)
    assert any(isinstance(outcome, turnstate.TurnBusy) for outcome in outcomes)


async def test_one_task_may_enter_and_another_leave(store):
    context = store.turn("c")
    turn = await context.__aenter__()
    turn.conversation["a"] = 1
    await asyncio.create_task(context.__aexit__(None, None, None))
    with pytest.raises(turnstate.NoActiveTurn):
        turnstate.current()
    async with store.turn("c", wait=0) as turn:
        assert turn.conversation == {"a": 1}


async def test_a_lease_renews_while_the_handler_blocks_its_loop(sqlite_url, open_store):
    store, rival = open_store(sqlite_url, lease=0.6), open_store(sqlite_url)
    async with store.turn("c") as turn:
        with ThreadPoolExecutor(1) as pool, pytest.raises(turnstate.TurnBusy):
            pool.submit(rival.sync.turn("c", wait=1.5).__enter__).result()
        turn.conversation["a"] = 1
    assert (await store.read("c")).version == 1


async def test_past_max_hold_a_successor_takes_over_and_is_not_overwritten(url, open_store):
    store = open_store(url, lease=0.2, max_hold=0.1)

    async def successor():
        await store.delete("c")
        async with store.turn("c") as turn:
            turn.conversation["by"] = "successor"

    with pytest.raises(turnstate.LeaseLost):
        async with store.turn("c", user="u") as turn:
            turn.conversation["by"] = turn.user["by"] = "overstayer"
            await asyncio.create_task(successor())
    seen = await store.read("c", user="u")
    assert (seen.conversation, seen.user) == ({"by": "successor"}, {})


@pytest.mark.parametrize("between", [None, "c", "d"])
async def test_a_lease_that_the_server_forgot_is_taken_back_unless_a_turn_came_between(
    open_store, between
):
    documents = {}
    backend = MemoryBackend(documents)
    with pytest.raises(turnstate.LeaseLost) if between else nullcontext():
        async with open_store(lambda: backend).turn("c", user="u") as turn:
            turn.conversation["saw"] = turn.user.get("n")
            backend._slots.clear()
            if between:
                rival = open_store(lambda: MemoryBackend(documents))
                async with Holder(rival, between, user="u") as other:
                    other.turn.user["n"] = 1
    assert (turn.version, backend._slots[b"default"]) == (0 if between else 1, {})


async def test_a_lapsed_lease_commits_if_nobody_came_between(url, open_store):
    async with open_store(url, lease=0.02, max_hold=0.01).turn("c") as turn:
        turn.conversation["a"] = 1
        await asyncio.sleep(0.1)
    assert turn.version == 1


@pytest.mark.parametrize("call", ["begin", "commit", "release"])
async def test_cancelling_again_and_again_during_a_backend_call_leaves_nothing_held(
    open_store, call
):
    backend, told = Pausing(call), []
    store = open_store(lambda: backend)

    async def handler():
        async with store.turn("c", user="u") as turn:
            turn.conversation["a"] = 1
            turn.after_commit(lambda: told.append("saved"))
            if call == "release":
                raise KeyError

    task = asyncio.create_task(handler())
    await backend.reached()
    for _ in range(5):
        task.cancel()
        await asyncio.sleep(0)
    backend.resume()
    with pytest.raises(asyncio.CancelledError):
        await task
    async with store.turn("c", user="u", wait=0) as turn:
        assert (turn.version, told) == ((1, ["saved"]) if call == "commit" else (0, []))


async def test_a_cancellation_at_any_step_leaves_whole_turns_and_nothing_held(store):
    async def handler(conversation):
        async with store.turn(conversation, user="u") as turn:
            (await turn.scope("x", per="member"))["n"] = turn.conversation["n"] = 1
            await turn.save()
            turn.conversation["n"] = 2
            turn.history.append({"role": "user", "content": "hi"})

    pause = Job._pause

    async def cancelled_at(step):
        pauses = itertools.count()

        def pause_and_maybe_cancel(job):
            if next(pauses) == step:
                asyncio.current_task().cancel()
            return pause(job)

        with mock.patch.object(Job, "_pause", pause_and_maybe_cancel):
            await handler(step)

    for step in range(5):
        await asyncio.wait([asyncio.create_task(cancelled_at(step))])
        async with store.turn(step, user="u", wait=0) as turn:
            assert (turn.conversation.get("n"), len(turn.history)) in [(None, 0), (1, 0), (2, 1)]


async def test_a_cancelled_waiter_leaves_the_queue(two):
    async with Holder(two[0], "c"):
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.05), two[1].turn("c"):
                pass
    async with two[0].turn("c", wait=0):
        pass


async def test_an_abandoned_stream_closed_by_another_task_holds_nothing(store):
    async def stream():
        async with store.turn("c") as turn:
            turn.conversation["half"] = True
            yield "chunk"

    chunks = stream()
    await anext(chunks)
    await asyncio.create_task(chunks.aclose())
    with pytest.raises(turnstate.NoActiveTurn):
        turnstate.current()
    async with store.turn("c", wait=0) as turn:
        assert turn.conversation == {}


async def test_a_turn_that_is_never_left_lets_go_when_it_is_collected(store):
    async def forget():
        await store.turn("c").__aenter__()

    await asyncio.create_task(forget())
    await asyncio.sleep(0)
    gc.collect()
    async with store.turn("c", wait=5):
        pass
