"""A thread that users share: whose run a redelivery is, and whose words are whose."""

import asyncio
import json
import operator
import random
from contextlib import nullcontext, suppress
from typing import Annotated

import pytest
from langchain_core.messages import AIMessage, ToolMessage, convert_to_messages
from langgraph.channels.delta import DeltaChannel
from langgraph.func import entrypoint
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel
from typing_extensions import TypedDict

import turnstate
from tests.frameworks.graphs import CHAT, chain, reply, say, texts
from turnstate import UnfinishedTurn
from turnstate.integrations.langgraph import Checkpointer

pytestmark = pytest.mark.usefixtures("short_pages")


def handler(store, graph):
    """The manual's, word for word."""

    async def handle(user, chat, message_id, text):
        config = {"configurable": {"thread_id": chat}}
        try:
            async with store.turn(chat, user=user, id=message_id, resume=True) as turn:
                state = await graph.ainvoke(None if turn.resumed else {"messages": [text]}, config)
                turn.result = state["messages"][-1].content
        except turnstate.DuplicateTurn as earlier:
            return earlier.result
        return turn.result

    return handle


async def stored(store, folder):
    """The export, and the bytes of the database's files."""
    files = b"".join(file.read_bytes() for file in folder.iterdir() if file.is_file())
    return b"".join([line async for line in store.export()]), files


class Cart(BaseModel):
    items: list[dict] = []


class Shop(MessagesState, total=False):
    orders: Annotated[list, operator.add]
    by_text: Annotated[dict, operator.or_]
    cart: Cart
    last: str
    receipt: Annotated[str, operator.add]
    total: Annotated[int, operator.add]


def shop(store, failing, ran):
    """Each step raises once for each time that it is in `failing`."""

    def step(name, change):
        async def node(state):
            text = next(m.content for m in reversed(state["messages"]) if m.type == "human")
            if (text, name) in failing:
                failing.remove((text, name))
                raise ConnectionError
            ran.append((turnstate.current().user_id, text))
            return change(text, state)

        return node

    def order(text, state):
        cart = Cart(items=[*state.get("cart", Cart()).items, {"what": text, "count": 1}])
        added = {"orders": [text], "by_text": {text: True}, "receipt": f"one {text};", "total": 5}
        return {"cart": cart, "last": text, **added}

    steps = step("order", order), step("answer", lambda t, _: {"messages": [AIMessage(f"re {t}")]})
    return chain(Checkpointer(store, types=[Cart]), *steps, state=Shop)


@pytest.mark.parametrize("seed", range(4))
async def test_shuffled_messages_failures_and_redeliveries_end_as_a_plain_model_does(
    file_store, tmp_path, seed
):
    rng, ran = random.Random(seed), []
    sent = [(user, f"m{n}", f"{user}-word-{n}") for user in ("ann", "bob") for n in range(3)]
    failing = [(text, rng.choice(["order", "answer"])) for *_, text in sent * 2]
    failing = rng.sample(failing, 8)
    deliveries = rng.sample(sent * 4, len(sent) * 4)
    graph = shop(file_store, failing, ran)
    handle, answered = handler(file_store, graph), []
    for user, message_id, text in deliveries:
        with suppress(ConnectionError):
            assert await handle(user, "chat", message_id, text) == f"re {text}"
            answered += [text] * (text not in answered)

    async def assert_holds(orders):
        values = (await graph.aget_state(CHAT)).values
        assert texts(values) == [line for text in orders for line in (text, f"re {text}")]
        assert (values["orders"], values["by_text"]) == (orders, dict.fromkeys(orders, True))
        assert values["cart"].items == [{"what": text, "count": 1} for text in orders]
        assert values["receipt"] == "".join(f"one {text};" for text in orders)
        assert values["last"] == orders[-1]

    assert (len(answered), failing) == (len(sent), [])
    assert all(text.startswith(user) for user, text in ran)
    await assert_holds(answered)
    assert (await graph.aget_state(CHAT)).values["total"] == 5 * len(sent)
    history = await (await file_store.read("chat")).history.messages()
    assert len(history) == 2 * len(sent)

    await file_store.erase_user("ann")
    left = [text for text in answered if text.startswith("bob")]
    export, files = await stored(file_store, tmp_path)
    assert b"ann-word" not in export + files
    assert all(text.encode() in export for text in left)
    await assert_holds(left)
    assert await handle("bob", "chat", "later", "bob-more") == "re bob-more"
    await assert_holds([*left, "bob-more"])


