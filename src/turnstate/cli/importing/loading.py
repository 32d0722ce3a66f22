"""Stores a reader's conversations, many at once so that they share syncs, in flat memory."""

import contextlib
import sqlite3
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

from turnstate import CorruptRecord, Store, TurnBusy
from turnstate.cli.importing.entries import Entry, Problem
from turnstate.cli.terminal import complain
from turnstate.engine.jobs import Job, block
from turnstate.operate.backfill import Backfilled, Conversation, Refused, Terms, backfill
from turnstate.turn.documents import Documents

_AT_ONCE = 64
_BYTES_AT_ONCE = 8 * 1024 * 1024
_COUNT = """
    INSERT INTO digests VALUES (?, 1) ON CONFLICT (id) DO UPDATE SET times = times + 1
    RETURNING times
"""


@dataclass
class Tally:
    new: int = 0
    extended: int = 0
    there: int = 0
    ahead: int = 0
    expired: int = 0
    refused: int = 0
    turns: int = 0
    messages: int = 0


class _Pending(NamedTuple):
    place: str
    size: int
    job: Job[Backfilled]


def load(store: Store, entries: Iterator[Entry], terms: Terms) -> Tally:
    first = list(islice(entries, 1))  # a source that cannot be read creates no store
    if not terms.dry_run:  # any other does, or fails once and not for each line
        block(store.documents.confirm_key())
    tally, pending, size = Tally(), deque[_Pending](), 0
    for entry in _each_id_once(chain(first, entries)):
        pending.append(_start(store.documents, entry, terms))
        size += pending[-1].size
        while pending and (pending[0].job.done or len(pending) > _AT_ONCE or size > _BYTES_AT_ONCE):
            size -= pending[0].size
            _finish(pending.popleft(), tally)
    for started in pending:
        _finish(started, tally)
    return tally


def _each_id_once(entries: Iterable[Entry]) -> Iterator[Entry]:
    # A database with no name is a private one that spills to disk.
    with contextlib.closing(sqlite3.connect("")) as seen:
        seen.execute("CREATE TABLE ids (id BLOB PRIMARY KEY, place BLOB) WITHOUT ROWID")
        seen.execute("CREATE TABLE digests (id TEXT PRIMARY KEY, times INTEGER) WITHOUT ROWID")
        for entry in entries:
            if isinstance(entry, Conversation) and entry.is_unnamed:
                [[times]] = seen.execute(_COUNT, [entry.id])
                entry = entry._replace(id=f"{entry.id}-{times}")
            elif isinstance(entry, Conversation):
                row = entry.id.encode(), entry.place.encode(errors="backslashreplace")
                if not seen.execute("INSERT OR IGNORE INTO ids VALUES (?, ?)", row).rowcount:
                    [[first]] = seen.execute("SELECT place FROM ids WHERE id = ?", row[:1])
                    cause = f"The id {entry.id!r} was used already, by {first.decode()}."
                    entry = Problem(entry.place, cause)
            yield entry


def _start(documents: Documents, entry: Entry, terms: Terms) -> _Pending:
    if isinstance(entry, Conversation):
        job = documents.connector.submit(partial(backfill, documents, entry, terms))
        return _Pending(entry.place, sum(map(len, entry.messages)), job)
    job = Job[Backfilled]()  # it queues too, so that problems are named in order
    if isinstance(entry, Problem):
        job.resolve(error=Refused(entry.cause))
    else:
        job.resolve(entry.done)
    return _Pending(entry.place, 0, job)


def _finish(started: _Pending, tally: Tally) -> None:
    try:
        done = block(started.job.wait())
    except (Refused, CorruptRecord, TurnBusy) as error:
        complain(f"{started.place}: {error}")
        tally.refused += 1
        return
    tally.turns += done.turns
    tally.messages += max(done.added, 0)
    if done.has_expired:
        tally.expired += 1
    elif done.is_new:
        tally.new += 1
    elif done.turns:
        tally.extended += 1
    elif done.added < 0:
        tally.ahead += 1
    else:
        tally.there += 1
