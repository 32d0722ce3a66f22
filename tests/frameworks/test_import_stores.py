"""`import --from`, on stores that the frameworks wrote: their state, dates and owners."""

import asyncio
import contextlib
import operator
import sqlite3
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Annotated

import psycopg
import pytest
from agents import SQLiteSession
from agents.extensions.memory import RedisSession, SQLAlchemySession
from google.adk.events import Event, EventActions
from google.adk.sessions import DatabaseSessionService
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.genai.types import Content, Part
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from tests.cli.support import chat, spawn
from tests.support.postgres import ROLE
from turnstate.cli.app import run
from turnstate.integrations.adk import SessionService
from turnstate.integrations.langgraph import Checkpointer
from turnstate.integrations.openai_agents import Session

MARCH = datetime(2024, 3, 5, 12, tzinfo=UTC)
THREAD = {"configurable": {"thread_id": "t", "user_id": "ada"}}


@pytest.fixture
def store(sqlite_url, open_store):
    return open_store(sqlite_url)


@pytest.fixture
def cli(sqlite_url, capsys):
    def cli(source, place, *options):
        status = run(["import", "--from", source, str(place), "--store", sqlite_url, *options])
        return status, "".join(capsys.readouterr())

    return cli


@pytest.fixture
def their_postgres(postgres_server):
    """A database of their own, in a zone far from UTC."""
    name = f"theirs_{time.time_ns()}"
    postgres_server.sql(f"create database {name} owner {ROLE}")
    postgres_server.sql(f"alter database {name} set timezone = 'America/Lima'")
    return postgres_server.url(name)


@dataclass
class Cart:
    items: list[str]


class Shop(MessagesState):
    cart: Cart
    steps: Annotated[list[str], operator.add]


def shop(saver):
    """It stops inside a subgraph, beside a step that has finished."""

    def ask(state):
        answer = AIMessage(f"Approved: {interrupt('Sure?')}", id=f"a{len(state['messages'])}")
        return {"messages": [answer], "cart": Cart([*state["cart"].items, "tea"])}

    inner = StateGraph(Shop).add_node(ask).add_edge(START, "ask").compile()
    outer = StateGraph(Shop).add_node("inner", inner).add_node("beside", lambda _: {"steps": ["b"]})
    return outer.add_edge(START, "inner").add_edge(START, "beside").compile(checkpointer=saver)


def say(graph, n):
    graph.invoke({"messages": [HumanMessage("Tea", id=f"u{n}")], "cart": Cart([])}, THREAD)


@pytest.fixture(params=["sqlite", "postgres"])
def saver(request, tmp_path):
    is_file = request.param == "sqlite"
    place = str(tmp_path / "theirs.db") if is_file else request.getfixturevalue("their_postgres")
    with (SqliteSaver if is_file else PostgresSaver).from_conn_string(place) as saver:
        saver.setup()
        yield saver, place


def past(graph):
    return [(s.values, s.next, s.created_at, s.interrupts) for s in graph.get_state_history(THREAD)]


TYPE = "--type", f"{__name__}:Cart"


def test_a_graph_stopped_at_an_interrupt_resumes_as_if_it_had_stayed(store, cli, saver):
    theirs, ours = shop(saver[0]), shop(Checkpointer(store, types=[Cart]))
    say(theirs, 1)
    status, printed = cli("langgraph", saver[1])
    assert status == 1 and f"Pass --type {__name__}:Cart" in printed
    assert cli("langgraph", saver[1], *TYPE, "--dry-run")[1].startswith("Would import 1 ")
    assert not list(store.sync.conversations())
    assert cli("langgraph", saver[1], *TYPE)[0] == 0
    theirs.invoke(Command(resume="yes"), THREAD)
    say(theirs, 2)
    before = past(theirs)
    assert "added to 1" in cli("langgraph", saver[1], *TYPE)[1]
    version = store.sync.read("t").version
    assert "Already there: 1" in cli("langgraph", saver[1], *TYPE)[1]
    assert store.sync.read("t").version == version
    assert past(ours) == past(theirs) == before
    [listed] = store.sync.conversations(user="ada")
    assert listed.created_at == datetime.fromisoformat(before[-1][2])
    assert listed.updated_at == max(
        datetime.fromisoformat(each.checkpoint["ts"]) for each in saver[0].list(None)
    )
    resumed = ours.invoke(Command(resume="no"), THREAD)
    assert "with later messages too: 1" in cli("langgraph", saver[1], *TYPE)[1]
    assert resumed == theirs.invoke(Command(resume="no"), THREAD)
    assert resumed["messages"][-1].content == "Approved: no"
    assert "differs" in cli("langgraph", saver[1], *TYPE)[1]
    assert store.sync.erase_user("ada").deleted == ["t"]


