"""What is particular to Pydantic AI. `test_scenarios.py` has what every adapter must show."""

import asyncio
import random
from contextvars import Context
from dataclasses import replace
from datetime import UTC, date, datetime

import pytest
from pydantic import BaseModel, TypeAdapter
from pydantic_ai import (
    Agent,
    AgentRunResult,
    BinaryImage,
    Conversation,
    DeferredToolRequests,
    ModelRequest,
    ModelResponse,
    RunContext,
    SystemPromptPart,
    TextPart,
    Tool,
    UsageLimits,
    UserPromptPart,
)
from pydantic_ai.capabilities import Hooks, ProcessHistory
from pydantic_ai.conversation_store import ConversationConflict, InMemoryConversationStore
from pydantic_ai.exceptions import UserError
from pydantic_ai.models import test as test_model
from pydantic_ai.models.function import FunctionModel

import turnstate
from tests.frameworks.bots import ModelFailed, answer, transcript
from tests.frameworks.bots.pydantic_ai import line, note, scripted
from turnstate.history.transcript import describe
from turnstate.integrations.pydantic_ai import ConversationStore, Turns

ANN = {"conversation_id": "chat", "user_id": "ann"}
NOON = datetime(2030, 1, 2, 12, tzinfo=UTC)


@pytest.fixture
def store(memory_url, open_store):
    return open_store(memory_url, wait=20)


@pytest.fixture
def conversations(store):
    return ConversationStore(store)


@pytest.fixture
def agent(store, script):
    return Agent(scripted(script), tools=[note], capabilities=[Turns(store)])


def asks(text):
    return ModelRequest([UserPromptPart(text)])


async def lines(conversations, conversation="chat"):
    stored = await conversations.load(conversation) or Conversation()
    return [line(part) for message in stored.messages for part in message.parts]


async def exported(store, user=None):
    return b"".join([part async for part in store.export(user=user)]).decode()


@pytest.mark.parametrize("seed", range(4))
async def test_any_run_of_calls_ends_as_on_the_frameworks_own_store(conversations, seed):
    async def step(target, dice, n):
        name, scope = dice.choice("abc"), dice.choice([None, None, "ann", "bob"])
        limit = dice.choice([None, None, 0, 1, 3])
        stored = await target.load(name) or Conversation(conversation_id=name)
        record = await target.read_record(name)
        at = dice.randint(0, len(stored.messages))
        new = [ModelRequest([UserPromptPart(f"{n}.{k}", timestamp=NOON)]) for k in range(3)]
        match dice.choice(["save"] * 5 + ["edit", "branch", "back", "fork", "title", "delete"]):
            case "save":
                stored = await target.load(name, limit=limit) or stored
                stored.messages += new[: dice.randint(0, 3)]
                await target.save(stored, scope=scope)
            case "edit":
                messages = [*stored.messages[:at], *new]
                await target.save(replace(stored, messages=messages, new_message_index=None))
            case "branch":
                await target.branch(name, at=at, expected_revision=stored.revision)
            case "back" if record and record.branches:
                tip = dice.choice(record.branches)
                await target.branch(name, from_entry=tip, expected_revision=stored.revision)
            case "fork":
                await target.fork(name, at=at, new_conversation_id=dice.choice("abc"), scope=scope)
            case "title":
                await target.update(name, title=f"t{n}", expected_title=None, scope=scope)
            case "delete":
                await target.delete(name, scope=scope)
        entries = await target.load_entries(name, limit=limit) or []
        assert [e.parent_id for e in entries[1:]] == [e.id for e in entries[:-1]]
        listed = await target.list_conversations(scope=scope, limit=limit)
        return (
            [(entry.message, entry.parent_id is None) for entry in entries],
            [(r.conversation_id, r.scope, r.title, r.forked_from, len(r.branches)) for r in listed],
        )

    async def outcomes(target):
        seen = []
        for n in range(150):
            try:
                seen.append(await step(target, random.Random(f"{seed}/{n}"), n))
            except UserError as error:
                seen.append(type(error))
        return seen

    assert await outcomes(conversations) == await outcomes(InMemoryConversationStore())


