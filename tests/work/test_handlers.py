"""The shapes that a user's `handle` and `send` come in, and their ordinary mistakes."""

import asyncio
import threading

import pytest

import turnstate
from tests.work.support import listed


@pytest.fixture
def memory(open_store):
    return open_store("memory://")


async def test_an_async_handler_behind_a_lambda_gets_the_async_turn(memory):
    async def handle(turn, number):
        turn.result = [await turn.step("s", abs, number), await turn.history.messages()]

    await memory.post("c", 1, id="m")
    await memory.worker(lambda turn: handle(turn, -2), attempts=1).drain()
    assert (await memory.outcome("c", "m")).result == [2, []]


async def test_a_generator_behind_a_lambda_is_parked_and_not_taken_for_done(memory):
    def streaming(_):
        yield

    async with memory.turn("c") as turn:
        turn.post(1)
        turn.send(2)
    await memory.worker(lambda t: streaming(t), send=lambda r: streaming(r), attempts=1).drain()
    assert await listed(memory, "kind", "error", parked=True) == [
        ("message", "TypeError"),
        ("reply", "TypeError"),
    ]


async def test_a_blocking_handlers_after_commit_functions_run_off_the_loop_in_order(memory):
    seen = []

    async def second():
        seen.append("second")

    def first():
        seen.append((asyncio._get_running_loop(), memory.sync.outcome("c", "m").status))

    def handle(turn):
        turn.after_commit(first)
        turn.after_commit(second)

    await memory.post("c", 1, id="m")
    await memory.worker(handle).drain()
    assert seen == [(None, "done"), "second"]


async def test_an_exception_of_any_class_is_a_failed_try_and_no_death(memory):
    class Abort(BaseException):
        pass

    def handle(turn):
        raise Abort

    await memory.post("c", 1)
    await memory.worker(handle, attempts=1).drain()
    assert await listed(memory, "error", "parked") == [("Abort", True)]


async def test_a_drain_inside_a_turn_is_refused_where_it_could_wait_for_ever(memory):
    await memory.post("c", 1)
    async with memory.turn("c"):
        with pytest.raises(turnstate.AlreadyHeld):
            await memory.worker(id).drain()
        with pytest.raises(turnstate.AlreadyHeld):
            memory.sync.worker(id).drain()
        await memory.worker(send=id).drain()
        await memory.namespace("other").worker(id).drain()


def test_without_holding_users_one_users_chats_are_handled_side_by_side(store):
    both = threading.Barrier(2, timeout=30)

    def handle(turn):
        both.wait()
        turn.user[turn.conversation_id] = True

    for chat in "ab":
        store.sync.post(chat, "hi", user="ann")
    store.sync.worker(handle, hold_user=False, attempts=1).drain()
    assert dict(store.sync.read(user="ann").user) == {"a": True, "b": True}
