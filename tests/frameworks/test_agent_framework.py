"""What is particular to Microsoft Agent Framework, through its real agent."""

import asyncio
from dataclasses import dataclass
from datetime import date

import pytest
from agent_framework import (
    Agent,
    AgentResponse,
    AgentSession,
    Content,
    Message,
    MiddlewareTermination,
    agent_middleware,
    register_state_type,
    tool,
)
from pydantic import BaseModel

import turnstate
from tests.frameworks.bots import answer, transcript
from tests.frameworks.bots.agent_framework import Scripted, line, note
from turnstate.history.transcript import describe
from turnstate.integrations.agent_framework import HistoryProvider, SessionStore, TurnMiddleware
from turnstate.integrations.agent_framework.dumping import dump_response

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@pytest.fixture
def store(open_store):
    return open_store("memory://", wait=20)


@pytest.fixture
def sessions(store):
    return SessionStore(store)


@pytest.fixture
def make(store, script):
    def make(*middleware, tools=(note,), **options):
        return Agent(
            Scripted(script),
            tools=list(tools),
            context_providers=[HistoryProvider(store)],
            middleware=[TurnMiddleware(store), *middleware],
            **options,
        )

    return make


def chat():
    return AgentSession(session_id="chat")


async def say(agent, text, session=None, stream=False, id=None, **options):
    run = agent.run(
        Message("user", [text], message_id=id),
        session=session or chat(),
        stream=stream,
        function_invocation_kwargs={"user_id": "ann"},
        **options,
    )
    return await (run.get_final_response() if stream else run)


async def assert_holds(store, texts):
    assert list(map(line, await HistoryProvider(store).get_messages("chat"))) == transcript(texts)
    session = await SessionStore(store).get("chat") or chat()
    assert session.state.get("notes", []) == texts


@both_ways
@pytest.mark.parametrize("per_call", [False, True])
async def test_a_failed_run_leaves_the_store_and_the_live_session_as_they_were(
    make, store, script, stream, per_call
):
    agent, session = make(require_per_service_call_history_persistence=per_call), chat()
    await say(agent, "one", session, stream)
    session.state["set by the caller"] = True
    script.failing.add("two")
    with pytest.raises(Exception, match="scripted model failed"):
        await say(agent, "two", session, stream)
    assert session.state["notes"] == ["one"]
    await say(agent, "three", session, stream)
    await assert_holds(store, ["one", "three"])
    assert (await SessionStore(store).get("chat")).state["set by the caller"]


@both_ways
async def test_a_failed_commit_gives_no_response_and_restores_the_session(make, store, stream):
    @agent_middleware
    async def spoil(context, call_next):
        turnstate.current().conversation.setdefault("bad", []).append(object())
        await call_next()

    session, reasons = chat(), []
    run = make(spoil).run("one", session=session, stream=stream)
    with pytest.raises(turnstate.UnsupportedValue):
        if stream:
            async for update in run:
                reasons.append(update.finish_reason)
        await run
    assert "stop" not in reasons
    assert session.state == {}
    await assert_holds(store, [])


async def test_a_stream_says_that_it_has_finished_only_once_it_is_saved(make, store):
    async with make().run("one", session=chat(), stream=True) as updates:
        async for update in updates:
            if update.finish_reason == "stop":
                break
    await assert_holds(store, ["one"])


async def test_a_stream_that_is_dropped_unclosed_holds_nothing(make, store):
    agent = make()
    dropped = agent.run("one", session=chat(), stream=True)
    await anext(dropped)
    assert store.current() is None
    await say(agent, "two")
    await assert_holds(store, ["one", "two"])
    await dropped.close()


async def test_a_stream_cancelled_while_it_waits_its_turn_never_runs(make, store, script):
    script.stalling.add("one")
    first = asyncio.create_task(say(make(), "one"))
    await script.stalled.wait()
    second = asyncio.create_task(say(make(), "two", stream=True))
    await asyncio.wait([second], timeout=0.05)
    second.cancel()
    await asyncio.wait([second])
    script.released.set()
    await first
    await say(make(), "three")
    await assert_holds(store, ["one", "three"])


async def test_a_gate_that_refuses_a_streamed_result_rolls_it_back(make, store):
    def refuse(response):
        raise PermissionError

    @agent_middleware
    async def gate(context, call_next):
        context.stream_buffer_updates = True
        context.stream_result_gates_after.append(refuse)
        await call_next()

    with pytest.raises(PermissionError):
        await say(make(gate), "one", stream=True)
    await assert_holds(store, [])


