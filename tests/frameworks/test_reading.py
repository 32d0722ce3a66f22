"""A read outside a turn takes several steps, and its conversation may be deleted between them."""

from functools import partial

import pytest
from agent_framework import Message
from microsoft_agents.hosting.core.state.agent_state import CachedAgentState

from tests.frameworks.graphs import CHAT, chain, say
from turnstate import Store
from turnstate.integrations import adk, m365, teams
from turnstate.integrations.agent_framework import HistoryProvider
from turnstate.integrations.langgraph import Checkpointer
from turnstate.integrations.openai_agents import Session


async def google_adk(writer, reader):
    ids = {"app_name": "shop", "user_id": "ann", "session_id": "chat"}
    await adk.SessionService(writer).create_session(**ids)
    return partial(adk.SessionService(reader).get_session, **ids)


async def agent_framework(writer, reader):
    await HistoryProvider(writer).save_messages("chat", [Message("user", ["hi"])])
    return partial(HistoryProvider(reader).get_messages, "chat")


async def langgraph(writer, reader):
    await chain(Checkpointer(writer)).ainvoke(say("hi"), CHAT)
    return partial(Checkpointer(reader).aget_tuple, CHAT)


async def m365_reference(writer, reader):
    key, item = "proactive/conversations/chat", {"conversation_reference": {"user": {"id": "ann"}}}
    await m365.Storage(writer).write({key: CachedAgentState(item)})
    return partial(m365.Storage(reader).read, [key], target_cls=CachedAgentState)


async def openai_agents(writer, reader):
    await Session("chat", writer).add_items([{"role": "user", "content": "hi"}])
    return Session("chat", reader).get_items


async def teams_member(writer, reader):
    await teams.Storage(writer).async_set("ts:user:chat:ann", '{"language": "de"}')
    return partial(teams.Storage(reader).async_get, "ts:user:chat:ann")


@pytest.mark.parametrize(
    "prepare", [google_adk, agent_framework, langgraph, m365_reference, openai_agents, teams_member]
)
async def test_a_conversation_that_is_deleted_while_it_is_read_is_empty(
    prepare, sqlite_url, open_store, monkeypatch
):
    writer, snapshot_of = open_store(sqlite_url), Store.read
    read = await prepare(writer, open_store(sqlite_url))

    async def then_deleted(store, conversation, **options):
        snapshot = await snapshot_of(store, conversation, **options)
        await writer.delete(conversation)
        return snapshot

    monkeypatch.setattr(Store, "read", then_deleted)
    assert not await read()