async def test_messages_come_back_equal_from_every_backend(url, open_store):
    picture = BinaryImage(b"\xff\x00\xfe", media_type="image/png")
    messages = [asks(["look\x00", picture]), ModelResponse([TextPart("half a pair: \ud83d")])]
    conversations = ConversationStore(open_store(url))
    saved = Conversation(messages=messages, conversation_id="chat")
    first, second = await conversations.save(saved)
    assert await conversations.load("chat") == saved
    await conversations.load("another")
    assert await conversations.read_entry(first.id) == first
    assert await conversations.read_history(second.id) == [first, second]
    with pytest.raises(KeyError):
        await conversations.read_entry("none")


async def test_of_two_saves_of_one_revision_one_is_refused(conversations):
    await conversations.save(Conversation(messages=[asks("one")], conversation_id="chat"))
    copies = [await conversations.load("chat") for _ in range(2)]
    for copy in copies:
        copy.messages.append(asks("two"))
    ends = await asyncio.gather(*map(conversations.save, copies), return_exceptions=True)
    assert sorted(type(end).__name__ for end in ends) == ["ConversationConflict", "list"]
    assert await lines(conversations) == [("user", "one"), ("user", "two")]


async def test_a_delete_spares_a_conversation_that_was_saved_while_it_waited(store, conversations):
    saved = Conversation(messages=[asks("one")], conversation_id="chat")
    await conversations.save(saved)
    async with store.turn("chat"):
        outside = conversations.delete_record("chat", expected_revision=saved.revision)
        deleting = asyncio.create_task(outside, context=Context())
        await asyncio.wait([deleting], timeout=0.1)
        await conversations.save(saved)
    with pytest.raises(ConversationConflict):
        await deleting
    await conversations.delete("chat")
    assert [info async for info in store.conversations()] == []


async def test_saves_and_deletes_inside_a_turn_roll_back_with_it(store, conversations):
    await conversations.save(Conversation(messages=[asks("one")], conversation_id="chat"))
    with pytest.raises(ModelFailed):
        async with store.turn("chat"):
            await conversations.delete("chat")
            assert await conversations.list_conversations() == []
            await conversations.save(Conversation(messages=[asks("new")], conversation_id="chat"))
            assert await lines(conversations) == [("user", "new")]
            raise ModelFailed
    assert await lines(conversations) == [("user", "one")]


async def test_a_scope_that_is_not_the_user_still_lists_its_conversations(store, conversations):
    async with store.turn("chat", user="ann"):
        await conversations.save(Conversation(conversation_id="chat"), scope="sales")
    [record] = await conversations.list_conversations(scope="sales")
    assert record.conversation_id == "chat"
    assert await conversations.list_conversations(scope="ann") == []


async def test_a_user_is_erased_from_left_branches_and_forks_of_a_group(
    store, agent, conversations
):
    for user in ("ann", "bob", "ann"):
        await agent.run(f"{user} says", conversation_id="chat", user_id=user)
    await conversations.fork("chat", new_conversation_id="fork")
    revision = (await conversations.load("chat")).revision
    await conversations.branch("chat", at=8, expected_revision=revision)
    [tip] = (await conversations.read_record("chat")).branches
    assert "bob says" not in await exported(store, "ann")
    assert (await exported(store, "ann")).count("noted ann says") == 4

    await store.erase_user("ann")
    assert "ann says" not in await exported(store)
    bobs = transcript(["ann says", "bob says"])[4:]
    assert await lines(conversations) == await lines(conversations, "fork") == bobs
    assert len(await conversations.read_history(tip)) == 4
    for conversation in ("chat", "fork"):
        result = await agent.run("on", conversation_id=conversation, user_id="bob")
        assert result.output == answer(["bob says", "on"])
        assert (await lines(conversations, conversation))[:4] == bobs


