"""The contract's operations as SQL. Each runs inside a transaction that its caller began."""

import time
from collections.abc import Callable, Sequence
from sqlite3 import Connection
from typing import Any

from turnstate.backends.contract import Busy, Document, Lease, Load, Outcome, Write
from turnstate.backends.leases import FREE, Slot, claim
from turnstate.backends.sqlite import slots
from turnstate.backends.sqlite.statements import WANTED, select, with_rows
from turnstate.errors import CorruptRecord

SHORT_VALUE = 640
"""The most bytes that a value may have and lie beside its key. There a new value takes the old
one's room; among the long values it leaves a hole."""

_STREAMED = 1 << 20
"""A longer value moves straight to and from its pages. A statement would copy it twice."""

_CELLS_AT_ONCE = 16
"""Few, since each number of rows is another statement to compile and keep."""

_FEW_TAGGED = 1000
"""Up to this many documents with one tag are simply sorted."""

_HEADER = "d.name, d.stamp, d.head, d.updated, d.expires"
_HELD = """EXISTS (SELECT 1 FROM slots l
    WHERE l.space = d.space AND l.name = d.name AND l.held_until > age(l.wall, l.steady))"""
_LIVE = f"(d.expires IS NULL OR d.expires > :now OR {_HELD})"
_TAGGED = "tags t CROSS JOIN documents d USING (space, name) WHERE t.tag = :tag AND"
_ROWS = f"""SELECT id, {_HEADER}
    FROM {WANTED} CROSS JOIN documents d ON space = ? AND name = column1"""
_BEFORE_COMMIT = f"""SELECT column1, holder, coalesce(stamp, x''), id, updated, expires
    FROM {WANTED} LEFT JOIN slots l ON l.space = ? AND l.name = column1
    LEFT JOIN documents d ON d.space = ? AND d.name = column1"""
_CELL = f"""key, coalesce(value, (
    SELECT CASE WHEN length(value) > {_STREAMED} THEN id ELSE value END
    FROM long_values WHERE id = long_id))"""
_KEYS = f"SELECT {_CELL} FROM {WANTED} CROSS JOIN cells ON document = ? AND key = column1"
_SPAN = (
    f"SELECT {_CELL} FROM cells WHERE document = ? AND key >= ? AND key < ? ORDER BY key LIMIT ?"
)
# `OR FAIL` spares SQLite a statement journal. Any error rolls the transaction back.
_PUT = """INSERT OR FAIL INTO cells VALUES {} ON CONFLICT (document, key)
    DO UPDATE SET value = excluded.value, long_id = excluded.long_id"""

Row = tuple[int, bytes, bytes, bytes, int, int | None]
"""A document's id, and then its header."""


def begin(
    db: Connection,
    lease: Lease,
    loads: Sequence[Load],
    waited: float,
    insist: bool,
    on_delete: Callable[[], None],
) -> list[Document | None] | Busy:
    space = lease.namespace
    before: dict[bytes, Slot] = {}
    if not slots.take_if_unknown(db, lease):
        before = slots.load(db, space, lease.names)
        after, busy = claim(before, lease, 0, waited, insist)
        slots.store(db, space, [new for new in after.items() if new[1] != before.get(new[0], FREE)])
        if busy:
            return Busy(busy)
    rows = _rows(db, space, list({*lease.names, *[load.name for load in loads]}))
    for name in lease.names:
        if name in rows and _is_due(rows[name]) and before.get(name, FREE).held_until <= 0:
            _delete(db, space, name, rows.pop(name)[0])
            on_delete()
    return [_load(db, space, rows.get(load.name), load) for load in loads]


