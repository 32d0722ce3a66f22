import json
from contextlib import asynccontextmanager

from pydantic_ai import (
    Agent,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    ToolCallPart,
    UsageLimits,
)
from pydantic_ai.conversation import Conversation
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai_harness.conversation_store import SqliteConversationStore

import turnstate
from tests.frameworks.bots import About, Memory, noting
from turnstate.integrations.pydantic_ai import ConversationStore, Turns

ABOUT = About(
    title="Pydantic AI",
    packages=["pydantic-ai-slim", "pydantic-ai-harness"],
    own="`SqliteConversationStore` on a file, with a load and a save for each run",
    remedies="Its errors are `ConversationConflict`: it refuses a run that is behind, after the "
    "run, and loses no update. A `run_id` that is in the history already is refused with an error.",
    groups=True,
)


async def note(text: str) -> str:
    """Take a note."""
    return await noting(text)


def scripted(script):
    def read(messages):
        """What the user has said, and whether it is time to call the tool."""
        parts = [part for message in messages for part in message.parts]
        heard = [part.content for part in parts if part.part_kind == "user-prompt"]
        return heard, parts[-1].part_kind == "user-prompt"

    async def respond(messages, info):
        heard, calls = read(messages)
        if calls:
            return ModelResponse([ToolCallPart("note", {"text": heard[-1]})])
        return ModelResponse([TextPart(await script.reply(heard))])

    async def stream(messages, info):
        heard, calls = read(messages)
        if calls:
            yield {0: DeltaToolCall("note", json.dumps({"text": heard[-1]}))}
        else:
            async for piece in script.pieces(heard):
                yield piece

    return FunctionModel(respond, stream_function=stream)


def line(part):
    if part.part_kind == "tool-call":
        return "call", part.args_as_dict()["text"]
    kinds = {"user-prompt": "user", "tool-return": "result", "text": "reply"}
    return kinds[part.part_kind], part.content


class Bot:
    def __init__(self, script, conversations, store=None):
        capabilities = [] if store is None else [Turns(store)]
        self.agent = Agent(scripted(script), tools=[note], capabilities=capabilities)
        self._conversations, self._wrapped = conversations, store is not None

    async def _options(self, message):
        if self._wrapped:
            ids = message.conversation, message.user, message.id
            return dict(zip(["conversation_id", "user_id", "run_id"], ids, strict=True))
        stored = await self._conversations.load(message.conversation)
        return {
            "conversation": stored or Conversation(conversation_id=message.conversation),
            "usage_limits": UsageLimits(request_limit=None),  # it would count all the conversation
        }

    async def _save(self, message, result):
        if not self._wrapped:
            await self._conversations.save(result, scope=message.user)

    async def say(self, message):
        try:
            result = await self.agent.run(message.text, **await self._options(message))
        except turnstate.DuplicateTurn as earlier:
            return earlier.result
        await self._save(message, result)
        return result.output

    async def stream(self, message):
        options = await self._options(message)
        async with self.agent.run_stream_events(message.text, **options) as events:
            async for event in events:
                match event:
                    case PartStartEvent(part=TextPart(content=piece)):
                        yield piece
                    case PartDeltaEvent(delta=TextPartDelta(content_delta=piece)):
                        yield piece
        await self._save(message, events.result)

    async def recall(self, conversation, user):
        stored = await self._conversations.load(conversation) or Conversation()
        return Memory([line(part) for message in stored.messages for part in message.parts])


@asynccontextmanager
async def ours(store, script, *, wrapped=True):
    yield Bot(script, ConversationStore(store), store if wrapped else None)


@asynccontextmanager
async def own(folder, script):
    yield Bot(script, SqliteConversationStore(database=folder / "own.db"))
