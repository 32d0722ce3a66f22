"""Bells, among the notes at the start of the lock file. Ringing one overwrites it with noise.

That takes no lock and no sync. Namespaces that share a bell only wake each other's workers.
"""

import os
import zlib
from io import FileIO

_START, _SIZE, _COUNT = 2048, 8, 256


def ring(space: bytes, notes: FileIO) -> None:
    notes.seek(_START + _offset(space))
    notes.write(os.urandom(_SIZE))


def read(notes: FileIO) -> bytes:
    notes.seek(_START)
    return notes.read(_COUNT * _SIZE)


def has_rung(space: bytes, before: bytes, after: bytes) -> bool:
    at = _offset(space)
    return before[at : at + _SIZE] != after[at : at + _SIZE]


def _offset(space: bytes) -> int:
    return zlib.crc32(space) % _COUNT * _SIZE
