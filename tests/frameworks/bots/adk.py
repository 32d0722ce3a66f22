from contextlib import aclosing, asynccontextmanager, nullcontext
from types import SimpleNamespace
from typing import Any

from google.adk import Agent, Runner
from google.adk.agents.run_config import RunConfig, StreamingMode
from google.adk.models import BaseLlm, LlmResponse
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.adk.tools import ToolContext
from google.genai import types

import turnstate
from tests.frameworks.bots import About, Memory, noting
from turnstate.integrations.adk import SessionService

ABOUT = About(
    title="Google ADK",
    packages=["google-adk"],
    own="`SqliteSessionService` on a file",
    remedies="Its errors are `StaleSessionError`: it refuses a run that is behind, and loses no "
    "update. With `ResumabilityConfig`, a run that broke off can go on from its `invocation_id`.",
)
APP = "bot"


async def note(text: str, tool_context: ToolContext) -> str:
    """Take a note."""
    for key in ("notes", "user:notes"):
        tool_context.state[key] = [*tool_context.state.get(key, []), text]
    tool_context.state["app:last"] = tool_context.invocation_id  # which every run changes
    return await noting(text)


def says(part, **fields):
    usage = types.GenerateContentResponseUsageMetadata(
        prompt_token_count=1, candidates_token_count=1
    )
    content = types.Content(role="model", parts=[part])
    return LlmResponse(content=content, usage_metadata=usage, **fields)


def asks(text):
    return types.Content(role="user", parts=[types.Part(text=text)])


class Scripted(BaseLlm):
    model: str = "scripted"
    script: Any

    async def generate_content_async(self, llm_request, stream=False):
        contents = llm_request.contents
        heard = [p.text for c in contents if c.role == "user" for p in c.parts if p.text]
        if not contents[-1].parts[-1].function_response:
            yield says(types.Part.from_function_call(name="note", args={"text": heard[-1]}))
            return
        text = ""
        async for piece in self.script.pieces(heard):
            text += piece
            if stream:
                yield says(types.Part(text=piece), partial=True)
        yield says(types.Part(text=text))


def line(event):
    [part] = event.content.parts
    if part.function_call:
        return "call", part.function_call.args["text"]
    if part.function_response:
        return "result", part.function_response.response["result"]
    return "user" if event.author == "user" else "reply", part.text


class Bot:
    def __init__(self, script, sessions, wrapped=False):
        agent = Agent(name="bot", model=Scripted(script=script), tools=[note])
        self.runner = Runner(
            app_name=APP, agent=agent, session_service=sessions, auto_create_session=True
        )
        self.sessions, self._wrapped = sessions, wrapped

    def _turn(self, message):
        if not self._wrapped:
            return nullcontext(SimpleNamespace())
        return self.sessions.turn(
            app_name=APP, user_id=message.user, session_id=message.conversation, id=message.id
        )

    def _run(self, message, **options):
        return self.runner.run_async(
            user_id=message.user,
            session_id=message.conversation,
            new_message=asks(message.text),
            **options,
        )

    async def say(self, message):
        try:
            async with self._turn(message) as turn:
                async for event in self._run(message):
                    if event.is_final_response() and event.content:
                        turn.result = event.content.parts[0].text
        except turnstate.DuplicateTurn as earlier:
            return earlier.result
        return turn.result

    async def stream(self, message):
        config = RunConfig(streaming_mode=StreamingMode.SSE)
        async with self._turn(message), aclosing(self._run(message, run_config=config)) as events:
            async for event in events:
                if event.partial:
                    yield event.content.parts[0].text

    async def recall(self, conversation, user):
        session = await self.sessions.get_session(
            app_name=APP, user_id=user, session_id=conversation
        )
        user_state = await self.sessions.get_user_state(app_name=APP, user_id=user)
        return Memory(
            [line(event) for event in session.events if event.content] if session else [],
            session.state.get("notes", []) if session else [],
            user_state.get("notes", []),
        )


@asynccontextmanager
async def ours(store, script, *, wrapped=True):
    yield Bot(script, SessionService(store), wrapped)


@asynccontextmanager
async def own(folder, script):
    yield Bot(script, SqliteSessionService(str(folder / "own.db")))