async def test_an_edit_after_a_failed_run_outlasts_that_runs_new_start(file_store):
    graph = shop(file_store, [("tea", "answer")], [])
    handle = handler(file_store, graph)
    with pytest.raises(ConnectionError):
        await handle("ann", "chat", 1, "tea")
    await graph.aupdate_state(CHAT, {"orders": ["a gift"]}, as_node="step0")
    await handle("bob", "chat", 1, "piano")
    assert await handle("ann", "chat", 1, "tea") == "re tea"
    assert (await graph.aget_state(CHAT)).values["orders"] == ["a gift", "piano", "tea"]


async def test_a_failed_answer_is_asked_for_again_and_approves_no_other_run(file_store):
    async def ask(state):
        if (answer := interrupt(state["messages"][-1].content)) == "fail":
            raise ConnectionError
        return {"steps": [answer]}

    graph = chain(Checkpointer(file_store), ask)

    async def run(user, message_id, given):
        async with file_store.turn("chat", user=user, id=message_id, resume=True) as turn:
            return await graph.ainvoke(None if turn.resumed else given, CHAT)

    await run("ann", 1, say("tea"))
    with pytest.raises(ConnectionError):
        await run("ann", 2, Command(resume="fail"))
    await run("bob", 1, say("piano"))
    state = await run("ann", 2, Command(resume="fail"))
    assert (state["__interrupt__"][0].value, state["steps"]) == ("tea", [])


def _added(messages, writes):
    return [*messages, *convert_to_messages([item for write in writes for item in write])]


class Deltas(TypedDict):
    messages: Annotated[list, DeltaChannel(_added, snapshot_frequency=2)]


@pytest.mark.parametrize(
    ("durability", "state"), [("async", MessagesState), ("exit", MessagesState), ("async", Deltas)]
)
async def test_two_failed_runs_each_go_on_as_their_own(file_store, durability, state):
    failing = ["tea", "piano", "tea"]

    async def flaky(state):
        if state["messages"][-1].content in failing[:1]:
            raise ConnectionError(failing.pop(0))
        return reply(state)

    graph = chain(Checkpointer(file_store), flaky, state=state)

    async def handle(user, text):
        async with file_store.turn("chat", user=user, id=1, resume=True) as turn:
            given = None if turn.resumed else say(text)
            return texts(await graph.ainvoke(given, CHAT, durability=durability))

    await handle("cy", "hi")
    for user, text in ("ann", "tea"), ("bob", "piano"), ("ann", "tea"):
        with pytest.raises(ConnectionError):
            await handle(user, text)
    assert (await handle("bob", "piano"))[-1] == "re piano"
    assert await handle("ann", "tea") == ["hi", "re hi", "piano", "re piano", "tea", "re tea"]


async def test_a_run_that_can_neither_go_on_nor_start_again_is_refused(file_store):
    graph = chain(Checkpointer(file_store), lambda _: 1 / 0, state=Deltas)
    for user, error in (
        ("ann", ZeroDivisionError),
        ("bob", ZeroDivisionError),
        ("ann", UnfinishedTurn),
    ):
        with pytest.raises(error):
            async with file_store.turn("chat", user=user, id=1, resume=True) as turn:
                await graph.ainvoke(None if turn.resumed else say(user), CHAT, durability="exit")


def test_a_blocking_entrypoint_starts_again_from_its_own_input(file_store):
    @entrypoint(checkpointer=Checkpointer(file_store))
    def order(text, *, previous):
        if not turn.resumed:
            raise ConnectionError
        return [*(previous or []), text]

    for user, text in ("ann", "tea"), ("bob", "piano"):
        with suppress(ConnectionError), file_store.sync.turn("chat", user=user, id=1) as turn:
            order.invoke(text, CHAT)
    for user, orders in ("ann", ["tea"]), ("bob", ["tea", "piano"]):
        with file_store.sync.turn("chat", user=user, id=1, resume=True) as turn:
            assert order.invoke(None, CHAT) == orders


@pytest.mark.parametrize("then", ["a message", "a retry"])
async def test_a_run_after_a_failed_tool_sees_no_call_without_a_result(file_store, then):
    asked, failing = [], [True]

    async def model(state):
        asked.append([message.type for message in state["messages"]])
        return {"messages": [AIMessage("", tool_calls=[{"name": "f", "args": {}, "id": "1"}])]}

    async def tool(_):
        if failing and failing.pop():
            raise ConnectionError
        return {"messages": [ToolMessage("done", tool_call_id="1")]}

    graph = chain(Checkpointer(file_store), model, tool)
    with pytest.raises(ConnectionError):
        await handler(file_store, graph)("ann", "chat", 1, "tea")
    async with file_store.turn("chat", user="ann", id=2):
        state = await graph.ainvoke(say("more") if then == "a message" else None, CHAT)
    assert asked == [["human"], ["human", "human"]][: 2 if then == "a message" else 1]
    assert [message.type for message in state["messages"]] == [*asked[-1], "ai", "tool"]


