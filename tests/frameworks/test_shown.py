"""What each framework really stores, through `show`, `log` and the inspector."""

import json
import re
import sys
from collections import deque
from dataclasses import dataclass
from enum import Enum

import httpx
import pytest
from langchain_core.messages import AIMessage, RemoveMessage
from pydantic_ai import Agent, ModelResponse, ModelRetry, TextPart
from pydantic_ai.models.function import FunctionModel

from tests.frameworks import bots
from tests.frameworks.graphs import CHAT, approving, chain, counting, say
from tests.ui.reading import chat_of, lines_of
from turnstate.cli.log import log
from turnstate.cli.show import show
from turnstate.engine.database import Database
from turnstate.integrations.langgraph import Checkpointer
from turnstate.integrations.pydantic_ai import ConversationStore, Turns
from turnstate.ui import running

TEXTS = ["green <b>tea", "black coffee"]
SPEAKERS = {"user": "user", "call": "assistant", "result": "tool", "reply": "assistant"}
IN_THE_CHAT = ["<in the chat>"]


@pytest.fixture
def store(open_store):
    return open_store("memory://")


@pytest.fixture
def client(store):
    with running(store) as url, httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
        yield client


@pytest.fixture
def printed(store, capsys):
    def printed(conversation="chat", command=show, **options):
        command(store, conversation, **options)
        return capsys.readouterr().out

    return printed


@pytest.fixture
def state(printed):
    return lambda **options: json.loads(printed(as_json=True, **options))["framework_state"]


async def talk(name, store, script):
    async with bots.load(name).ours(store, script) as bot:
        for number, text in enumerate(TEXTS):
            await bot.say(bots.Message("chat", "ann", f"m{number}", text))
    [conversation] = store.sync.conversations()
    return conversation.id


@pytest.mark.parametrize("name", bots.NAMES)
async def test_all_that_a_bot_stored_is_shown_in_order_and_under_its_speaker(
    name, store, script, client, printed
):
    id, wanted = await talk(name, store, script), bots.transcript(TEXTS)
    if not len((await store.read(id)).history):  # it keeps its lines in state
        for shown in (printed(id), client.get("state", params={"id": id}).text):
            assert all(text in shown for _, text in wanted)
        return
    page = chat_of(client, id)
    assert not any(page.asides)
    for lines in (lines_of(printed(id)), [each for each in page.lines if each[1] != "note"]):
        assert [speaker for speaker, _ in lines] == [SPEAKERS[kind] for kind, _ in wanted]
        assert all(text in line for (_, text), (_, line) in zip(wanted, lines, strict=True))


async def test_a_threads_channels_are_keys_and_a_run_is_one_turn(
    store, script, client, state, printed
):
    await talk("langgraph", store, script)
    assert state() == {"messages": IN_THE_CHAT, "notes": TEXTS}
    page = client.get("conversation?id=chat").text
    assert page.count('<section class="turn') == 2
    assert re.findall("<dt>(.*?)</dt>", page) == ["messages", "notes"]
    assert "<ins>[&#34;green &lt;b&gt;tea&#34;, &#34;black coffee&#34;]</ins>" in page
    assert f"notes {json.dumps(TEXTS[:1])} → {json.dumps(TEXTS)}" in printed(command=log)
    for shown in (page, printed(), printed(command=log)):
        assert "channel_versions" not in shown and "No keys" not in shown
    assert "channel_versions" in printed(full=True)


async def test_an_adk_sessions_three_kinds_of_state_are_keys(store, script, client, printed):
    id = await talk("adk", store, script)
    scopes = client.get("state", params={"id": id}).json()
    assert [(each["per"], *each["values"]) for each in scopes] == [
        ("conversation", "notes"),
        ("user", "notes"),
        ("namespace", "last"),
    ]
    page = client.get("user?user=ann").text
    assert "black coffee&#34;]</dd>" in page and "No keys" not in page
    assert f"Scope adk/bot, per user\n  notes  {json.dumps(TEXTS)}" in printed(id, user="ann")


async def test_a_replaced_draft_and_a_removed_message_do_not_look_said(store, client, printed):
    def writes(*messages):
        return lambda state: {"messages": [*messages]}

    first = writes(AIMessage("rude", id="reply"), AIMessage("scratch", id="pad"))
    second = writes(AIMessage("polite", id="reply"), RemoveMessage(id="pad"))
    await chain(Checkpointer(store), first, second).ainvoke(say("hi"), CHAT)
    assert [text for _, text in lines_of(printed())] == [
        "hi",
        "(replaced) rude",
        "(not in the graph's state) scratch",
        "polite",
    ]
    assert chat_of(client, "chat").asides == [False, True, True, False]