def test_a_killed_import_of_a_thread_finishes_when_it_is_run_again(
    store, cli, sqlite_url, tmp_path
):
    builder = StateGraph(MessagesState).add_node("bot", lambda _: {"messages": [AIMessage("Hi")]})
    builder.add_edge(START, "bot")
    with SqliteSaver.from_conn_string(str(place := tmp_path / "theirs.db")) as saver:
        theirs = builder.compile(checkpointer=saver)
        for n in range(20):
            theirs.invoke({"messages": [f"Hello {n}"]}, THREAD)
        assert not store.sync.read("t").version
        with spawn("import", "--from", "langgraph", place, "--store", sqlite_url) as process:
            while store.sync.read("t").version < 5:
                assert process.poll() is None
                time.sleep(0.002)
            process.kill()
        assert cli("langgraph", place)[0] == 0
        ours = builder.compile(checkpointer=Checkpointer(store))
        assert past(ours) == past(theirs)


def event(n, **delta):
    content = Content(role="user", parts=[Part(text=f"Tea {n}")])
    actions, time = EventActions(state_delta=delta), MARCH.timestamp() + n
    return Event(author="user", invocation_id="i", content=content, actions=actions, timestamp=time)


@pytest.mark.parametrize("kind", ["file", "sqlite+aiosqlite", "postgresql+asyncpg"])
async def test_adk_sessions_keep_their_events_state_dates_and_users(
    store, cli, tmp_path, request, kind
):
    if kind == "file":
        theirs = SqliteSessionService(place := str(tmp_path / "theirs.db"))
    else:
        url = (
            f":///{tmp_path}/t.db"
            if "sqlite" in kind
            else request.getfixturevalue("their_postgres")
        )
        theirs = DatabaseSessionService(place := kind + url[url.index(":") :])
    keys = [{"app_name": "shop", "user_id": u, "session_id": s} for u, s in ("a2", "a1", "b1")]
    for n, key in enumerate(keys):
        session = await theirs.create_session(**key, state={"first": n})
        await theirs.append_event(session, event(n, cart=[n], **{"user:n": n, "app:n": n}))
        await theirs.append_event(session, event(n + 10))
    assert (await asyncio.to_thread(cli, "adk", place, "--dry-run"))[1].startswith(
        "Would import 3 "
    )
    assert [found async for found in store.conversations()] == []
    assert await asyncio.to_thread(cli, "adk", place) == (
        0,
        "Imported 3 conversations: 3 turns, 6 messages.\n",
    )
    await theirs.append_event(session, event(20, **{"user:n": 9}))
    assert "added to 1" in (await asyncio.to_thread(cli, "adk", place))[1]
    for key in keys:
        old, new = await theirs.get_session(**key), await SessionService(store).get_session(**key)
        assert (dict(new.state), new.events) == (old.state, old.events)
    await theirs.close()
    entries = await (await store.read("shop/a/2")).history.entries()
    assert [(entry.time - MARCH).seconds for entry in entries] == [0, 10]
    assert [found.created_at.year async for found in store.conversations(user="a")] == [2024] * 2


async def test_an_openai_session_keeps_its_dates_and_gets_its_owner(store, cli, tmp_path):
    with contextlib.closing(SQLiteSession("user_ada", tmp_path / "s.db")) as session:
        await session.add_items(chat(2))
    with contextlib.closing(sqlite3.connect(tmp_path / "s.db")) as database, database:
        database.execute("UPDATE agent_messages SET created_at = '2024-03-05 12:00:00'")
    assert cli("openai-agents", f"sqlite:///{tmp_path}/s.db", "--user-in-id", "user_(.*)")[0] == 0
    assert [found.updated_at async for found in store.conversations(user="ada")] == [MARCH]


@pytest.mark.parametrize("kind", ["postgresql", "postgresql+asyncpg", "redis"])
async def test_openai_sessions_come_from_a_server(store, cli, request, kind):
    if kind == "redis":
        url = request.getfixturevalue("redis_url").partition("?")[0]
        session = RedisSession.from_url("a:b", url=url, key_prefix="bot")
        close = session.close
    else:
        rest = request.getfixturevalue("their_postgres").removeprefix("postgresql")
        url, theirs = kind + rest, f"postgresql+asyncpg{rest}"
        session = SQLAlchemySession.from_url("a:b", url=theirs, create_tables=True)
        close = session.engine.dispose
    await session.add_items(chat(2))
    assert (await asyncio.to_thread(cli, "openai-agents", url))[0] == 0
    assert await Session("a:b", store).get_items() == await session.get_items() == chat(2)
    await session.clear_session()
    await close()
    [listed] = [found async for found in store.conversations()]
    assert abs(datetime.now(UTC) - listed.created_at) < timedelta(minutes=5)


@pytest.mark.parametrize("source", ["openai-agents", "langgraph", "adk"])
def test_a_database_of_another_kind_is_one_error(cli, tmp_path, their_postgres, source):
    with contextlib.closing(sqlite3.connect(tmp_path / "other.db")) as database:
        database.execute("CREATE TABLE notes (text)")
    for place in (tmp_path / "other.db", their_postgres, their_postgres + "_absent"):
        status, printed = cli(source, place)
        assert status == 1 and printed.count("\n") == 1, printed
    assert not (tmp_path / "store.db").exists()
    with psycopg.connect(their_postgres) as connection:
        assert not connection.execute("SELECT FROM pg_tables WHERE schemaname = 'public'").rowcount
