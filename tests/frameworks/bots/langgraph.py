import operator
from contextlib import aclosing, asynccontextmanager, nullcontext
from types import SimpleNamespace
from typing import Annotated, Any
from uuid import uuid4

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command

import turnstate
from tests.frameworks.bots import About, Memory, noting
from turnstate.integrations.langgraph import Checkpointer

ABOUT = About(
    title="LangGraph",
    packages=["langgraph", "langgraph-checkpoint-sqlite"],
    own="`AsyncSqliteSaver`, with the default `durability` on both stores",
    remedies=(
        "A run that broke off goes on with `invoke(None)` on either store. Queueing the runs of a "
        "thread is a feature of LangGraph's server, not of the library."
    ),
    resumes=True,
)


class State(MessagesState):
    notes: Annotated[list[str], operator.add]


@tool
async def note(text: str, call_id: Annotated[str, InjectedToolCallId]) -> Command:
    """Take a note."""
    result = ToolMessage(await noting(text), tool_call_id=call_id)
    return Command(update={"notes": [text], "messages": [result]})


class Scripted(BaseChatModel):
    script: Any
    _llm_type = "scripted"

    def _generate(self, *_, **__):
        raise NotImplementedError("This bot is async.")

    @staticmethod
    def _read(messages):
        """What the user has said, and the tool calls to make if it is time for them."""
        heard = [message.content for message in messages if message.type == "human"]
        call = {"name": "note", "args": {"text": heard[-1]}, "id": uuid4().hex}
        return heard, [call] if messages[-1].type == "human" else []

    async def _agenerate(self, messages, *_, **__):
        heard, calls = self._read(messages)
        reply = AIMessage("" if calls else await self.script.reply(heard), tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=reply)])

    async def _astream(self, messages, *_, **__):
        heard, calls = self._read(messages)
        if calls:
            yield ChatGenerationChunk(message=AIMessageChunk("", tool_calls=calls))
            return
        async for piece in self.script.pieces(heard):
            yield ChatGenerationChunk(message=AIMessageChunk(piece))


def line(message):
    if message.type == "ai" and message.tool_calls:
        return "call", message.tool_calls[0]["args"]["text"]
    return {"human": "user", "tool": "result", "ai": "reply"}[message.type], message.content


class Bot:
    def __init__(self, script, checkpointer, store=None):
        model = Scripted(script=script)

        async def think(state):
            return {"messages": [await model.ainvoke(state["messages"])]}

        async def route(state):
            return tools_condition(state)

        graph = StateGraph(State).add_node(think).add_node("tools", ToolNode([note]))
        graph.add_edge(START, "think").add_edge("tools", "think")
        graph.add_conditional_edges("think", route)
        self.graph, self._store = graph.compile(checkpointer), store

    def _turn(self, message):
        if self._store is None:
            return nullcontext(SimpleNamespace(resumed=False))
        return self._store.turn(message.conversation, user=message.user, id=message.id, resume=True)

    @staticmethod
    def _run(message, turn):
        given = None if turn.resumed else {"messages": [{"role": "user", "content": message.text}]}
        return given, {"configurable": {"thread_id": message.conversation, "user_id": message.user}}

    async def say(self, message):
        try:
            async with self._turn(message) as turn:
                state = await self.graph.ainvoke(*self._run(message, turn))
                turn.result = reply = state["messages"][-1].content
        except turnstate.DuplicateTurn as earlier:
            return earlier.result
        return reply

    async def stream(self, message):
        async with (
            self._turn(message) as turn,
            aclosing(self.graph.astream(*self._run(message, turn), stream_mode="messages")) as run,
        ):
            async for chunk, _ in run:
                if isinstance(chunk, AIMessageChunk) and chunk.content:
                    yield chunk.content

    async def recall(self, conversation, user):
        state = await self.graph.aget_state({"configurable": {"thread_id": conversation}})
        values = state.values
        return Memory([*map(line, values.get("messages", []))], values.get("notes", []))


@asynccontextmanager
async def ours(store, script, *, wrapped=True):
    yield Bot(script, Checkpointer(store), store if wrapped else None)


@asynccontextmanager
async def own(folder, script):
    async with AsyncSqliteSaver.from_conn_string(str(folder / "own.db")) as saver:
        yield Bot(script, saver)
