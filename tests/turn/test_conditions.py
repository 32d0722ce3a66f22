"""Looking without reading, and deleting only what was seen."""

import asyncio

import pytest

import turnstate


async def test_a_key_assigned_after_a_peek_does_not_conflict(store):
    async with store.scope("shared", per="namespace") as shared:
        shared["motd"] = "old"
    async with store.turn("chat") as turn:
        mine = await turn.scope("shared", per="namespace")
        assert mine.peek() == {"motd": "old"}
        async with store.scope("shared", per="namespace") as theirs:
            theirs["motd"] = "theirs"
        mine["motd"] = "mine"
        assert mine.peek() == {"motd": "mine"}
    assert await (await store.read()).scope("shared", per="namespace") == {"motd": "mine"}


async def test_a_delete_of_one_version_spares_the_turn_that_it_waited_for(store):
    async with store.turn("chat") as turn:
        turn.conversation["n"] = 1
    async with store.turn("chat") as turn:
        deleting = asyncio.create_task(store.delete("chat", if_version=1))
        turn.conversation["n"] = 2
    with pytest.raises(turnstate.ConflictError, match="version 2, not 1"):
        await deleting
    assert (await store.read("chat")).conversation == {"n": 2}
    assert store.sync.delete("chat", if_version=2)
    with pytest.raises(turnstate.ConflictError, match="version 0, not 2"):
        await store.delete("chat", if_version=2)
