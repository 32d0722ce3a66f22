"""A turn that nobody can end any more lets go, and a caller that cannot wait is told so."""

import asyncio
import contextlib
import gc
import signal
import sys
import threading

import pytest
import trio

import turnstate
from turnstate.backends.memory import MemoryBackend

log = turnstate.RunVar(list)
MARKS = {"marked": turnstate.isolated, "unmarked": lambda fn: fn}


@pytest.fixture
def store(open_store):
    return open_store("memory://")


@pytest.mark.parametrize("mark", MARKS)
@pytest.mark.parametrize("through", ["itself", "another", "a cycle"])
async def test_a_turn_in_an_async_generator_that_was_dropped_rolls_back(store, mark, through):
    @MARKS[mark]
    async def stream():
        async with store.turn("c", user="u") as turn:
            turn.conversation["half"] = True
            try:
                yield
            finally:
                await asyncio.sleep(0.01)

    async def relay():
        async for chunk in stream():
            yield chunk

    holder = [relay() if through == "another" else stream()]
    if through == "a cycle":
        holder.append(holder)
    async for _ in holder[0]:
        break
    del holder
    async with store.turn("c", user="u") as turn:
        assert (turn.conversation, turnstate.current()) == ({}, turn)


@pytest.mark.parametrize("mark", MARKS)
def test_a_turn_in_a_generator_that_was_dropped_rolls_back(store, mark):
    @MARKS[mark]
    def stream():
        with store.sync.turn("c") as turn:
            turn.conversation["half"] = True
            yield

    for _ in stream():
        break
    with store.sync.turn("c") as turn:
        assert turn.conversation == {}


async def test_a_generator_that_is_still_wanted_keeps_its_turn(store):
    async def stream():
        async with store.turn("c"):
            yield

    async with contextlib.aclosing(stream()) as chunks:
        await anext(chunks)
        with pytest.raises(turnstate.AlreadyHeld):
            await store.turn("c").__aenter__()


@pytest.mark.parametrize("name", ["consume", "block", "enter_context", "__enter__"])
def test_a_consumer_keeps_its_own_run_whatever_it_is_called(store, name):
    def stream():
        with store.sync.turn("stream"):
            log.value.append("the generator's")
            yield

    def consume():
        with turnstate.isolated(), contextlib.closing(stream()) as chunks:
            next(chunks)
            return log.value, store.current()

    consume.__code__ = consume.__code__.replace(co_name=name)
    assert consume() == ([], None)


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # in a finaliser
def test_ctrl_c_at_any_call_of_a_blocking_turn_leaves_nothing_held(open_store):
    store = open_store("memory://", lease=0.04).sync

    def interrupted_at(step):
        calls = 0

        def count(frame, event, function):
            nonlocal calls
            # Where Python looks for signals, which is not between a lock's entry and its block.
            if event == "call" or (event == "c_return" and function.__name__ != "__enter__"):
                calls += 1
                if calls == step:
                    raise KeyboardInterrupt

        with contextlib.suppress(KeyboardInterrupt):
            try:
                sys.setprofile(count)
                with store.turn(step, user=step) as turn:
                    turn.conversation["n"] = turn.user["n"] = 1
            finally:
                sys.setprofile(None)
        return calls >= step

    with store.turn("starts the engine"):
        pass
    steps = 1
    while interrupted_at(steps):
        steps += 1
    gc.collect()
    assert steps > 100
    for step in range(1, steps):
        with store.turn(step, user=step, wait=30) as turn:
            assert turn.conversation == turn.user
    assert store.current() is None
    with pytest.raises(turnstate.NoActiveRun):
        _ = log.value


def test_under_trio_the_error_says_what_to_use_and_that_works(store):
    def handler():
        with store.sync.turn("c", wait=0) as turn:
            turn.conversation["n"] = 1

    async def main():
        for call in (store.turn("c").__aenter__, store.read, lambda: turnstate.parallel(print)):
            with pytest.raises(RuntimeError, match=r"store\.sync .* in a thread"):
                await call()
        await trio.to_thread.run_sync(handler)

    trio.run(main)
    assert store.sync.read("c").conversation == {"n": 1}


@pytest.mark.parametrize("kind", [TimeoutError, SystemExit])
def test_what_a_signal_raises_during_a_blocking_commit_says_that_it_committed(open_store, kind):
    """Celery's soft time limit raises an `Exception` that way, and gunicorn's timeout exits."""
    raised, called = threading.Event(), []

    def is_waiting():
        return sys._current_frames()[threading.main_thread().ident].f_code.co_name == "_pause"

    class Signalling(MemoryBackend):
        async def commit(self, *args, **options):
            while not raised.is_set():
                if is_waiting():
                    signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
                await asyncio.sleep(0.01)
            return await super().commit(*args, **options)

    def limit(*_):
        if not raised.is_set():
            raised.set()
            raise kind

    store, earlier = open_store(Signalling).sync, signal.signal(signal.SIGUSR1, limit)
    try:
        with pytest.raises(kind, match="had committed"), store.turn("c") as turn:
            turn.conversation["n"] = 1
            turn.after_commit(lambda: called.append(True))
    finally:
        signal.signal(signal.SIGUSR1, earlier)
    assert called and store.read("c").conversation["n"] == 1
