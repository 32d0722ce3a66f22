"""Retries, parking, merging, interruption, limits, and a worker's start and stop."""

import asyncio
import os
import signal
import threading

import pytest

import turnstate
from tests.support.turns import Holder
from tests.work.support import Bot, is_done, listed, until
from turnstate.format.agenda import trying
from turnstate.work import worker as worker_module


@pytest.fixture
def memory(open_store):
    return open_store("memory://")


@pytest.mark.parametrize("part", ["handle", "send"])
async def test_a_failure_is_retried_while_later_work_waits_and_then_parked(store, part, caplog):
    tries, is_broken = [], True

    def work(payload):
        tries.append(payload)
        if payload == "bad" and is_broken:
            raise KeyError("secret")

    async def handle(turn):
        turn.send(payload := turn.incoming[0].payload)
        if part == "handle":
            work(payload)

    async def send(reply):
        if part == "send":
            work(reply.payload)
            attempts.append((reply.id, reply.attempt))

    attempts, worker = [], store.worker(handle, send=send, attempts=3, backoff=0.01)
    for payload in ("bad", "good"):
        await store.post("c", payload)
    await worker.drain()
    assert tries == ["bad"] * 3 + ["good"]
    [item] = await listed(store, parked=True)
    assert (item.payload, item.attempts, item.error) == ("bad", 3, "KeyError")
    assert "is parked" in caplog.records[-1].getMessage()
    is_broken = False
    assert await store.retry(item)
    await worker.drain()
    assert (tries[-1], await listed(store), await store.retry(item)) == ("bad", [], False)
    assert part == "handle" or attempts[-1] == (item.id, 1)


async def test_a_try_that_an_outage_ends_does_not_count_but_is_logged(memory, caplog):
    errors = [turnstate.Unreachable("Another store is away.")] * 2

    async def handle(turn):
        if errors:
            raise errors.pop()
        turn.result = "handled"

    await memory.post("c", 1, id="m")
    await memory.worker(handle, attempts=1).drain()
    assert (await memory.outcome("c", "m")).result == "handled"
    assert [type(each.exc_info[1]) for each in caplog.records] == [turnstate.Unreachable] * 2


async def test_giving_up_parks_at_once_and_what_is_dropped_stays_gone(store):
    async def handle(turn):
        turn.conversation["half"] = True
        raise turnstate.GiveUp

    await store.post("c", 1, id="m")
    await store.worker(handle).drain()
    [item] = await listed(store)
    assert (item.attempts, item.parked, (await store.read("c")).version) == (1, True, 0)
    assert [await store.drop(item), await store.drop(item)] == [True, False]
    assert (await store.post("c", 1, id="m"), await listed(store)) == (False, [])


async def test_work_that_is_dropped_while_under_way_does_not_commit(store):
    async def handle(turn):
        turn.send("too late")
        assert await store.drop(*await listed(store))

    await store.post("c", 1)
    await store.worker(handle).drain()
    assert (await listed(store), (await store.read("c")).version) == ([], 0)


async def test_a_blocking_handler_gets_the_blocking_turn_and_is_sealed_when_too_slow(memory):
    go, late = threading.Event(), []

    def handle(turn):
        assert (
            turnstate.current() is turn
            and threading.current_thread() is not threading.main_thread()
        )
        turn.history.append({"role": "user", "content": turn.incoming[0].payload})
        if turn.history.messages()[-1]["content"] == "slow":
            go.wait(60)
            with pytest.raises(turnstate.TurnStateSealedError):
                turn.send("late")
            late.append(True)

    for payload in ("slow", "quick"):
        await memory.post("c", payload)
    await memory.worker(handle, timeout=1, attempts=1).drain()
    go.set()
    await until(lambda: late)
    assert await listed(memory, "payload", "error") == [("slow", "TimeoutError")]
    assert len((await memory.read("c")).history) == 1


async def test_a_failing_after_commit_is_only_logged(memory, caplog):
    async def handle(turn):
        turn.after_commit(lambda: 1 / 0)

    await memory.post("c", 1)
    await memory.worker(handle).drain()
    assert (await listed(memory), (await memory.read("c")).version) == ([], 1)
    assert [record.exc_info[0] for record in caplog.records] == [ZeroDivisionError]


async def test_a_value_that_fails_only_at_the_commit_costs_a_try(memory):
    async def handle(turn):
        turn.conversation.setdefault("list", []).append(object())

    await memory.post("c", 1)
    await memory.worker(handle, attempts=2, backoff=0).drain()
    assert await listed(memory, "attempts", "error") == [(2, "UnsupportedValue")]


