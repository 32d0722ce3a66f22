"""A document taken apart into what it means, free of its place, its key and its chunks.

Copy, export and restore all move these parts. A document is an `Opening`, then its `Cell`s, then
each `Step` followed by its `Message`s.
"""

from hashlib import blake2b
from typing import NamedTuple

from turnstate.format import records
from turnstate.format.records import NO_META, Commit, Meta


class Opening(NamedTuple):
    name: bytes
    version: int = 0
    oldest: int = 0
    updated: int = 0
    expires: int | None = None
    created: int = 0
    """Zero where that is the time of its first version."""
    meta: Meta = NO_META


class Cell(NamedTuple):
    """A key's value now; or, with `before`, what it was before that version changed it."""

    key: bytes
    raw: bytes | None
    before: int = 0


class Step(NamedTuple):
    version: int
    commit: Commit


class Message(NamedTuple):
    raw: bytes


Part = Opening | Cell | Step | Message

NO_STAMP = b"\0"
"""For a commit that was made elsewhere. No document has it."""


class Fingerprint:
    def __init__(self) -> None:
        self._hash = blake2b()

    def add(self, part: Part) -> None:
        self._hash.update(records.pack(part))

    def digest(self) -> bytes:
        return self._hash.digest()
