"""Reads the OpenAI Agents SDK's sessions, from a file or a URL.

The SDK's classes can neither list sessions nor give their dates, so the tables are read directly.
"""

from collections.abc import Iterator

from turnstate.cli.importing.entries import Entry, Owners
from turnstate.cli.importing.sqlite_copy import path_of
from turnstate.cli.terminal import Report
from turnstate.extras import needing


def read(source: str, owners: Owners, report: Report) -> Iterator[Entry]:
    if (path := path_of(source)) is not None:
        from turnstate.cli.importing.openai_agents import sqlite

        return sqlite.read(path, owners, report)
    with needing("importing"):
        if source.startswith(("redis://", "rediss://", "unix://")):
            from turnstate.cli.importing.openai_agents.redis import read
        elif source.startswith(("mongodb://", "mongodb+srv://")):
            from turnstate.cli.importing.openai_agents.mongodb import read
        else:
            from turnstate.cli.importing.openai_agents.sql import read
    return read(source, owners, report)
