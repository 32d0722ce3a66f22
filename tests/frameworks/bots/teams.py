import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace

import httpx
from microsoft_teams.apps import App
from microsoft_teams.apps.events import ActivityEvent, CoreActivity
from microsoft_teams.apps.state import TurnStateLoader
from microsoft_teams.common import Client, LocalStorage

from tests.frameworks.activities import SERVICE_URL, activity_of, converse, lines_in, streamed
from tests.frameworks.bots import GROUP, About, Memory
from turnstate.integrations.teams import Storage, install

ABOUT = About(
    title="Teams SDK",
    packages=["microsoft-teams-apps"],
    own="`LocalStorage`, in memory, which is the only storage that it has",
    own_is_durable=False,
    groups=True,
    user_state_is_per_chat=True,
)


class Offline(Client):
    """Answers every request itself. Its clones share one httpx client, which is slow to make."""

    def __init__(self, channel):
        super().__init__(_http=httpx.AsyncClient(transport=httpx.MockTransport(channel.answer)))

    def clone(self, overrides=None, *, share_http=False):
        clone = super().clone(overrides, share_http=True)
        clone.__class__ = Offline
        return clone


class Channel:
    """The far end of a real app: it delivers activities, and takes what is sent."""

    def __init__(self, storage, **options):
        self.sent, self.listeners, self.stopped = [], {}, False
        options = {"storage": storage, "state": True, **options}
        self.app = App(
            client=Offline(self),
            fetch_user_token=False,
            dangerously_allow_unauthenticated_requests=True,
            **options,
        )

    def answer(self, request):
        if self.stopped:
            return httpx.Response(403, json={"error": {"message": "Canceled by the user."}})
        sent = httpx.Response(200, content=request.content).json()
        self.sent.append(sent.get("text"))
        if listener := self.listeners.get(sent.get("replyToId")):
            listener.put_nowait(sent.get("text") or "")
        return httpx.Response(201, json={"id": "sent"})

    async def deliver(self, body):
        token = SimpleNamespace(service_url=SERVICE_URL)
        return await self.app.server.on_request(ActivityEvent(CoreActivity(**body), token))

    async def post(self, body):
        """As over HTTP."""
        return await self.app.server.handle_request({"body": body, "headers": {}})


class Bot:
    def __init__(self, script, storage):
        self._storage, self.channel = storage, Channel(storage)

        @self.channel.app.on_message
        async def on_message(ctx):
            chat, user = ctx.state.conversation, ctx.state.user
            lists = [chat.setdefault("lines", []), chat.setdefault("notes", [])]
            lists.append(user.setdefault("notes", []))
            emit = ctx.stream.emit if ctx.activity.id in self.channel.listeners else None
            reply = await converse(script, ctx.activity, *lists, emit)
            if emit is None:
                await ctx.send(reply)
            return {"status": 200, "body": reply}

    async def say(self, message):
        response = await self.channel.deliver(activity_of(message))
        return dict(response)["body"]

    async def stream(self, message):
        texts = self.channel.listeners[message.id] = asyncio.Queue()
        pieces = streamed(self.channel.deliver(activity_of(message)), texts)
        try:
            async for piece in pieces:
                yield piece
        finally:
            await pieces.aclose()
            del self.channel.listeners[message.id]

    async def recall(self, conversation, user):
        state = await TurnStateLoader(self._storage).load(conversation, user)
        lines = list(map(tuple, state.conversation.get("lines", ())))
        if conversation == GROUP:
            lines = await lines_in((await self._storage.store.read(GROUP)).history)
        return Memory(lines, state.conversation.get("notes", []), state.user.get("notes", []))


@asynccontextmanager
async def ours(store, script, *, wrapped=True):
    bot = Bot(script, Storage(store))
    await (install(bot.channel.app, store) if wrapped else bot.channel.app.initialize())
    yield bot


@asynccontextmanager
async def own(folder, script):
    bot = Bot(script, LocalStorage())
    await bot.channel.app.initialize()
    yield bot