async def test_other_middlewares_stream_hooks_run_once(make):
    results = []

    @agent_middleware
    async def watch(context, call_next):
        await call_next()
        context.stream_result_hooks.append(results.append)

    response = await say(make(watch), "one", stream=True)
    assert results == [response]


@both_ways
@pytest.mark.parametrize("first_streamed", [False, True])
async def test_a_redelivery_gets_the_earlier_response(make, store, stream, first_streamed):
    first = await say(make(), "one", stream=first_streamed, id="m1")
    again = make().run(
        Message("user", ["one"], message_id="m1"),
        session=chat(),
        stream=stream,
        function_invocation_kwargs={"user_id": "ann"},
    )
    if stream:
        assert "".join([update.text async for update in again]) == first.text
    response = await (again.get_final_response() if stream else again)
    assert list(map(line, response.messages)) == list(map(line, first.messages))
    await assert_holds(store, ["one"])


async def test_middleware_that_ends_a_run_early_commits_and_its_value_comes_again(make, sessions):
    class Verdict(BaseModel):
        allowed: bool

    @agent_middleware
    async def guard(context, call_next):
        context.session.state["strikes"] = context.session.state.get("strikes", 0) + 1
        reply = Message("assistant", ['{"allowed": false}'])
        raise MiddlewareTermination(result=AgentResponse(messages=[reply]))

    await say(make(guard), "one", id="m1")
    again = await say(make(guard), "one", id="m1", options={"response_format": Verdict})
    assert again.value == Verdict(allowed=False)
    assert (await sessions.get("chat")).state["strikes"] == 1


async def test_two_agents_each_answer_one_message(make, script):
    for name in ("writer", "critic"):
        await say(make(name=name), "one", id="m1")
    assert script.asked == ["one", "one"]


async def test_three_equal_exchanges_without_ids_are_three(store):
    history = HistoryProvider(store)
    for _ in range(3):
        await history.save_messages(
            "chat", [Message("user", ["yes"]), Message("assistant", ["ok"])]
        )
    assert [message.text for message in await history.get_messages("chat")] == ["yes", "ok"] * 3


@pytest.mark.parametrize("habit", ["one live session", "get and set around each run"])
async def test_runs_at_once_lose_nothing_whatever_the_caller_does(make, store, sessions, habit):
    agent, live = make(), chat()

    async def handle(text):
        session = live if habit == "one live session" else await sessions.get("chat") or chat()
        await say(agent, text, session, id=text)
        await sessions.set("chat", session)

    await asyncio.gather(*(handle(f"m{n % 10}") for n in range(20)))
    order = (await sessions.get("chat")).state["notes"]
    assert sorted(order) == [f"m{n}" for n in range(10)]
    await assert_holds(store, order)


@pytest.mark.parametrize("then", ["set", "run"])
async def test_a_change_that_is_taken_back_in_the_same_turn_is_not_kept(
    make, store, sessions, then
):
    session = chat()
    session.state["plan"] = "free"
    await sessions.set("chat", session)
    async with store.turn("chat", user="ann"):
        session.state.update(plan="paid", coupon="x")
        await sessions.set("chat", session)
        session.state["plan"] = "free"
        del session.state["coupon"]
        await (sessions.set("chat", session) if then == "set" else say(make(), "one", session))
    state = (await sessions.get("chat")).state
    assert (state["plan"], "coupon" in state) == ("free", False)


@pytest.mark.parametrize("then", ["set", "run"])
async def test_a_change_to_an_equal_value_of_another_type_is_kept(make, sessions, then):
    session = chat()
    session.state.update(flag=1, prices=[2])
    await sessions.set("chat", session)
    session.state.update(flag=True, prices=[2.0])
    await (sessions.set("chat", session) if then == "set" else say(make(), "one", session))
    state = (await sessions.get("chat")).state
    assert repr([state["flag"], state["prices"]]) == "[True, [2.0]]"


async def test_an_old_session_with_a_nan_undoes_no_later_change(sessions):
    old = chat()
    old.state["score"] = float("nan")
    await sessions.set("chat", old)
    newer = await sessions.get("chat")
    newer.state["score"] = 5
    await sessions.set("chat", newer)
    await sessions.set("chat", old)
    assert (await sessions.get("chat")).state["score"] == 5


