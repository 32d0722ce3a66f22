"""One connection to a store's file: its transactions, its lock, and closing it before a fork.

Nothing here waits long for another process. It raises `Blocked`, and the caller comes back later.
"""

import atexit
import os
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from io import FileIO
from typing import TypeVar

from filelock import lock_descriptor, unlock_descriptor

from turnstate.backends.contract import Disconnected
from turnstate.backends.sqlite import handles, opening
from turnstate.backends.sqlite.checkpoint import (
    MAX_PAGES,
    Progress,
    checkpoint,
    is_scrub_owed,
    note_scrub_owed,
)
from turnstate.backends.sqlite.reserve import Reserve
from turnstate.errors import CorruptRecord, StorageError, StoreNotFound

T = TypeVar("T")
Work = Callable[[sqlite3.Connection], T]

_CLOSING_WAIT = 0.25

_ADVICE = {
    sqlite3.SQLITE_FULL: "Free some disk space; what was committed is safe.",
    sqlite3.SQLITE_IOERR: "The disk may be full or failing; what was committed is safe.",
    sqlite3.SQLITE_READONLY: "The file and its folder must be writable.",
    sqlite3.SQLITE_CANTOPEN: "The file must exist, and it and its folder must be writable.",
}


class Blocked(Exception):
    """Another connection is in the way, and nothing was changed. The text says how."""


class File:
    def __init__(self, path: str) -> None:
        self.path = path
        self.guard = threading.RLock()
        """Held while the connection is in use, so that a fork on another thread waits."""
        self._db: sqlite3.Connection | None = None
        self._lock: FileIO | None = None
        self._data: FileIO | None = None
        self._log: FileIO | None = None
        self._reserve: Reserve | None = None
        self._durable = True
        self._next_checkpoint = 0.0
        self.openings = 0

    def connect(self, create: bool) -> None:
        with _opening, self.guard:
            _files.add(self)
            try:
                if not opening.is_store(self.path):
                    if not create:
                        raise StoreNotFound(f"There is no store at {self.path}.")
                    opening.create_empty(self.path)
                try:
                    self._open()
                except sqlite3.Error as error:
                    if not _lacks_room(error):
                        raise
                    with opening.open_lock_file(self.path) as lock:
                        Reserve(lock).spend()  # the log and its index need some room
                    self._open()
            except (sqlite3.Error, OSError) as error:
                raise self._explain(error) from error

    def read(self, work: Work[T]) -> T:
        return self._use(lambda db: _look(db, work))

    def write(self, work: Work[T], *, durable: bool, adds: bool = False) -> T:
        """Work that `adds` data may not grow the file into the space that deleting needs."""

        def run(db: sqlite3.Connection, roomy: bool) -> T:
            if durable != self._durable:
                # FULL syncs the log before any reader can see the transaction.
                db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                self._durable = durable
            if roomy or not adds:
                return _transact(db, work)
            db.execute("PRAGMA max_page_count = 1")  # SQLite raises it to the present size
            try:
                return _transact(db, work)
            finally:
                db.execute(f"PRAGMA max_page_count = {MAX_PAGES}")

        return self._change(run)

    def take_step(self, number: int, step: str) -> None:
        self._change(lambda db, _: opening.take_step(db, number, step))

    def notes(self, work: Callable[[FileIO], T]) -> T:
        """Run it on the lock file, without the lock."""

        def run(_: sqlite3.Connection) -> T:
            assert self._lock is not None
            return work(self._lock)

        return self._use(run)

    def is_scrub_owed(self) -> bool:
        return self.notes(is_scrub_owed)

    def scrub(self) -> Progress:
        """Take a step towards files that have no deleted bytes."""

        def run(db: sqlite3.Connection, roomy: bool) -> Progress:
            assert self._lock is not None
            note_scrub_owed(self._lock, True)
            progress = self._empty_log(db)
            note_scrub_owed(self._lock, progress is not Progress.DONE)
            return progress

        return self._change(run)

    def _change(self, work: Callable[[sqlite3.Connection, bool], T]) -> T:
        """Run it under the lock, told whether the reserve is whole. A full disk draws on that."""

        def run(db: sqlite3.Connection) -> T:
            assert self._reserve is not None and self._data is not None
            logged = self._log_size()
            limit = min(opening.LOG_LIMIT, self._reserve.most // 4)
            if logged > limit and time.monotonic() >= self._next_checkpoint:
                self._try_checkpoint(db)
            needed = self._data.seek(0, os.SEEK_END) + 2 * logged
            try:
                return work(db, self._reserve.fill(needed))
            except sqlite3.Error as error:
                if not _lacks_room(error):
                    raise
            self._reserve.spend()
            try:
                self._try_empty_log(db)
                return work(db, False)
            finally:
                self._try_empty_log(db)
                self._reserve.fill(needed)  # before another program takes the space

        return self._use(lambda db: self._locked(db, run))

    def _empty_log(self, db: sqlite3.Connection) -> Progress:
        progress = self._checkpoint(db)
        # Cached pages still have what was wiped, and would bring it back. Other connections
        # drop theirs when they see that the log has started over.
        db.execute("PRAGMA shrink_memory")
        if progress is Progress.BLOCKED:
            return progress
        [(busy, _, _)] = db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return Progress.BLOCKED if busy else progress

    def _try_empty_log(self, db: sqlite3.Connection) -> None:
        with suppress(sqlite3.Error, OSError, StorageError):
            self._empty_log(db)

    def close(self) -> None:
        with _opening, self.guard:
            self.disconnect()
            _files.discard(self)
            handles.close_idle({file.path for file in _files})

    def disconnect(self) -> None:
        """Close the connection until its next use. Call with `guard`."""
        db, lock = self._db, self._lock
        if db is not None and lock is not None:
            deadline = time.monotonic() + _CLOSING_WAIT
            while not (locked := _try_lock(lock)) and time.monotonic() < deadline:
                time.sleep(0.001)
            # Without the lock, closing is still safe: SQLite checkpoints then only if it is the
            # last connection, and the lock's holder has one.
            if locked:
                self._try_checkpoint(db)
        self._drop()

    def _drop(self) -> None:
        db, lock, log = self._db, self._lock, self._log
        self._db = self._lock = self._log = self._data = None
        if log is not None:
            log.close()  # SQLite keeps no lock on this one, so closing is safe
        if db is not None:
            handles.unpin(db)
            db.close()
        if lock is not None:
            with lock, suppress(OSError):
                unlock_descriptor(lock.fileno())

    def _open(self) -> sqlite3.Connection:
        if self._db is not None:
            return self._db
        if self not in _files:
            raise StorageError(f"The store {self.path} is closed.")
        try:
            # First, since SQLite would open a read-only file, and leave read-only files beside it.
            self._data = handles.shared(self.path)
            self._db = db = opening.connect(self.path)
            self._durable = True
            self.openings += 1
            ready = opening.is_ready(db, self.path)
            self._lock = opening.open_lock_file(self.path)
            self._reserve = Reserve(self._lock)
            if not ready:
                self._locked(db, opening.prepare)
                opening.is_ready(db, self.path)  # this first read makes the log
            handles.pin(self.path, db)
            # The log may end in a commit whose process was killed before it could sync.
            self._log = FileIO(f"{self.path}-wal", "r+")
            os.fsync(self._log.fileno())
        except BaseException:
            self._drop()
            raise
        return db

    def _use(self, work: Work[T]) -> T:
        with self.guard:
            try:
                return work(self._db or self._open())
            except (sqlite3.Error, OSError) as error:
                raise self._explain(error) from error

    def _locked(self, db: sqlite3.Connection, work: Work[T]) -> T:
        assert self._lock is not None
        descriptor = self._lock.fileno()
        if not lock_descriptor(descriptor, blocking=False):
            raise Blocked(f"another process holds {self.path}-lock, and may be frozen")
        try:
            return work(db)
        finally:
            unlock_descriptor(descriptor)

    def _log_size(self) -> int:
        """Not by `stat`: once a file's times are read, Linux renews them at its next write."""
        assert self._log is not None
        if not os.access(self._log.name, os.F_OK):
            # SQLite would go on committing to a file that nobody can open again.
            raise StorageError(
                f"{self.path}-wal was moved or deleted while the store was open. Open it again."
            )
        return self._log.seek(0, os.SEEK_END)

    def _checkpoint(self, db: sqlite3.Connection) -> Progress:
        assert self._data is not None and self._lock is not None
        return checkpoint(db, self.path, self._data, self._lock)

    def _try_checkpoint(self, db: sqlite3.Connection) -> None:
        """If a long reader or a full disk prevents it, commits are as safe in the log."""
        progress = Progress.BLOCKED
        with suppress(sqlite3.Error, OSError, StorageError):
            progress = self._checkpoint(db)
        self._next_checkpoint = time.monotonic() + 0.25 if progress is Progress.BLOCKED else 0

    def _explain(self, error: sqlite3.Error | OSError) -> Exception:
        if isinstance(error, OSError):
            return StorageError(f"Cannot use {error.filename or self.path}: {error.strerror}.")
        extended = getattr(error, "sqlite_errorcode", 0)
        code = extended & 0xFF
        if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL):
            return Blocked("another program has a transaction open on it")
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return CorruptRecord(f"{self.path} is damaged ({error}). Restore it from a backup.")
        if extended == sqlite3.SQLITE_IOERR_FSYNC:
            return Disconnected(f"The disk did not confirm a write to {self.path}.")
        return StorageError(f"Cannot use {self.path}: {error}. {_ADVICE.get(code, '')}".strip())


