"""What is in force, and a late result's call, are found after each way to change a history."""

from functools import partial

import pytest

from tests.history.shapes import CHAT, calls, chat, results, says, user
from turnstate import ChatHistoryProvider, InvokingContext
from turnstate.format.codec import encode
from turnstate.operate.backfill import Conversation, Terms, backfill


def effort(level):
    return {"type": "configuration_update", "reasoning": {"effort": level}}


async def add(store, messages, by="ann"):
    async with store.turn("c", user=by) as turn:
        turn.history.extend(messages)
        await turn.history.window(max_messages=8)


async def in_force(store, conversation="c"):
    window = await (await store.read(conversation)).history.window(max_messages=8)
    return [message["reasoning"]["effort"] for message in window if "reasoning" in message]


@pytest.fixture(params=[10, 300], ids=["short", "long"])
async def changed(request, memory):
    """Bob's turn, the second of three, has changed the effort."""
    await add(memory, [user(), effort("low"), says(), *chat(request.param)])
    await add(memory, [user(), effort("high"), says()], by="bob")
    await add(memory, chat(10))
    assert await in_force(memory) == ["high"]
    return memory


async def test_what_an_import_adds_is_in_force(changed):
    stored = await (await changed.read("c")).history.messages()
    raws = list(map(encode, [*stored, user(), effort("none"), says(), *chat(10)]))
    wanted = Conversation("", "c", "ann", raws, [len(stored) + 1, len(stored) + 3, len(raws)])
    work = partial(backfill, changed.documents, wanted, Terms())
    await changed.documents.connector.submit(work).wait()
    assert await in_force(changed) == ["none"]
    await changed.rewind("c", to=3)
    assert await in_force(changed) == ["high"]


async def test_a_rewind_brings_back_what_was_in_force(changed):
    await changed.rewind("c", to=1)
    await add(changed, chat(20))
    assert await in_force(changed) == ["low"]
    await changed.rewind("c", to=3)
    assert await in_force(changed) == ["high"]


@pytest.mark.parametrize(("less", "level"), [(1, "high"), (22, "low")])
async def test_a_copy_has_what_was_in_force_at_its_last_message(changed, less, level):
    await changed.copy("c", "copy", messages=len((await changed.read("c")).history) - less)
    async with changed.turn("copy") as turn:
        turn.history.extend(chat(20))
    assert await in_force(changed, "copy") == [level]


async def test_what_an_erased_user_changed_is_no_longer_in_force(changed):
    await changed.erase_user("bob")
    assert await in_force(changed) == ["low"]


async def test_what_is_in_force_is_found_after_earlier_messages_are_forgotten(changed):
    async with changed.turn("c", user="ann") as turn:
        await turn.forget([3, 4])
    assert await in_force(changed) == ["high"]


async def test_a_late_result_finds_its_call_after_messages_before_it_are_erased(memory):
    await add(memory, chat(2), by="bob")
    await add(memory, [user(), *calls(CHAT, "a"), *chat(12), *results(CHAT, "a")])
    await memory.erase_user("bob")
    request = InvokingContext(await memory.read("c"), [])
    window = await ChatHistoryProvider(max_messages=8).invoking(request)
    assert window[-2:] == calls(CHAT, "a") + results(CHAT, "a")
