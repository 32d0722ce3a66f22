"""Every run has its own variables, with or without a store."""

import asyncio
import contextlib
import functools
import gc
import inspect
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import turnstate

log = turnstate.RunVar(list)
NAMES = ["Colin", "Ed", "Jonny", "Phil", "Thom"]


async def test_five_requests_at_once_each_get_a_list_with_a_single_value():
    everyone = asyncio.Barrier(5)

    @turnstate.isolated
    async def main(name):
        log.value.append(f"Hello, {name}!")
        await everyone.wait()
        return log.value

    assert await asyncio.gather(*map(main, NAMES)) == [[f"Hello, {name}!"] for name in NAMES]


async def test_an_ordinary_global_is_not_isolated():
    plain = []

    @turnstate.isolated
    async def main(name):
        plain.append(name)

    await asyncio.gather(*map(main, NAMES))
    assert plain == NAMES


def test_tools_share_their_runs_global_and_every_call_starts_afresh():
    def add_todo(todo):
        log.value.append(todo)

    @turnstate.isolated()
    def agent(todo):
        add_todo(todo)
        add_todo("done")
        log.value.remove("done")
        return log.value

    assert (agent("a"), agent("b")) == (["a"], ["b"])


def test_a_thousand_runs_across_tasks_and_threads_see_only_their_own_variables():
    threads = threading.Barrier(10)

    @turnstate.isolated
    async def run(n, together):
        log.value = [n]
        await together.wait()
        await asyncio.to_thread(lambda: log.value.append(n))
        await asyncio.create_task(asyncio.sleep(0, log.value.append(n)))
        return log.value

    async def hundred(start):
        together = asyncio.Barrier(101)
        runs = asyncio.gather(*(run(n, together) for n in range(start, start + 100)))
        while together.n_waiting < 100:
            await asyncio.sleep(0)
        threads.wait()
        await together.wait()
        return await runs

    with ThreadPoolExecutor(10) as pool:
        parts = pool.map(lambda start: asyncio.run(hundred(start)), range(0, 1000, 100))
    assert [seen for part in parts for seen in part] == [[n] * 3 for n in range(1000)]


def test_outside_a_run_there_is_no_value():
    with turnstate.isolated():
        log.value.append("outer")
        with turnstate.isolated():
            assert log.value == []
        assert log.value == ["outer"]
    with pytest.raises(turnstate.NoActiveRun):
        log.value.append(1)
    with pytest.raises(turnstate.NoActiveRun):
        log.value = []


async def test_every_turn_is_a_fresh_run_and_a_run_inside_it_keeps_the_turn(open_store):
    store = open_store("memory://")
    with turnstate.isolated():
        log.value.append("outer")
        async with store.turn("c") as turn:
            log.value.append("turn")
            with turnstate.isolated():
                assert (log.value, turnstate.current()) == ([], turn)

            def elsewhere():
                with turn.bind():
                    return log.value

            assert await asyncio.get_running_loop().run_in_executor(None, elsewhere) == ["turn"]
        assert log.value == ["outer"]


def test_a_generators_run_does_not_leak_into_its_consumer():
    closed = []

    @turnstate.isolated
    def stream(name):
        try:
            while True:
                log.value.append(name)
                try:
                    name = (yield log.value) or name
                except KeyError:
                    return log.value
        finally:
            closed.append(log.value)

    a, b = stream("a"), stream("b")
    assert inspect.isgeneratorfunction(stream)
    assert (next(a), next(b), a.send("c")) == (["a", "c"], ["b"], ["a", "c"])
    with pytest.raises(turnstate.NoActiveRun):
        assert log.value
    with pytest.raises(StopIteration) as finished:
        a.throw(KeyError())
    b.close()
    assert (finished.value.value, closed) == (["a", "c"], [["a", "c"], ["b"]])