def _look(db: sqlite3.Connection, work: Work[T]) -> T:
    db.execute("BEGIN")
    try:
        return work(db)
    finally:
        db.rollback()


def _transact(db: sqlite3.Connection, work: Work[T]) -> T:
    db.execute("BEGIN IMMEDIATE")
    try:
        result = work(db)
        db.execute("COMMIT")
    except BaseException:
        db.rollback()
        raise
    return result


def _lacks_room(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorcode", 0) in (
        sqlite3.SQLITE_FULL,
        sqlite3.SQLITE_IOERR_WRITE,
        sqlite3.SQLITE_IOERR_SHMSIZE,
    )


def _try_lock(lock: FileIO) -> bool:
    try:
        return lock_descriptor(lock.fileno(), blocking=False)
    except OSError:
        return False


_opening = threading.RLock()
_files: set[File] = set()


def _disconnect_all() -> None:
    """SQLite's record of its locks would be copied to a child, which does not get the locks."""
    _opening.acquire()
    for file in _files:
        file.guard.acquire()
    for file in _files:
        file.disconnect()
    handles.close_idle({file.path for file in _files})


def _resume() -> None:
    for file in _files:
        file.guard.release()
    _opening.release()


def _start_child() -> None:
    _resume()
    _files.clear()
    handles.close_inherited()


@atexit.register
def _disconnect_at_exit() -> None:
    _disconnect_all()
    _resume()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_disconnect_all, after_in_parent=_resume, after_in_child=_start_child
    )
