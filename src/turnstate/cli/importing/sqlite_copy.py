"""A private copy of another library's SQLite file, which may be in use.

Even a read-only connection to the original would create or change its `-shm` file.
"""

import contextlib
import re
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from turnstate.cli.terminal import Failure

_WAL_HEADER_BYTES = 32
_COPY_TRIES = 20


def path_of(source: str) -> Path | None:
    """The file that a path or one of SQLAlchemy's URLs names. `None` for a server."""
    if found := re.fullmatch(r"sqlite(?:\+\w+)?:///(?:file:)?([^?]*).*", source):
        return Path(found[1])
    return None if "://" in source else Path(source)


@contextlib.contextmanager
def copied(path: Path, what: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="turnstate-") as folder:
        try:
            yield _copy(path.resolve(strict=True), Path(folder))
        except sqlite3.Error as error:
            raise Failure(f"{path} cannot be read as a file of {what}: {error}.") from None


def _copy(path: Path, folder: Path) -> Path:
    copy = folder / "copy.db"
    for _ in range(_COPY_TRIES):
        before = _generation(path)
        shutil.copyfile(path, copy)
        for suffix in ("-wal", "-journal"):
            Path(f"{copy}{suffix}").unlink(missing_ok=True)
            with contextlib.suppress(FileNotFoundError):
                shutil.copyfile(f"{path}{suffix}", f"{copy}{suffix}")
        if _generation(path) == before:
            return copy
        time.sleep(0.05)
    raise Failure(f"{path} changes too fast to copy. Pause its writer, or import a backup of it.")


def _generation(path: Path) -> object:
    """While this stays the same, the file and then its log, copied in that order, are consistent.

    A log only grows until its header changes, and holds every page that reached the file meanwhile.
    """
    with contextlib.suppress(FileNotFoundError), open(f"{path}-wal", "rb") as log:
        if len(header := log.read(_WAL_HEADER_BYTES)) == _WAL_HEADER_BYTES:
            return header
    status = path.stat()
    return status.st_mtime_ns, status.st_size
