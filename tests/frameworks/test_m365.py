"""What is particular to the Microsoft 365 Agents SDK, through its real adapter."""

import asyncio
import sys
import warnings
from collections import namedtuple
from dataclasses import dataclass
from enum import Enum

import pytest
from microsoft_agents.activity import Activity, ChannelId
from microsoft_agents.hosting.core import (
    AuthHandler,
    ClaimsIdentity,
    ConversationState,
    MessageFactory,
    StoreItem,
    UserState,
)
from microsoft_agents.hosting.core.app.proactive import ProactiveOptions
from microsoft_agents.testing import TestAdapter
from pydantic import BaseModel

import turnstate
from tests.frameworks.activities import activity
from tests.frameworks.bots.m365 import Channel, application
from turnstate.integrations.m365 import Storage, TurnMiddleware

with warnings.catch_warnings(action="ignore"):  # from the recognizers that it depends on
    from microsoft_agents.hosting import dialogs
    from microsoft_agents.hosting.dialogs.choices import Choice, ListStyle
    from microsoft_agents.hosting.dialogs.prompts import ChoicePrompt

CHAT, COUNT = "test/conversations/chat", "ConversationState.count"


@dataclass
class Item(StoreItem):
    data: object

    def store_item_to_json(self):
        return self.data

    @staticmethod
    def from_json_to_store_item(data):
        return Item(data)


@pytest.fixture
def store(open_store):
    return open_store("memory://", wait=20)


@pytest.fixture
def storage(store):
    return Storage(store)


@pytest.fixture
def channel(store):
    channel = Channel()
    channel.adapter.use(TurnMiddleware(store))
    return channel


@pytest.fixture
def app(storage):
    return application(storage, proactive=ProactiveOptions())


async def stored(storage, key=CHAT):
    return (await storage.read([key], target_cls=Item)).get(key, Item(None)).data


def count(state):
    state.set_value(COUNT, (state.get_value(COUNT) or 0) + 1)
    return state.get_value(COUNT)


async def respond(context, status, body=None):
    value = {"status": status, "body": body}
    await context.send_activity(Activity(type="invokeResponse", value=value))


def counting(app):
    async def handler(context, state):
        count(state)

    app.add_route(lambda context: True, handler)


async def test_an_error_handler_does_not_hide_a_failure(app, channel, storage):
    failures = ["once"]

    @app.activity("message")
    async def handler(context, state):
        count(state)
        await state.save(context)
        if failures:
            raise RuntimeError(failures.pop())

    @app.error
    async def on_error(context, error):
        await storage.write({"test/users/ann": Item({"errors": 1})})
        await context.send_activity("Sorry.")

    await channel.deliver(app.on_turn, activity())
    assert channel.sent == ["Sorry."]
    assert await stored(storage) is None
    assert await stored(storage, "test/users/ann") == {"errors": 1}
    await channel.deliver(app.on_turn, activity())
    assert await stored(storage) == {"count": 1}


async def test_a_repeated_invoke_gets_its_response_again(app, channel):
    @app.activity("invoke")
    async def handler(context, state):
        await respond(context, 200, {"count": count(state), "nothing": None})

    for _ in range(2):
        response = await channel.deliver(app.on_turn, activity(type="invoke", name="vote"))
        assert (response.status, response.body) == (200, {"count": 1, "nothing": None})


@pytest.mark.parametrize(("status", "kept"), [(503, None), (429, None), (412, {"count": 1})])
async def test_a_response_that_asks_for_a_retry_rolls_back(app, channel, storage, status, kept):
    @app.activity("invoke")
    async def handler(context, state):
        await respond(context, status, {"count": count(state)})

    response = await channel.deliver(app.on_turn, activity(type="invoke", name="vote"))
    assert (response.status, await stored(storage)) == (status, kept)


@pytest.mark.parametrize("fields", [{"type": "invoke"}, {"deliveryMode": "expectReplies"}])
async def test_a_failed_commit_takes_back_the_response(app, channel, fields):
    async def handler(context, state):
        turnstate.current().conversation.setdefault("bad", []).append(object())
        await respond(context, 200, {"text": "Saved!"})

    errors = []

    async def on_turn_error(context, error):
        errors.append(type(error))

    app.add_route(lambda context: True, handler)
    channel.adapter.on_turn_error = on_turn_error
    response = await channel.deliver(app.on_turn, activity(**fields))
    assert errors == [turnstate.UnsupportedValue]
    assert "Saved!" not in str(response.body)
    assert response.status == (500 if "type" in fields else 200)


