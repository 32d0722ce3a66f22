"""Each bot inside a worker's `handle`, with a tool that takes a step."""

from contextlib import nullcontext

import pytest

import turnstate
from tests.frameworks import bots
from tests.frameworks.bots import Message, answer, noted, transcript
from tests.work.support import listed


@pytest.fixture(params=bots.NAMES)
def name(request):
    return request.param


@pytest.fixture
def effects(monkeypatch):
    done = []
    monkeypatch.setattr(bots, "effect", lambda text: done.append(text) or noted(text))
    return done


@pytest.fixture
async def bot(name, file_store, script):
    async with bots.load(name).ours(file_store, script) as bot:
        bot._turn = lambda _: nullcontext(turnstate.current())  # for those that open it themselves
        yield bot


@pytest.fixture
def say(name, bot, file_store):
    """Posts a text, has a worker give it to the bot, and returns what was sent."""
    conversation = f"{bots.load(name).APP}/ann/chat" if name == "adk" else "chat"

    async def handle(turn):
        turn.send(await bot.say(Message("chat", "ann", turn.id, turn.incoming[0].payload)))

    async def say(text):
        sent = []
        await file_store.post(conversation, text, user="ann")
        await file_store.worker(handle, send=sent.append, attempts=2, backoff=0).drain()
        return [reply.payload for reply in sent]

    return say


async def test_a_failed_run_is_retried_and_its_tools_step_does_not_run_again(
    bot, say, script, effects, file_store
):
    assert await say("one") == [answer(["one"])]

    script.failing.add("two")
    assert await say("two") == []
    [parked] = await listed(file_store)
    assert (parked.parked, script.asked) == (True, ["one", "two", "two"])

    script.failing.clear()
    await file_store.retry(parked)
    assert await say("three") == [answer(["one", "two"]), answer(["one", "two", "three"])]
    assert effects == ["one", "two", "three"]
    memory = await bot.recall("chat", "ann")
    assert memory.lines == transcript(effects)
    assert memory.notes in (None, effects)
    assert await listed(file_store) == []


@pytest.mark.parametrize("name", ["m365"])
async def test_a_failure_that_an_error_handler_swallows_is_still_retried(
    bot, say, script, file_store
):
    @bot._app.error
    async def apologise(context, error):
        await context.send_activity("Sorry.")

    script.failing.add("one")
    assert await say("one") == []
    assert await listed(file_store, "error", "attempts") == [("ModelFailed", 2)]
    assert (await file_store.read("chat")).version == 0


@pytest.mark.parametrize("name", ["teams"])
async def test_an_activity_from_another_user_than_the_turns_is_refused(bot, file_store):
    async def handle(turn):
        await bot.say(Message("chat", "bob", turn.id, "one"))

    await file_store.post("chat", "one", user="ann")
    await file_store.worker(handle, attempts=1).drain()
    assert await listed(file_store, "error") == [("ValueError",)]