async def test_a_failed_turn_whose_checkpoints_were_pruned_runs_nobody_elses(file_store):
    graph = shop(file_store, [("tea", "order"), ("piano", "order")], ran := [])
    handle = handler(file_store, graph)
    for user, text in ("ann", "tea"), ("bob", "piano"):
        with pytest.raises(ConnectionError):
            await handle(user, "chat", 1, text)
    await graph.checkpointer.aprune(["chat"])
    with pytest.raises(UnfinishedTurn, match="under a new id"):
        await handle("ann", "chat", 1, "tea")
    assert ran == []
    assert await handle("bob", "chat", 1, "piano") == "re piano"


class Desk(BaseModel):
    text: str = ""
    notes: Annotated[list, operator.add] = []
    log: Annotated[str, operator.add] = ""
    votes: Annotated[list, operator.add] = []
    tags: Annotated[set, operator.or_] = set()
    form: dict = {}
    answers: dict = {}


def desk(store):
    """The whole state goes through a `Send` and a subgraph, which asks a question."""

    def note(state):
        text = state["text"]
        form = {"kind": "order", "count": 1, "what": text}
        notes = [(text, "agreed")]
        return {"notes": notes, "log": f"{text};", "votes": [1], "tags": {text}, "form": form}

    def ask(state):
        answer = interrupt({"question": f"{state.text}?", "so far": state.notes})
        return {"answers": {**state.answers, state.text: {"said": [answer]}}}

    inner = chain(None, ask, state=Desk)

    async def confirm(state):
        return {"answers": (await inner.ainvoke(state))["answers"]}

    graph = StateGraph(Desk).add_node("note", note).add_node("confirm", confirm)
    graph.add_conditional_edges(START, lambda state: [Send("note", dict(state))])
    return graph.add_edge("note", "confirm").compile(Checkpointer(store, types=[Desk]))


@pytest.mark.parametrize("wrapped", [True, False], ids=["in turns", "with no turn"])
@pytest.mark.parametrize("last", ["ann", "bob"])
async def test_an_erased_user_leaves_channels_writes_metadata_interrupts_and_answers(
    file_store, tmp_path, wrapped, last
):
    graph, said = desk(file_store), []

    async def talk(user):
        said.append(text := f"{user}-word-{len(said)}")
        config = {"configurable": {"thread_id": "chat", "user_id": user, "topic": f"{text}-topic"}}
        for given in {"text": text}, Command(resume=f"{text}-answer"):
            async with file_store.turn("chat", user=user) if wrapped else nullcontext():
                await graph.ainvoke(given, config)
        return config

    async def assert_holds(left, notes):
        values = (await graph.aget_state(CHAT)).values
        assert values["text"] == left[-1]
        assert values["form"] == {"kind": "order", "count": 1, "what": left[-1]}
        assert values["notes"] == notes
        assert (values["log"], values["tags"]) == ("".join(f"{t};" for t in left), set(left))
        assert values["votes"] == [1] * len(left)
        assert values["answers"] == {text: {"said": [f"{text}-answer"]} for text in left}

    for user in "ann", "bob", "ann", last:
        config = await talk(user)
    async with file_store.turn("chat", user=last) if wrapped else nullcontext():
        await graph.aupdate_state(config, {"notes": [f"{last}-word-edit"]})
    edit = [f"{last}-word-edit"]
    await assert_holds(said, [(text, "agreed") for text in said] + edit)
    hers = b"".join([line async for line in file_store.export(user="ann")])
    assert b"ann-word-0-answer" in hers
    assert [line for line in hers.splitlines() if b"bob-word" in line] == []

    await file_store.erase_user("ann")
    export, files = await stored(file_store, tmp_path)
    left = [text for text in said if text.startswith("bob")]
    assert [line for line in export.splitlines() if b"ann-word" in line] == []
    assert b"ann-word" not in files
    assert b'"ann"' not in export
    assert all(f"{t}{end}".encode() in export for t in left for end in ("?", "-answer", "-topic"))
    assert "ann-word" not in repr([state async for state in graph.aget_state_history(CHAT)])
    notes = [(text, "agreed") for text in left] + edit * (last == "bob")
    await assert_holds(left, notes)
    await talk("bob")
    await assert_holds([*left, said[-1]], [*notes, (said[-1], "agreed")])