async def test_edits_and_reactions_that_reuse_an_id_are_each_applied_once(app, channel, storage):
    counting(app)
    like = {"type": "messageReaction", "reactionsAdded": [{"type": "like"}]}
    activities = [
        activity("tea"),
        activity("tea", channelId="other"),
        activity("milk", type="messageUpdate", timestamp="2026-01-01T10:00:01Z"),
        activity("tea", type="messageUpdate", timestamp="2026-01-01T10:00:02Z"),
        activity(**like, timestamp="2026-01-01T10:00:03Z"),
        activity(**like, timestamp="2026-01-01T10:00:04Z"),
    ]
    for body in activities * 2:
        await channel.deliver(app.on_turn, body)
    assert await stored(storage) == {"count": 5}
    assert await stored(storage, "other/conversations/chat") == {"count": 1}
    for _ in range(2):  # with no time, a second like cannot be told from a redelivery
        await channel.deliver(app.on_turn, activity(**like))
    assert await stored(storage) == {"count": 7}


async def test_a_long_running_message_shares_its_turn(channel, storage):
    app = application(storage, long_running_messages=True, bot_app_id="bot")
    failures = ["once"]

    @app.activity("message")
    async def handler(context, state):
        count(state)
        await state.save(context)
        if failures:
            raise RuntimeError(failures.pop())

    channel.adapter.on_turn_error = lambda context, error: asyncio.sleep(0)
    await channel.deliver(app.on_turn, activity())
    assert await stored(storage) is None
    for _ in range(2):
        await channel.deliver(app.on_turn, activity())
        assert await stored(storage) == {"count": 1}


async def test_an_activity_that_the_bot_continues_is_no_redelivery(app, channel, storage):
    counting(app)
    await channel.deliver(app.on_turn, activity())
    again = Activity.model_validate(activity())
    await channel.adapter.continue_conversation_with_claims(ClaimsIdentity({}), again, app.on_turn)
    assert await stored(storage) == {"count": 2}


async def test_a_handler_can_send_to_every_conversation_at_once(app, channel):
    @app.activity("message")
    async def handler(context, state):
        await app.proactive.store_conversation(context)
        if context.activity.text == "broadcast":
            news = MessageFactory.text("news")
            await asyncio.gather(
                *(app.proactive.send_activity(channel.adapter, c, news) for c in ("chat", "other"))
            )

    await channel.deliver(app.on_turn, activity("hello", "other"))
    await channel.deliver(app.on_turn, activity("broadcast"))
    assert channel.sent == ["news", "news"]


async def test_proactive_turns_queue_and_roll_back(app, channel, storage):
    await channel.deliver(app.proactive.store_conversation, activity())

    async def handler(context, state):
        number = count(state)
        await asyncio.sleep(0)
        await state.save(context)
        if number > 5:
            raise RuntimeError("Too many.")

    turns = (
        app.proactive.continue_conversation(channel.adapter, "chat", handler) for _ in "123456"
    )
    outcomes = await asyncio.gather(*turns, return_exceptions=True)
    assert sum(isinstance(outcome, RuntimeError) for outcome in outcomes) == 1
    assert await stored(storage) == {"count": 5}


async def test_a_handler_that_continues_its_own_conversation_loses_no_change(app, channel, storage):
    async def inner(context, state):
        count(state)

    @app.activity("message")
    async def handler(context, state):
        await app.proactive.store_conversation(context)
        count(state)
        await app.proactive.continue_conversation(channel.adapter, "chat", inner)
        count(state)

    await channel.deliver(app.on_turn, activity())
    assert await stored(storage) == {"count": 3}


async def test_a_handler_can_continue_another_conversation_of_its_user(app, channel, storage):
    async def inner(context, state):
        count(state)

    @app.activity("message")
    async def handler(context, state):
        await app.proactive.continue_conversation(channel.adapter, "chat", inner)

    await channel.deliver(app.proactive.store_conversation, activity())
    await channel.deliver(app.on_turn, activity(conversation="group"))
    assert await stored(storage) == {"count": 1}


async def test_a_proactive_reference_is_erased_with_its_user_in_a_group(app, channel, store):
    for user in ("bob", "ann"):
        await channel.deliver(app.proactive.store_conversation, activity(user=user))
    assert (await app.proactive.get_conversation("chat")).conversation_reference.user.id == "ann"
    assert "ann" not in str((await store.read("chat")).conversation.to_dict())
    await store.erase_user("bob")
    assert await app.proactive.get_conversation("chat") is not None
    await channel.deliver(app.on_turn, activity(user="cat"))
    await store.erase_user("ann")
    assert await app.proactive.get_conversation("chat") is None
    assert await (await store.read("chat")).members("storage") == []


async def test_a_deleted_proactive_reference_is_gone(app, channel, store):
    await channel.deliver(app.proactive.store_conversation, activity())
    await app.proactive.delete_conversation("chat")
    assert await app.proactive.get_conversation("chat") is None
    assert await (await store.read("chat")).members("storage") == []


