"""Packs the store's own records into cells, and reads them back."""

import threading
from collections.abc import Mapping
from typing import Any

import msgpack

from turnstate.format import layout
from turnstate.format.envelope import Envelope
from turnstate.format.layout import Commit, Head

Undo = dict[bytes, bytes | None]
"""What the cells that one commit changed held before it."""


class _Packer(threading.local):
    """Making a packer costs more than packing a record."""

    def __init__(self) -> None:
        self.pack = msgpack.Packer(unicode_errors="surrogatepass").pack


_packer = _Packer()
_KEEP_PACKER_UP_TO = 256 * 1024  # its buffer never shrinks


def pack(envelope: Envelope, key: bytes, record: object) -> bytes:
    packed = _packer.pack(record)
    if len(packed) > _KEEP_PACKER_UP_TO:
        _Packer.__init__(_packer)
    return envelope.wrap(key, packed)


def unpack(envelope: Envelope, key: bytes, stored: bytes | None) -> Any:
    if stored is None:
        raise envelope.damaged(key, "is missing")
    try:
        return msgpack.unpackb(envelope.unwrap(key, stored), unicode_errors="surrogatepass")
    except ValueError:
        raise envelope.damaged(key, "cannot be decoded") from None


def read_head(envelope: Envelope, stored: bytes) -> Head:
    return Head(*unpack(envelope, b"", stored))


def read_commit(envelope: Envelope, cells: Mapping[bytes, bytes], version: int) -> Commit:
    key = layout.commit_key(version)
    return Commit(*unpack(envelope, key, cells.get(key)))


def read_undo(envelope: Envelope, cells: Mapping[bytes, bytes], version: int) -> Undo:
    key = layout.undo_key(version)
    found, undone = unpack(envelope, key, cells.get(key))
    if found != version:
        raise envelope.damaged(key, "belongs to another version")
    return dict(undone)


def require_count(
    envelope: Envelope, cells: Mapping[bytes, bytes], prefix: bytes, found: int
) -> None:
    """Raise unless this further or member scope should have as many keys as were `found`."""
    key = layout.count_key(prefix)
    count = unpack(envelope, key, cells[key]) if key in cells else 0
    if count != found:
        raise envelope.damaged(key, f"counts {count!r} keys, and there are {found}")
