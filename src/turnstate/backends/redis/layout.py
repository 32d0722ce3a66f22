"""How namespaces, headers and writes are spelled for the scripts.

`turnstate:format` holds the format's number, which the first connection that may write raises.
`turnstate:rewrite` says whether a rewrite of the append-only file is owed. The other keys start
with their shard, and <space> is the namespace with its length, as in `7:default:`.

    cells:<space><document>     hash: the document's header and cells
    order:<space><document>     sorted set: its cells' keys
    tags:<space><document>      set: its tags
    names:<space><tag>          sorted set: documents by name; without a tag, all of them
    recent:<space><tag>         sorted set: the same, by last commit
    leases                      hash: who holds each document, and who waits for it
    expiring                    sorted set: documents by expiry
"""

import struct
import zlib
from collections.abc import Mapping
from functools import lru_cache
from itertools import chain
from typing import Any

from turnstate.backends.contract import Document, Load, Write

FORMAT_KEY = b"turnstate:format"
REWRITE_KEY = b"turnstate:rewrite"

SHARDS = [b"turnstate:{%02x}:" % number for number in range(256)]
"""A shard is one hash slot. Their number is fixed so that a sweep needs no list of namespaces."""

_HEADER = struct.Struct(">QqI")  # updated, expires, the stamp's length; then the stamp and the head
_NEVER = 2**63 - 1


@lru_cache(maxsize=1024)
def locate(namespace: bytes) -> tuple[bytes, bytes]:
    """The namespace's shard, and its *space*: a prefix that no other namespace's can start with."""
    return SHARDS[zlib.crc32(namespace) % len(SHARDS)], b"%d:%b:" % (len(namespace), namespace)


def pack_write(write: Write) -> tuple[object, ...]:
    name, expect, stamp, head, updated, expires, put, remove, tag, untag = write
    if not stamp:
        return name, expect, ()
    header = _HEADER.pack(updated, _NEVER if expires is None else expires, len(stamp))
    cells = (b"", header + stamp + head, *chain.from_iterable(put.items()))
    if tag or untag:
        tag, untag = list(set(tag).difference(untag)), list(set(untag))
    return name, expect, cells, remove, tag, untag


def unpack_document(name: bytes, header: bytes, cells: Mapping[bytes, bytes]) -> Document:
    updated, expires, stamp_size = _HEADER.unpack_from(header)
    head_start = _HEADER.size + stamp_size
    stamp, head = header[_HEADER.size : head_start], header[head_start:]
    return Document(name, stamp, head, updated, None if expires == _NEVER else expires, cells)


def unpack_answer(load: Load, answer: list[Any] | None) -> Document | None:
    if answer is None:
        return None
    rest = iter(answer)
    header = next(rest)
    cells = {key: value for key, value in zip(load.keys, rest, strict=False) if value is not None}
    cells.update(zip(rest, rest, strict=True))
    return unpack_document(load.name, header, cells)


def recent_bound(before: tuple[int, bytes] | None) -> bytes:
    return b"+" if before is None else b"(" + max(before[0], 0).to_bytes(8) + before[1]