async def test_what_two_users_both_said_stays_for_the_one_who_is_left(file_store):
    graph = chain(Checkpointer(file_store))
    for user, value in ("ann", "green tea"), ("bob", "green tea"):
        async with file_store.turn("chat", user=user):
            await graph.ainvoke(say("yes", value=value, steps=["the same", 7]), CHAT)
    await file_store.erase_user("ann")
    values = (await graph.aget_state(CHAT)).values
    assert (values["value"], values["steps"]) == ("green tea", ["the same", 7])
    assert texts(values) == ["yes", "re yes"]


def through_json(value):
    return json.loads(json.dumps(value))


def by_id(old, new):
    merged = {item["id"]: item for item in old}
    merged |= {item["id"]: merged.get(item["id"], {}) | item for item in new}
    return through_json([*merged.values()])


class Copies(TypedDict, total=False):
    text: str
    last_two: Annotated[list, lambda old, new: through_json(old + new)[-2:]]
    merged: Annotated[dict, lambda old, new: through_json(old | new)]
    edited: Annotated[list, by_id]
    by_node: list


@pytest.mark.parametrize("how", ["async", "blocking", "exit"])
async def test_words_stay_their_authors_through_a_reducer_or_node_that_copies(file_store, how):
    def note(state):
        text = state["text"]
        user = text.split()[0]
        change = {"last_two": [text], "merged": {user: text, "kind": "order"}}
        if how != "exit":  # which hides the writes, so only what grows is known
            change["merged"]["last"] = user[0]
            change["edited"] = [{"id": 1, user: text}]
        return change | {"by_node": [*through_json(state.get("by_node", [])), text]}

    graph = chain(Checkpointer(file_store), note, state=Copies)
    for text in "cy said", "ann secret", "bob said":
        given, user = {"text": text}, text.split()[0]
        async with file_store.turn("chat", user=user):
            if how == "blocking":
                await asyncio.to_thread(graph.invoke, given, CHAT)
            else:
                await graph.ainvoke(given, CHAT, durability=how)
    await file_store.erase_user("ann")
    assert b"secret" not in b"".join([line async for line in file_store.export()])
    values = (await graph.aget_state(CHAT)).values
    assert (values["last_two"], values["by_node"]) == (["bob said"], ["cy said", "bob said"])
    left = {"cy": "cy said", "bob": "bob said"}
    assert values["merged"] == left | {"kind": "order"} | ({} if how == "exit" else {"last": "b"})
    assert values["edited"] == ([] if how == "exit" else [left | {"id": 1}])


@pytest.mark.parametrize("durability", ["async", "exit"])
async def test_a_failed_run_starts_again_in_a_subgraph_that_keeps_its_own_state(
    file_store, durability
):
    failing = ["tea", "piano", "tea"]

    async def flaky(state):
        if state["messages"][-1].content in failing[:1]:
            raise ConnectionError(failing.pop(0))
        return reply(state)

    graph = chain(Checkpointer(file_store), chain(True, lambda _: None, flaky))

    async def handle(user, text):
        async with file_store.turn("chat", user=user, id=1, resume=True) as turn:
            given = None if turn.resumed else say(text)
            return texts(await graph.ainvoke(given, CHAT, durability=durability))

    for user, text in ("ann", "tea"), ("bob", "piano"), ("ann", "tea"):
        with pytest.raises(ConnectionError):
            await handle(user, text)
    await handle("cy", "hi")
    assert (await handle("bob", "piano"))[-1] == "re piano"
    assert await handle("ann", "tea") == ["hi", "re hi", "piano", "re piano", "tea", "re tea"]


@pytest.mark.parametrize("wrapped", [True, False], ids=["in a turn", "with no turn"])
async def test_pruning_keeps_only_the_held_part_of_a_value_and_as_its_authors(
    file_store, tmp_path, wrapped
):
    def drop(state):
        return {"value": {"items": state["value"]["items"][1:]}}

    saver, value = Checkpointer(file_store), {"items": ["dropped", "of ann"], "dropped too": 1}
    for user, node, given in ("ann", lambda _: None, {"value": value}), ("bob", drop, {}):
        async with file_store.turn("chat", user=user):
            await (graph := chain(saver, node)).ainvoke(given, CHAT)
    async with file_store.turn("chat", user="bob") if wrapped else nullcontext():
        await saver.aprune(["chat"])
    assert b"dropped" not in b"".join(await stored(file_store, tmp_path))
    assert (await graph.aget_state(CHAT)).values["value"] == {"items": ["of ann"]}
    await file_store.erase_user("ann")
    assert b"of ann" not in b"".join(await stored(file_store, tmp_path))
