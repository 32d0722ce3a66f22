"""Each framework's way to memory, on its real runner. Only the model is scripted."""

import json
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from typing import TypedDict

import agent_framework as af
import agents
import pydantic_ai
import pytest
from agents.testing import assistant_message, function_call
from google import adk
from google.adk.memory.memory_entry import MemoryEntry
from google.adk.models import BaseLlm
from google.adk.sessions import InMemorySessionService
from google.adk.tools import load_memory
from google.genai import types
from langgraph.graph import StateGraph
from langgraph.store.base import GetOp, PutOp
from langgraph.store.memory import InMemoryStore
from pydantic_ai.models.function import FunctionModel

from tests.frameworks import bots  # noqa: F401 (turns off their telemetry)
from tests.frameworks.bots.adk import asks, says
from tests.memory.tools import Model, found
from tests.operate.tools import everything, say
from turnstate.integrations import openai_agents
from turnstate.integrations import pydantic_ai as for_pydantic
from turnstate.integrations.adk import SessionService
from turnstate.integrations.adk_memory import MemoryService
from turnstate.integrations.agent_framework import HistoryProvider, MemoryProvider, TurnMiddleware
from turnstate.integrations.langgraph import Checkpointer, MemoryStore
from turnstate.memory import renewal
from turnstate.turn import memory


class Relay(agents.Model):
    """Makes the call that the user spells out, and replies with its result."""

    stream_response = None

    async def get_response(self, system_instructions, input, *_, **__):
        if "output" in (last := input[-1]):
            item = assistant_message(last["output"], item_id="m")
        else:
            item = function_call(*json.loads(last["content"]), call_id=str(len(input)))
        return agents.ModelResponse(output=[item], usage=agents.Usage(), response_id=None)


async def on_openai(store, call, **options):
    tools = openai_agents.memory_tools(store, **options)
    assert [[*tool.params_json_schema["properties"]] for tool in tools] == ARGUMENTS
    agent = agents.Agent(name="bot", model=Relay(), tools=tools)
    return (await agents.Runner.run(agent, json.dumps(call))).final_output


async def on_pydantic(store, call, **options):
    def relay(messages, info):
        assert [[*t.parameters_json_schema["properties"]] for t in info.function_tools] == ARGUMENTS
        if (last := messages[-1].parts[-1]).part_kind == "tool-return":
            return pydantic_ai.ModelResponse([pydantic_ai.TextPart(last.content)])
        return pydantic_ai.ModelResponse([pydantic_ai.ToolCallPart(*call)])

    tools = for_pydantic.memory_tools(store, **options)
    return (await pydantic_ai.Agent(FunctionModel(relay), tools=tools).run("Go")).output


ARGUMENTS = [["query"], ["fact"], ["note"]]


@pytest.mark.parametrize("run", [on_openai, on_pydantic])
async def test_tools_reach_only_the_turns_user_and_commit_with_it(file_store, run):
    store, search = file_store, ("search_memory", {"query": "tea"})

    async def call(conversation, user, /, *call, **options):
        async with store.turn(conversation, user=user):
            return await run(store, call, **options)

    await say(store, "monday", "ann", "I drink tea")
    with pytest.raises(ZeroDivisionError):
        async with store.turn("monday", user="ann"):
            await run(store, ("remember", {"fact": "Hates tea"}))
            raise ZeroDivisionError
    await call("monday", "ann", "remember", {"fact": "Likes tea"})
    note, said = map(
        json.loads, (await call("friday", "ann", *search, everywhere=True)).split("\n")
    )
    assert (note["text"], said["text"], said["from"]) == ("Likes tea", "I drink tea", "user")
    assert await call("group", "ann", *search) == "Nothing was found."
    assert await call("monday", "bob", *search, everywhere=True) == "Nothing was found."

    forget = "forget_note", {"note": note["note"]}
    assert await call("group", "ann", *forget) == "There is no such note."
    assert await run(store, forget, user="ann", everywhere=True) == "Removed."
    assert await found(store, "tea") == ["I drink tea"]
    with pytest.raises(Exception, match="not known"):
        await run(store, search, everywhere=True)
    with pytest.raises(Exception, match="another user"):
        await call("group", "bob", *search, user="ann")


