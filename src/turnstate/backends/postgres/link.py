"""One connection, on which a statement is one round trip, also behind a pooler.

A direct connection gets its settings once. Behind a pooler each transaction sets them for itself,
so that no other client inherits them.
"""

from collections.abc import Sequence
from typing import Any

import asyncpg
from asyncpg.prepared_stmt import PreparedStatement

from turnstate.backends.contract import Disconnected


def routine_settings(schema: str) -> dict[str, str]:
    """What the routines in `sql/` run under. reading.sql says why."""
    return {
        "search_path": f'"{schema}", pg_temp',
        "enable_seqscan": "off",
        "enable_bitmapscan": "off",
        "plan_cache_mode": "force_generic_plan",
        "jit": "off",
        "lock_timeout": "8000",
        "client_min_messages": "warning",  # for `Link._hear`
    }


class Link:
    def __init__(self, connection: "asyncpg.Connection[asyncpg.Record]") -> None:
        self.connection = connection
        self.direct = False
        self.last_used = 0.0
        self.sent = False
        self._unconfirmed = False
        self._statements: dict[str, PreparedStatement[asyncpg.Record]] = {}
        connection.add_log_listener(self._hear)

    async def set_up(self, schema: str) -> None:
        """A session that is ours alone gets the routines' settings now, not in each transaction.

        A pooler gives itself away by greeting its clients with a process id of its own making.
        """
        settings = routine_settings(schema) | {"turnstate.schema": f'"{schema}"'}
        calls = (f"set_config('{name}', '{value}', false)" for name, value in settings.items())
        pid = self.connection.get_server_pid()
        same = f"select {', '.join(calls)} where pg_backend_pid() = {pid}"
        self.direct = await self.connection.execute(same) == "SELECT 1"

    async def fetch(self, query: str, arguments: Sequence[Any] = ()) -> list[asyncpg.Record]:
        statement = self._statements.get(query)
        if statement is None:
            # A pooler may swap the server's connection between any two transactions. An unnamed
            # statement leaves nothing there: it is parsed again within each round trip.
            name = f"turnstate_{len(self._statements)}" if self.direct else ""
            statement = self._statements[query] = await self.connection.prepare(query, name=name)
        self.sent = True
        rows = await statement.fetch(*arguments)
        if self._unconfirmed:
            raise Disconnected("PostgreSQL's wait for its synchronous standby was cancelled.")
        return rows

    def _hear(self, connection: object, message: asyncpg.PostgresLogMessage) -> None:
        """A commit whose wait is cancelled succeeds, with a warning in the server's language."""
        if message.as_dict().get("server_source_function") == "SyncRepWaitForLSN":
            self._unconfirmed = True
