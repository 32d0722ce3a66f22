"""What the checkpointer stores: how much, in which types, and that what is removed is gone."""

import dataclasses
import sys
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, RemoveMessage, ToolMessage
from langgraph.types import Command
from pydantic import BaseModel
from typer.testing import CliRunner

import turnstate
from benchmarks.checkpoints import measure
from tests.frameworks.graphs import CHAT, approving, chain, counting, reply, say, texts
from tests.support.needs import data_file
from turnstate.cli.app import app
from turnstate.engine.stored_history import StoredHistory
from turnstate.integrations.langgraph import Checkpointer


async def exported(store):
    return b"".join([line async for line in store.export()])


def trim(state):
    return {"messages": [RemoveMessage(old.id) for old in state["messages"][1:-2]]}


async def test_after_300_real_turns_the_file_is_under_twice_the_messages_json(tmp_path):
    sizes = await measure(tmp_path, data_file("airline.jsonl"), turns=300)
    assert sizes.file < 2 * sizes.json


@pytest.mark.usefixtures("short_pages")
async def test_a_turn_on_a_trimmed_thread_reads_and_writes_no_more_as_it_ages(
    open_store, monkeypatch
):
    store, read, costs = open_store("memory://"), StoredHistory.read, []

    async def counted(self, start, stop):
        costs[-1] += stop - start
        return await read(self, start, stop)

    monkeypatch.setattr(StoredHistory, "read", counted)
    graph = chain(Checkpointer(store), reply, trim)
    for n in range(60):
        costs.append(0)
        async with store.turn("chat"):
            await graph.ainvoke(say("hi", value="large " * 9000) if n == 0 else say("hi"), CHAT)
    assert 0 < max(costs[50:]) <= max(costs[20:30]) < 80
    assert (await exported(store)).count(b"large " * 9000) < 5
    assert graph.get_state(CHAT).values["value"] == "large " * 9000


@pytest.mark.usefixtures("short_pages")
def test_show_only_counts_the_checkpoints_scopes_unless_asked(file_store, sqlite_url):
    with file_store.sync.turn("chat") as turn:
        turn.scope("langgraph notes", per="conversation")["mine"] = "kept"
        approving(Checkpointer(file_store)).invoke(say("apricot"), CHAT)
    short, full = (
        CliRunner().invoke(app, ["show", "chat", "--store", str(sqlite_url), *options]).stdout
        for options in ([], ["--full"])
    )
    assert all(part in short for part in ("apricot", "kept", "shown with --full"))
    assert "channel_versions" not in short
    assert "channel_versions" in full


class Cart(BaseModel):
    items: list[str]


@dataclasses.dataclass
class Order:
    cart: Cart


VALUES = [
    "nul \0 and half a pair \ud83d",
    {1: (2, ("range", 0, 1)), (3, 4): {5}, "big": 2**80},
    [{"__as__": ["range", 0, 1]}, {"__as__": None}],
    [datetime(2020, 1, 1, tzinfo=UTC), Decimal("1.10"), b"\xff"],
    Order(Cart(items=["tea"])),
    {"role": "user", "content": "a dict stays one", "id": "7", "extra": (1,)},
    {"role": "tool", "content": 5, "id": "only like a message"},
    ToolMessage("found \ud83d", tool_call_id="1", artifact=[Document("text")], own_field=1),
    AIMessage([{"type": "text", "text": "hi"}], additional_kwargs={"parsed": Cart(items=[])}),
]


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
async def test_a_value_comes_back_as_it_went_in(file_store, value):
    await chain(Checkpointer(file_store, types=[Cart, Order])).ainvoke(say("hi", value=value), CHAT)
    state = await chain(Checkpointer(file_store, types=[Cart, Order])).aget_state(CHAT)
    assert state.values["value"] == value
    assert len((await file_store.read("chat")).history) <= 3


async def test_a_tool_call_that_a_node_took_back_stays_away(file_store):
    call = {"id": "1", "type": "function", "function": {"name": "pay", "arguments": "{}"}}
    refused = AIMessage("", id="1", additional_kwargs={"tool_calls": [call]})
    assert refused.tool_calls
    refused.tool_calls = []
    graph = chain(Checkpointer(file_store), lambda _: {"messages": [refused]})
    await graph.ainvoke(say("hi"), CHAT)
    assert (await graph.aget_state(CHAT)).values["messages"][-1] == refused


@pytest.mark.parametrize("beside", [None, (1, 2)], ids=["plain", "packed"])
@pytest.mark.parametrize("corrected", [True, 1.0])
async def test_an_argument_corrected_to_an_equal_value_has_its_new_type(
    file_store, corrected, beside
):
    def calling(value):
        call = {"name": "pay", "args": {"sure": [value], "beside": beside}, "id": "1"}
        return {"messages": [AIMessage("", id="1", tool_calls=[call])]}

    graph = chain(Checkpointer(file_store), lambda _: calling(1))
    await graph.ainvoke(say("hi"), CHAT)
    await graph.aupdate_state(CHAT, calling(corrected))
    [call] = (await graph.aget_state(CHAT)).values["messages"][-1].tool_calls
    assert type(call["args"]["sure"][0]) is type(corrected)


async def test_loaded_messages_share_nothing(file_store):
    graph = chain(Checkpointer(file_store))
    for text in ("one", "two"):
        await graph.ainvoke(say(text), CHAT)
    changed, _, other = (await graph.aget_state(CHAT)).values["messages"][1:]
    changed.response_metadata["seen"] = changed.own_field = True
    changed.tool_calls.append({"name": "pay", "args": {}, "id": "1"})
    assert other == AIMessage("re two", id=other.id)
    again = (await graph.aget_state(CHAT)).values["messages"][1]
    assert again == AIMessage("re one", id=changed.id)