@pytest.mark.parametrize("ending", ["closed by another task", "collected"])
async def test_an_abandoned_stream_leaks_nothing_and_holds_nothing(open_store, ending):
    store, closed = open_store("memory://"), asyncio.Queue()

    @turnstate.isolated
    async def stream(name):
        log.value.append(name)
        try:
            async with store.turn(name) as turn:
                while True:
                    assert turnstate.current() is turn
                    turn.conversation["half"] = True
                    yield name
        finally:
            closed.put_nowait(log.value)

    streams = [stream("a"), stream("b")]
    assert [await anext(streams[n % 2]) for n in range(4)] == list("abab")
    with pytest.raises(turnstate.NoActiveTurn):
        turnstate.current()
    for name in "ab":
        if ending == "collected":
            del streams[0]
            gc.collect()
        else:
            await asyncio.create_task(streams.pop(0).aclose())
        assert await asyncio.wait_for(closed.get(), 30) == [name]
        async with store.turn(name, wait=0) as turn:
            assert turn.conversation == {}


def test_a_stream_left_open_when_the_loop_ends_is_closed_inside_its_run(caplog):
    closed, kept = [], []

    @turnstate.isolated
    async def stream():
        log.value.append("mine")
        try:
            yield
        finally:
            await asyncio.sleep(0)
            closed.append(log.value)

    async def main():
        kept.append(stream())
        await anext(kept[0])

    asyncio.run(main())
    assert (closed, caplog.records) == ([["mine"]], [])


async def test_a_coroutine_under_a_plain_decorator_is_isolated_too():
    async def handler(name):
        log.value.append(name)
        return log.value

    wrapped = turnstate.isolated(functools.wraps(handler)(lambda name: handler(name)))
    with turnstate.isolated():
        assert (await wrapped("a"), await wrapped("b"), log.value) == (["a"], ["b"], [])


@pytest.mark.parametrize("wrapped", [False, True], ids=["directly", "through a context manager"])
async def test_plain_generators_taken_in_turns_never_get_each_others_turn(open_store, wrapped):
    store = open_store("memory://")

    @contextlib.asynccontextmanager
    async def own_turn(name):
        async with store.turn(name) as turn:
            yield turn

    def whose():
        try:
            return turnstate.current().conversation_id, log.value
        except turnstate.NoActiveTurn:
            return None

    async def stream(name):
        async with (own_turn if wrapped else store.turn)(name):
            log.value.append(name)
            while True:
                assert await asyncio.to_thread(whose) in [(name, [name]), None]
                assert [other for other in "abc" if store.current(other)] == [name]
                yield whose()

    streams = {name: stream(name) for name in "abc"}
    for name in "abcabcba":
        assert await anext(streams[name]) == (name, [name])
    for closed, going in ["ba", "ca"]:
        await streams[closed].aclose()
        assert await anext(streams[going]) == (going, [going])
    await streams["a"].aclose()
    assert whose() is None


def test_a_plain_generator_and_its_consumer_each_keep_their_own_turn(open_store):
    store = open_store("memory://").sync

    def stream():
        with store.turn("stream"):
            while True:
                yield turnstate.current().conversation_id

    chunks = stream()
    with store.turn("before") as before:
        assert next(chunks) == "stream"
        assert turnstate.current() is before
        with store.turn("after") as after:
            assert (next(chunks), turnstate.current()) == ("stream", after)
        chunks.close()


async def test_a_generator_in_a_task_started_by_another_is_nested_in_it(open_store):
    store = open_store("memory://")

    async def inner():
        async with store.turn("inner"):
            yield await asyncio.to_thread(lambda: (store.current("outer"), turnstate.current()))

    async def drain(stream):
        return [item async for item in stream]

    async def outer():
        async with store.turn("outer"):
            yield await asyncio.create_task(drain(inner()))

    [[turns]] = await drain(outer())
    assert [turn.conversation_id for turn in turns] == ["outer", "inner"]