async def test_a_set_that_fell_with_its_turn_can_be_made_again(store, sessions):
    await sessions.set("chat", session := chat())
    session.state["plan"] = "paid"
    with pytest.raises(ZeroDivisionError):
        async with store.turn("chat"):
            await sessions.set("chat", session)
            raise ZeroDivisionError
    await sessions.set("chat", session)
    assert (await sessions.get("chat")).state == {"plan": "paid"}


async def test_a_session_that_was_set_twice_in_a_turn_undoes_no_later_change(store, sessions):
    await sessions.set("chat", old := chat())
    async with store.turn("chat"):
        for plan in ("trial", "free"):
            old.state["plan"] = plan
            await sessions.set("chat", old)
    newer = await sessions.get("chat")
    newer.state["plan"] = "paid"
    await sessions.set("chat", newer)
    await sessions.set("chat", old)
    assert (await sessions.get("chat")).state == {"plan": "paid"}


async def test_a_session_kept_under_another_key_keeps_every_change(make, store, sessions):
    await say(make(), "one", session := chat())
    await sessions.set("key", session)
    session = await sessions.get("key")
    session.state["language"] = "de"
    await sessions.set("key", session)
    await say(make(), "two", session := await sessions.get("key"))
    assert (session.session_id, session.state["language"]) == ("chat", "de")
    await assert_holds(store, ["one", "two"])
    assert (await store.erase_user("ann")).deleted == ["chat", "key"]


async def test_a_session_that_a_turn_stores_elsewhere_is_erased_with_its_user(store, sessions):
    async with store.turn("chat", user="ann"):
        await sessions.set("helper", AgentSession(session_id="helper"))
    await store.erase_user("ann")
    assert await sessions.get("helper") is None


async def test_a_live_session_does_not_bring_back_what_was_erased(make, store):
    await say(make(), "one", session := chat())
    await store.erase_user("ann")
    await say(make(), "two", session)
    await assert_holds(store, ["two"])


@both_ways
async def test_a_run_joins_a_turn_that_is_open(make, store, stream):
    await say(make(), "one")
    with pytest.raises(ZeroDivisionError):
        async with store.turn("chat", user="ann"):
            await say(make(), "lost", stream=stream)
            raise ZeroDivisionError
    async with store.turn("chat", user="ann"):
        await say(make(), "two", stream=stream)
        await say(make(), "three", stream=stream)
    await assert_holds(store, ["one", "two", "three"])


@both_ways
@pytest.mark.parametrize("then", ["set", "run", "failed turn"])
@pytest.mark.parametrize("saves", [False, True])
async def test_a_failed_turn_around_a_run_takes_the_run_and_leaves_the_callers_edits(
    make, store, sessions, stream, then, saves
):
    async def fail(*texts):
        with pytest.raises(ZeroDivisionError):
            async with store.turn("chat", user="ann") as turn:
                for text in texts:
                    session.state[text] = True
                    await say(make(), text, session, stream)
                    if text == "saved":
                        await turn.save()
                raise ZeroDivisionError

    session = chat()
    session.state["coupon"] = "x"
    await say(make(), "one", session)
    del session.state["coupon"]
    kept = ["saved"] * saves
    await fail(*kept, "first", "second")
    if then == "failed turn":
        await fail("first")
    session.state["later"] = True
    await say(make(), "two")
    await (sessions.set("chat", session) if then == "set" else say(make(), "three", session))
    await assert_holds(store, ["one", *kept, "two", *["three"] * (then != "set")])
    state = (await sessions.get("chat")).state
    edits = {key for key, value in state.items() if value in (True, "x")}
    assert edits == {*kept, "first", "second", "later"}


@pytest.mark.parametrize("odd", ["text", 1.5, date(2030, 1, 2), b"x", (1,), {1: 2}, object()])
async def test_messages_and_responses_are_stored_as_the_framework_dumps_them(odd):
    inner = Message("user", ["inner"])
    contents = [
        Content.from_function_call("1", "note", arguments={"value": odd}),
        Content.from_function_result("1", result=[Content.from_data(b"\0", "image/png")]),
        Content.from_text("text", additional_properties={"odd": odd, "message": inner}),
    ]
    messages = [
        Message("assistant", [each], additional_properties={"m": inner}) for each in contents
    ]
    response = AgentResponse(messages=messages, additional_properties={"odd": odd})
    assert dump_response(response) == response.to_dict()