async def test_an_interrupt_is_shown_with_what_its_subgraph_has_said(store, client, state):
    await approving(Checkpointer(store)).ainvoke(say("refund"), CHAT)
    assert state()["steps"] == [0, 1, 2]
    assert [each["value"] for each in state()["__interrupt__"]] == ["sure?"]
    page = chat_of(client, "chat")
    assert page.lines == [("user", "refund"), ("assistant", "re refund")] and not any(page.asides)


@dataclass(frozen=True)
class Item:
    name: str


class Size(Enum):
    LARGE = "large"


async def test_an_applications_own_classes_are_shown_as_their_fields(store, state):
    value = {"set": {Item("tea")}, "queue": deque([Size.LARGE]), Item("key"): (AIMessage("x"), 1)}
    graph = chain(Checkpointer(store, types=[Item, Size]), lambda state: {"value": value})
    async with store.turn("chat", user="ann"):
        await graph.ainvoke(say("hi"), CHAT)
    assert state()["value"] == {
        "set": [{"name": "tea"}],
        "queue": ["large"],
        '{"name": "key"}': [*IN_THE_CHAT, 1],
    }


async def test_a_threads_state_is_the_graphs_own_at_each_version_and_after_an_erasure(
    store, state, short_pages
):
    graph, seen = chain(Checkpointer(store)), {}
    for user in ("ann", "bob", "ann", "bob"):
        async with store.turn("chat", user=user):
            value = (await graph.ainvoke(say("hi", value=f"{user} {len(seen)}"), CHAT))["value"]
        seen[(await store.read("chat")).version] = value
    assert {at: state(at=at)["value"] for at in seen} == seen
    await store.erase_user("bob")
    assert state()["value"] == (await graph.aget_state(CHAT)).values["value"] == "ann 2"


async def test_a_thread_is_shown_with_as_many_reads_however_many_subgraphs_it_has_run(
    store, printed, monkeypatch
):
    graph, read, reads = chain(Checkpointer(store), chain(None)), Database.read, []

    async def counted(*arguments):
        reads[-1] += 1
        return await read(*arguments)

    for runs in (2, 20):
        for _ in range(runs):
            async with store.turn("chat") as turn:
                (await turn.scope("z" * 34, per="conversation"))["mine"] = "kept"
                await graph.ainvoke(say("hi"), CHAT)
        reads.append(0)
        with monkeypatch.context() as patch:
            patch.setattr(Database, "read", counted)
            assert "kept" in printed(last=2)
    assert 0 < reads[1] < reads[0] + 5


async def test_a_channel_of_deltas_is_named_and_not_shown_wrongly(store, state):
    await counting(Checkpointer(store)).ainvoke({"items": ["a"]}, CHAT)
    assert "only its graph can rebuild" in state()["items"]


async def test_without_langgraph_a_thread_reads_as_a_chat_and_says_what_to_install(
    store, client, printed, monkeypatch
):
    await chain(Checkpointer(store)).ainvoke(say("hi"), CHAT)
    monkeypatch.setitem(sys.modules, "turnstate.integrations.langgraph.overview", None)
    assert lines_of(printed()) == [("user", "hi"), ("assistant", "re hi")]
    for shown in (printed(), client.get("conversation?id=chat").text):
        assert "re hi" in shown and "install turnstate[langgraph]" in shown


async def test_a_system_prompt_and_a_validators_feedback_are_not_the_users(store, client, printed):
    replies = iter(["far too long", "short"])
    model = FunctionModel(lambda *_: ModelResponse([TextPart(next(replies))]))
    agent = Agent(model, system_prompt="Be brief.", capabilities=[Turns(store)])

    @agent.output_validator
    def brief(text: str) -> str:
        if " " in text:
            raise ModelRetry("One word.")
        return text

    await agent.run("Hi", conversation_id="chat", user_id="ann")
    for lines in (lines_of(printed()), chat_of(client, "chat").lines):
        assert [who for who, _ in lines] == ["system", "user", "assistant", "system", "assistant"]
        assert lines[1] == ("user", "Hi") and "One word." in lines[3][1]


async def test_a_pydantic_ai_branch_that_was_left_is_marked_and_its_record_is_keys(
    store, client, state, printed
):
    conversations, agent = ConversationStore(store, user="ann"), Agent("test")
    await conversations.save(await agent.run("one", conversation_id="chat"))
    await conversations.save(await agent.run("two", conversation=await conversations.load("chat")))
    revision = (await conversations.read_record("chat")).revision
    await conversations.branch("chat", at=2, expected_revision=revision)
    await conversations.save(
        await agent.run("three", conversation=await conversations.load("chat"))
    )
    await conversations.update("chat", title="Counting", metadata={"plan": "pro"})
    asked = [text for who, text in lines_of(printed()) if who == "user"]
    assert asked == ["one", "(on another branch) two", "three"]
    assert chat_of(client, "chat").asides == [False, False, True, True, False, False]
    assert (state()["title"], state()["metadata"]) == ("Counting", {"plan": "pro"})
    assert "Counting</h1>" in client.get("conversation?id=chat").text
