"""Reads the SQLite files of `SQLiteSession`, its relatives and `SQLAlchemySession`."""

import contextlib
import sqlite3
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from turnstate.cli.importing.entries import Entry, Owners, Problem
from turnstate.cli.importing.openai_agents.items import entry, place_of
from turnstate.cli.importing.sqlite_copy import copied
from turnstate.cli.terminal import Report

# The names of the tables are the application's choice.
_MESSAGE_TABLES = """
    SELECT t.name FROM sqlite_master t, pragma_table_info(t.name) c
    WHERE t.type = 'table' AND c.name IN ('id', 'session_id', 'message_data')
    GROUP BY t.name HAVING count(*) = 3 ORDER BY t.name
"""
_PLAIN = "SELECT session_id, 'main', message_data, created_at FROM {} ORDER BY session_id, id"
# AdvancedSQLiteSession keeps branches, which share rows.
_BRANCHED = """
    SELECT m.session_id, coalesce(s.branch_id, 'main') AS branch, m.message_data, m.created_at
    FROM {} m LEFT JOIN message_structure s ON s.message_id = m.id
    ORDER BY m.session_id, branch, s.sequence_number, m.id
"""
_BRANCHED_TABLE = """
    SELECT "table" FROM pragma_foreign_key_list('message_structure') WHERE "from" = 'message_id'
"""


def read(path: Path, owners: Owners, report: Report) -> Iterator[Entry]:
    with copied(path, "sessions") as copy, contextlib.closing(sqlite3.connect(copy)) as database:
        yield from _sessions(database, owners, report)


def _sessions(database: sqlite3.Connection, owners: Owners, report: Report) -> Iterator[Entry]:
    names = [name for (name,) in database.execute(_MESSAGE_TABLES)]
    if not names:
        raise sqlite3.DatabaseError("it has no table of session messages")
    branched = {name.lower() for (name,) in database.execute(_BRANCHED_TABLE)}
    tables = {name: '"{}"'.format(name.replace('"', '""')) for name in names}
    counts = (f"SELECT count(*) FROM {table}" for table in tables.values())
    total, done = sum(database.execute(query).fetchone()[0] for query in counts), 0
    database.text_factory = bytes  # so that bad text spoils one session, not the rest
    for name, table in tables.items():
        rows = database.execute((_BRANCHED if name.lower() in branched else _PLAIN).format(table))
        for (raw_id, branch), group in groupby(rows, lambda row: row[:2]):
            session, items = raw_id.decode(errors="surrogateescape"), [row[2:] for row in group]
            where = name if len(tables) > 1 else ""
            if branch == b"main":
                yield entry(session, items, owners, where)
            else:
                label = branch.decode(errors="replace")
                cause = f"Its branch {label!r} is left out: only 'main' is imported."
                yield Problem(place_of(session, where), cause)
            done += len(items)
            report(min(done, total), total)
