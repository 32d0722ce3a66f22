"""One turn, as each contender does it: read the last 40 messages, and append an exchange."""

import json
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from functools import cache
from typing import Any

import asyncpg
import redis.asyncio
from agents import SQLiteSession
from agents.extensions.memory import RedisSession, SQLAlchemySession
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool
from sqlalchemy.ext.asyncio import create_async_engine

import turnstate
from benchmarks.exchanges import LAST, Exchange, Turn, our_turn

POOL = 10


@asynccontextmanager
async def ours(backend: str, url: str) -> AsyncIterator[Turn]:
    async with turnstate.open(url) as store:
        yield our_turn(store)


@asynccontextmanager
async def openai_session(backend: str, url: str) -> AsyncIterator[Turn]:
    """One long-lived session for each conversation, over a shared pool: its fastest set-up."""
    made: list[Any] = []
    if backend == "postgres":
        engine = create_async_engine(url.replace("://", "+asyncpg://"), pool_size=POOL)
        await SQLAlchemySession("first", engine=engine, create_tables=True).get_items()
    elif backend == "redis":
        client = redis.asyncio.from_url(url)

    @cache
    def session(conversation: str) -> Any:
        if backend == "postgres":
            return SQLAlchemySession(conversation, engine=engine)
        if backend == "redis":
            return RedisSession(conversation, redis_client=client)
        made.append(SQLiteSession(conversation, url))
        return made[-1]

    async def turn(conversation: str, n: int, exchange: Exchange) -> list[Any]:
        messages: list[Any] = await session(conversation).get_items(LAST)
        await session(conversation).add_items(exchange)
        return messages

    yield turn
    for one in made:
        one.close()
    if backend != "sqlite":
        await (engine.dispose() if backend == "postgres" else client.aclose())


@asynccontextmanager
async def langgraph_checkpointer(backend: str, url: str) -> AsyncIterator[Turn]:
    """The saver alone, with one checkpoint a turn. A real graph makes at least three."""

    async def turn(conversation: str, n: int, exchange: Exchange) -> list[Any]:
        config: Any = {"configurable": {"thread_id": conversation, "checkpoint_ns": ""}}
        last = await saver.aget_tuple(config)
        messages: list[Any] = last.checkpoint["channel_values"]["messages"] if last else []
        checkpoint = empty_checkpoint()
        checkpoint["channel_values"] = {"messages": messages + exchange}
        checkpoint["channel_versions"] = versions = {"messages": f"{n:032}"}
        await saver.aput(last.config if last else config, checkpoint, {"step": n}, versions)
        return messages[-LAST:]

    saver: Any
    if backend == "sqlite":
        async with AsyncSqliteSaver.from_conn_string(url) as saver:
            await saver.setup()
            yield turn
        return
    options = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    async with AsyncConnectionPool(url, min_size=POOL, kwargs=options, open=False) as pool:
        saver = AsyncPostgresSaver(pool)
        await saver.setup()
        yield turn


@asynccontextmanager
async def bare_driver(backend: str, url: str) -> AsyncIterator[Turn]:
    """One read and one durable write of JSON, with no lease, state or turn id."""
    table = "create table if not exists log (chat text, n int, body text, primary key (chat, n))"
    select = "select body from log where chat = $1 order by n desc limit $2"
    insert = "insert into log values ($1, $2, $3)"
    rows = 11  # exchanges in the last 40 messages, on average

    def decoded(bodies: Any) -> list[Any]:
        return [message for body in bodies for message in json.loads(body)]

    async def on_sqlite(conversation: str, n: int, exchange: Exchange) -> list[Any]:
        found = db.execute(select.replace("$", "?"), (conversation, rows)).fetchall()
        db.execute(insert.replace("$", "?"), (conversation, n, json.dumps(exchange)))
        return decoded(body for (body,) in reversed(found))

    async def on_postgres(conversation: str, n: int, exchange: Exchange) -> list[Any]:
        found = await pool.fetch(select, conversation, rows)
        await pool.execute(insert, conversation, n, json.dumps(exchange))
        return decoded(body for (body,) in reversed(found))

    async def on_redis(conversation: str, n: int, exchange: Exchange) -> list[Any]:
        found = await client.lrange(conversation, -rows, -1)
        await client.rpush(conversation, json.dumps(exchange))
        return decoded(found)

    async def no_reset(connection: object) -> None:
        """Spares the pool's extra round trip."""

    if backend == "sqlite":
        with closing(sqlite3.connect(url, isolation_level=None)) as db:
            db.executescript(f"pragma journal_mode = wal; pragma synchronous = full; {table}")
            yield on_sqlite
    elif backend == "postgres":
        async with asyncpg.create_pool(url, min_size=POOL, max_size=POOL, reset=no_reset) as pool:
            await pool.execute(table)
            yield on_postgres
    else:
        async with redis.asyncio.from_url(url) as client:
            yield on_redis


OURS, OPENAI, LANGGRAPH, FLOOR = "turnstate", "OpenAI session", "LangGraph saver", "bare driver"
CONTENDERS = {
    OURS: ours,
    OPENAI: openai_session,
    LANGGRAPH: langgraph_checkpointer,
    FLOOR: bare_driver,
}
