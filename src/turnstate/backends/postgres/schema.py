"""Finds the store's schema, and creates or migrates it."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.resources import files

import asyncpg

from turnstate.backends.contract import DEAD_LEASE_SECONDS, RESERVATION_SECONDS
from turnstate.backends.migrations import migrate
from turnstate.backends.postgres.address import Address
from turnstate.backends.postgres.batching import MOST_LOCKS
from turnstate.backends.postgres.link import Link, routine_settings
from turnstate.backends.postgres.wakeups import CHANNEL
from turnstate.errors import StorageError, StoreNotFound

STEPS = ["format_1", "format_2"]
_ROUTINES = ["reading", "writing", "leasing"]
"""Made anew with the last step, so a change to one of them needs a new step."""

_OLDEST_SERVER = 14
_LOCK_CLASS = int.from_bytes(b"turn")

_INSPECT = """
select exists(select from pg_class where relnamespace = n.oid and relname = 'turnstate_format'),
    exists(select from pg_depend where refclassid = n.tableoid and refobjid = n.oid
        and deptype = 'n')
from pg_namespace n where nspname = $1::text
"""


class Schema:
    """After an error the link is discarded, which rolls back whatever was begun here."""

    def __init__(self, link: Link, address: Address) -> None:
        self._link = link
        self._execute = link.connection.execute
        self._location = address.location
        self._name = address.schema
        self._quoted = f'"{address.schema}"'
        self._exists = False
        self._format = 0
        self._routines_for: object = None

    async def prepare(self, *, create: bool) -> None:
        if self._link.connection.get_server_version().major < _OLDEST_SERVER:
            raise StorageError(f"{self._location} needs PostgreSQL {_OLDEST_SERVER} or later.")

        async def number() -> int:
            await self._inspect()
            if not self._format and not create:
                raise StoreNotFound(f"There is no store at {self._location}.")
            return self._format

        what = f"The store at {self._location}"
        try:
            await migrate(what, STEPS, number=number, lock=self._locked, apply=self._apply)
            if self._routines_for != self._name:  # the schema was renamed
                async with self._locked():
                    await self._make_routines()
        except (asyncpg.InsufficientPrivilegeError, asyncpg.InvalidSchemaNameError):
            problem = "this role may not do that"
            advice = (
                "Open it once as the role that owns its tables, as with `turnstate stats`."
                if self._format
                else f"Have an administrator run CREATE SCHEMA {self._quoted} AUTHORIZATION "
                "<role>, or make it that schema's owner."
            )
        except asyncpg.ReadOnlySQLTransactionError:
            problem, advice = "this server is read-only", "Open it once on the primary."
        else:
            return
        need = "migrated" if self._format else "set up"
        raise StorageError(f"{what} has to be {need}, and {problem}. {advice}")

    async def _inspect(self) -> None:
        rows = await self._link.fetch(_INSPECT, [self._name])
        self._exists, self._format = bool(rows), 0
        ours, occupied = rows[0] if rows else (False, False)
        if not occupied:
            return
        query = f"select * from {self._quoted}.turnstate_format"
        rows = await self._link.fetch(query) if ours else []
        found = rows[0].get("format") if len(rows) == 1 else None
        if not isinstance(found, int) or found < 1:
            raise StorageError(
                f"The schema at {self._location} holds something that is not a turnstate store, "
                "and was left as it is. Name another in the URL, with schema=."
            )
        self._format, self._routines_for = found, rows[0].get("schema")

    @asynccontextmanager
    async def _locked(self) -> AsyncIterator[None]:
        await self._execute(
            f"""begin isolation level read committed;
            set local idle_in_transaction_session_timeout = '5s';
            set local lock_timeout = '8s';
            set local synchronous_commit = on;
            select pg_advisory_xact_lock({_LOCK_CLASS + 1}, hashtext('{self._name}'));
            set local search_path = {self._quoted}, pg_temp"""
        )
        yield
        await self._execute("commit")

    async def _apply(self, number: int, step: str) -> None:
        if not self._exists:
            await self._execute(f"create schema {self._quoted}")
        await self._execute(_script(step, self._quoted))
        if number > 1:  # the first step stores its own number
            await self._execute(f"update turnstate_format set format = {number}")
        if number == len(STEPS):
            await self._make_routines()

    async def _make_routines(self) -> None:
        script = "".join(_script(name, self._quoted) for name in _ROUTINES)
        await self._execute(f"{script} update turnstate_format set schema = '{self._name}'")


def _script(name: str, schema: str) -> str:
    """A file of `sql/`, with each `:word` filled in."""
    settings = routine_settings(schema.strip('"')).items()
    words = {
        "schema": schema,
        "channel": CHANNEL,
        "lock_class": _LOCK_CLASS,
        "most_locks": MOST_LOCKS,
        "reservation_seconds": RESERVATION_SECONDS,
        "dead_lease_seconds": DEAD_LEASE_SECONDS,
        "planner_settings": " ".join(f"set {key} = {value}" for key, value in settings),
        "local_settings": " || ".join(
            f"set_config('{key}', '{value}', true)" for key, value in settings
        ),
    }
    text = (files(__package__) / "sql" / f"{name}.sql").read_text(encoding="utf-8")
    return re.sub(r"(?<!:):([a-z_]+)", lambda match: str(words[match[1]]), text)
