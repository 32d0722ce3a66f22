import json
from contextlib import ExitStack, asynccontextmanager, closing, nullcontext
from functools import cache
from types import SimpleNamespace
from uuid import uuid4

from agents import Agent, Model, ModelResponse, Runner, SQLiteSession, Usage, function_tool
from agents.testing import assistant_message, function_call
from openai.types.responses import Response, ResponseCompletedEvent, ResponseTextDeltaEvent

import turnstate
from tests.frameworks.bots import About, Memory, noting
from turnstate.integrations.openai_agents import Session

ABOUT = About(
    title="OpenAI Agents SDK",
    packages=["openai-agents"],
    own="`SQLiteSession` on a file, one kept open for each conversation",
    remedies="Its runner leaves a tool call that has no result out of the next request.",
    groups=True,
)


@function_tool
async def note(text: str) -> str:
    """Take a note."""
    return await noting(text)


class Scripted(Model):
    def __init__(self, script):
        self._script = script

    @staticmethod
    def _read(items):
        """What the user has said, and the tool call to make if it is time for one."""
        heard = [item["content"] for item in items if item.get("role") == "user"]
        if items[-1].get("role") != "user":
            return heard, None
        call_id = uuid4().hex
        return heard, function_call("note", {"text": heard[-1]}, call_id=call_id, item_id=call_id)

    async def get_response(self, system_instructions, input, *_, **__):
        heard, item = self._read(input)
        item = item or assistant_message(await self._script.reply(heard), item_id=uuid4().hex)
        return ModelResponse(output=[item], usage=Usage(), response_id=None)

    async def stream_response(self, system_instructions, input, *_, **__):
        heard, item = self._read(input)
        if item is None:
            text = ""
            async for piece in self._script.pieces(heard):
                text += piece
                yield ResponseTextDeltaEvent.construct(
                    type="response.output_text.delta", delta=piece
                )
            item = assistant_message(text, item_id=uuid4().hex)
        response = Response.construct(id=uuid4().hex, output=[item], status="completed")
        yield ResponseCompletedEvent.construct(type="response.completed", response=response)


def line(item):
    match item.get("type"):
        case "function_call":
            return "call", json.loads(item["arguments"])["text"]
        case "function_call_output":
            return "result", item["output"]
    if item["role"] == "user":
        return "user", item["content"]
    return "reply", item["content"][0]["text"]


class Bot:
    def __init__(self, script, session, store=None):
        self.agent = Agent(name="bot", model=Scripted(script), tools=[note])
        self._session, self._store = session, store

    def _turn(self, message):
        if self._store is None:
            return nullcontext(SimpleNamespace())
        return self._store.turn(message.conversation, user=message.user, id=message.id)

    async def say(self, message):
        session = self._session(message.conversation, message.user)
        try:
            async with self._turn(message) as turn:
                result = await Runner.run(self.agent, message.text, session=session)
                turn.result = result.final_output
        except turnstate.DuplicateTurn as earlier:
            return earlier.result
        return result.final_output

    async def stream(self, message):
        session = self._session(message.conversation, message.user)
        async with self._turn(message):
            result = Runner.run_streamed(self.agent, message.text, session=session)
            async for event in result.stream_events():
                if isinstance(getattr(event, "data", None), ResponseTextDeltaEvent):
                    yield event.data.delta

    async def recall(self, conversation, user):
        return Memory([line(item) for item in await self._session(conversation, user).get_items()])


@asynccontextmanager
async def ours(store, script, *, wrapped=True):
    def session(conversation, user):
        return Session(conversation, store, user=user)

    yield Bot(script, session, store if wrapped else None)


@asynccontextmanager
async def own(folder, script):
    with ExitStack() as sessions:

        @cache
        def session(conversation, user):
            return sessions.enter_context(closing(SQLiteSession(conversation, folder / "own.db")))

        yield Bot(script, session)
