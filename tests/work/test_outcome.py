"""`store.outcome` says what has become of a message, and holds nothing."""

import asyncio
import contextlib

import pytest

import turnstate
from tests.work.support import listed
from turnstate import Outcome
from turnstate.backends.memory import MemoryBackend


async def echo(turn):
    turn.result = [each.payload for each in turn.incoming]
    if turn.result == ["bad"]:
        raise KeyError


async def test_a_message_is_unknown_then_pending_then_done_and_only_for_its_user(store):
    assert await store.outcome("c", "m", user="ann") == Outcome("unknown")
    await store.post("c", "hi", user="ann", id="m")
    assert await store.outcome("c", "m", user="ann", wait=0.02) == Outcome("pending")
    assert await store.outcome("c", "m", user="bob") == Outcome("unknown")
    await store.worker(echo).drain()
    assert store.sync.outcome("c", "m", user="ann") == Outcome("done", ["hi"])
    assert await store.outcome("c", "m", user="bob") == Outcome("unknown")
    assert await store.outcome("c", "m") == Outcome("unknown")
    await store.delete("c")
    assert await store.outcome("c", "m", user="ann") == Outcome("unknown")


async def test_merged_messages_share_their_turns_result(store):
    for id in "ab":
        await store.post("c", id, id=id)
    await store.worker(echo, merge=0).drain()
    assert [await store.outcome("c", id) for id in "ab"] == [Outcome("done", ["a", "b"])] * 2


@pytest.mark.parametrize(
    ("text", "expected"),
    [("hi", Outcome("done", ["hi"])), ("bad", Outcome("parked", error="KeyError"))],
)
async def test_a_wait_ends_once_the_message_is_done_or_parked(store, text, expected):
    waiting = asyncio.create_task(store.outcome("c", "m", wait=3600))
    await store.post("c", text, id="m")
    await store.worker(echo, attempts=1).drain()
    assert await asyncio.wait_for(waiting, 60) == expected


async def test_a_dropped_message_is_unknown(store):
    await store.post("c", "hi", id="m")
    await store.drop(*await listed(store))
    assert await store.outcome("c", "m") == Outcome("unknown")


async def test_a_turn_of_ones_own_is_done_only_at_its_final_commit(store):
    with contextlib.suppress(KeyError):
        async with store.turn("c", id="m") as turn:
            turn.result = "half"
            await turn.save()
            raise KeyError
    async with store.turn("c", id="m", resume=True) as turn:
        assert await store.outcome("c", "m") == Outcome("pending")
        turn.result = "whole"
    assert await store.outcome("c", "m") == Outcome("done", "whole")


@pytest.mark.parametrize("reads", range(1, 4))
async def test_a_commit_between_its_reads_never_makes_a_message_unknown(open_store, reads):
    class Overtaken(MemoryBackend):
        left = -1

        async def read(self, namespace, loads):
            found = await super().read(namespace, loads)
            self.left -= 1
            if self.left == 0:
                await asyncio.to_thread(other.sync.worker(echo).drain)
            return found

    backend = Overtaken()
    store, other = open_store(lambda: backend), open_store(lambda: backend)
    await store.post("c", "hi", id="m")
    backend.left = reads
    assert (await store.outcome("c", "m")).status in ("pending", "done")


def test_bad_arguments_are_named():
    store = turnstate.open("memory://").sync
    with pytest.raises(TypeError, match="message id"):
        store.outcome("c", None)
    with pytest.raises(ValueError, match="wait"):
        store.outcome("c", "m", wait=-1)
