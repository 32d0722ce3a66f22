"""What is particular to the OpenAI Agents SDK."""

import asyncio
import random
from contextlib import nullcontext, suppress
from types import SimpleNamespace

import pytest
from agents import (
    Agent,
    GuardrailFunctionOutput,
    InputGuardrailTripwireTriggered,
    OpenAIResponsesCompactionSession,
    Runner,
    RunState,
    UserError,
    function_tool,
    input_guardrail,
)
from agents.memory import Session as SessionProtocol
from agents.testing import ScriptedModel, assistant_message, function_call

import turnstate
from tests.frameworks.bots import Message, transcript
from tests.frameworks.bots import openai_agents as bots
from tests.support.sqlite import bytes_beside
from turnstate.integrations.openai_agents import Session


def said(*texts):
    return [{"role": "user", "content": text} for text in texts]


def agent(*replies, **options):
    steps = [[assistant_message(reply) if isinstance(reply, str) else reply] for reply in replies]
    return Agent(name="bot", model=ScriptedModel(steps), **options)


async def test_a_run_with_a_tool_is_one_commit_and_its_window_is_valid(file_store, script):
    async with bots.ours(file_store, script) as bot:
        await bot.say(Message("chat", "ann", "1", "one"))
    snapshot = await file_store.read("chat")
    assert snapshot.version == 1
    assert [*map(bots.line, await snapshot.history.window())] == transcript(["one"])


async def test_a_retry_reads_and_pops_what_it_just_added(file_store):
    session = Session("chat", file_store)
    await session.add_items(said("old"))
    async with file_store.turn("chat"):
        await session.add_items(said("first try"))
        assert await session.get_items(1) == said("first try")
        assert [await session.pop_item()] == said("first try")
        await session.add_items(said("second try"))
    assert await session.get_items() == said("old", "second try")


async def test_limits_are_the_sdks(file_store):
    session = Session("chat", file_store, session_settings={"limit": 2})
    assert isinstance(session, SessionProtocol)
    await session.add_items(said("a", "b", "c"))
    found = [await session.get_items(limit) for limit in (None, 9, 1, 0, -1)]
    assert found == [said("b", "c"), said("a", "b", "c"), said("c"), [], []]


async def test_no_limit_sends_the_model_a_result_without_its_call(file_store, script):
    async with bots.ours(file_store, script) as bot:
        await bot.say(Message("chat", "ann", "1", "one"))
    for limit in range(1, 5):
        await file_store.copy("chat", f"copy{limit}")
        session = Session(f"copy{limit}", file_store, session_settings={"limit": limit})
        await Runner.run(asked := agent("ok"), "two", session=session)
        kinds = [item.get("type") for item in asked.model.last_call.input]
        assert kinds.count("function_call") == kinds.count("function_call_output") == (limit > 2)


async def test_a_run_that_waits_for_approval_goes_on_in_a_later_turn(file_store):
    @function_tool(needs_approval=True)
    async def pay() -> str:
        turnstate.current().user["paid"] = True
        return "paid"

    bot = agent(function_call("pay", {}, call_id="1"), "done", tools=[pay])
    session = Session("chat", file_store)
    async with file_store.turn("chat", user="ann") as turn:
        result = await Runner.run(bot, "buy", session=session)
        turn.conversation["waiting"] = result.to_state().to_json()
    async with file_store.turn("chat", user="ann") as turn:
        state = await RunState.from_json(bot, turn.conversation.pop("waiting"))
        state.approve(*state.get_interruptions())
        assert (await Runner.run(bot, state, session=session)).final_output == "done"
    kinds = [item.get("type") for item in await session.get_items()]
    assert kinds == [None, "function_call", "function_call_output", "message"]
    assert (await file_store.read(user="ann")).user["paid"]


async def test_input_that_trips_a_guardrail_is_not_kept(file_store):
    @input_guardrail
    async def refuse(*_):
        return GuardrailFunctionOutput(None, tripwire_triggered=True)

    session = Session("chat", file_store)
    with pytest.raises(InputGuardrailTripwireTriggered):
        async with file_store.turn("chat"):
            await Runner.run(agent("ok", input_guardrails=[refuse]), "rude", session=session)
    assert await session.get_items() == []


def test_run_sync_joins_a_blocking_turn(file_store):
    def run():
        try:
            with file_store.sync.turn("chat") as turn:
                Runner.run_sync(agent("hello"), "hi", session=Session("chat", file_store))
                return len(turn.history), turn.version
        finally:
            asyncio.get_event_loop().close()  # which the SDK made, and leaves open

    async def on_another_thread():
        return await asyncio.to_thread(run)

    assert asyncio.run(on_another_thread()) == (2, 0)


async def test_clearing_a_session_leaves_none_of_its_words(file_store):
    session = Session("chat", file_store)
    await session.add_items(said("secret"))
    await session.clear_session()
    assert await session.get_items() == []
    assert not any([b"secret" in line async for line in file_store.export()])


