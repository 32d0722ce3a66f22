"""Copies sessions from ADK's `SqliteSessionService` and `DatabaseSessionService`."""

import asyncio
import contextlib
import sqlite3
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from google.adk.events import Event
from google.adk.platform.time import reset_time_provider, set_time_provider
from google.adk.sessions import BaseSessionService, DatabaseSessionService, Session, State
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from pydantic import ValidationError
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncEngine

from turnstate import Turn
from turnstate.cli.importing.entries import Entry, time_of
from turnstate.cli.importing.sql_server import connected
from turnstate.cli.importing.sqlite_copy import copied, path_of
from turnstate.cli.importing.target import Target, differs, outcome
from turnstate.cli.terminal import Report
from turnstate.engine.commit import Dates
from turnstate.format.records import microseconds
from turnstate.integrations.adk import SessionService, conversation_id, scope_name
from turnstate.operate.backfill import EXPIRED, Backfilled, Refused

# ADK lists the sessions of an app, and not the apps.
_SESSIONS = "SELECT app_name, user_id, id FROM sessions ORDER BY app_name, user_id, id"
_TIME_TYPE = "SELECT type FROM pragma_table_info('sessions') WHERE name = 'update_time'"


def read(source: str, target: Target, report: Report) -> Iterator[Entry]:
    with contextlib.ExitStack() as stack:
        is_plain = False
        if (path := path_of(source)) is not None:
            copy = stack.enter_context(copied(path, "sessions"))
            with contextlib.closing(sqlite3.connect(copy)) as file:
                file.execute(_SESSIONS)
                is_plain = file.execute(_TIME_TYPE).fetchall() == [("REAL",)]
            source = f"sqlite+aiosqlite:///{copy}"
        runner, engine = stack.enter_context(connected(source))
        theirs = (
            SqliteSessionService(str(copy))
            if is_plain
            else DatabaseSessionService(db_engine=engine)
        )
        keys = runner.run(_keys(engine))
        for done, key in enumerate(keys, 1):
            yield _entry(runner, key, theirs, target)
            report(done, len(keys))


async def _keys(engine: AsyncEngine) -> list[dict[str, str]]:
    async with engine.connect() as connection:
        rows = await connection.execute(text(_SESSIONS))
        return [{"app_name": app, "user_id": user, "session_id": id} for app, user, id in rows]


def _entry(runner: asyncio.Runner, key: Any, theirs: BaseSessionService, target: Target) -> Entry:
    place = f"session {conversation_id(**key)!r}"
    return outcome(place, lambda: runner.run(_copy(key, theirs, target)))


async def _copy(key: Any, theirs: BaseSessionService, target: Target) -> Backfilled:
    try:
        wanted = await theirs.get_session(**key)
    except ValidationError:  # whose text shows the values
        raise Refused("ADK cannot read one of its events.") from None
    if wanted is None:
        raise Refused("It was deleted meanwhile.")
    last = time_of(wanted.last_update_time) or datetime.now(UTC)
    if target.terms.has_expired(last):
        return EXPIRED
    ours, conversation = SessionService(target.store), conversation_id(**key)
    if target.terms.dry_run:
        return _lacking(await ours.get_session(**key), wanted)
    first = time_of(wanted.events[0].timestamp) if wanted.events else None
    expires = await target.expiry(conversation, last)
    dates = Dates(microseconds(last), expires, microseconds(first or last))
    async with target.turn(conversation, wanted.user_id, dates) as turn:
        session = await ours.get_session(**key)
        lacking = _lacking(session, wanted)
        if lacking.turns:
            await _add(turn, ours, session, wanted)
        return lacking


def _lacking(stored: Session | None, wanted: Session) -> Backfilled:
    have = stored.events if stored else []
    if any(old.id != new.id for old, new in zip(have, wanted.events, strict=False)):
        raise differs(conversation_id(wanted.app_name, wanted.user_id, wanted.id))
    added = len(wanted.events) - len(have)
    return Backfilled(stored is None, int(stored is None or added > 0), added)


async def _add(
    turn: Turn[Any], ours: SessionService, stored: Session | None, wanted: Session
) -> None:
    name = scope_name(wanted.app_name)
    shared = {
        State.APP_PREFIX: await turn.scope(name, per="namespace"),
        State.USER_PREFIX: await turn.scope(name, per="user"),
    }
    before = {prefix: scope.to_dict() for prefix, scope in shared.items()}
    stored = stored or await _created(ours, wanted)
    events = wanted.events[len(stored.events) :]
    await ours.append_events(stored, events)
    await _date(turn, events)
    # Old events have set old values again. What counts is the source's state now, except for
    # shared keys that the store has and that this session, if it is extended, has not set since.
    fresh = {key for event in events for key in event.actions.state_delta} if turn.version else ()
    turn.conversation.clear()
    for prefix, scope in shared.items():
        for key in scope.to_dict().keys() - before[prefix].keys():
            del scope[key]
        scope.update(before[prefix])
    for key, value in wanted.state.items():
        prefix = next((prefix for prefix in shared if key.startswith(prefix)), "")
        if not prefix:
            turn.conversation[key] = value
        elif key in fresh or key.removeprefix(prefix) not in before[prefix]:
            shared[prefix][key.removeprefix(prefix)] = value


async def _created(ours: SessionService, wanted: Session) -> Session:
    set_time_provider(lambda: wanted.last_update_time)
    try:
        return await ours.create_session(
            app_name=wanted.app_name, user_id=wanted.user_id, session_id=wanted.id
        )
    finally:
        reset_time_provider()


async def _date(turn: Turn[Any], events: list[Event]) -> None:
    """The adapter appends an event as of now."""
    times = [time_of(event.timestamp) for event in events if not event.partial]
    if times:
        messages = await turn.history.messages(len(times))
        await turn.history.truncate(len(turn.history) - len(times))
        for message, time in zip(messages, times, strict=True):
            turn.history.append(message, time=time)