async def test_a_transcript_that_is_sent_again_is_stored_once(make, store):
    await say(make(tools=[]), "one")
    again = [Message("user", ["one"]), Message("assistant", [answer(["one"])])]
    await make(tools=[]).run([*again, Message("user", ["two"])], session=chat())
    texts = [message.text for message in await HistoryProvider(store).get_messages("chat")]
    assert texts[:-1] == ["one", answer(["one"]), "two"]


async def test_two_providers_on_one_history_are_refused(store, script):
    audit = HistoryProvider(store, source_id="audit", load_messages=False)
    with pytest.raises(ValueError, match="another namespace"):
        await say(Agent(Scripted(script), context_providers=[HistoryProvider(store), audit]), "one")


@pytest.mark.parametrize("erased", ["ann", "bob"])
async def test_a_call_that_waits_for_approval_leaves_a_group_with_its_user(
    make, store, sessions, erased
):
    agent = make(tools=[tool(lambda text: "done", name="charge", approval_mode="always_require")])
    words = {"ann": "apricot", "bob": "blueberry"}
    for user, text in words.items():
        await agent.run(text, session=chat(), function_invocation_kwargs={"user_id": user})
        assert text in repr((await sessions.get("chat")).state)
    before = repr((await sessions.get("chat")).state)
    await store.erase_user(erased)
    export = b"".join([line async for line in store.export()]).decode()
    assert words.pop(erased) not in export
    [other] = words.values()
    assert (other in repr((await sessions.get("chat")).state)) == (other in before)


@pytest.mark.parametrize("shares", [False, True])
async def test_a_sub_agent_runs_inside_its_callers_turn_and_is_erased(make, store, shares):
    helper = make(tools=[], name="helper").as_tool(arg_name="text", propagate_session=shares)
    response = await say(make(tools=[helper]), "one")
    assert line(response.messages[1]) == ("result", answer(["one"]))
    await store.erase_user("ann")
    assert [found async for found in store.conversations()] == []


async def test_an_approval_is_given_after_a_restart(make, store):
    charged = []

    @tool(approval_mode="always_require")
    async def charge(text: str) -> str:
        """Charge the card."""
        charged.append(text)
        return "done"

    [request] = (await say(make(tools=[charge]), "tea")).user_input_requests
    approval = Message("user", [request.to_function_approval_response(True)], message_id="yes")
    for _ in range(2):
        await make(tools=[charge]).run(approval, session=chat())
    assert charged == ["tea"]


@dataclass
class Cart:
    items: list


register_state_type(Cart, type_id="test.cart", encoder=vars, decoder=lambda d: Cart(d["items"]))


async def test_sessions_come_back_whole_on_every_backend(url, open_store):
    sessions = SessionStore(open_store(url))
    ids = ["a", "A", "a ", "a/b", "\ud800", "x" * 2000]
    for session_id in ids:
        session = AgentSession(session_id=session_id, service_session_id={"thread": "t"})
        session.state = {"cart": Cart([session_id]), "data": {"type": "os.system"}}
        await sessions.set(session_id, session)
    await sessions.delete("a")
    assert await sessions.get("a") is None
    for session_id in ids[1:]:
        session = await sessions.get(session_id)
        assert session.state == {"cart": Cart([session_id]), "data": {"type": "os.system"}}
        assert session.service_session_id == {"thread": "t"}
    with pytest.raises(ValueError, match="non-empty"):
        await sessions.get("")


async def test_what_is_stored_can_be_described_and_windowed(make, store):
    for text in ("one", "two"):
        await say(make(), text)
    picture = Message("user", [Content.from_data(b"\0" * 99, "image/png")])
    history = (await store.read("chat")).history
    described = map(describe, [*await history.window(max_messages=5), picture.to_dict()])
    assert [(each.role, part.kind, part.text) for each in described for part in each.parts] == [
        ("user", "text", "two"),
        ("assistant", "tool_call", '{"text": "two"}'),
        ("tool", "tool_result", "noted two"),
        ("assistant", "text", answer(["one", "two"])),
        ("user", "media", ""),
    ]


async def test_a_message_in_another_shape_is_an_error_unless_it_is_plain_text(store):
    async with store.turn("chat") as turn:
        turn.history.append({"role": "user", "content": "plain"})
        assert (await HistoryProvider(store).get_messages("chat"))[0].text == "plain"
        turn.history.append({"role": "model", "parts": [{"text": "Gemini's"}]})
    with pytest.raises(turnstate.InvalidStoredValue):
        await HistoryProvider(store).get_messages("chat")
