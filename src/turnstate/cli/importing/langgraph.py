"""Copies threads from LangGraph's SQLite and PostgreSQL savers, a checkpoint at a time.

The savers read the checkpoints. Only the lists of ids are queried here, since a saver's `list`
loads all that it lists.
"""

import asyncio
import contextlib
import pkgutil
import re
import sqlite3
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

import psycopg
from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.event_hooks import register_serde_event_listener
from langgraph.checkpoint.sqlite import SqliteSaver
from psycopg.rows import tuple_row

from turnstate.cli.importing.entries import Entry, Owners, checked, time_of, unreadable
from turnstate.cli.importing.sqlite_copy import copied, path_of
from turnstate.cli.importing.target import Target, differs, outcome
from turnstate.cli.terminal import Failure, Report
from turnstate.engine.commit import Dates
from turnstate.format.records import microseconds
from turnstate.integrations.langgraph import Checkpointer
from turnstate.operate.backfill import EXPIRED, Backfilled, Refused

_THREADS = "SELECT DISTINCT thread_id FROM checkpoints ORDER BY thread_id"
_CHECKPOINTS = "SELECT checkpoint_id, checkpoint_ns FROM checkpoints WHERE thread_id = ?"
_OWNER_KEYS = ("user_id", "langgraph_auth_user_id")


class _Source(NamedTuple):
    saver: BaseCheckpointSaver[Any]
    rows: Callable[..., list[Any]]
    writes: str
    """The name of that table."""

    def checkpoint(self, thread: str, id: str, namespace: str) -> CheckpointTuple:
        blocked: list[Any] = []
        stop_listening = register_serde_event_listener(blocked.append)
        try:
            found = self.saver.get_tuple(_config(thread, namespace, id))
        except (ValueError, TypeError, NotImplementedError) as error:
            raise Refused(f"LangGraph cannot read its checkpoint {id}: {error}") from None
        finally:
            stop_listening()
        if blocked:  # it would come as a dict, or not at all
            name = f"{blocked[0]['module']}:{blocked[0]['name']}"
            raise Refused(f"Its state holds a class of your own. Pass --type {name}.")
        if found is None:
            raise Refused("It was changed meanwhile. Run the import again.")
        return found

    def task_paths(self, thread: str) -> dict[str, str]:
        """They order a step's writes, and a checkpoint comes without them."""
        query = f"SELECT DISTINCT task_id, task_path FROM {self.writes} WHERE thread_id = ?"
        return dict(self.rows(query, thread))


def read(
    source: str, types: Sequence[str], owners: Owners, target: Target, report: Report
) -> Iterator[Entry]:
    ours = Checkpointer(target.store, types=map(_named_class, types))
    with _opened(source, ours.serde) as theirs, asyncio.Runner() as runner:
        threads = theirs.rows(_THREADS)
        for done, (thread,) in enumerate(threads, 1):
            copy = _copy(str(thread), theirs, ours, owners, target)
            yield outcome(f"thread {thread!r}", partial(runner.run, copy))
            report(done, len(threads))


def _named_class(name: str) -> type:
    sys.path.insert(0, "")  # as for the bot, which is started in its own folder
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise Failure(f"--type {name} cannot be imported: {error}.") from None
    finally:
        sys.path.remove("")
    if not isinstance(found, type):
        raise Failure(f"--type takes a class, as in bot:Cart, and {name} is none.")
    return found


@contextlib.contextmanager
def _opened(source: str, serde: SerializerProtocol) -> Iterator[_Source]:
    if (path := path_of(source)) is not None:
        with copied(path, "checkpoints") as copy, contextlib.closing(sqlite3.connect(copy)) as file:
            file.execute(_THREADS)  # before `setup` would create the table
            (saver := SqliteSaver(file, serde=serde)).setup()
            yield _Source(saver, lambda sql, *args: file.execute(sql, args).fetchall(), "writes")
        return
    if not source.startswith("postgres"):
        raise Failure("--from langgraph takes a SQLite file or a postgresql:// URL.")
    try:
        with PostgresSaver.from_conn_string(re.sub(r"^(\w+)\+\w+", r"\1", source)) as server:
            connection: Any = server.conn
            connection.execute("SET default_transaction_read_only = on")
            cursor = connection.cursor(row_factory=tuple_row)
            yield _Source(
                PostgresSaver(connection, serde=serde),
                lambda sql, *args: cursor.execute(sql.replace("?", "%s"), args).fetchall(),
                "checkpoint_writes",
            )
    except psycopg.Error as error:
        raise unreadable(error) from None