class Noting(af.FunctionInvocationLayer, af.ChatMiddlewareLayer, af.BaseChatClient):
    def __init__(self):
        super().__init__()
        self.requests = []

    async def _inner_get_response(self, *, messages, stream, options, **_):
        self.requests.append(([(m.role, m.text) for m in messages], options.get("instructions")))
        content = af.Content.from_text("Fine.")
        if messages[-1].text == "Note that":
            content = af.Content.from_function_call(
                "1", "remember", arguments={"fact": "Has a cat"}
            )
        return af.ChatResponse(messages=[af.Message("assistant", [content])])


@pytest.mark.parametrize("everywhere", [True, False])
async def test_agent_framework_recalls_as_a_users_words_and_stores_none(file_store, everywhere):
    store, client = file_store, Noting()
    providers = [HistoryProvider(store), MemoryProvider(store, everywhere=everywhere, tools=True)]
    agent = af.Agent(client, context_providers=providers, middleware=[TurnMiddleware(store)])

    async def ask(chat, user, text):
        session = agent.create_session(session_id=chat)
        await agent.run(text, session=session, function_invocation_kwargs={"user_id": user})
        return client.requests[-1]

    await ask("monday", "ann", "My cat is Tom")
    await ask("monday", "ann", "Note that")
    assert await ask("other", "bob", "Which cat?") == ([("user", "Which cat?")], None)
    (*recalled, asked), instructions = await ask("friday", "ann", "Which cat?")
    assert (asked, instructions) == (("user", "Which cat?"), None)
    expected = [("user", True, True)] if everywhere else []
    assert [(role, "is Tom" in text, "Has a cat" in text) for role, text in recalled] == expected
    assert len((await store.read("friday")).history) == 2
    messages, _ = await ask("monday", "ann", "The cat again")
    assert str(messages).count("My cat is Tom") == 1 and "Has a cat" in messages[-2][1]


class Recalling(BaseLlm):
    model: str = "scripted"

    async def generate_content_async(self, llm_request, stream=False):
        last = llm_request.contents[-1].parts[-1]
        if last.function_response:
            memories = last.function_response.response["result"].memories
            yield says(types.Part(text=str([m.content.parts[0].text[:6] for m in memories])))
        elif last.text.endswith("?"):
            yield says(types.Part.from_function_call(name="load_memory", args={"query": "cat"}))
        else:
            yield says(types.Part(text="Fine."))


@pytest.mark.parametrize("is_ours", [True, False])
async def test_adk_finds_a_session_once_and_only_for_its_app_and_user(file_store, is_ours):
    store, service = file_store, MemoryService(file_store, limit=2)
    sessions = SessionService(store) if is_ours else InMemorySessionService()

    async def ask(app, user, session, text):
        agent, ids = (
            adk.Agent(name="bot", model=Recalling(), tools=[load_memory]),
            {"user_id": user},
        )
        services = {"session_service": sessions, "memory_service": service}
        runner = adk.Runner(app_name=app, agent=agent, auto_create_session=True, **services)
        ids["session_id"] = session
        async with sessions.turn(app_name=app, **ids) if is_ours else nullcontext():
            events = [event async for event in runner.run_async(new_message=asks(text), **ids)]
            for _ in range(2):
                await service.add_session_to_memory(await sessions.get_session(app_name=app, **ids))
        return events[-1].content.parts[0].text

    await ask("shop", "ann", "1", "My cat is called Tom")
    for number in range(3):
        await ask("bank", "ann", str(number), "cat cat")
    assert await ask("shop", "bob", "2", "Which?") == "[]"
    assert len(await found(store, "Tom", kind="message" if is_ours else "note")) == 1
    assert len(await found(store, "Tom")) == 1
    assert await ask("shop", "ann", "2", "Which?") == "['My cat']"
    await store.erase_user("ann")
    assert await ask("shop", "ann", "3", "Which?") == "[]"


async def test_adk_adds_and_deletes_a_memory_by_its_id(file_store):
    service, who = MemoryService(file_store), {"app_name": "shop", "user_id": "ann"}
    entry = MemoryEntry(content=asks("Likes tea"), id="m", author="bot", custom_metadata={"a": 1})
    await service.add_memory(memories=[entry], **who)
    await service.delete_memory(app_name="bank", user_id="ann", memory_id="m")
    assert (await service.search_memory(query="tea", **who)).memories == [entry]
    await service.delete_memory(memory_id="m", **who)
    assert (await service.search_memory(query="tea", **who)).memories == []


OWNERS = [("memories", "{user}"), ("docs",)]


