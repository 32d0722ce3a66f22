"""The rule that adapters share, which needs no framework."""

import asyncio
from contextlib import suppress

import pytest

import turnstate
from turnstate.integrations.joining import reading, writing


@pytest.fixture
def store(open_store):
    return open_store("memory://")


async def write(store, conversation="chat", **options):
    async with writing(store, conversation, **options) as turn:
        turn.conversation["n"] = turn.conversation.get("n", 0) + 1


async def stored(store, conversation="chat"):
    return (await store.read(conversation)).conversation.get("n")


async def test_outside_a_turn_each_write_commits_as_its_users(store):
    await asyncio.gather(write(store, user="ann"), write(store, user="ann"))
    assert (await reading(store, "chat")).conversation["n"] == 2
    assert [found.id async for found in store.conversations(user="ann")] == ["chat"]


async def test_inside_a_turn_a_write_is_seen_at_once_and_falls_with_the_turn(store):
    with suppress(ZeroDivisionError):
        async with store.turn("chat"):
            await write(store)
            await write(store, "other")
            assert (await reading(store, "chat")).conversation["n"] == 1
            raise ZeroDivisionError
    assert (await stored(store), await stored(store, "other")) == (None, 1)
    await write(store)
    assert await stored(store) == 1


async def test_a_durable_write_saves_the_running_turn(store):
    async with store.turn("chat"):
        await write(store, durable=True)
        assert await stored(store) == 1


@pytest.mark.parametrize("fails", [False, True])
async def test_a_task_that_outlives_its_turn_writes_only_if_the_turn_committed(store, fails):
    with suppress(ZeroDivisionError):
        async with store.turn("chat"):
            ended = asyncio.Event()

            async def straggle():
                await ended.wait()
                await write(store, "other")
                await write(store)

            straggler = asyncio.create_task(straggle())
            if fails:
                raise ZeroDivisionError
    ended.set()
    [outcome] = await asyncio.gather(straggler, return_exceptions=True)
    assert isinstance(outcome, turnstate.TurnStateSealedError) is fails
    assert (await stored(store), await stored(store, "other")) == (None if fails else 1, 1)