async def test_without_a_turn_messages_belong_to_the_scope_or_the_given_user(store):
    await ConversationStore(store).save(Conversation(messages=[asks("a")]), scope="ann")
    await ConversationStore(store, user="bob").save(Conversation(messages=[asks("b")]))
    assert [(await store.erase_user(user)).messages for user in ("ann", "bob")] == [1, 1]
    assert await ConversationStore(store).list_conversations() == []


async def test_what_a_run_stored_can_be_shown_and_cut_into_windows(store, agent):
    for text in ("one", "two"):
        await agent.run(text, **ANN)
    history = (await store.read("chat")).history
    shown = [describe(message) for message in await history.window(max_messages=5)]
    assert [(d.role, d.parts[0].kind, d.parts[0].text) for d in shown] == [
        ("user", "text", "two"),
        ("assistant", "tool_call", '{"text": "two"}'),
        ("tool", "tool_result", "noted two"),
        ("assistant", "text", "reply 2 to two"),
    ]


@pytest.mark.parametrize("entry", [False, True], ids=["foreign", "bad"])
async def test_an_unreadable_message_is_an_error_that_does_not_show_it(store, agent, entry):
    await agent.run("one", **ANN)
    async with store.turn("chat") as turn:
        last = await turn.history.pop()
        ours = {"entry": last["entry"]} if entry else {}
        turn.history.append({"kind": "response", "parts": "hunter2", **ours})
    with pytest.raises(turnstate.InvalidStoredValue) as caught:
        await agent.run("two", **ANN)
    assert "hunter2" not in str(caught.value)
    assert caught.value.__context__ is None
    assert len((await store.read("chat")).history) == 4


async def test_a_conversation_that_holds_other_messages_is_not_taken_over(store, agent, script):
    async with store.turn("chat") as turn:
        turn.history.append({"role": "user", "content": "from another framework"})
    with pytest.raises(turnstate.InvalidStoredValue, match="did not come through"):
        await agent.run("one", **ANN)
    assert script.asked == []


async def test_clearing_the_history_restarts_the_chat(store, agent, conversations):
    waiting = DeferredToolRequests(metadata={"call": {}})
    saved = Conversation(conversation_id="chat", deferred_tool_requests=waiting)
    for messages in ([], [asks("one")]):
        saved.messages += messages
        await conversations.save(saved)
        assert await conversations.load("chat") == saved
    async with store.turn("chat") as turn:
        await turn.history.clear()
    assert (await conversations.load("chat")).deferred_tool_requests is None
    await agent.run("two", **ANN)
    assert await lines(conversations) == transcript(["two"])


async def test_a_tools_state_commits_and_rolls_back_with_the_run(store, script):
    def note(text: str) -> str:
        turnstate.current().user.setdefault("notes", []).append(text)
        return text

    agent = Agent(scripted(script), tools=[note], capabilities=[Turns(store)])
    script.failing.add("two")
    await agent.run("one", **ANN)
    with pytest.raises(ModelFailed):
        await agent.run("two", **ANN)
    assert (await store.read(user="ann")).user == {"notes": ["one"]}
    assert store.current(writing=True) is None


async def test_a_redelivery_gets_a_structured_output_in_json_form(store, conversations):
    class Booking(BaseModel):
        day: date

    model = test_model.TestModel(custom_output_args={"day": "2030-01-02"})
    agent = Agent(model, output_type=Booking, capabilities=[Turns(store)])
    for run_id in ("m1", "m2", "m3"):  # each leaves a request for the next prompt to merge with
        result = await agent.run("Book it", run_id=run_id, **ANN)
    with pytest.raises(turnstate.DuplicateTurn) as earlier:
        await agent.run("Book it", run_id="m1", **ANN)
    assert Booking.model_validate(earlier.value.result) == result.output
    assert [kind for kind, _ in await kinds(conversations)] == [
        "request",
        "response",
        "request",
    ] * 3


async def kinds(conversations):
    return [
        (message.kind, len(message.parts))
        for message in (await conversations.load("chat")).messages
    ]


