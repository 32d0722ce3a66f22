"""Reads the tables of `SQLAlchemySession` on a server."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import Connection, DateTime, Executable, cast, column, inspect, select, table

from turnstate.cli.importing.entries import Entry, Owners
from turnstate.cli.importing.openai_agents.items import entry
from turnstate.cli.importing.sql_server import connected
from turnstate.cli.terminal import Failure, Report

_COLUMNS = ("id", "session_id", "message_data", "created_at")


def read(url: str, owners: Owners, report: Report) -> Iterator[Entry]:
    with connected(url) as (runner, engine):

        async def rows(query: Executable) -> Any:
            async with engine.connect() as connection:
                return (await connection.execute(query)).all()

        async def tables() -> list[str]:
            async with engine.connect() as connection:
                return await connection.run_sync(_message_tables)

        if not (names := runner.run(tables())):
            raise Failure("This database has no table of session messages.")
        for name in names:
            of = table(name, *map(column, _COLUMNS)).c
            time: Any = of.created_at
            if engine.dialect.name == "postgresql":  # it was written in the server's time zone
                time = cast(time, DateTime(timezone=True))
            sessions = runner.run(rows(select(of.session_id).distinct().order_by(of.session_id)))
            for done, (session,) in enumerate(sessions, 1):
                query = select(of.message_data, time).where(of.session_id == session)
                items = runner.run(rows(query.order_by(of.id)))
                yield entry(session, items, owners, name if len(names) > 1 else "")
                report(done, len(sessions))


def _message_tables(connection: Connection) -> list[str]:
    """Their names are the application's choice."""
    tables = inspect(connection).get_multi_columns().items()
    return sorted(
        name for (_, name), columns in tables if {c["name"] for c in columns}.issuperset(_COLUMNS)
    )
