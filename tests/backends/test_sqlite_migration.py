"""A file of schema 1 becomes one of today's, whole, even if a process is killed at it."""

import shutil
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.sqlite import connected, run

SCHEMA = "SELECT type, name, sql FROM sqlite_master UNION SELECT *, 0, 0 FROM pragma_user_version"
DATA = [f"SELECT * FROM {table}" for table in ("documents", "cells", "long_values", "tags")]


@pytest.fixture
def path(tmp_path):
    return shutil.copy(Path(__file__).parents[1] / "fixtures" / "format_1.db", tmp_path)


def rows(path, *queries):
    with closing(sqlite3.connect(path)) as db:
        return [db.execute(query).fetchall() for query in queries]


@pytest.mark.parametrize("killed_at", [None, "ALTER TABLE", "COMMIT;"])
async def test_a_migrated_file_has_its_data_and_the_schema_of_a_new_one(path, tmp_path, killed_at):
    before = rows(path, *DATA)
    script = f"""
        from turnstate.backends.sqlite import opening
        def connect(path, connect=opening.connect):
            db = connect(path)
            db.set_trace_callback(lambda text: {killed_at!r} in text and os.kill(os.getpid(), 9))
            return db
        opening.connect = connect
        await SQLiteBackend(path).connect(create=False)
    """
    if killed_at:
        run(path, script, status=-signal.SIGKILL)
    async with connected(path, create=False), connected(tmp_path / "new.db"):
        assert rows(path, SCHEMA) == rows(tmp_path / "new.db", SCHEMA)
        assert rows(path, *DATA) == before


async def test_a_connection_of_the_first_release_loses_the_table_that_its_writes_need(path):
    with closing(sqlite3.connect(path)) as old:
        old.execute("SELECT holder FROM leases").fetchall()
        async with connected(path):
            with pytest.raises(sqlite3.OperationalError, match="no such table"):
                old.execute("SELECT holder FROM leases")