async def test_usage_limits_are_each_runs_own_and_the_record_has_the_sum(agent, conversations):
    for n in range(3):
        result = await agent.run(f"m{n}", usage_limits=UsageLimits(request_limit=2), **ANN)
        assert len(result.new_messages()) == 4
    assert (await conversations.load("chat")).usage.requests == 6


@pytest.mark.parametrize("how", ["processor", "limit"])
async def test_showing_the_model_less_drops_nothing_that_is_stored(
    store, script, conversations, how
):
    def last_exchange(messages):
        return messages[max(n for n, m in enumerate(messages) if line(m.parts[0])[0] == "user") :]

    capabilities = {
        "processor": [ProcessHistory(last_exchange), Turns(store)],
        "limit": [Turns(store, limit=0)],
    }
    agent = Agent(scripted(script), tools=[note], capabilities=capabilities[how])
    for text in "abc":
        await agent.run(text, **ANN)
    assert await lines(conversations) == [line for text in "abc" for line in transcript([text])]


async def test_a_summary_that_a_capability_puts_in_is_stored_as_a_save_would(store, script):
    def summarise(messages):
        if len(messages) < 5 or line(messages[-1].parts[0])[0] != "user":
            return messages
        return [ModelResponse([TextPart(f"summary of {len(messages) - 1}")]), messages[-1]]

    agent = Agent(scripted(script), tools=[note], capabilities=[ProcessHistory(summarise)])
    theirs = InMemoryConversationStore()
    for text in "abc":
        await agent.run(text, capabilities=[Turns(store)], **ANN)
        stored = await theirs.load("chat") or Conversation(conversation_id="chat")
        await theirs.save(await agent.run(text, conversation=stored))
    assert ("reply", "summary of 4") in await lines(theirs)
    assert await lines(ConversationStore(store)) == await lines(theirs)


async def test_a_capabilitys_summary_goes_with_any_user_before_it(store, script, conversations):
    def summarise(messages):
        if len(messages) != 5 or line(messages[-1].parts[0])[0] != "user":
            return messages
        return [ModelResponse([TextPart(f"summary: {messages[0].parts[0].content}")]), messages[-1]]

    capabilities = [ProcessHistory(summarise), Turns(store)]
    agent = Agent(scripted(script), tools=[note], capabilities=capabilities)
    for user, text in (("ann", "apricot"), ("bob", "blueberry")):
        await agent.run(text, conversation_id="chat", user_id=user)
    await conversations.fork("chat", new_conversation_id="fork")
    assert (await exported(store)).count("summary: apricot") == 2
    await store.erase_user("ann")
    assert "apricot" not in await exported(store)
    bobs = transcript(["blueberry"])
    assert await lines(conversations) == await lines(conversations, "fork") == bobs


async def test_a_run_that_waits_for_approval_goes_on_in_a_later_turn(store, script, conversations):
    agent = Agent(
        scripted(script),
        tools=[Tool(note, requires_approval=True)],
        output_type=[str, DeferredToolRequests],
        capabilities=[Turns(store)],
    )
    paused = await agent.run("one", **ANN)
    waiting = (await conversations.load("chat")).deferred_tool_requests
    assert waiting == paused.output
    await agent.run(deferred_tool_results=waiting.build_results(approve_all=True), **ANN)
    assert await lines(conversations) == transcript(["one"])
    assert (await conversations.load("chat")).deferred_tool_requests is None


@pytest.fixture
def careful(store, script):
    return Agent(
        scripted(script),
        tools=[Tool(note, requires_approval=True)],
        output_type=[str, DeferredToolRequests],
        capabilities=[Turns(store, limit=1)],
    )


async def test_a_limit_keeps_the_calls_that_wait(store, conversations):
    def plain(text: str) -> str:
        return "at once"

    options = {"output_type": [str, DeferredToolRequests], "capabilities": [Turns(store, limit=0)]}
    agent = Agent("test", tools=[plain, Tool(note, requires_approval=True)], **options)
    paused = await agent.run("one", **ANN)
    await agent.run(deferred_tool_results=paused.output.build_results(approve_all=True), **ANN)
    assert ("result", "noted a") in await lines(conversations)


