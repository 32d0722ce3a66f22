"""What a turn does beside others that change the same scope."""

import asyncio
import decimal
import threading
from decimal import Decimal

import pytest

import turnstate
from tests.support.turns import Holder, until_waiting
from turnstate.turn import contexts


@pytest.fixture
def store(sqlite_url, open_store):
    return open_store(sqlite_url, lease=0.3)


async def shared(store):
    return await (await store.read()).scope("all", per="namespace")


@pytest.mark.parametrize("ending", ["commit", "save", "scope"])
async def test_a_change_that_did_nothing_at_first_is_applied_to_what_others_wrote(store, ending):
    async def bob_comes():
        async with store.scope("all", per="namespace") as theirs:
            theirs["online"] = {"bob"}

    def bob_leaves(scope):
        scope.modify("online", lambda online: online - {"bob"})

    async with store.scope("all", per="namespace") as scope:
        scope["online"] = set()
    if ending == "scope":
        async with store.scope("all", per="namespace") as scope:
            await bob_comes()
            bob_leaves(scope)
    else:
        async with store.turn("c") as turn:
            scope = await turn.scope("all", per="namespace")
            await bob_comes()
            bob_leaves(scope)
            if ending == "save":
                await turn.save()
                assert await shared(store) == {"online": set()}
    assert await shared(store) == {"online": set()}


@pytest.mark.parametrize("between", [False, True])
async def test_assigning_a_held_user_what_they_had_commits_only_if_that_changed(store, between):
    async with store.scope(per="user", user="u") as user:
        user["language"] = "de"
    async with store.turn("c", user="u") as turn:
        if between:
            async with store.turn("d", user="u", hold_user=False) as other:
                other.user["language"] = "fr"
        turn.user["language"] = "de"
    assert (turn.version, (await store.read(user="u")).user) == (between, {"language": "de"})
    async with store.turn("c", user="u", wait=0):
        pass


async def test_modify_runs_again_in_its_callers_context_and_thread(store):
    threads = []

    def halve(price):
        threads.append(threading.current_thread())
        return (price / 2).quantize(Decimal("0.01"))

    async with store.turn("c") as turn:
        scope = await turn.scope("all", per="namespace")
        with decimal.localcontext(rounding=decimal.ROUND_HALF_UP):
            scope.modify("price", halve, Decimal(1))
        async with store.scope("all", per="namespace") as theirs:
            theirs["price"] = Decimal("2.25")
    assert await shared(store) == {"price": Decimal("1.13")}
    assert threads == [threading.current_thread()] * 2


async def test_a_slow_modify_holds_up_nobody_not_even_on_its_scope(store):
    stuck, go = threading.Event(), threading.Event()

    def slowly(n):
        if n == 1:
            stuck.set()
            assert go.wait(60)
        return n + 100

    def slow_turn():
        with store.sync.turn("slow") as turn:
            turn.scope("all", per="namespace").modify("n", slowly, 0)
            with store.sync.scope("all", per="namespace") as theirs:
                theirs["n"] = 1

    slow = asyncio.create_task(asyncio.to_thread(slow_turn))
    assert await asyncio.to_thread(stuck.wait, 60)
    async with store.turn("bystander") as turn:
        (await turn.scope("all", per="namespace")).modify("n", lambda n: n + 1)
    go.set()
    await slow
    assert await shared(store) == {"n": 102}


async def test_a_blocking_save_finishes_one_that_a_task_on_its_thread_began(store):
    async with store.turn("c") as turn:
        turn.history.append({"role": "user", "content": "one"})
        saving = asyncio.create_task(turn.save())
        await asyncio.sleep(0)
        turn.history.append({"role": "user", "content": "two"})
        turn.sync.save()
        await saving
    assert (turn.version, len((await store.read("c")).history)) == (2, 2)


async def top_up(store):
    async with store.scope(per="user", user="u") as user:
        user.modify("credit", lambda credit: credit + 10, 0)


@pytest.mark.parametrize("same_process", [True, False])
async def test_a_background_job_waits_for_the_users_turn(sqlite_url, open_store, same_process):
    store = open_store(sqlite_url)
    jobs = store if same_process else open_store(sqlite_url)
    async with Holder(store, "c", user="u") as holder:
        holder.turn.user["credit"] = holder.turn.user.get("credit", 0) - 1
        job = asyncio.create_task(top_up(jobs))
        await until_waiting(jobs, 2 + same_process)
    await job
    assert (await store.read(user="u")).user == {"credit": 9}


async def test_a_background_job_can_be_cancelled_and_does_not_wait_for_long(store, monkeypatch):
    async with Holder(store, "c", user="u"):
        job = asyncio.create_task(top_up(store))
        await until_waiting(store, 3)
        job.cancel()
        await asyncio.wait([job])
        assert (job.cancelled(), (await store.read(user="u")).user) == (True, {})
        monkeypatch.setattr(contexts, "HOLDER_SECONDS", 0.01)
        await top_up(store)
        assert (await store.read(user="u")).user == {"credit": 10}


async def test_a_scope_inside_any_turn_waits_for_nobody(store, monkeypatch):
    monkeypatch.setattr(contexts, "HOLDER_SECONDS", 300)
    async with Holder(store, "c", user="u"), store.turn("other"), asyncio.timeout(60):
        await top_up(store)
        await asyncio.create_task(top_up(store))
    assert (await store.read(user="u")).user == {"credit": 20}


async def test_a_modify_of_a_key_that_was_read_is_never_dropped_unseen(store):
    with pytest.raises(turnstate.ConflictError):
        async with store.turn("c") as turn:
            async with store.scope("all", per="namespace") as theirs:
                theirs["n"] = 0
            scope = await turn.scope("all", per="namespace")
            scope.modify("n", lambda n: n * 2, scope["n"])
            async with store.scope("all", per="namespace") as theirs:
                theirs["n"] = 1
