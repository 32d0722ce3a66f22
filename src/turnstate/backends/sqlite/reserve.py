"""Disk space kept at the end of the lock file, so that one can delete when the disk is full.

A deletion writes each page that it frees to the log, and a checkpoint may have to grow the file.
"""

import os
import shutil
from contextlib import suppress
from io import FileIO

_NOTES = 4096  # the start of the file is not ours
_LEAST, _MOST = 256 << 10, 64 << 20


class Reserve:
    """Call its methods with the file lock."""

    def __init__(self, lock: FileIO) -> None:
        self._lock = lock
        self.most = max(_LEAST, min(_MOST, shutil.disk_usage(lock.name).total // 4))

    def fill(self, needed: int) -> bool:
        """Take what the disk has, up to what is needed, and say whether that was enough."""
        wanted = min(self.most, max(_LEAST, 1 << needed.bit_length()))
        size = self._lock.seek(0, os.SEEK_END)
        with suppress(OSError):
            while size < wanted:
                size += self._lock.write(bytes(min(wanted - size, _LEAST)))
        return size >= wanted

    def spend(self) -> None:
        self._lock.truncate(min(_NOTES, self._lock.seek(0, os.SEEK_END)))
