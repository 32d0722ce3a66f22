"""Statements about several rows at once."""

from collections.abc import Sequence
from functools import lru_cache
from sqlite3 import Connection
from typing import Any

WANTED = "(VALUES {})"
"""Names or keys to join with, as `column1`. For `IN (?, ?)` SQLite would build a b-tree."""

_AT_ONCE = 500


@lru_cache(256)
def with_rows(statement: str, count: int, width: int = 1) -> str:
    """The statement with this many rows of parameters in place of its `{}`."""
    return statement.format(",".join([f"({','.join('?' * width)})"] * count))


def select(db: Connection, query: str, wanted: Sequence[bytes], *others: object) -> list[Any]:
    """The rows of a query whose first parameters are those of `WANTED`."""
    rows: list[Any] = []
    for start in range(0, len(wanted), _AT_ONCE):
        some = wanted[start : start + _AT_ONCE]
        rows += db.execute(with_rows(query, len(some)), (*some, *others))
    return rows