async def test_with_no_turn_the_sessions_user_can_be_erased(file_store):
    await Session("chat", file_store, user="ann").add_items(said("mine"))
    assert (await file_store.erase_user("ann")).deleted == ["chat"]


def test_a_path_in_place_of_the_store_is_refused_at_once():
    with pytest.raises(TypeError, match=r"turnstate\.open"):
        Session("chat", "agent.db")


async def exported(store, user=None):
    return b"".join([line async for line in store.export(user=user)]).decode()


async def test_clearing_inside_a_turn_is_for_good_once_the_turn_commits(file_store):
    session = Session("chat", file_store)
    async with file_store.turn("chat", user="ann", id="1") as turn:
        turn.result = (await Runner.run(agent("a secret"), "secret?", session=session)).final_output
    with suppress(ZeroDivisionError):
        async with file_store.turn("chat", user="ann"):
            await session.clear_session()
            raise ZeroDivisionError
    assert len(await session.get_items()) == 2
    async with file_store.turn("chat", user="ann"):
        await session.clear_session()
        await session.add_items(said("anew"))
    assert await session.get_items() == said("anew")
    assert "secret" not in await exported(file_store)
    assert [damage async for damage in file_store.check()] == []


def compacting(session):
    """The SDK's compaction. Its model hands back the users' messages, reshaped, and a summary."""

    async def compact(*, input, **_):
        asked = [item["content"] for item in input if item.get("role") == "user"]
        asked = [each if isinstance(each, str) else each[0]["text"] for each in asked]
        output = [
            {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}
            for text in asked
        ]
        summary = {"type": "compaction", "encrypted_content": " ".join(asked)}
        return SimpleNamespace(output=[*output, summary], usage=None)

    return OpenAIResponsesCompactionSession(
        session.session_id,
        session,
        client=SimpleNamespace(responses=SimpleNamespace(compact=compact)),
        compaction_mode="input",
        should_trigger_compaction=lambda _: False,
    )


@pytest.mark.parametrize("in_turn", [True, False])
@pytest.mark.parametrize(("gone", "left"), [("ann", "bob"), ("bob", "ann")])
async def test_the_sdks_compaction_leaves_each_message_its_authors(file_store, in_turn, gone, left):
    for user, compactions in (("ann", 0), ("bob", 2)):
        session = compacting(Session("group", file_store, user=user))
        async with file_store.turn("group", user=user) if in_turn else nullcontext():
            await Runner.run(agent("Hello."), f"I am {user}.", session=session)
            for _ in range(compactions):
                await session.run_compaction({"force": True})
    assert [item["type"] for item in await session.get_items()][-1] == "compaction"
    theirs = await exported(file_store, gone)
    assert f"I am {gone}." in theirs and f"I am {left}." not in theirs

    await file_store.erase_user(gone)

    assert f"I am {gone}." not in await exported(file_store)
    [item] = await session.get_items()
    assert item["content"][0]["text"] == f"I am {left}."


@pytest.mark.parametrize("seed", range(4))
async def test_two_users_messages_failures_and_redeliveries_end_as_a_plain_model_does(
    tmp_path, open_store, seed
):
    store, chance = open_store(path := tmp_path / "store.db"), random.Random(seed)
    session, users = Session("group", store), ["annabelle", "bobbington"]
    messages = [(user, str(id)) for user in users for id in range(3)]  # ids are per user
    deliveries = [(*each, fails) for each in messages for fails in (True, False, False)]
    chance.shuffle(deliveries)

    async def handle(user, id, fails):
        @function_tool(failure_error_function=None)
        async def note() -> str:
            turnstate.current().user.setdefault("notes", []).append(id)
            if fails:
                raise ZeroDivisionError
            return f"noted {user} {id}"

        bot = agent(function_call("note", {}, call_id=user + id), f"to {user} {id}", tools=[note])
        try:
            async with store.turn("group", user=user, id=id) as turn:
                result = await Runner.run(bot, f"from {user} {id}", session=session)
                turn.result = result.final_output
        except turnstate.DuplicateTurn as earlier:
            return earlier.result
        except UserError:
            return None
        return turn.result

    async def require(handled):
        items = await session.get_items()
        assert len(items) == 4 * len(handled)
        assert [item["content"] for item in items[::4]] == [f"from {u} {n}" for u, n in handled]
        assert [item["output"] for item in items[2::4]] == [f"noted {u} {n}" for u, n in handled]
        replies = [item["content"][0]["text"] for item in items[3::4]]
        assert replies == [f"to {u} {n}" for u, n in handled]
        for user in users:
            notes = (await store.read(user=user)).user.get("notes", [])
            assert notes == [id for who, id in handled if who == user]

    handled = []
    for user, id, fails in deliveries:
        if not fails and (user, id) not in handled:
            handled.append((user, id))
        reply = f"to {user} {id}" if (user, id) in handled else None
        assert await handle(user, id, fails) == reply
    await require(handled)

    await store.erase_user(gone := chance.choice(users))
    await require([each for each in handled if each[0] != gone])
    assert gone not in await exported(store)
    assert gone.encode() not in bytes_beside(path)