async def test_a_slow_send_holds_up_neither_turns_nor_other_conversations(store):
    bot, go = Bot(), asyncio.Event()

    async def send(reply):
        if reply.payload == ["slow"]:
            await go.wait()
        await bot.send(reply)

    async with store.worker(bot.handle, send=send):
        for conversation, payload in [("c", "slow"), ("c", "next"), ("d", "other")]:
            await store.post(conversation, payload)
        await until(lambda: len(bot.turns) == 3 and bot.replies)
        go.set()
        await until(lambda: is_done(store))
    assert [reply.payload for reply in bot.replies] == [["other"], ["slow"], ["next"]]


async def test_what_is_busy_takes_no_place_and_costs_no_try(store):
    bot = Bot()
    async with store.worker(bot.handle, limit=1, attempts=1):
        async with Holder(store, "held", user="busy"):
            for conversation, user in [("held", "u"), ("a", "busy"), ("b", "busy"), ("free", "v")]:
                await store.post(conversation, conversation, user=user)
            await until(lambda: bot.turns)
            assert bot.turns == [["free"]]
        await until(lambda: len(bot.turns) == 4)
    assert await listed(store, kind="message") == []


async def test_a_flood_starves_no_other_conversation_and_limit_holds(memory):
    order, running = [], set()

    async def handle(turn):
        running.add(turn.conversation_id)
        await asyncio.sleep(0.001)
        order.append((turn.conversation_id, len(running)))
        running.remove(turn.conversation_id)

    for conversation in ["a", "b"] * 30 + ["quiet"]:
        await memory.post(conversation, 1)
    await memory.worker(handle, limit=2).drain()
    assert [name for name, _ in order].index("quiet") < 8
    assert (len(order), max(count for _, count in order)) == (61, 2)


async def test_workers_in_several_stores_share_the_work_and_keep_each_order(
    durable_url, open_store
):
    stores, bot = [open_store(durable_url) for _ in range(3)], Bot()
    workers = [store.worker(bot.handle, send=bot.send, limit=3) for store in stores]
    async with workers[0], workers[1], workers[2]:
        for number in range(60):
            await stores[number % 3].post(number % 5, number)
        await until(lambda: len(bot.replies) >= 60)
    assert len(bot.turns) == len(bot.replies) == 60
    for chat in range(5):
        sent = [reply.payload[0] for reply in bot.replies if reply.conversation == str(chat)]
        assert sent == (await stores[0].read(chat)).conversation["seen"] == [*range(chat, 60, 5)]


async def test_one_users_messages_in_a_row_merge_and_all_their_ids_commit(store):
    bot = Bot()
    posts = [*[("ann", n) for n in range(40)], ("bob", 40), ("ann", 41), ("ann", 42)]
    for user, number in posts:
        await store.post("c", number, user=user, id=number)
    await store.post("c", "timer", user="ann", after=0)
    await bot.drain(store, merge=0.05)
    assert bot.turns == [[*range(40)], [40], [41, 42], ["timer"]]
    restored = store.namespace("restored")
    await restored.restore(store.export())
    for each in (store, restored):
        assert not any([await each.post("c", 0, user=user, id=number) for user, number in posts])
        assert [damage async for damage in each.check()] == []
    await store.erase_user("ann")
    assert await store.post("c", 0, user="ann", id=7)


async def test_a_merge_waits_for_a_pause_but_not_for_ever(memory):
    bot = Bot()
    async with memory.worker(bot.handle, merge=0.1):
        while not bot.turns:
            await memory.post("c", 1)
            await asyncio.sleep(0.01)
    assert len(bot.turns[0]) > 1


@pytest.mark.parametrize("begun", [None, "step", "save"])
async def test_a_retry_takes_new_messages_too_unless_it_has_begun_a_step_or_saved(store, begun):
    turns = []

    async def handle(turn):
        turns.append(([each.payload for each in turn.incoming], turn.resumed))
        if len(turns) == 1:
            turn.conversation["n"] = 1
            await {
                None: lambda: asyncio.sleep(0),
                "step": lambda: turn.step("s", int),
                "save": turn.save,
            }[begun]()
            await store.post("c", 3)
            raise KeyError

    await asyncio.gather(store.post("c", 1), store.post("c", 2))
    await store.worker(handle, merge=0, backoff=0).drain()
    later = [([1, 2], begun == "save"), ([3], False)] if begun else [([1, 2, 3], False)]
    assert turns[1:] == later