@pytest.mark.parametrize(
    ("value", "named"), [(Order(Cart(items=["secret"])), "Cart"), (sys.stdin, "")]
)
async def test_a_class_that_is_not_allowed_is_refused_by_name(file_store, value, named):
    graph = chain(Checkpointer(file_store, types=[Order]))
    await graph.ainvoke(say("one"), CHAT)
    with pytest.raises(turnstate.UnsupportedValue, match=named or type(value).__name__) as refused:
        await graph.ainvoke(say("two", value=value), CHAT, durability="sync")
    assert "secret" not in str(refused.value)
    assert texts(await graph.ainvoke(say("three"), CHAT)) == ["one", "re one", "three", "re three"]


async def test_loading_never_calls_a_class_that_only_the_data_names(file_store, monkeypatch):
    value = Order(Cart(items=[]))
    await chain(Checkpointer(file_store, types=[Cart, Order])).ainvoke(say("hi", value=value), CHAT)
    called = []
    monkeypatch.setattr(Order, "__init__", lambda *_, **__: called.append(True))
    with pytest.raises(turnstate.InvalidStoredValue, match=r"Order.*types="):
        await chain(Checkpointer(file_store, types=[Cart])).aget_state(CHAT)
    assert not called


@pytest.mark.usefixtures("short_pages")
async def test_pruning_leaves_nothing_that_only_old_checkpoints_held(store):
    saver = Checkpointer(store)
    graph = chain(saver, reply, trim)
    await graph.ainvoke(say("first", steps=["unchanged " * 50]), CHAT)
    for n in range(6):
        await graph.ainvoke(say(f"secret {n}", value="secret"), CHAT)
    before = await graph.ainvoke(say("last", value="plain"), CHAT)
    await saver.aprune(["chat"])
    assert b"secret" not in await exported(store)
    assert [state.values async for state in graph.aget_state_history(CHAT)] == [before]
    assert texts(await graph.ainvoke(say("more"), CHAT)) == ["first", "more", "re more"]
    assert [damage async for damage in store.check()] == []


async def test_a_pruned_thread_still_waits_for_its_answer(file_store):
    graph = approving(saver := Checkpointer(file_store))
    await graph.ainvoke(say("buy"), CHAT)
    saver.prune(["chat"])
    assert texts(await graph.ainvoke(Command(resume=1), CHAT)) == ["buy", "re buy", "approved: 1"]


@pytest.mark.parametrize("how", ["prune", "delete_for_runs"])
async def test_a_delta_channel_outlives_the_checkpoints_that_built_it(file_store, how):
    graph = counting(saver := Checkpointer(file_store))
    for n in range(10):
        await graph.ainvoke({"items": [2 * n]}, {**CHAT, "metadata": {"run_id": f"run{n}"}})
        getattr(saver, how)(["chat" if how == "prune" else f"run{n - 1}"])
        assert len(list(saver.list(CHAT))) <= 3
        assert graph.get_state(CHAT).values["items"] == [*range(2 * n + 2)]


async def test_deleting_the_last_run_takes_its_words_and_the_thread_goes_on(file_store):
    graph = chain(saver := Checkpointer(file_store))
    for text in ("one", "secret"):
        await graph.ainvoke(say(text), {**CHAT, "metadata": {"run_id": text}})
    await saver.adelete_for_runs(["secret"])
    assert b"secret" not in await exported(file_store)
    assert texts(await graph.ainvoke(say("two"), CHAT)) == ["one", "re one", "two", "re two"]


@pytest.mark.usefixtures("short_pages")
async def test_a_thread_deleted_inside_a_turn_is_gone_and_the_turns_state_stays(file_store):
    graph = approving(saver := Checkpointer(file_store))
    await graph.ainvoke(say("secret"), CHAT)
    async with file_store.turn("chat") as turn:
        turn.conversation["language"] = "de"
        await saver.adelete_thread("chat")
        assert b"secret" not in await exported(file_store)
        assert texts(await graph.ainvoke(say("anew"), CHAT)) == ["anew"]
    assert (await file_store.read("chat")).conversation["language"] == "de"


async def test_one_id_in_place_of_a_list_deletes_nothing(file_store):
    await chain(saver := Checkpointer(file_store)).ainvoke(say("hi"), {"thread_id": "c"})
    with pytest.raises(TypeError, match="list of ids"):
        await saver.aprune("chat", strategy="delete")
    assert await saver.aget({"configurable": {"thread_id": "c"}})


@pytest.mark.parametrize("wrapped", [True, False], ids=["in turns", "with no turn"])
@pytest.mark.usefixtures("short_pages")
async def test_an_erased_users_words_leave_every_checkpoint_of_a_shared_thread(file_store, wrapped):
    graph = approving(saver := Checkpointer(file_store))
    for user, text in [("ann", "one"), ("bob", "secret"), ("ann", "two")]:
        for given in (say(text), Command(resume=user[0])):
            if wrapped:
                async with file_store.turn("chat", user=user):
                    await graph.ainvoke(given, CHAT)
            else:
                await graph.ainvoke(given, {"configurable": {"thread_id": "chat", "user_id": user}})
    await saver.acopy_thread("chat", "copy")
    await file_store.erase_user("bob")
    assert b"secret" not in await exported(file_store)
    assert len([state async for state in graph.aget_state_history(CHAT)]) > 9
    left = ["one", "re one", "approved: a", "two", "re two", "approved: a"]
    assert texts(await graph.ainvoke(say("three"), CHAT)) == [*left, "three"]