def commit(db: Connection, lease: Lease, writes: Sequence[Write], release: bool) -> Outcome:
    space = lease.namespace
    names = list({*lease.names, *[write.name for write in writes]})
    found = {row[0]: row for row in select(db, _BEFORE_COMMIT, names, space, space)}
    for name in lease.names:
        if found[name][1] != lease.token:
            return Outcome.LEASE_LOST
    for write in writes:
        if found[write.name][2] != write.expect:
            return Outcome.STALE
    cells: list[object] = []
    for write in writes:
        document, updated, expires = found[write.name][3:]
        if not write.stamp:
            if document is not None:
                _delete(db, space, write.name, document)
            continue
        if document is None:
            document = _add_header(db, space, write)
        else:
            _replace_header(db, document, updated, expires, write)
        _remove_and_tag(db, space, document, write)
        for key, value in write.put.items():
            if len(value) <= SHORT_VALUE:
                cells += document, key, value, None
            else:
                cells += document, key, None, _put_long(db, value)
    for start in range(0, len(cells), 4 * _CELLS_AT_ONCE):
        some = cells[start : start + 4 * _CELLS_AT_ONCE]
        db.execute(with_rows(_PUT, len(some) // 4, 4), some)
    if release:
        slots.release(db, lease)
    return Outcome.DONE


def read(db: Connection, space: bytes, loads: Sequence[Load]) -> list[Document | None]:
    rows = _rows(db, space, [load.name for load in loads])
    return [_load(db, space, rows.get(load.name), load) for load in loads]


def recent(
    db: Connection, space: bytes, tag: bytes | None, before: tuple[int, bytes] | None, limit: int
) -> list[Document]:
    updated, name = before or (0, b"")
    values = {"space": space, "tag": tag, "updated": updated, "name": name, "limit": limit}
    listed = "d.space = :space AND d.updated != 0"
    if before:
        listed += " AND (d.updated, d.name) < (:updated, :name)"
    order = "ORDER BY d.updated DESC, d.name DESC"
    if tag is None:
        return _headers(db, f"documents d WHERE {listed}", order, values)

    # Tags are not kept in this order, or each turn in a group would rewrite a row for each member.
    # So sort a rare tag's documents, and look for a common one's among the latest of all. Raising
    # the bound for both in step costs a few times the cheaper way.
    beyond = "SELECT 1 FROM tags WHERE space = :space AND tag = :tag LIMIT 1 OFFSET :bound"
    latest = f"""(SELECT * FROM documents d WHERE {listed} {order} LIMIT :bound) d
        WHERE EXISTS (SELECT 1 FROM tags WHERE space = :space AND tag = :tag AND name = d.name)"""
    bound = _FEW_TAGGED
    while db.execute(beyond, values := {**values, "bound": bound}).fetchall():
        if len(found := _headers(db, latest, order, values)) == limit:
            return found
        bound *= 4
    return _headers(db, f"{_TAGGED} t.space = :space AND {listed}", order, values)


def scan(
    db: Connection, space: bytes, tag: bytes | None, after: bytes, limit: int
) -> list[Document]:
    source, by = ("documents d WHERE", "d") if tag is None else (_TAGGED, "t")
    return _headers(
        db,
        f"{source} {by}.space = :space AND {by}.name > :after",
        f"ORDER BY {by}.name",
        {"space": space, "tag": tag, "after": after, "limit": limit},
    )


def spaces(db: Connection) -> list[bytes]:
    # One seek for each, where DISTINCT would read the whole index.
    query = """WITH RECURSIVE found(space) AS (
        SELECT min(space) FROM documents UNION ALL
        SELECT (SELECT min(space) FROM documents WHERE space > found.space)
        FROM found WHERE space IS NOT NULL
    ) SELECT space FROM found WHERE space IS NOT NULL"""
    return [space for (space,) in db.execute(query).fetchall()]


def sweep(db: Connection, limit: int) -> int:
    expired = db.execute(
        f"SELECT space, name, id FROM documents d WHERE expires <= ? AND NOT {_HELD} LIMIT ?",
        (_now(), limit),
    ).fetchall()
    for space, name, document in expired:
        _delete(db, space, name, document)
        slots.forget(db, space, name)
    slots.sweep(db)
    return len(expired)


def _now() -> int:
    return int(time.time() * 1e6)


def _is_due(row: Row) -> bool:
    return row[5] is not None and row[5] <= _now()


def _headers(db: Connection, source: str, order: str, values: dict[str, Any]) -> list[Document]:
    rows = db.execute(
        f"SELECT {_HEADER} FROM {source} AND {_LIVE} {order} LIMIT :limit",
        {**values, "now": _now()},
    )
    return [Document._make((*row, {})) for row in rows]


def _rows(db: Connection, space: bytes, names: Sequence[bytes]) -> dict[bytes, Row]:
    return {row[1]: row for row in select(db, _ROWS, names, space)}


def _load(db: Connection, space: bytes, row: Row | None, load: Load) -> Document | None:
    if row is None:
        return None
    document, name, stamp, head, updated, expires = row
    if _is_due(row) and slots.load(db, space, [name]).get(name, FREE).held_until <= 0:
        return None
    cells = dict(select(db, _KEYS, load.keys, document)) if load.keys else {}
    for low, high, limit in load.spans if load.known != stamp else ():
        cells.update(db.execute(_SPAN, (document, low, high, -1 if limit is None else limit)))
    for key, value in cells.items():
        if isinstance(value, int):
            with db.blobopen("long_values", "value", value, readonly=True) as stored:
                cells[key] = stored.read()
        elif not isinstance(value, bytes):
            raise CorruptRecord(
                "A value is missing from the SQLite file. Restore it from a backup."
            )
    return Document(name, stamp, head, updated, expires, cells)


def _add_header(db: Connection, space: bytes, write: Write) -> int | None:
    return db.execute(
        "INSERT INTO documents VALUES (NULL,?,?,?,?,?,?)", (space, write.name, *write[2:6])
    ).lastrowid


def _replace_header(
    db: Connection, document: int, updated: int, expires: int | None, write: Write
) -> None:
    # SQLite rewrites the index entry of each column that is named, changed or not.
    columns, values = "stamp = ?, head = ?", [write.stamp, write.head]
    times: list[int | None] = []
    if write.updated != updated:
        columns += ", updated = ?"
        times.append(write.updated)
    if write.expires != expires:
        columns += ", expires = ?"
        times.append(write.expires)
    db.execute(f"UPDATE OR FAIL documents SET {columns} WHERE id = ?", (*values, *times, document))


def _remove_and_tag(db: Connection, space: bytes, document: int, write: Write) -> None:
    if write.remove:
        db.executemany(
            "DELETE FROM cells WHERE document = ? AND key = ?",
            [(document, key) for key in write.remove],
        )
    for tag in write.tag:
        db.execute("INSERT OR IGNORE INTO tags VALUES (?,?,?)", (space, tag, write.name))
    for tag in write.untag:
        db.execute(
            "DELETE FROM tags WHERE space = ? AND tag = ? AND name = ?", (space, tag, write.name)
        )


def _put_long(db: Connection, value: bytes) -> int | None:
    if len(value) <= _STREAMED:
        return db.execute("INSERT INTO long_values VALUES (NULL,?)", (value,)).lastrowid
    row = db.execute("INSERT INTO long_values VALUES (NULL,zeroblob(?))", (len(value),)).lastrowid
    assert row is not None
    with db.blobopen("long_values", "value", row) as stored:
        stored.write(value)
    return row


def _delete(db: Connection, space: bytes, name: bytes, document: int) -> None:
    db.execute("DELETE FROM cells WHERE document = ?", (document,))
    db.execute(
        "DELETE FROM tags INDEXED BY by_document WHERE space = ? AND name = ?", (space, name)
    )
    db.execute("DELETE FROM documents WHERE id = ?", (document,))
