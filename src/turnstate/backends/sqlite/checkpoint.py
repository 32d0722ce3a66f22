"""Moves the write-ahead log into the database file, and wipes what SQLite leaves in its pages.

`secure_delete` zeroes a row where it is when deleted. But when SQLite moves rows between pages, it
can leave copies in a page's unused middle, and those outlive the row. No SQL short of `VACUUM`
clears them. So each checkpoint zeroes that gap in the pages that it wrote, and a scrub has no more
to do than the last checkpoint. The layout is that of https://www.sqlite.org/fileformat2.html.

The lock file has a note of how the last checkpoint left the database file. If it no longer fits
(a crash, a restored backup, another program's checkpoint), all pages are gone through again.
"""

import os
import struct
from collections.abc import Iterable
from enum import Enum
from io import FileIO
from sqlite3 import Connection

from turnstate.errors import StorageError

MAX_PAGES = 2**25 - 1
"""Other kinds of page start with a page number, which up to here cannot pass for a b-tree type."""

STEP = 2048
"""How many pages one checkpoint goes through, besides its own, when all have to be."""

_HEADER_SIZES = {2: 12, 5: 12, 10: 8, 13: 8}  # of a b-tree page, by its first byte
_LOG_HEADER, _FRAME_HEADER = 32, 24
_LOCK_BYTE = 2**30
_NOTE = struct.Struct(">QQqQ")  # inode, size, time of change, next page to go through or 0


class Progress(Enum):
    BLOCKED = "another connection is using the log"
    UNFINISHED = "the log is moved, and there are more pages to go through"
    DONE = "the log is moved, and all pages are wiped"


def checkpoint(db: Connection, path: str, data: FileIO, notes: FileIO) -> Progress:
    """Call with the file lock."""
    notes.seek(0)
    note = notes.read(_NOTE.size)
    resume = _NOTE.unpack(note)[3] if note[:-8] == _note(data, 0)[:-8] else 1
    _write(notes, 0, bytes(_NOTE.size))

    version = _pragma(db, "data_version")
    [(busy, frames, moved)] = db.execute("PRAGMA wal_checkpoint(RESTART)")
    if frames == moved >= 0:
        # With nothing in the log to move and no writer, no program can change the database file.
        db.execute("BEGIN IMMEDIATE")
        try:
            if _pragma(db, "data_version") != version:
                return Progress.BLOCKED
            size, count = _pragma(db, "page_size"), _pragma(db, "page_count")
            pages = _logged_pages(path, size, frames)
            if resume:
                pages.update(range(resume, min(resume + STEP, count + 1)))
                resume = resume + STEP if resume + STEP <= count else 0
            if _pragma(db, "auto_vacuum"):  # its pointer maps look like b-tree pages
                pages = {page for page in pages if (page - 2) % (size // 5 + 1)}
            if count > MAX_PAGES:
                raise StorageError(f"Another program has grown {path} past the size of a store.")
            _wipe_gaps(data, size, sorted(pages - {_LOCK_BYTE // size + 1}))
        finally:
            db.rollback()
    _write(notes, 0, _note(data, resume))
    return Progress.BLOCKED if busy else Progress.UNFINISHED if resume else Progress.DONE


def is_scrub_owed(notes: FileIO) -> bool:
    notes.seek(_NOTE.size)
    return notes.read(1) == b"\1"


def note_scrub_owed(notes: FileIO, owed: bool) -> None:
    """For whoever has the store open when the reader that is in the way has gone."""
    _write(notes, _NOTE.size, bytes([owed]))


def _pragma(db: Connection, name: str) -> int:
    [(value,)] = db.execute(f"PRAGMA {name}")
    return int(value)


def _note(data: FileIO, resume: int) -> bytes:
    stat = os.fstat(data.fileno())
    return _NOTE.pack(stat.st_ino % 2**64, stat.st_size, stat.st_mtime_ns, resume)


def _write(file: FileIO, offset: int, content: bytes) -> None:
    file.seek(offset)
    file.write(content)


def _logged_pages(path: str, size: int, frames: int) -> set[int]:
    frame = struct.Struct(f">I{_FRAME_HEADER - 4 + size}x")
    pages: set[int] = set()
    with open(f"{path}-wal", "rb") as log:  # SQLite keeps no lock on this one, so closing is safe
        log.seek(_LOG_HEADER)
        for done in range(0, frames, 32):
            chunk = log.read(frame.size * min(32, frames - done))
            pages.update(page for (page,) in frame.iter_unpack(chunk))
    return pages


def _wipe_gaps(data: FileIO, size: int, pages: Iterable[int]) -> None:
    zeros, wiped = bytes(size), False
    for number in pages:
        offset = (number - 1) * size
        data.seek(offset)
        page = data.read(size)
        # Page 1, which holds only the schema, starts with "S" and is passed over here too.
        if len(page) < size or (header := _HEADER_SIZES.get(page[0])) is None:
            continue
        cells, end = struct.unpack_from(">HH", page, 3)
        start = header + 2 * cells
        if not start < end <= size or zeros.startswith(page[start:end]):
            continue
        # A damaged header must not make us zero rows that could still be recovered.
        if min(struct.unpack_from(f">{cells}H", page, header), default=size) >= end:
            _write(data, offset + start, zeros[start:end])
            wiped = True
    if wiped:
        os.fsync(data.fileno())
