"""Tells a store from other files without touching them, connects to it, and creates it."""

import os
import sqlite3
import stat
from contextlib import closing, suppress
from io import FileIO
from pathlib import Path

from turnstate.backends.migrations import steps_after
from turnstate.backends.sqlite import slots
from turnstate.backends.sqlite.checkpoint import MAX_PAGES
from turnstate.errors import StorageError

APPLICATION_ID = int.from_bytes(b"turn")
PAGE_SIZE = 4096
STEPS = ("format_1.sql", "format_2.sql")

LOG_LIMIT = 4 << 20
"""A write-ahead log of more bytes is due for a checkpoint."""

_SETTINGS = f"""
    PRAGMA secure_delete = ON;
    PRAGMA temp_store = MEMORY;
    PRAGMA cell_size_check = ON;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA checkpoint_fullfsync = ON;
    PRAGMA wal_autocheckpoint = 0;
    PRAGMA journal_size_limit = {LOG_LIMIT};
    PRAGMA cache_size = -8192;
    PRAGMA max_page_count = {MAX_PAGES};
"""


def is_store(path: str) -> bool:
    """True for a store, False for nothing or an empty database, and an error for anything else."""
    try:
        mode = os.stat(path).st_mode  # one look, since another process may be creating it
    except (FileNotFoundError, NotADirectoryError):
        return False
    if not stat.S_ISREG(mode):
        raise StorageError(f"{path} is not a file. Give the store a file's path.")
    logged = False
    with suppress(FileNotFoundError):
        logged = os.path.getsize(f"{path}-wal") > 0
    foreign = StorageError(
        f"{path} is not a turnstate store, and was left alone. Use another path."
    )
    size = os.path.getsize(path)
    # `immutable` reads the header with no lock, recovery or side file. `writable_schema` lets it
    # do so while another process is extending the file.
    with closing(_connect(path, "immutable=1")) as db:
        try:
            db.executescript("PRAGMA writable_schema = ON; BEGIN")
            application, version, schema, pages = (
                db.execute(f"PRAGMA {field}").fetchall()[0][0]
                for field in ("application_id", "user_version", "schema_version", "page_size")
            )
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_NOTADB:
                raise foreign from None
            raise
    if application == APPLICATION_ID:
        steps_after(path, version, STEPS)
        return True
    if application or version or schema or logged or 0 < size < pages:
        raise foreign
    return False


def connect(path: str) -> sqlite3.Connection:
    db = _connect(path, "mode=rw")
    try:
        db.text_factory = bytes  # a decoding error would quote what is stored
        db.create_function("age", 2, slots.age)
        db.executescript(_SETTINGS)
    except BaseException:
        db.close()
        raise
    return db


def format_of(db: sqlite3.Connection) -> int:
    [(version,)] = db.execute("PRAGMA user_version")
    return int(version)


def is_ready(db: sqlite3.Connection, path: str) -> bool:
    steps_after(path, format_of(db), STEPS)
    return db.execute("PRAGMA journal_mode").fetchall() == [(b"wal",)]


def take_step(db: sqlite3.Connection, number: int, step: str) -> None:
    """Call with the file lock. Nothing is done if another process was quicker."""
    if format_of(db) == number - 1:
        try:
            db.executescript(f"""
                BEGIN IMMEDIATE;
                PRAGMA application_id = {APPLICATION_ID};
                PRAGMA user_version = {number};
                {Path(__file__).with_name(step).read_text("utf-8")}
                COMMIT;
            """)
        finally:
            db.rollback()


def prepare(db: sqlite3.Connection) -> None:
    """Call with the file lock. The first step precedes the log, so the file always shows our id."""
    if not format_of(db):
        db.executescript(f"PRAGMA page_size = {PAGE_SIZE}; PRAGMA auto_vacuum = NONE")
        take_step(db, 1, STEPS[0])
    if db.execute("PRAGMA journal_mode = WAL").fetchall() != [(b"wal",)]:
        raise StorageError("SQLite cannot keep a write-ahead log here. Use a local disk.")


def create_empty(path: str) -> None:
    folder = os.path.dirname(path)
    if not os.path.isdir(folder):
        raise StorageError(f"Cannot create the store {path}: there is no folder {folder}.")
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600))


def open_lock_file(path: str) -> FileIO:
    """It gets the database's mode and owner, as SQLite's own side files do."""
    name, like = f"{path}-lock", os.stat(path)
    with suppress(FileExistsError):
        os.close(os.open(name, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600))
        with suppress(OSError, AttributeError):
            os.chmod(name, like.st_mode & 0o666)
            os.chown(name, like.st_uid, like.st_gid)
    return FileIO(name, "r+")


def _connect(path: str, options: str) -> sqlite3.Connection:
    return sqlite3.connect(
        f"{Path(path).as_uri()}?{options}",
        uri=True,
        timeout=0.005,
        isolation_level=None,
        check_same_thread=False,
    )