async def test_a_parked_turn_that_began_a_step_is_retried_with_the_same_messages(memory):
    turns = []

    async def handle(turn):
        turns.append((turn.id, len(turn.incoming)))
        await turn.step("s", int)
        if len(turns) == 1:
            raise turnstate.GiveUp

    for number in range(3):
        await memory.post("c", number, id=number)
    await memory.worker(handle, merge=0).drain()
    await memory.post("c", "later", id="later")
    assert await memory.retry((await listed(memory, parked=True))[1])
    await memory.worker(handle, merge=0).drain()
    assert turns == [("0", 3), ("0", 3), ("later", 1)]


@pytest.mark.parametrize("stepped", [False, True])
async def test_the_next_message_interrupts_from_any_store_unless_a_step_has_begun(
    durable_url, open_store, stepped
):
    store, other, turns, go = open_store(durable_url), open_store(durable_url), [], asyncio.Event()

    async def handle(turn):
        if stepped:
            await turn.step("s", int)
        turns.append([each.payload for each in turn.incoming])
        if len(turns) == 1:
            await go.wait()

    async with store.worker(handle, merge=0, interrupt=True, attempts=1):
        await other.post("c", 1, user="u")
        await until(lambda: turns)
        await other.post("c", 2, user="u")
        if stepped:
            await asyncio.sleep(0.3)  # in which nothing may happen
            go.set()
        await until(lambda: is_done(store))
    assert turns == [[1], [2] if stepped else [1, 2]]
    assert (await store.read("c")).version == 1 + stepped


async def test_a_user_who_never_stops_interrupts_only_a_few_times(memory):
    sizes = []

    async def handle(turn):
        sizes.append(len(turn.incoming))
        if not turn.version:
            await memory.post("c", "more")
            await asyncio.sleep(60 if len(sizes) < 5 else 0.1)

    await memory.post("c", "first")
    await memory.worker(handle, merge=0, interrupt=True).drain()
    assert sizes == [1, 2, 3, 4, 5, 1]


async def test_a_turn_that_can_take_no_more_messages_is_not_interrupted(memory, monkeypatch):
    monkeypatch.setattr(trying, "MOST_MERGED", 20)
    sizes = []

    async def handle(turn):
        sizes.append(len(turn.incoming))
        await asyncio.sleep(0.1)

    for number in range(21):
        await memory.post("c", number)
    await memory.worker(handle, merge=0, interrupt=True).drain()
    assert sizes == [20, 1]


async def test_leaving_lets_turns_finish_for_a_while_and_the_rest_count_no_try(store, monkeypatch):
    monkeypatch.setattr(worker_module, "STOP_SECONDS", 1)
    started, leaving = [], asyncio.Event()

    async def handle(turn):
        started.append(turn.conversation_id)
        await leaving.wait()
        await asyncio.sleep(600 if turn.conversation_id == "slow" else 0.01)

    for conversation in ("slow", "quick", "quick"):
        await store.post(conversation, 1)
    async with store.worker(handle):
        await until(lambda: len(started) == 2)
        assert len(await listed(store)) == 3
        leaving.set()
    assert await listed(store, "conversation", "attempts") == [("quick", 0), ("slow", 0)]
    async with store.turn("slow", wait=0):
        pass


async def test_sigterm_ends_run_cleanly(memory):
    before = signal.getsignal(signal.SIGTERM)

    async def handle(turn):
        os.kill(os.getpid(), signal.SIGTERM)

    await memory.post("c", 1)
    await memory.worker(handle).run()
    assert (await listed(memory), signal.getsignal(signal.SIGTERM)) == ([], before)


def test_every_call_has_a_blocking_twin(store):
    store, sent = store.sync, []

    def handle(turn):
        [it] = turn.incoming
        turn.send(turn.ask("Sure?") if it.kind == "message" else turn.step("s", abs, it.payload))

    worker = store.worker(handle, send=lambda reply: sent.append(reply.payload))
    assert store.post("c", "hi", user="u")
    worker.drain()
    assert [item.kind for item in store.pending("c")] == ["question"]
    with worker:
        assert store.answer("c", sent[0], -2, by="u")
        asyncio.run(until(lambda: len(sent) == 2))
    assert sent[1] == 2


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"handle": None}, "needs a function"),
        ({"handle": "handle"}, "handle must"),
        ({"send": lambda: None}, "send must"),
        ({"interrupt": True}, "merge="),
        ({"merge": -1}, "merge"),
        ({"attempts": 0}, "attempts"),
        ({"limit": 0}, "limit"),
        ({"timeout": 0}, "timeout"),
    ],
)
def test_a_worker_that_could_not_work_is_refused(memory, options, says):
    with pytest.raises((TypeError, ValueError), match=says):
        memory.worker(**{"handle": print, **options})