@pytest.mark.parametrize("then", ["nothing", "a title", "a branch", "a fork"])
async def test_a_users_deferred_calls_and_details_leave_a_group_with_her(
    store, agent, careful, conversations, then
):
    await agent.run("blueberry", conversation_id="chat", user_id="bob")
    async with store.turn("chat", user="ann"):
        await careful.run("apricot", **ANN)
        await conversations.update("chat", title="apricot jam", metadata={"ann": "apricot"})
    async with store.turn("chat", user="bob"):
        record = await conversations.read_record("chat")
        await conversations.update("chat", metadata={**record.metadata, "bob": "blueberry"})
        if then == "a title":
            await conversations.update("chat", title="blueberry pie")
        elif then == "a branch":
            await conversations.branch("chat", at=4, expected_revision=record.revision)
            [left] = (
                await conversations.read_record("chat")
            ).branch_deferred_tool_requests.values()
            assert left == record.deferred_tool_requests
        elif then == "a fork":
            fork = await conversations.fork("chat", new_conversation_id="fork")
            assert await conversations.load("fork") == fork
    assert "apricot jam" in await exported(store, "ann") or then == "a title"
    assert "apricot" not in await exported(store, "bob")

    await store.erase_user("ann")

    assert "apricot" not in await exported(store)
    record = await conversations.read_record("chat")
    assert record.title == ("blueberry pie" if then == "a title" else None)
    assert (record.metadata, record.deferred_tool_requests) == ({"bob": "blueberry"}, None)
    result = await agent.run("on", conversation_id="chat", user_id="bob")
    assert result.output == answer(["blueberry", "on"])


async def test_words_that_the_first_release_kept_in_the_record_load_and_are_given_to_nobody(
    store, agent, careful, conversations
):
    waiting = (await careful.run("one", **ANN)).output
    async with store.turn("chat") as turn:
        (await turn.scope("pydantic_ai.words", per="conversation")).clear()
        scope = await turn.scope("pydantic_ai", per="conversation")
        del scope["tickets"]
        calls = TypeAdapter(DeferredToolRequests).dump_python(waiting, mode="json")
        scope["record"].update(title="Old", metadata={"a": 1}, deferred_tool_requests=calls)
    async with store.turn("chat", user="bob"):
        await conversations.update("chat", metadata={"a": 1, "b": 2})
    await store.erase_user("bob")
    record = await conversations.read_record("chat")
    assert (record.title, record.metadata) == ("Old", {"a": 1})
    assert record.deferred_tool_requests == waiting


@pytest.mark.parametrize("limit", [None, 0, 1, 2, 3])
async def test_the_system_prompt_is_sent_once_under_any_limit_and_after_an_erasure(store, limit):
    sent = []

    def respond(messages, info):
        parts = [part for message in messages for part in message.parts]
        sent.append([part.content for part in parts if part.part_kind == "system-prompt"])
        assert parts[0].part_kind == "system-prompt"
        return ModelResponse([TextPart("ok")])

    agent = Agent(
        FunctionModel(respond), system_prompt="Be brief.", capabilities=[Turns(store, limit=limit)]
    )
    for user in ("ann", "bob", "bob", "erase", "bob", "bob"):
        if user == "erase":
            await store.erase_user("ann")
        else:
            await agent.run("Hi", conversation_id="chat", user_id=user)
    assert sent == [["Be brief."]] * 5
    assert len((await store.read("chat")).history) == 8


async def test_a_limit_keeps_the_system_prompt_of_the_current_branch(store, conversations):
    agent = Agent("test", system_prompt="Unused.", capabilities=[Turns(store, limit=1)])
    for prompt in ("Left.", "Current."):
        stored = await conversations.load("chat") or Conversation(conversation_id="chat")
        first = ModelRequest([SystemPromptPart(prompt), UserPromptPart("Hi")])
        messages = [first, ModelResponse([TextPart("Hello")])]
        await conversations.save(replace(stored, messages=messages, new_message_index=None))
    result = await agent.run("On", **ANN)
    assert [part.content for part in result.all_messages()[0].parts] == ["Current."]


