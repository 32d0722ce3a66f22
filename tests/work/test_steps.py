"""A step that was recorded does not run again."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

import pytest

import turnstate
from tests.work.support import listed
from turnstate import StepError


@dataclass
class Receipt:
    item: str


@pytest.fixture
def memory(open_store):
    return open_store("memory://")


async def test_a_step_outlasts_a_rollback_and_goes_with_the_commit(store):
    calls, results = [], []

    async def pay(item, options):
        calls.append(item)
        return Receipt(item.item)

    async def attempt(options):
        async with store.turn("c", user="u", id="m") as turn:
            turn.conversation["n"] = 1
            steps = [turn.step(n, pay, Receipt(n), options, returns=Receipt) for n in ("a", "b")]
            results.append([*await asyncio.gather(*steps), turn.idempotency_key("a")])
            if len(results) == 1:
                raise KeyError

    with pytest.raises(KeyError):
        await attempt({"x": 1, "y": 2})
    assert (await store.read("c")).version == 0
    assert await listed(store, "kind", "id") == [("turn", "m")]
    await store.close()
    await attempt({"y": 2, "x": 1})
    assert (len(calls), results[0][:2], results[1]) == (2, [Receipt("a"), Receipt("b")], results[0])
    assert (await listed(store), (await store.stats()).work_bytes) == ([], 0)


@pytest.mark.parametrize("how", ["step", "save"])
async def test_an_unfinished_turn_is_listed_until_a_try_commits_even_one_that_does_nothing(
    store, how
):
    with suppress(KeyError):
        async with store.turn("c", id="m") as turn:
            turn.conversation["n"] = 1
            await (turn.step("s", int) if how == "step" else turn.save())
            raise KeyError
    assert await listed(store, "kind", "id") == [("turn", "m")]
    async with store.turn("c", id="m", resume=True):
        pass
    assert await listed(store) == []


async def test_a_receipt_for_tea_is_never_given_for_a_piano(memory):
    for item, error in [("tea", KeyError), ("piano", StepError)]:
        with pytest.raises(error):
            async with memory.turn("c", id="m") as turn:
                await turn.step("pay", str, item)
                raise KeyError


async def test_an_exception_is_not_recorded_and_misuse_is_refused(memory):
    for divisor, error in [(0, ZeroDivisionError), (1, StepError)]:
        with pytest.raises(error):
            async with memory.turn("c", id="m") as turn:
                assert await turn.step("s", lambda divisor=divisor: 1 // divisor) == 1
                with pytest.raises(turnstate.UnsupportedValue, match="args"):
                    await turn.step("other", print, object())
                await turn.step("s", int)
    async with memory.turn("c") as turn:
        with pytest.raises(StepError, match="id="):
            await turn.step("s", int)


async def test_a_result_that_cannot_be_stored_is_recorded_and_parks_the_work_at_once(memory):
    calls = []

    async def handle(turn):
        await turn.step("s", lambda: calls.append(1) or object())

    await memory.post("c", 1)
    for _ in range(2):
        await memory.worker(handle).drain()
        [item] = await listed(memory)
        assert (item.parked, item.attempts, item.error, calls) == (True, 1, "StepError", [1])
        await memory.retry(item)


@pytest.mark.parametrize(
    "write",
    [
        lambda turn: turn.conversation.update(a=2),
        lambda turn: turn.user.modify("n", int, 0),
        lambda turn: turn.history.append({"role": "user", "content": "hi"}),
        lambda turn: turn.send(1),
        lambda turn: turn.ask(1),
        lambda turn: setattr(turn, "result", 1),
        lambda turn: turn.save(),
        lambda turn: turnstate.parallel(lambda: turn.conversation.clear()),
    ],
)
async def test_a_steps_function_reads_its_turn_and_cannot_write_to_it(memory, write):
    async with memory.turn("c", user="u", id="m") as turn:
        turn.conversation["a"] = 1
        assert await turn.step("read", lambda: turnstate.current().conversation["a"]) == 1
        with pytest.raises(StepError, match="cannot change its turn"):
            await turn.step("write", lambda: write(turn))
        turn.conversation["b"] = 2
    assert (await memory.read("c")).conversation == {"a": 1, "b": 2}


@pytest.mark.parametrize("how", ["cancelled", "a sibling fails", "a lost race"])
async def test_a_step_that_has_returned_is_recorded_whatever_befalls_its_caller(store, how):
    calls, failed = [], asyncio.Event()

    async def effect():
        calls.append(1)
        if how == "cancelled":
            asyncio.current_task().cancel()
        elif how == "a sibling fails":
            await failed.wait()
            await asyncio.sleep(0.05)
        return "done"

    async def fail():
        while not calls:
            await asyncio.sleep(0)
        failed.set()
        raise KeyError

    async def attempt():
        async with store.turn("c", id="m") as turn:
            if how == "a lost race":
                await turnstate.parallel(lambda: turn.step("s", effect), fail)
            await asyncio.gather(turn.step("s", effect), fail())

    await asyncio.gather(attempt(), return_exceptions=True)
    async with store.turn("c", id="m") as turn:
        assert (await turn.step("s", effect), calls) == ("done", [1])


async def test_a_holder_that_has_lost_its_lease_records_nothing_and_starts_no_step(url, open_store):
    store, calls = open_store(url, lease=0.2, max_hold=0.05), []

    async def take_over():
        async with store.turn("c") as turn:
            turn.conversation["by"] = "another"

    with pytest.raises(turnstate.LeaseLost):
        async with store.turn("c", id="m") as turn:
            with pytest.raises(turnstate.LeaseLost):
                await turn.step("first", lambda: asyncio.create_task(take_over()))
            await turn.step("second", calls.append, 1)
    assert (calls, await listed(store)) == ([], [])


async def test_an_idempotency_key_differs_for_anything_else(memory):
    keys = set()
    async with memory.turn("c", id="i") as turn:
        keys |= {turn.idempotency_key("s"), turn.idempotency_key("S")}
    for namespace, conversation, user, id, name in [
        "ncuis",
        "Ncuis",
        "nCuis",
        "ncUis",
        "ncuIs",
    ]:
        async with memory.namespace(namespace).turn(conversation, user=user, id=id) as turn:
            keys.add(turn.idempotency_key(name))
    assert len(keys) == 7
