import warnings
from contextlib import asynccontextmanager
from uuid import uuid4

from agent_framework import (
    Agent,
    AgentSession,
    BaseChatClient,
    ChatMiddlewareLayer,
    ChatResponse,
    ChatResponseUpdate,
    Content,
    FileHistoryProvider,
    FileSessionStore,
    FunctionInvocationContext,
    FunctionInvocationLayer,
    Message,
    tool,
)

from tests.frameworks.bots import About, Memory, noting
from turnstate.integrations.agent_framework import HistoryProvider, SessionStore, TurnMiddleware

ABOUT = About(
    title="Microsoft Agent Framework",
    packages=["agent-framework-core"],
    own="`FileHistoryProvider` and `FileSessionStore`, which do not sync to disk",
    remedies="It stores a run's messages only when the run has ended, unless told otherwise.",
    groups=True,
)


@tool
async def note(text: str, ctx: FunctionInvocationContext) -> str:
    """Take a note."""
    ctx.session.state.setdefault("notes", []).append(text)
    return await noting(text)


class Scripted(FunctionInvocationLayer, ChatMiddlewareLayer, BaseChatClient):
    def __init__(self, script):
        super().__init__()
        self._script = script

    async def _updates(self, messages, options):
        heard = [message.text for message in messages if message.role == "user"]
        if messages[-1].role == "user" and options.get("tools"):
            name = options["tools"][0].name
            call = Content.from_function_call(uuid4().hex, name, arguments={"text": heard[-1]})
            yield ChatResponseUpdate(role="assistant", contents=[call], finish_reason="tool_calls")
            return
        async for piece in self._script.pieces(heard):
            yield ChatResponseUpdate(role="assistant", contents=[Content.from_text(piece)])
        yield ChatResponseUpdate(role="assistant", finish_reason="stop")

    def _inner_get_response(self, *, messages, stream, options, **_):
        updates = self._updates(messages, options)
        if stream:
            return self._build_response_stream(updates)
        return ChatResponse.from_update_generator(updates)


def line(message):
    [content] = message.contents
    if content.type == "function_call":
        return "call", content.parse_arguments()["text"]
    if content.type == "function_result":
        return "result", content.result
    return "user" if message.role == "user" else "reply", content.text


class Bot:
    """Without our middleware, it loads and saves the session itself."""

    def __init__(self, script, history, sessions, middleware=()):
        self._history, self._sessions, self._by_hand = history, sessions, not middleware
        self._agent = Agent(
            Scripted(script), tools=[note], context_providers=[history], middleware=[*middleware]
        )

    @asynccontextmanager
    async def _run(self, message, **options):
        stored = await self._sessions.get(message.conversation) if self._by_hand else None
        session = stored or AgentSession(session_id=message.conversation)
        yield self._agent.run(
            Message("user", [message.text], message_id=message.id),
            session=session,
            function_invocation_kwargs={"user_id": message.user},
            **options,
        )
        if self._by_hand:
            await self._sessions.set(message.conversation, session)

    async def say(self, message):
        async with self._run(message) as run:
            response = await run
        return response.text

    async def stream(self, message):
        async with self._run(message, stream=True) as run, run as updates:
            async for update in updates:
                if update.text:
                    yield update.text

    async def recall(self, conversation, user):
        session = await self._sessions.get(conversation) or AgentSession()
        messages = await self._history.get_messages(conversation)
        return Memory(list(map(line, messages)), session.state.get("notes", []))


@asynccontextmanager
async def ours(store, script, *, wrapped=True):
    middleware = [TurnMiddleware(store)] if wrapped else []
    yield Bot(script, HistoryProvider(store), SessionStore(store), middleware)


@asynccontextmanager
async def own(folder, script):
    with warnings.catch_warnings(action="ignore"):  # that both are experimental
        stores = FileHistoryProvider(folder / "history"), FileSessionStore(folder / "sessions")
    yield Bot(script, *stores)