@pytest.mark.parametrize("channel_id", ["test", "msteams:COPILOT"])
async def test_a_sign_in_is_the_users_and_its_message_is_replayed(
    channel, storage, store, channel_id
):
    handlers = {"graph": AuthHandler("graph", abs_oauth_connection_name="graph")}
    app = application(storage, authorization_handlers=handlers)
    replayed = asyncio.Event()

    @app.message("secret", auth_handlers=["graph"])
    async def handler(context, state):
        count(state)
        turnstate.current().after_commit(replayed.set)

    async def say(text, conversation):
        body = activity(text, conversation, "29:a/b", id=text, channelId=channel_id)
        await channel.deliver(app.on_turn, body)

    key = f"{channel_id}/conversations/chat"
    await storage.write({key: Item({"count": 10})})
    await say("secret", "chat")
    keys = list((await store.read(user="29:a/b")).user)
    assert [name[:5] for name in keys] == ["auth/", "auth:"]
    assert len(await storage.read(keys, target_cls=Item)) == 2
    channel.tokens.add_user_token(
        connection_name="graph",
        channel_id=channel_id,
        user_id="29:a/b",
        token="token",
        magic_code="123456",
    )
    await say("123456", "private")
    await asyncio.wait_for(replayed.wait(), 20)
    assert await stored(storage, key) == {"count": 11}


async def test_users_who_overlap_on_one_state_object_keep_their_own(channel, storage):
    shared, both = UserState(storage), asyncio.Barrier(2)

    async def handler(context):
        await shared.load(context)
        await both.wait()
        shared.set_value("name", context.activity.text)
        await both.wait()
        await shared.save(context)

    users = ["ann", "bob"]
    await asyncio.gather(*(channel.deliver(handler, activity(u, u, u)) for u in users))
    for user in users:
        assert await stored(storage, f"test/users/{user}") == {"name": user}


@dataclass
class Order:
    name: str
    drink: str = ""


async def test_a_dialog_goes_on_after_a_restart(store):
    async def ask_name(step):
        return await step.prompt("text", dialogs.PromptOptions(MessageFactory.text("Name?")))

    async def ask_drink(step):
        step.values["order"] = Order(step.result)
        choices = [Choice("tea"), Choice("milk")]
        again = MessageFactory.text("Again?")
        options = dialogs.PromptOptions(MessageFactory.text("?"), again, choices, ListStyle.none)
        return await step.prompt("choice", options)

    async def finish(step):
        await step.context.send_activity(f"{step.result.value} for {step.values['order'].name}")
        return await step.end_dialog()

    async def restarted(context):
        state = ConversationState(Storage(store, classes=[Order]))
        main = dialogs.ComponentDialog("main")
        main.add_dialog(dialogs.WaterfallDialog("steps", [ask_name, ask_drink, finish]))
        main.add_dialog(dialogs.TextPrompt("text"))
        main.add_dialog(ChoicePrompt("choice"))
        await dialogs.DialogExtensions.run_dialog(main, context, state.create_property("dialog"))
        await state.save(context)

    adapter = TestAdapter().use(TurnMiddleware(store))
    for text in ("hello", "Ann", "beer", "tea"):
        await adapter.send_text_to_bot(text, restarted)
    replies = [sent.text for sent in adapter.activity_queue if sent.type == "message"]
    assert replies == ["Name?", "?", "Again?", "tea for Ann"]


async def test_a_class_that_was_not_named_is_refused_both_ways(store, storage):
    item = Item({"order": Order("Ann")})
    with pytest.raises(turnstate.UnsupportedValue, match="order is of type Order"):
        await storage.write({"fine": Item(1), CHAT: item})
    assert await stored(storage, "fine") is None
    await Storage(store, classes=[Order]).write({CHAT: item})
    with pytest.raises(turnstate.InvalidStoredValue, match="'Order'"):
        await stored(storage)
    assert await stored(Storage(store, classes=[Order])) == item.data


class Size(Enum):
    LARGE = "large"


class Cup(BaseModel):
    size: Size


@dataclass(frozen=True, slots=True)
class Tray:
    cups: tuple


Table = namedtuple("Table", "tray")


async def test_each_kind_of_named_class_comes_back_as_itself(store, storage):
    item = Item({"table": Table(Tray((Cup(size=Size.LARGE),))), "in": ChannelId("a:b")})
    with pytest.raises(turnstate.UnsupportedValue, match="Table"):
        await storage.write({CHAT: item})
    knowing = Storage(store, classes=[Size, Cup, Tray, Table])
    await knowing.write({CHAT: item})
    assert await stored(knowing) == item.data
    assert (await stored(knowing))["table"].tray.cups[0].size is Size.LARGE


