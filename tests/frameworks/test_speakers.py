"""Whose a run's words are when the run and the turn around it do not say the same."""

import asyncio

import pytest
from agent_framework import Agent as MicrosoftAgent
from agent_framework import AgentSession
from pydantic_ai import Agent
from pydantic_ai.exceptions import UserError

from tests.frameworks.bots import Script
from tests.frameworks.bots.agent_framework import Scripted
from tests.frameworks.graphs import chain, say
from turnstate import TurnStateSealedError
from turnstate.integrations.agent_framework import HistoryProvider, TurnMiddleware
from turnstate.integrations.langgraph import Checkpointer
from turnstate.integrations.openai_agents import Session
from turnstate.integrations.pydantic_ai import ConversationStore, Turns


async def agent_framework(store, chat, user, text):
    def note(text: str) -> str:
        return text

    ours = {"context_providers": [HistoryProvider(store)], "middleware": [TurnMiddleware(store)]}
    await MicrosoftAgent(Scripted(Script()), tools=[note], **ours).run(
        text, session=AgentSession(session_id=chat), function_invocation_kwargs={"user_id": user}
    )


async def langgraph(store, chat, user, text):
    config = {"configurable": {"thread_id": chat, "user_id": user}}
    await chain(Checkpointer(store)).ainvoke(say(text), config)


async def langgraph_blocking(store, chat, user, text):
    config = {"configurable": {"thread_id": chat, "user_id": user}}
    await asyncio.to_thread(chain(Checkpointer(store)).invoke, say(text), config)


async def openai_agents(store, chat, user, text):
    await Session(chat, store, user=user).add_items([{"role": "user", "content": text}])


async def pydantic_ai(store, chat, user, text):
    await Agent("test", capabilities=[Turns(store)]).run(text, conversation_id=chat, user_id=user)


async def pydantic_ai_store(store, chat, user, text):
    conversations = ConversationStore(store, user=user)
    earlier = await conversations.load(chat)
    place = {"conversation": earlier} if earlier else {"conversation_id": chat}
    await conversations.save(await Agent("test").run(text, **place))


pytestmark = pytest.mark.parametrize(
    "run",
    [agent_framework, langgraph, langgraph_blocking, openai_agents, pydantic_ai, pydantic_ai_store],
)


async def exported(store):
    return b"".join([line async for line in store.export()])


async def test_what_a_turn_stores_in_another_conversation_is_erased_with_its_user(run, open_store):
    store = open_store("memory://")
    for user, text in (("bob", "blueberry"), ("ann", "apricot")):
        async with store.turn(f"chat-{user}", user=user):
            await run(store, "helper", None, text)
    assert b"apricot" in await exported(store)
    await store.erase_user("ann")
    assert b"apricot" not in await exported(store)
    assert b"blueberry" in await exported(store)


async def test_a_task_that_outlives_a_failed_turn_leaves_no_words_without_a_user(run, open_store):
    store, ended = open_store("memory://"), asyncio.Event()

    async def straggle():
        await ended.wait()
        await run(store, "helper", None, "apricot")

    with pytest.raises(ZeroDivisionError):
        async with store.turn("chat", user="ann"):
            straggler = asyncio.create_task(straggle())
            raise ZeroDivisionError
    ended.set()
    with pytest.raises(TurnStateSealedError):
        await straggler
    assert b"apricot" not in await exported(store)


async def test_a_run_that_names_a_user_is_refused_in_a_turn_that_has_none(run, open_store):
    store = open_store("memory://")
    with pytest.raises((ValueError, UserError), match="Pass the same user="):
        async with store.turn("chat"):
            await run(store, "chat", "ann", "apricot")
    assert b"apricot" not in await exported(store)
