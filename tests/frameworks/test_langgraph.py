"""The checkpointer does what LangGraph's own do."""

import asyncio
import operator
from contextlib import nullcontext
from contextvars import Context
from typing import Annotated

import pytest
from langchain_core.messages import (
    AIMessage,
    HumanMessage,
    RemoveMessage,
    messages_from_dict,
)
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.conformance.test_utils import generate_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.types import Command, Overwrite
from typing_extensions import TypedDict

from tests.frameworks.graphs import CHAT, approving, chain, counting, reply, say, texts
from turnstate.integrations.langgraph import Checkpointer

pytestmark = pytest.mark.usefixtures("short_pages")


async def history(store):
    return messages_from_dict(await (await store.read("chat")).history.messages())


async def test_langgraphs_conformance_suite_passes_whole(store):
    namespaces = iter(range(100))

    @checkpointer_test(name="turnstate")
    async def checkpointer():
        yield Checkpointer(store.namespace(next(namespaces)))

    results = (await validate(checkpointer)).results
    assert {name: result.failures for name, result in results.items() if not result.passed} == {}
    assert {"delete_for_runs", "copy_thread", "prune"} <= results.keys()
    assert sum(result.tests_passed for result in results.values()) >= 81


def adventure(checkpointer, turn, durability):
    """Interrupts in a subgraph, an edit, a removal and a fork, and all that can be seen of them."""
    graph, seen = approving(checkpointer), []

    def run(given, config=CHAT):
        with turn():
            seen.append(texts(graph.invoke(given, config, durability=durability)))
        state = graph.get_state(CHAT, subgraphs=True)
        seen.append([texts(task.state.values) for task in state.tasks if task.state])

    for n in range(3):
        run(say(f"q{n}", value="large " * 100) if n == 1 else say(f"q{n}"))
        run(Command(resume=n))
    first, second, *_ = graph.get_state(CHAT).values["messages"]
    edits = [RemoveMessage(first.id), AIMessage("edited", id=second.id)]
    graph.update_state(CHAT, {"messages": edits})
    run(say("after the edit"))
    past = [state for state in graph.get_state_history(CHAT) if state.next == ("inner",)][-2]
    run(None, graph.update_state(past.config, say("what if"), as_node="work"))
    run(Command(resume="forked"))
    graph.update_state(CHAT, {"messages": Overwrite([HumanMessage("anew", id="anew")])})
    for state in graph.get_state_history(CHAT):
        asked = [found.value for found in state.interrupts]
        values = texts(state.values), state.values.get("value"), state.values["steps"]
        seen.append((values, state.next, asked, state.metadata["step"], state.metadata["source"]))
    return seen, len(list(checkpointer.list(CHAT)))


@pytest.mark.parametrize("durability", ["async", "sync", "exit"])
@pytest.mark.parametrize("wrapped", [True, False], ids=["in turns", "with no turn"])
def test_interrupts_subgraphs_and_time_travel_match_langgraphs_own_saver(
    file_store, wrapped, durability
):
    turn = (lambda: file_store.sync.turn("chat")) if wrapped else nullcontext
    ours = adventure(Checkpointer(file_store), turn, durability)
    assert ours == adventure(InMemorySaver(), nullcontext, durability)


async def test_an_interrupt_is_answered_through_another_store(sqlite_url, open_store):
    async def run(given):
        store = open_store(sqlite_url)
        async with store.turn("chat", resume=True):
            return await approving(Checkpointer(store)).ainvoke(given, CHAT)

    assert (await run(say("buy")))["__interrupt__"][0].value == "sure?"
    done = await run(Command(resume="yes"))
    assert texts(done) == ["buy", "re buy", "approved: yes"]
    assert await history(open_store(sqlite_url)) == done["messages"]


async def test_a_task_that_finished_before_a_failure_is_not_run_again(file_store):
    ran = []

    @task
    async def charge(amount):
        ran.append(amount)
        return amount

    @entrypoint(checkpointer=Checkpointer(file_store))
    async def order(amount):
        paid = await charge(amount)
        if not turn.resumed:
            raise ConnectionError
        return paid

    with pytest.raises(ConnectionError):
        async with file_store.turn("chat", id="1", resume=True) as turn:
            await order.ainvoke(5, CHAT)
    async with file_store.turn("chat", id="1", resume=True) as turn:
        assert await order.ainvoke(None, CHAT) == 5
    assert ran == [5]


async def test_a_delta_channel_is_rebuilt_across_snapshots_and_pages(file_store):
    graph = counting(Checkpointer(file_store))
    for n in range(12):
        assert (await graph.ainvoke({"items": [2 * n]}, CHAT))["items"] == [*range(2 * n + 2)]
    assert graph.get_state(CHAT).values["items"] == [*range(24)]


async def test_a_message_changed_in_place_is_stored_and_its_past_is_kept(file_store):
    def shout(state):
        state["messages"][0].content = state["messages"][0].content.upper()
        return reply(state)

    graph = chain(Checkpointer(file_store), shout)
    async with file_store.turn("chat"):
        await graph.ainvoke(say("hi"), CHAT, durability="sync")
    states = [texts(state.values) async for state in graph.aget_state_history(CHAT)]
    assert states == [["HI", "re HI"], ["hi"], []]


