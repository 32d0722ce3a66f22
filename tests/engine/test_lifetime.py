"""One store works from any loop, thread or child process, and never keeps a program alive."""

import asyncio
import gc
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

import turnstate


def run(script, *arguments):
    done = subprocess.run(
        [sys.executable, "-W", "error::ResourceWarning", "-c", textwrap.dedent(script), *arguments],
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_one_store_serves_successive_loops_and_reopens_after_a_close(store):
    async def count():
        async with store.turn("c") as turn:
            turn.conversation.modify("n", lambda n: n + 1, 0)

    asyncio.run(count())
    asyncio.run(count())
    thread = store._connector._engine.thread
    asyncio.run(store.close())
    assert not thread.is_alive()
    asyncio.run(count())
    assert store.sync.read("c").conversation == {"n": 3}


async def test_closing_lets_an_open_turn_finish(store):
    async with store.turn("c") as turn:
        thread = store._connector._engine.thread
        await store.namespace("other").close()
        turn.conversation["a"] = 1
    await asyncio.to_thread(thread.join, 30)
    assert not thread.is_alive()
    assert (await store.read("c")).version == 1


def test_a_store_that_is_dropped_stops_its_thread(sqlite_url):
    store = turnstate.open(sqlite_url)
    with store.sync.turn("c") as turn:
        turn.conversation["a"] = 1
    thread = store._connector._engine.thread
    del store, turn
    gc.collect()
    thread.join(30)
    assert not thread.is_alive()


def test_exit_with_a_turn_open_is_quiet_and_releases_it(durable_url, open_store):
    run(
        """
        import sys, turnstate
        context = turnstate.open(sys.argv[1], lease=600).sync.turn("c")
        context.__enter__().conversation["half"] = True
        """,
        durable_url,
    )
    with open_store(durable_url).sync.turn("c", wait=0) as turn:
        assert turn.conversation == {}


def test_a_forked_child_uses_the_store_and_inherits_no_turn(durable_url):
    printed = run(
        """
        import os, sys, warnings, turnstate
        warnings.simplefilter("ignore", DeprecationWarning)  # about forking with threads
        store = turnstate.open(sys.argv[1]).sync
        with store.turn("c") as turn:
            turn.conversation["n"] = 1
            if (child := os.fork()) == 0:
                assert store.current() is None and turn.conversation.is_sealed
                with store.turn("c") as own:
                    own.conversation["n"] += 1
                sys.exit()
        assert os.waitpid(child, 0)[1] == 0
        with store.turn("c") as turn:
            print(turn.conversation["n"])
        """,
        durable_url,
    )
    assert printed == "2\n"


def test_a_blocking_turn_has_every_call_of_an_async_one(store):
    told = []

    async def tell():
        await asyncio.sleep(0)
        told.append("saved")

    with store.sync as blocking, blocking.turn("c", user="u") as turn:
        assert turnstate.current() is turnstate.sync.current() is turn
        turn.history.extend([{"role": "user", "content": text} for text in "ab"])
        turn.scope("x", per="member")["a"] = 1
        turn.save()
        assert turn.history.pop()["content"] == "b"
        assert turn.history.window(max_tokens=100) == turn.history.messages()
        turn.after_commit(tell)
    seen = store.sync.read("c", user="u")
    assert (told, len(seen.history.messages()), seen.scope("x", per="member")) == (
        ["saved"],
        1,
        {"a": 1},
    )
    assert [(c.id, c.version) for c in store.sync.conversations()] == [("c", 2)]


@pytest.mark.parametrize("kind", [turnstate.Store, turnstate.Turn, turnstate.History])
def test_no_public_call_lacks_its_blocking_twin(kind):
    from turnstate.turn.history import SyncHistory

    twin = {"Store": turnstate.sync.SyncStore, "Turn": turnstate.sync.SyncTurn}
    blocking = twin.get(kind.__name__, SyncHistory)
    assert {name for name in dir(kind) if name[0] != "_"} - {"sync"} <= set(dir(blocking))


async def test_bind_carries_a_turn_into_a_thread_that_did_not_inherit_it(open_store):
    async with open_store("memory://").turn("c") as turn:

        def tool():
            with pytest.raises(turnstate.NoActiveTurn):
                turnstate.current()
            with turn.bind():
                turnstate.current().conversation["a"] = 1
                turnstate.sync.current().save()

        with ThreadPoolExecutor(1) as pool:
            await asyncio.wrap_future(pool.submit(tool))
        assert turn.version == 1


async def test_a_task_that_outlives_an_inner_turn_does_not_get_the_outer_one(open_store):
    store, inner_ended = open_store("memory://"), asyncio.Event()

    async def straggler():
        await inner_ended.wait()
        turnstate.current()

    async with store.turn("outer") as outer:
        async with store.turn("inner"):
            task = asyncio.create_task(straggler())
        assert turnstate.current() is outer
        inner_ended.set()
        with pytest.raises(turnstate.NoActiveTurn):
            await task
