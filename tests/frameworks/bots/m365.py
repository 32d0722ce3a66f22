import asyncio
from contextlib import asynccontextmanager
from copy import deepcopy

from microsoft_agents.activity import Activity, ResourceResponse
from microsoft_agents.hosting.core import (
    AgentApplication,
    ChannelServiceAdapter,
    ClaimsIdentity,
    MemoryStorage,
    TurnContext,
    TurnState,
)
from microsoft_agents.testing import MockUserTokenClient

from tests.frameworks.activities import activity, activity_of, converse, lines_in, streamed
from tests.frameworks.bots import GROUP, About, Memory
from turnstate.integrations.m365 import Storage, TurnMiddleware

ABOUT = About(
    title="Microsoft 365 Agents SDK",
    packages=["microsoft-agents-hosting-core"],
    own="`MemoryStorage`, made to copy items as its durable storages do, which need Azure",
    own_is_durable=False,
    groups=True,
)


class Channel:
    """The far end of the SDK's real adapter: it makes the clients, and takes what is sent."""

    def __init__(self):
        self.adapter = ChannelServiceAdapter(self)
        self.tokens, self.conversations = MockUserTokenClient(), self
        self.sent, self.listeners = [], {}

    async def create_user_token_client(self, *_, **__):
        return self.tokens

    async def create_connector_client(self, *_, **__):
        return self

    async def close(self):
        pass

    async def reply_to_activity(self, conversation, replied_to, sent):
        if sent.text:
            self.sent.append(sent.text)
            if listener := self.listeners.get((conversation, replied_to)):
                listener.put_nowait(sent.text)
        return ResourceResponse(id="sent")

    async def send_to_conversation(self, conversation, sent):
        return await self.reply_to_activity(conversation, None, sent)

    async def deliver(self, handler, body):
        identity = ClaimsIdentity({"aud": "bot"})
        return await self.adapter.process_activity(identity, Activity.model_validate(body), handler)


class CopyingStorage(MemoryStorage):
    """`MemoryStorage` hands out the very objects that it keeps, so a failed turn changes them."""

    async def read(self, keys, **options):
        return deepcopy(await super().read(keys, **options))


def application(storage, **options):
    return AgentApplication(
        storage=storage, connection_manager=object(), start_typing_timer=False, **options
    )


class Bot:
    def __init__(self, script, storage, store=None):
        self._storage, self._channel, self._app = storage, Channel(), application(storage)
        self._store = store
        if store is not None:
            self._channel.adapter.use(TurnMiddleware(store))

        @self._app.activity("message")
        async def on_message(context, state):
            paths = "ConversationState.lines", "ConversationState.notes", "UserState.notes"
            lists = [state.get_value(path, list) for path in paths]
            stream = context.streaming_response if context.activity.channel_data else None
            if stream:
                stream._is_streaming_channel, stream._interval = True, 0
            emit = stream and stream.queue_text_chunk
            reply = await converse(script, context.activity, *lists, emit)
            await (stream.end_stream() if stream else context.send_activity(reply))

    async def say(self, message):
        body = activity_of(message, deliveryMode="expectReplies")
        response = await self._channel.deliver(self._app.on_turn, body)
        return response.body["activities"][-1]["text"]

    def stream(self, message):
        texts = self._channel.listeners[message.conversation, message.id] = asyncio.Queue()
        body = activity_of(message, channelData={"stream": True})
        return streamed(self._channel.deliver(self._app.on_turn, body), texts)

    async def recall(self, conversation, user):
        seen = Activity.model_validate(activity("", conversation, user))
        state = TurnState.with_storage(self._storage)
        await state.load(TurnContext(self._channel.adapter, seen), self._storage)
        lines = list(map(tuple, state.get_value("ConversationState.lines", list)))
        if conversation == GROUP:
            lines = await lines_in((await self._store.read(GROUP)).history)
        return Memory(
            lines,
            state.get_value("ConversationState.notes", list),
            state.get_value("UserState.notes", list),
        )


@asynccontextmanager
async def ours(store, script, *, wrapped=True):
    yield Bot(script, Storage(store), store if wrapped else None)


@asynccontextmanager
async def own(folder, script):
    yield Bot(script, CopyingStorage())