async def test_equal_messages_without_ids_are_not_merged(file_store):
    class Plain(TypedDict):
        messages: Annotated[list, operator.add]

    graph = chain(Checkpointer(file_store), reply, state=Plain)
    for _ in range(3):
        await graph.ainvoke({"messages": [HumanMessage("yes")]}, CHAT)
    assert texts(graph.get_state(CHAT).values) == ["yes", "re yes"] * 3
    assert [message.content for message in await history(file_store)] == ["yes", "re yes"] * 3


async def test_the_application_may_add_to_the_history_and_clear_it(file_store):
    graph = chain(Checkpointer(file_store))
    for text in ("one", "two"):
        async with file_store.turn("chat") as turn:
            await graph.ainvoke(say(text), CHAT)
            turn.history.append({"role": "assistant", "content": "an aside"})
    assert texts(graph.get_state(CHAT).values) == ["one", "re one", "two", "re two"]
    async with file_store.turn("chat") as turn:
        await graph.aget_state(CHAT)
        await turn.history.clear()
        assert texts(await graph.ainvoke(say("three"), CHAT)) == ["three", "re three"]


async def test_a_rewind_takes_the_graph_back_with_it(file_store):
    graph = chain(Checkpointer(file_store))
    await graph.ainvoke(say("one"), CHAT)
    version = (await file_store.read("chat")).version
    for n in range(8):
        await graph.ainvoke(say(f"undone {n}"), CHAT)
    await file_store.rewind("chat", to=version)
    assert texts(await graph.ainvoke(say("two"), CHAT)) == ["one", "re one", "two", "re two"]


async def test_the_latest_checkpoint_is_the_last_one_put_whatever_the_clocks_say(file_store):
    saver, config = Checkpointer(file_store), CHAT
    for checkpoint_id in "cba":
        config = await saver.aput(config, generate_checkpoint(checkpoint_id=checkpoint_id), {}, {})
    assert (await saver.aget(CHAT))["id"] == "a"
    assert [found.checkpoint["id"] for found in saver.list(CHAT, before=config)] == ["b", "c"]


async def test_a_write_that_overtakes_its_checkpoint_keeps_its_place_in_the_history(
    file_store, monkeypatch
):
    monkeypatch.setattr("turnstate.integrations.langgraph.checkpointer._OVERTAKEN_SECONDS", 60)
    saver, asked = Checkpointer(file_store), {"messages": [HumanMessage("question", id="1")]}
    config = {"configurable": {"thread_id": "chat", "checkpoint_id": "a"}}
    writes = [("messages", AIMessage("answer", id="2"))]
    early = asyncio.create_task(asyncio.to_thread(saver.put_writes, config, writes, "task"))
    await asyncio.wait([early], timeout=0.1)
    await saver.aput(CHAT, generate_checkpoint(checkpoint_id="a", channel_values=asked), {}, {})
    await early
    assert [message.content for message in await history(file_store)] == ["question", "answer"]


async def test_writes_that_wait_to_share_a_save_are_on_disk_when_they_return(file_store):
    saver, checkpoint = Checkpointer(file_store), generate_checkpoint()
    config = {"configurable": {"thread_id": "chat", "checkpoint_id": checkpoint["id"]}}
    async with file_store.turn("chat"):
        await saver.aget_tuple(CHAT)
        await asyncio.gather(
            saver.aput(CHAT, checkpoint, {}, {}), saver.aput_writes(config, [("value", 1)], "task")
        )
        outside = await asyncio.create_task(saver.aget_tuple(CHAT), context=Context())
        assert outside.pending_writes == [("task", "value", 1)]


async def test_writes_from_many_threads_in_one_turn_are_all_kept(file_store):
    saver = Checkpointer(file_store)
    async with file_store.turn("chat") as turn:
        config = await saver.aput(CHAT, generate_checkpoint(), {}, {})

        def work(task, write):
            turn.history.append({"type": "human", "data": {"content": "the application's own"}})
            saver.put_writes(config, write, task)

        writes = {f"{n:03}": [("messages", AIMessage(str(n), id=str(n)))] for n in range(100)}
        await asyncio.gather(*(asyncio.to_thread(work, *pair) for pair in writes.items()))
    expected = [(n, *write) for n, [write] in writes.items()]
    assert (await saver.aget_tuple(CHAT)).pending_writes == expected
    assert len(await history(file_store)) == 200


@pytest.mark.parametrize("durability", ["async", "sync"])
async def test_steps_share_saves_and_are_on_disk_when_their_durability_says(file_store, durability):
    async def on_disk():
        state = await asyncio.create_task(graph.aget_state(CHAT), context=Context())
        return state.values.get("steps")

    async def step(state):
        if durability == "sync":
            assert await on_disk() == state["steps"]
        return {"steps": [len(state["steps"])]}

    graph = chain(Checkpointer(file_store), *[step] * 12)
    async with file_store.turn("chat") as turn:
        await graph.ainvoke({"steps": []}, CHAT, durability=durability)
        assert await on_disk() == [*range(12)]
        assert (await graph.aget_state(CHAT)).next == ()
        assert durability == "sync" or turn.version < 14  # which is the number of checkpoints