async def test_two_users_runs_with_one_id_are_each_stored_once(agent, conversations):
    for user in ("ann", "bob"):
        result = await agent.run(user, conversation_id="chat", user_id=user, run_id="1")
        assert len(result.new_messages()) == 4
    assert await lines(conversations) == transcript(["ann", "bob"])


async def test_given_messages_start_a_conversation_but_never_double_one(agent, conversations):
    earlier = [asks("old"), ModelResponse([TextPart("older reply")])]
    result = await agent.run("one", message_history=earlier, **ANN)
    with pytest.raises(UserError, match="in place of message_history"):
        await agent.run("two", message_history=result.all_messages(), **ANN)
    assert (await conversations.load("chat")).messages == result.all_messages()


async def test_a_run_joins_the_turn_around_it(store, agent, conversations):
    with pytest.raises(ModelFailed):
        async with store.turn("chat", user="ann"):
            await agent.run("one", conversation_id="chat")
            assert (await agent.run("two", **ANN)).output == answer(["one", "two"])
            with pytest.raises(UserError, match="not the user of the turn"):
                await agent.run("three", conversation_id="chat", user_id="bob")
            raise ModelFailed
    assert await conversations.load("chat") is None


@pytest.mark.parametrize("inner", ["aside", "chat"])
async def test_a_run_that_a_tool_starts_does_not_wait_for_its_caller(
    store, script, agent, conversations, inner
):
    async def note(ctx: RunContext, text: str) -> str:
        await agent.run("inner", conversation_id=inner, usage=ctx.usage)
        return f"noted {text}"

    await Agent(scripted(script), tools=[note], capabilities=[Turns(store)]).run("outer", **ANN)
    assert (await lines(conversations, inner))[:4] == transcript(["inner"])
    assert (await lines(conversations))[-4:] == transcript(["outer"])
    assert inner in [info.id async for info in store.conversations(user="ann")]


async def test_another_capabilitys_own_answer_commits_with_no_messages(agent, conversations):
    async def cached(ctx, *, handler):
        return AgentRunResult(output=object())  # which has no JSON form

    await agent.run("one", **ANN)
    await agent.run("two", run_id="m2", capabilities=[Hooks(run=cached)], **ANN)
    with pytest.raises(turnstate.DuplicateTurn) as earlier:
        await agent.run("two", run_id="m2", **ANN)
    assert earlier.value.result is None
    assert await lines(conversations) == transcript(["one"])


async def test_a_failure_in_another_capability_rolls_the_run_back(store, script, conversations):
    async def refuse(ctx, *, handler):
        await handler()
        raise ModelFailed

    agent = Agent(scripted(script), tools=[note], capabilities=[Hooks(run=refuse), Turns(store)])
    with pytest.raises(ModelFailed):
        await agent.run("one", **ANN)
    assert await conversations.load("chat") is None


@pytest.mark.parametrize("how", ["run_stream", "iter"])
async def test_leaving_a_run_early_keeps_and_holds_nothing(
    store, agent, script, conversations, how
):
    script.stalling.add("lost")
    if how == "run_stream":
        async with agent.run_stream("lost", **ANN) as result:
            async for _ in result.stream_text(debounce_by=None):
                break
    else:
        async with agent.iter("lost", **ANN) as run:
            async for _ in run:
                if len(run.all_messages()) > 1:
                    break
    assert store.current(writing=True) is None
    async with store.turn("chat", user="ann", wait=0):
        pass
    async with agent.run_stream("one", **ANN) as result:
        await result.get_output()
    assert await lines(conversations) == transcript(["one"])


def test_a_blocking_run_is_a_turn_too(store, agent):
    with asyncio.Runner() as runner:
        asyncio.set_event_loop(runner.get_loop())
        agent.run_sync("one", **ANN)
        with store.sync.turn("chat", user="ann"):
            assert agent.run_sync("two", **ANN).output == answer(["one", "two"])
    assert len(store.sync.read("chat").history) == 8