async def _copy(
    thread: str, theirs: _Source, ours: Checkpointer, owners: Owners, target: Target
) -> Backfilled:
    """The oldest first, so that what is stored is a start of the source, however it was stopped."""
    places = sorted(theirs.rows(_CHECKPOINTS, checked("id", thread)))
    last = _time(theirs.checkpoint(thread, *places[-1]))
    if target.terms.has_expired(last):
        return EXPIRED
    before = await target.store.read(thread)
    had = await _how_many_stored(thread, places, ours) if before.version else 0
    if before.version:
        latest = await ours.aget_tuple(_config(thread, ""))
        if not had or latest is None:
            raise differs(thread)
        if (latest.checkpoint["id"], "") not in places:  # it has gone on here
            if had < len(places):
                raise differs(thread)
            return Backfilled(False, 0, -1)
    # Read through first, so that a thread which cannot be read is not begun.
    todo, user, messages = places[max(had - 1, 0) :], None, set[Any]()
    for place in todo:
        found = theirs.checkpoint(thread, *place)
        user = user or _owner(found)
        messages.update(_message_ids(found))
    user = user or owners.of(thread)
    if target.terms.dry_run:
        if had:
            messages -= _message_ids(theirs.checkpoint(thread, *todo[0]))
        return Backfilled(not had, len(places) - had, len(messages))
    expires, paths = await target.expiry(thread, last), theirs.task_paths(thread)
    versions: dict[str, Any] = {}
    for number, place in enumerate(todo):
        found = theirs.checkpoint(thread, *place)
        user = _owner(found) or user
        async with target.turn(thread, user, Dates(microseconds(_time(found)), expires)):
            stored = await ours.aget_tuple(found.config) if had and not number else None
            if stored is None:
                await _put(ours, found, versions)
            await _put_writes(ours, found, stored, paths)
    added = len((await target.store.read(thread)).history) - len(before.history)
    return Backfilled(not had, len(places) - had, added)


async def _how_many_stored(thread: str, places: list[Any], ours: Checkpointer) -> int:
    for count in range(len(places), 0, -1):
        id, namespace = places[count - 1]
        if await ours.aget_tuple(_config(thread, namespace, id)):
            return count
    return 0


async def _put(ours: Checkpointer, found: CheckpointTuple, versions: dict[str, Any]) -> None:
    place = found.config["configurable"]
    parent = (found.parent_config or {}).get("configurable", {}).get("checkpoint_id")
    now = versions[found.checkpoint["id"]] = found.checkpoint["channel_versions"]
    earlier = versions.get(parent or "", {})
    changed = {channel: now[channel] for channel in now if now[channel] != earlier.get(channel)}
    config = _config(place["thread_id"], place["checkpoint_ns"], parent)
    await ours.aput(config, found.checkpoint, found.metadata, changed)


async def _put_writes(
    ours: Checkpointer,
    found: CheckpointTuple,
    stored: CheckpointTuple | None,
    paths: dict[str, str],
) -> None:
    have = (stored and stored.pending_writes) or []
    tasks = defaultdict(list)
    for task, channel, value in found.pending_writes or ():
        tasks[task].append((channel, value))
    for task, writes in tasks.items():
        if len(writes) > sum(each[0] == task for each in have):
            await ours.aput_writes(found.config, writes, task, paths.get(task) or "")


def _config(thread: str, namespace: str, id: str | None = None) -> RunnableConfig:
    return {"configurable": {"thread_id": thread, "checkpoint_ns": namespace, "checkpoint_id": id}}


def _time(found: CheckpointTuple) -> datetime:
    return time_of(found.checkpoint.get("ts")) or datetime.now(UTC)


def _owner(found: CheckpointTuple) -> str | None:
    """LangGraph copies a run's `configurable` into the metadata."""
    named = (user for key in _OWNER_KEYS if (user := found.metadata.get(key)) not in (None, ""))
    return next((checked("user", user) for user in named), None)


def _message_ids(found: CheckpointTuple) -> set[Any]:
    lists = (v for v in found.checkpoint["channel_values"].values() if isinstance(v, list))
    return {
        each.id or repr(each) for held in lists for each in held if isinstance(each, BaseMessage)
    }