async def test_a_users_export_has_their_state_sign_in_and_reference(channel, storage, store):
    handlers = {"graph": AuthHandler("graph", abs_oauth_connection_name="graph")}
    app = application(storage, authorization_handlers=handlers, proactive=ProactiveOptions())
    app.message("my secret", auth_handlers=["graph"])(lambda context, state: asyncio.sleep(0))
    await channel.deliver(app.on_turn, activity("hello", user="bob"))
    await channel.deliver(app.on_turn, activity("my secret"))
    await channel.deliver(app.proactive.store_conversation, activity(id="2", locale="de-CH"))
    await storage.write({"test/users/ann": Item({"name": "Annabel"})})
    for user in ("ann", "bob"):
        export = b"".join([line async for line in store.export(user=user)])
        found = [text in export for text in (b"my secret", b"de-CH", b"Annabel")]
        assert found == [user == "ann"] * 3


async def test_a_name_in_data_is_never_imported_or_built(store, storage):
    for name in ("this.s", "sdk.DialogState", "dict", "objects"):
        data = {"$class": name, "data": [{"$class": name}]}
        await storage.write({CHAT: Item(data)})
        assert await stored(storage) == data
    async with store.turn("chat") as turn:
        turn.conversation[CHAT] = {"$class": "objects", "data": {"$class": "this.s", "data": {}}}
    with pytest.raises(turnstate.InvalidStoredValue):
        await stored(storage)
    assert "this" not in sys.modules


async def test_distinct_keys_never_collide_on_any_backend(url, open_store):
    storage = Storage(open_store(url))
    ids = ["a", "A", "a ", "a/b", "a:b", "a/users/b", "/", "\0", "\ud800", "x" * 2000, "sha256:a"]
    shapes = ["{}", "t/users/{}", "u/users/{}", "t/conversations/{}", "proactive/conversations/{}"]
    shapes += ["auth/t/{}/h", "auth:_SignInState:t:{}"]
    items = {shape.format(id): Item([shape, id]) for shape in shapes for id in ids}
    await storage.write(items)
    assert await storage.read(list(items), target_cls=Item) == items
    gone = set(list(items)[::2])
    await storage.delete(gone)
    assert (await storage.read(list(items), target_cls=Item)).keys() == items.keys() - gone


@pytest.mark.parametrize("key", [f"{CHAT}/users/ann", f"{CHAT}/cart", "test/users/ann/cart", "all"])
async def test_a_custom_key_commits_with_the_turn(channel, storage, store, key):
    async def handler(context):
        await storage.write({key: Item(context.activity.text)})
        if context.activity.text == "lost":
            raise RuntimeError

    await channel.deliver(handler, activity("kept"))
    with pytest.raises(RuntimeError):
        await channel.deliver(handler, activity("lost", id="2"))
    assert await stored(storage, key) == "kept"
    await store.erase_user("ann")
    assert await stored(storage, key) == ("kept" if key == "all" else None)


async def test_an_item_changed_in_place_is_not_saved_until_it_is_written(channel, storage):
    async def handler(context):
        await storage.write({CHAT: (item := Item(["written"]))})
        item.data.append("not written")
        (await stored(storage)).append("nor this")

    await channel.deliver(handler, activity())
    assert await stored(storage) == ["written"]


@pytest.mark.parametrize("keys", [None, [], [""], {"": Item(1)}])
async def test_empty_arguments_are_refused(storage, keys):
    for call in (storage.write, storage.delete, lambda k: storage.read(k, target_cls=Item)):
        with pytest.raises(ValueError, match="at least one key"):
            await call(keys)


@pytest.mark.parametrize("erased", ["ann", "bob"])
async def test_a_groups_state_loses_only_an_erased_users_words_and_objects(
    app, channel, store, storage, erased
):
    @app.activity("message")
    async def handler(context, state):
        count(state)
        state.get_value("ConversationState.said", list).append(text := context.activity.text)
        if text == "bob-word":
            state.set_value("ConversationState.choice", Choice(text))

    await storage.write({CHAT: Item({"said": ["from before"]})})
    for user in "ann", "bob":
        body = activity(f"{user}-word", user=user)
        body["conversation"]["conversationType"] = "channel"
        await channel.deliver(app.on_turn, body)
    await store.erase_user(erased)
    assert f"{erased}-word".encode() not in b"".join([line async for line in store.export()])
    left = {"said": ["from before", "ann-word"]}
    if erased == "ann":
        left = {"said": ["from before", "bob-word"], "choice": Choice("bob-word")}
    assert await stored(storage) == left | {"count": 2}
    await storage.delete([CHAT])
    assert not await (await store.read("chat")).scope(f"storage.words/{CHAT}", per="conversation")
