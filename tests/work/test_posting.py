"""What is accepted, in which order it is handled, and what timers and questions become."""

import asyncio
import random
import time
from datetime import UTC, datetime, timedelta

import pytest

import turnstate
from tests.support.turns import Holder, Metered
from tests.work.support import Bot, listed


async def test_messages_are_handled_once_and_in_order_and_their_replies_go_in_order(store):
    bot, payloads = Bot(), [*range(30), random.randbytes(5000), ("a", {1}), None]
    async with Holder(store, "c", user="ann"):  # a post waits for no turn
        for number, payload in enumerate(payloads):
            assert await store.post("c", payload, user=["ann", "bob"][number % 2], id=number)
    assert not await store.post("c", "again", user="ann", id=0)
    assert await listed(store, "payload") == [(payload,) for payload in payloads]
    await bot.drain(store)
    assert [reply.payload for reply in bot.replies] == bot.turns == [[each] for each in payloads]
    assert len({reply.id for reply in bot.replies}) == len(payloads)
    assert not await store.post("c", "again", user="ann", id=0)
    assert await listed(store) == []
    assert await store.post("c", "another user's id", user="bob", id=0)


async def test_of_many_deliveries_at_once_from_many_stores_one_is_accepted(durable_url, open_store):
    stores = [open_store(durable_url) for _ in range(3)]
    posts = [stores[n % 3].post("c", n % 10, id=n % 10) for n in range(60)]
    assert sum(await asyncio.gather(*posts)) == 10
    assert sorted(await listed(stores[0], "payload")) == [(n,) for n in range(10)]


async def test_an_id_that_a_plain_turn_commits_is_not_handled_again(store):
    bot = Bot()
    await store.post("c", "posted", user="u", id="m")
    async with store.turn("c", user="u", id="m"):
        pass
    await bot.drain(store)
    assert (bot.turns, await listed(store)) == ([], [])


async def test_what_a_turn_sends_posts_and_asks_commits_with_it_or_not_at_all(store):
    async def loser(_):
        turnstate.current().send("lost")
        await asyncio.Event().wait()

    async def winner(_):
        turnstate.current().send("won")

    with pytest.raises(KeyError):
        async with store.turn("c", user="u") as turn:
            await turnstate.race([loser, winner], lambda fn: fn(None))
            await turn.save()
            turn.send("rolled back")
            turn.post("rolled back", to="d")
            turn.ask("rolled back")
            raise KeyError
    async with store.turn("c", user="u") as turn:
        turn.post("hello", to="d")
    assert await listed(store, "kind", "conversation", "user", "payload") == [
        ("message", "d", "u", "hello"),
        ("reply", "c", "u", "won"),
    ]
    assert [each.id async for each in store.conversations(user="u")] == ["c"]


async def test_a_timer_fires_when_it_is_due_and_a_key_replaces_only_that_users(store):
    fired = []

    async def handle(turn):
        fired.append((turn.user_id, *turn.incoming, datetime.now(UTC)))

    soon = datetime.now(UTC) + timedelta(seconds=0.3)
    await store.post("c", "replaced", user="ann", id="first", after=0, key="k")
    await store.post("c", "bob's", user="bob", after=3600, key="k")
    await store.post("c", "ann's", user="ann", at=soon, key="k")
    assert not await store.post("c", "redelivered", user="ann", id="first", after=0, key="k")
    async with store.worker(handle):
        while not fired:
            await asyncio.sleep(0.01)
    [(user, incoming, when)] = fired
    assert (user, incoming.kind, incoming.payload, incoming.key) == ("ann", "timer", "ann's", "k")
    assert when >= soon == incoming.time
    await store.worker(handle).drain()  # which does not wait for a timer
    assert await listed(store, "kind", "payload") == [("timer", "bob's")]


@pytest.mark.parametrize(("user", "left"), [("ann", ["bob"]), ("cy", ["ann", "bob"]), (None, [])])
async def test_cancel_withdraws_a_users_own_or_with_no_user_everyones(store, user, left):
    await store.post("c", 1, user="ann", after=60, key="k")
    async with store.turn("c", user="bob") as turn:
        turn.ask(2, key="k")
    async with store.turn("c", user=user) as turn:
        turn.cancel("k")
        turn.cancel("unknown")
    assert [name for (name,) in await listed(store, "user")] == left


async def test_a_timer_that_has_come_due_can_be_cancelled_until_its_turn_begins(store):
    seen = []

    async def handle(turn):
        seen.append(turn.incoming[0].payload)
        turn.cancel("k")

    await store.post("c", "message", user="u")
    await store.post("c", "timer", user="u", after=0, key="k")
    await store.worker(handle).drain()
    assert seen == ["message"]


