"""Threads that come from elsewhere, and threads that are deleted while they are used."""

import asyncio
import random
import shutil
from pathlib import Path

import pytest
from langchain_core.documents import Document
from langgraph.checkpoint.conformance.test_utils import generate_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from tests.frameworks.graphs import CHAT, approving, chain, counting, reply, say, texts
from turnstate.integrations.langgraph import Checkpointer

pytestmark = pytest.mark.usefixtures("short_pages")


def thread(name):
    return {"configurable": {"thread_id": name}}


@pytest.fixture
def released(tmp_path, open_store):
    """Written by release 0.1. In "chat", the last runs failed: Ann's "tea" and Bob's "piano"."""
    path = Path(__file__).parents[1] / "fixtures" / "langgraph_format_1.db"
    return open_store(shutil.copy(path, tmp_path))


async def test_threads_of_the_first_release_go_on(released):
    saver = Checkpointer(released)
    done = await approving(saver).ainvoke(Command(resume="yes"), thread("asking"))
    assert texts(done) == ["buy", "re buy", "approved: yes"]
    counted = await counting(saver).ainvoke({"items": [10]}, thread("deltas"))
    assert counted["items"] == [*range(12)]
    for user, text in ("ann", "tea"), ("bob", "piano"):
        async with released.turn("chat", user=user, id=1, resume=True):
            state = await chain(saver).ainvoke(None, CHAT)
        assert texts(state)[-1] == f"re {text}"
    assert texts(state)[4:] == ["tea", "re tea", "piano", "re piano"]
    assert state["value"] == {"text": "large " * 50, "found": (Document("leaflet"), {1})}
    assert [damage async for damage in released.check()] == []


async def test_values_of_the_first_release_do_not_go_with_whoever_carries_them_on(released):
    graph = chain(Checkpointer(released))
    async with released.turn("chat", user="cy"):
        await graph.ainvoke(say("hi", steps=["step of cy"]), CHAT)
    async with released.turn("chat", user="bob"):
        await graph.ainvoke(say("hi", steps=["another"]), CHAT)
    await released.erase_user("cy")
    steps = (await graph.aget_state(CHAT)).values["steps"]
    assert steps == ["step of ann", "step of bob", "another"]


@pytest.mark.parametrize("order", ["newest first", "oldest first", "shuffled"])
@pytest.mark.parametrize("under", ["parent_config", "config"])
def test_a_thread_copied_from_another_saver_goes_on_from_its_newest(file_store, order, under):
    theirs, ours = InMemorySaver(), Checkpointer(file_store)
    for text in "one", "two":
        chain(theirs).invoke(say(text, steps=[text]), CHAT)
    listed = [*theirs.list(CHAT)]
    copies = {"oldest first": listed[::-1], "shuffled": random.Random(1).sample(listed, 6)}
    for each in copies.get(order, listed):
        versions = each.checkpoint["channel_versions"]
        config = ours.put(getattr(each, under) or CHAT, each.checkpoint, each.metadata, versions)
        for task, channel, value in each.pending_writes:
            ours.put_writes(config, [(channel, value)], task)
    assert ours.get(CHAT) == listed[0].checkpoint
    if order != "shuffled":
        assert [each.checkpoint for each in ours.list(CHAT)] == [each.checkpoint for each in listed]
    state = chain(ours).invoke(say("three", steps=["three"]), CHAT)
    assert texts(state) == ["one", "re one", "two", "re two", "three", "re three"]
    assert state["steps"] == ["one", "two", "three"]


@pytest.mark.parametrize(
    ("earlier", "durability", "how"),
    [
        (True, "async", "store"),
        (True, "exit", "erase"),
        (False, "sync", "store"),
        (False, "exit", "saver"),
        (True, "sync", "store, and begin anew"),
    ],
)
async def test_a_thread_deleted_under_a_run_with_no_turn_stays_deleted(
    file_store, earlier, durability, how
):
    saver, config = (
        Checkpointer(file_store),
        {"configurable": {"thread_id": "chat", "user_id": "a"}},
    )
    running, deleted = asyncio.Event(), asyncio.Event()

    async def wait(_):
        running.set()
        await deleted.wait()

    if earlier:
        await chain(saver).ainvoke(say("one"), config)
    graph = chain(saver, chain(None, wait, reply), reply)
    run = asyncio.create_task(graph.ainvoke(say("two"), config, durability=durability))
    await running.wait()
    remove = {"saver": saver.adelete_thread, "erase": lambda _: file_store.erase_user("a")}
    await remove.get(how, file_store.delete)("chat")
    left = texts(await chain(saver).ainvoke(say("new"), CHAT)) if "anew" in how else []
    deleted.set()
    await run
    history = await (await file_store.read("chat")).history.messages()
    assert [message["data"]["content"] for message in history] == left
    assert len([found async for found in saver.alist(None)]) == 3 * bool(left)


async def test_listing_goes_on_past_a_thread_that_is_deleted_meanwhile(
    file_store, sqlite_url, open_store
):
    graph = chain(saver := Checkpointer(file_store))
    for name in "a", "b", "c":
        for _ in range(5):
            await graph.ainvoke(say("hi"), thread(name))
    listed = []
    async for found in Checkpointer(open_store(sqlite_url)).alist(None):
        listed.append(found.config["configurable"]["thread_id"])
        if len(listed) == 1:
            await saver.adelete_thread(listed[0])
    assert sorted(map(listed.count, "abc"))[1:] == [15, 15]
    assert listed.count(listed[0]) < 15


@pytest.mark.parametrize("how", ["saver", "store"])
def test_a_config_from_before_a_deletion_stores_nothing_but_a_backup_is_put_back(file_store, how):
    graph = chain(saver := Checkpointer(file_store))
    before = graph.invoke(say("one"), CHAT)
    backup = [*saver.list(CHAT)]
    (saver.delete_thread if how == "saver" else file_store.sync.delete)("chat")
    config = backup[0].config
    for _ in range(2):
        config = saver.put(config, generate_checkpoint(channel_values=before), {}, {})
        saver.put_writes(config, [("value", "late")], "task")
    assert [*file_store.sync.conversations()] == []
    for each in backup:
        saver.put(each.parent_config or CHAT, each.checkpoint, each.metadata, {})
    assert graph.get_state(CHAT).values == before
