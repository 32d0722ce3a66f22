"""The process's one descriptor of each database file and log index, apart from SQLite's own.

Closing any descriptor drops all the POSIX locks that the process has on the file, those of the
application's own connections too. So it stays open until the log is gone, which SQLite deletes
with the last connection.

The application may close one as well, as `shutil.copy` does. Another process would then take itself
for the only one, and delete the live log or reset its index. So the two locks that say otherwise
are repeated as Linux's open file description locks, which stay.
"""

import os
import struct
import sys
import threading
from collections.abc import Set
from contextlib import suppress
from io import FileIO
from typing import NamedTuple

# By a file's suffix, the start and length of what a connection keeps locked while it is open.
_IN_USE = {"": (2**30 + 2, 510), "-shm": (128, 1)}


class _Shared(NamedTuple):
    handle: FileIO
    suffix: str
    paths: set[str]
    connections: set[object]


_guard = threading.Lock()  # taken only with a lock of `file`, so never held across a fork
_open: dict[tuple[int, int], _Shared] = {}


def shared(path: str) -> FileIO:
    with _guard:
        return _shared(path, "").handle


def _shared(path: str, suffix: str) -> _Shared:
    stat = os.stat(path + suffix)
    identity = stat.st_dev, stat.st_ino
    if identity not in _open:
        descriptor = os.open(path + suffix, os.O_RDWR | getattr(os, "O_BINARY", 0))
        _open[identity] = _Shared(FileIO(descriptor, "r+", closefd=False), suffix, set(), set())
    _open[identity].paths.add(path)
    return _open[identity]


def pin(path: str, connection: object) -> None:
    """Call after the connection's first read, when it has these locks itself."""
    with _guard:
        for suffix in _IN_USE if sys.platform == "linux" else ():
            _lock(file := _shared(path, suffix), True)
            file.connections.add(connection)


def unpin(connection: object) -> None:
    """Call before it closes, or it would not find itself the last."""
    with _guard:
        for file in _open.values():
            if file.connections == {connection}:
                _lock(file, False)
            file.connections.discard(connection)


def _lock(file: _Shared, locked: bool) -> None:
    if sys.platform == "linux":
        import fcntl

        kind = fcntl.F_RDLCK if locked else fcntl.F_UNLCK
        request = struct.pack("hhqqi4x", kind, os.SEEK_SET, *_IN_USE[file.suffix], 0)
        with suppress(OSError):  # some sandboxes lack them, and SQLite's own still hold
            fcntl.fcntl(file.handle, fcntl.F_OFD_SETLK, request)


def close_idle(in_use: Set[str]) -> None:
    with _guard:
        for identity, file in list(_open.items()):
            is_used = any(path in in_use or os.path.exists(f"{path}-wal") for path in file.paths)
            is_deleted = not (file.connections or os.fstat(file.handle.fileno()).st_nlink)
            if not is_used or (file.suffix and is_deleted):
                _close(identity)


def close_inherited() -> None:
    """In a new child, which has no locks to lose, and would share its parent's through these."""
    for identity in list(_open):
        _close(identity)


def _close(identity: tuple[int, int]) -> None:
    handle = _open.pop(identity).handle
    os.close(handle.fileno())
    handle.close()