class State(TypedDict):
    said: str
    recalled: list


@pytest.mark.parametrize("is_async", [True, False])
async def test_a_langgraph_nodes_items_commit_with_the_turn_and_are_erased(
    open_store, url, is_async
):
    store = open_store(url, embed=Model().embedder)

    def node(state, runtime):
        runtime.store.put(("memories", "ann"), state["said"], {"text": state["said"]})
        runtime.store.put(("docs",), "faq", {"text": "shared"})
        items = runtime.store.search(("memories",), query="puppy", limit=1)
        return {"recalled": [item.value["text"] for item in items]}

    builder = StateGraph(State).add_node(node).set_entry_point("node")
    graph = builder.compile(Checkpointer(store), store=(items := MemoryStore(store, owners=OWNERS)))

    async def run(thread, said):
        arguments = {"said": said}, {"configurable": {"thread_id": thread}}
        return (await graph.ainvoke(*arguments) if is_async else graph.invoke(*arguments))[
            "recalled"
        ]

    with pytest.raises(ZeroDivisionError):
        async with store.turn("lost", user="ann"):
            assert await run("lost", "puppy") == ["puppy"]
            await items.aput(("memories", "ann"), "late", {"text": "rolled back"})
            raise ZeroDivisionError
    assert await items.aget(("memories", "ann"), "late") is None
    await items.adelete(("memories", "ann"), "puppy")
    async with store.turn("monday", user="ann"):
        await run("monday", "my dog")
    async with store.turn("friday", user="ann"):
        assert await run("friday", "my car") == ["my dog"]
    await store.erase_user("ann")
    assert b"my dog" not in await everything(store)
    assert await items.alist_namespaces() == [("docs",)]


def test_the_langgraph_store_answers_as_its_in_memory_one_does(file_store):
    def answers(store):
        for n, labels in enumerate(
            ["memories a x", "memories a y", "memories b", "docs x", "docs"]
        ):
            for key in "12":
                store.put(tuple(labels.split()), key, {"n": n, "of": {"key": key, "tags": [n]}})
        first = store.get(("docs",), "1")
        assert store.batch([PutOp(("docs",), "1", {"n": 9}), GetOp(("docs",), "1")])[1] == first
        store.delete(("memories", "b"), "2")
        yield (
            store.get(("docs",), "1").value,
            store.get(("docs",), "3"),
            store.get(("docs", "x"), "3"),
        )
        filters = None, {"n": {"$gte": 1, "$ne": 3}}, {"of": {"key": "2", "tags": [1]}}
        for prefix in (), ("memories",), ("memories", "a"), ("docs", "x"), ("other",):
            for filter in filters:
                found = store.search(prefix, filter=filter, limit=20)
                yield sorted((item.namespace, item.key, item.value) for item in found)
        for options in (
            {},
            {"prefix": ("memories", "*", "y")},
            {"suffix": ("x",)},
            {"max_depth": 2, "offset": 1, "limit": 2},
        ):
            yield store.list_namespaces(**options)

    ours = MemoryStore(file_store, owners=OWNERS)
    assert list(answers(ours)) == list(answers(InMemoryStore()))
    assert ours.get(("other",), "1") is None
    assert (item := ours.get(("docs",), "1")).created_at < item.updated_at
    with pytest.raises(ValueError, match="owners="):
        ours.put(("memories",), "k", {})
    with pytest.raises(ValueError, match="owners must"):
        MemoryStore(file_store, owners=("memories", "{user}"))


def test_a_langgraph_item_expires_in_minutes_and_is_indexed_as_asked(file_store, monkeypatch):
    store, space, ahead = MemoryStore(file_store, owners=OWNERS), ("memories", "ann"), [0]

    class Later(datetime):
        @staticmethod
        def now(zone):
            return datetime.now(UTC) + timedelta(minutes=ahead[0])

    for module in memory, renewal:
        monkeypatch.setattr(module, "datetime", Later)
    store.put(space, "title", {"title": "tea", "body": "milk"}, index=["title"], ttl=10)
    store.put(space, "none", {"title": "tea"}, index=False)
    assert [(i.key, bool(i.score)) for i in store.search(space, query="tea")] == [
        ("title", True),
        ("none", False),
    ]
    assert not any(item.score for item in store.search(space, query="milk"))
    for ahead[0], is_there in (9, True), (18, True), (29, False):
        assert (store.get(space, "title") is not None) == is_there
