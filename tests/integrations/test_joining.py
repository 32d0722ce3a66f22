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


async def authors(store, conversation="other"):
    return [version.user async for version in store.log(conversation)]


async def test_a_task_that_outlives_a_users_turn_must_say_whose_words_it_writes(store):
    ended = asyncio.Event()

    async def straggle(**options):
        await ended.wait()
        await write(store, "other", **options)

    async with store.turn("chat", user="ann"):
        options = [{}, {"user": "ann"}, {"words": False}]
        unnamed, *others = [asyncio.create_task(straggle(**each)) for each in options]
    ended.set()
    with pytest.raises(turnstate.TurnStateSealedError, match=r"Pass the user"):
        await unnamed
    await asyncio.gather(*others)
    assert sorted(await authors(store), key=str) == [None, "ann"]


async def test_after_commit_and_the_tasks_that_it_starts_keep_the_user(store):
    tasks = []
    async with store.turn("chat", user="ann") as turn:
        turn.after_commit(lambda: write(store, "other"))
        turn.after_commit(lambda: tasks.append(asyncio.create_task(write(store, "other"))))
    await tasks[0]
    await write(store, "other")
    assert await authors(store) == [None, "ann", "ann"]


async def test_the_consumer_of_an_unmarked_generator_does_not_write_as_its_user(store):
    async def stream():
        async with store.turn("chat", user="ann"):
            await write(store, "own")
            yield

    async for _ in stream():
        for unnamed in (write(store, "other"), asyncio.create_task(write(store, "other"))):
            with pytest.raises(turnstate.TurnStateSealedError, match=r"turnstate\.isolated"):
                await unnamed
        await asyncio.create_task(write(store, "other", user="bob"))
        await asyncio.create_task(write(store))
    assert [await authors(store, each) for each in ("own", "other")] == [["ann"], ["bob"]]
    assert await stored(store) == 1


async def test_a_consumer_with_a_turn_of_its_own_writes_as_its_own_user(store):
    async def stream():
        async with store.turn("chat", user="ann"):
            yield

    async with store.turn("bobs", user="bob"):
        async for _ in stream():
            await write(store, "other")
            with pytest.raises(turnstate.TurnStateSealedError):
                await asyncio.create_task(write(store, "other"))
    assert await authors(store) == ["bob"]


async def test_a_marked_generators_tasks_write_as_its_user_and_its_consumers_do_not(store):
    @turnstate.isolated
    async def stream():
        async with store.turn("chat", user="ann"):
            yield
            await asyncio.create_task(write(store, "other"))

    async for _ in stream():
        await asyncio.create_task(write(store, "other"))
    assert await authors(store) == ["ann", None]


async def test_in_after_commit_the_turn_around_is_current_and_the_user_is_still_kept(store):
    seen = []
    async with store.turn("bobs", user="bob") as outer, store.turn("chat", user="ann") as turn:
        turn.after_commit(lambda: seen.append(turnstate.current()))
        turn.after_commit(lambda: write(store, "other"))
    assert (seen, await authors(store)) == ([outer], ["ann"])
