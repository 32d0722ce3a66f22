"""The `slots` table. A slot's times count from now, so a lease is live while they are above 0."""

import time
from collections.abc import Iterable, Sequence
from sqlite3 import Connection, IntegrityError

from turnstate.backends.contract import DEAD_LEASE_SECONDS, Lease
from turnstate.backends.leases import FREE, Slot, let_go
from turnstate.backends.sqlite.statements import WANTED, select, with_rows

_LONG_AGO = 1e9

_LOAD = f"SELECT l.* FROM {WANTED} CROSS JOIN slots l ON space = ? AND name = column1"
_TAKE = f"INSERT INTO slots SELECT ?, column1, ?, ?, ?, ?, x'', 0, 0 FROM {WANTED}"
_DROP = "DELETE FROM slots WHERE space = ? AND name = ? AND holder = ? AND waiter = x''"


def age(wall: float, steady: float) -> float:
    """Seconds since these clock readings, by whichever clock says less without running backwards.

    The wall clock can jump and the steady one starts again at boot. So neither ends a lease early,
    and a wrong one prolongs it by at most its length.
    """
    ages = (time.time() - wall, time.monotonic() - steady)
    return min((seconds for seconds in ages if seconds >= 0), default=_LONG_AGO)


def load(db: Connection, space: bytes, names: Sequence[bytes]) -> dict[bytes, Slot]:
    found = {}
    for _, name, wall, steady, holder, until, waiter, since, reserved in select(
        db, _LOAD, names, space
    ):
        past = age(wall, steady)
        found[name] = Slot(holder, until - past, waiter, since - past, reserved - past)
    return found


def store(db: Connection, space: bytes, slots: Iterable[tuple[bytes, Slot]]) -> None:
    wall, steady = time.time(), time.monotonic()
    for name, slot in slots:
        if slot.holder or slot.waiter:
            db.execute(
                "REPLACE INTO slots VALUES (?,?,?,?,?,?,?,?,?)", (space, name, wall, steady, *slot)
            )
        else:
            db.execute("DELETE FROM slots WHERE space = ? AND name = ?", (space, name))


def take_if_unknown(db: Connection, lease: Lease) -> bool:
    """Grant the lease if none of its names has a slot, as is usual. Otherwise change nothing."""
    space, names, token, seconds = lease
    if names:
        values = space, time.time(), time.monotonic(), token, seconds, *names
        try:
            db.execute(with_rows(_TAKE, len(names)), values)
        except IntegrityError:
            return False
    return True


def renew(db: Connection, leases: Sequence[Lease]) -> None:
    """In few statements: beside a handler that computes, each one queues for the GIL."""
    by_length: dict[float, list[bytes]] = {}
    for space, names, token, seconds in leases:
        for name in names:
            by_length.setdefault(seconds, []).extend((space, name, token))
    past = "CASE waiter WHEN x'' THEN 0 ELSE age(wall, steady) END"
    update = f"""UPDATE slots SET wall = ?, steady = ?, held_until = ?,
        waiting_since = waiting_since - {past}, reserved_until = reserved_until - {past}
        WHERE (space, name, holder) IN (SELECT * FROM {WANTED})"""
    for seconds, values in by_length.items():
        for start in range(0, len(values), 900):
            some = values[start : start + 900]
            db.execute(
                with_rows(update, len(some) // 3, 3),
                (time.time(), time.monotonic(), seconds, *some),
            )


def release(db: Connection, lease: Lease) -> None:
    space, names, token, _ = lease
    uncontended = db.executemany(_DROP, [(space, name, token) for name in names])
    if uncontended.rowcount < len(names):
        for name, slot in load(db, space, names).items():
            if token in (slot.holder, slot.waiter):
                store(db, space, [(name, let_go(slot, token, 0))])


def forget(db: Connection, space: bytes, name: bytes) -> None:
    store(db, space, [(name, FREE)])


def sweep(db: Connection) -> None:
    db.execute(
        "DELETE FROM slots WHERE reserved_until < age(wall, steady)"
        " AND (holder = x'' OR held_until + ? < age(wall, steady))",
        (DEAD_LEASE_SECONDS,),
    )