async def test_the_first_answer_by_one_who_may_wins_and_is_the_askers_turn(store):
    seen = []

    async def handle(turn):
        seen.append((turn.user_id, *turn.incoming))

    async with store.turn("c", user="ann") as turn:
        question = turn.ask({"refund": 17}, who=["mia", "max"], key="k", timeout=60)
        assert not await store.answer("c", question, True, by="mia")  # not committed yet
    assert len(question) <= 32 and question.isalnum()
    assert not await store.answer("c", question, True, by="ann")
    assert not await store.answer("d", question, True, by="mia")
    answers = [store.answer("c", question, name, by=name) for name in ("mia", "max")]
    assert await asyncio.gather(*answers) == [True, False]
    async with store.turn("c", user="ann") as turn:
        turn.cancel("k")
    await store.worker(handle).drain()
    [(user, it)] = seen
    assert (user, it.kind, it.payload, it.by, it.key) == ("ann", "answer", "mia", "mia", "k")
    assert it.question == {"refund": 17}


async def test_a_question_that_is_replaced_or_late_takes_no_answer(store):
    seen = []

    async def handle(turn):
        seen.extend((each.kind, each.question, each.payload) for each in turn.incoming)

    async with store.turn("c", user="u") as turn:
        questions = [turn.ask("first", key="k"), turn.ask("second", key="k", timeout=0)]
    assert [await store.answer("c", each, 1, by="u") for each in questions] == [False, False]
    await store.worker(handle).drain()
    assert seen == [("timeout", "second", None)]


@pytest.mark.parametrize("is_handled", [False, True])
@pytest.mark.parametrize("timeout", [None, 0])
async def test_a_message_with_a_questions_id_closes_it_and_blocks_nothing(
    open_store, is_handled, timeout
):
    store, bot = open_store("memory://"), Bot()
    async with store.turn("c", user="u") as turn:
        question = turn.ask("sure?", timeout=timeout)
    assert await store.post("c", "pressed", user="u", id=question)
    if is_handled:
        await asyncio.wait_for(bot.drain(store), 10)
    assert not await store.answer("c", question, "yes", by="u")
    await store.post("c", "next", user="u")
    await asyncio.wait_for(bot.drain(store), 10)
    assert bot.turns == [["pressed"], ["next"]]
    assert await listed(store) == []


async def test_order_does_not_depend_on_the_posters_clocks(open_store, monkeypatch):
    store, bot, real = open_store("memory://"), Bot(), time.time_ns
    for hours in (2, -2, 0):
        with monkeypatch.context() as patch:
            patch.setattr("time.time_ns", lambda hours=hours: real() + hours * 3600 * 10**9)
            await store.post("c", hours)
    await bot.drain(store)
    assert bot.turns == [[2], [-2], [0]]


@pytest.mark.parametrize(
    ("options", "error", "says"),
    [
        ({"payload": object()}, turnstate.UnsupportedValue, "payload"),
        ({"at": datetime(2030, 1, 1)}, ValueError, "time zone"),
        ({"at": 5}, TypeError, "at must"),
        ({"after": -1}, ValueError, "after must"),
        ({"after": float("nan")}, ValueError, "after must"),
        ({"after": 1, "at": datetime.now(UTC)}, ValueError, "not both"),
        ({"key": ""}, ValueError, "key"),
    ],
)
async def test_bad_input_is_refused_by_name_at_the_call(open_store, options, error, says):
    store, options = open_store("memory://"), {"payload": 1, **options}
    with pytest.raises(error, match=says):
        await store.post("c", **options)
    async with store.turn("c") as turn:
        with pytest.raises(error, match=says):
            turn.post(**options)
        with pytest.raises(ValueError, match="who"):
            turn.ask("Nobody could answer this.")
    assert await listed(store) == []


async def test_a_post_and_a_turn_move_as_much_beside_a_long_backlog_as_beside_none(open_store):
    async def cost(backlog):
        backend = Metered()
        store, other = open_store(lambda: backend), open_store(lambda: backend)
        await asyncio.gather(
            *(store.post("c", n, after=[None, 600][n % 2]) for n in range(backlog))
        )
        backend.moved, handled = 0, asyncio.Event()

        async def handle(turn):
            handled.set()

        await other.post("c", "one more", id="m")
        async with other.worker(handle):
            await handled.wait()
        return backend.moved

    assert await cost(2000) < 2 * await cost(100)
