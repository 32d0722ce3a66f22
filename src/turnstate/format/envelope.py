"""Wraps each stored value: a flag byte, a checksum bound to its place, then the payload."""

import struct
import threading
from collections.abc import Mapping
from functools import cache, partial
from typing import Any, Protocol
from zlib import crc32

import zstandard

from turnstate.errors import CorruptRecord, EncryptionKeyError
from turnstate.format import layout, records
from turnstate.format.kinds import describe, kind_of
from turnstate.format.records import Commit, Head, Undo
from turnstate.format.shapes import Test, checker

COMPRESSED, ENCRYPTED = 1, 2
_WORTH_COMPRESSING = 200
_MOST_EXPANDED = 4 * layout.MAX_CELL_BYTES  # a frame may declare any size, which is allocated
_PREFIX = struct.Struct(">BI")


class UnknownKey(Exception):
    """A cipher has not got the key that this was encrypted with."""


class Forged(Exception):
    """This is not what was encrypted for this place."""


class Cipher(Protocol):
    """Authenticated encryption. `place` is authenticated, not stored."""

    encrypts: bool
    """False while a store is on its way into or out of encryption, and writes plain records."""
    accepts_plain: bool

    def is_newest(self, data: bytes) -> bool:
        """Whether `encrypt` would use the same key today."""

    def encrypt(self, data: bytes, place: bytes) -> bytes: ...

    def decrypt(self, data: bytes, place: bytes) -> bytes: ...


class _Zstd(threading.local):
    """Python's own module needs a new decompressor for each frame, which doubles a chunk's cost."""

    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(level=1).compress  # on chats, 2% over the default
        self.decompress = zstandard.ZstdDecompressor().decompress


_zstd = _Zstd()


@cache
def _checker_of(kind: bytes) -> Test:
    return checker(kind_of(kind).shape or Any)


class Envelope:
    """Wraps and reads the cells of one document. Its head has the empty key."""

    __slots__ = ("_cipher", "_place", "_seed", "document")

    def __init__(self, cipher: Cipher | None, namespace: bytes, document: bytes) -> None:
        self._cipher, self.document = cipher, document
        self._place = b"%d:%b%d:%b" % (len(namespace), namespace, len(document), document)
        self._seed = crc32(self._place)

    def wrap(self, key: bytes, payload: bytes) -> bytes:
        flags = 0
        # A head is mostly random bytes.
        if key and _WORTH_COMPRESSING <= len(payload) <= _MOST_EXPANDED:
            packed = _zstd.compress(payload)
            if len(packed) < len(payload):
                flags, payload = COMPRESSED, packed
            del packed
        if (cipher := self._cipher) is not None and cipher.encrypts:
            flags |= ENCRYPTED
            payload = cipher.encrypt(payload, b"%c%b%b" % (flags, self._place, key))
        return _PREFIX.pack(flags, crc32(payload, crc32(key, self._seed ^ flags))) + payload

    def unwrap(self, key: bytes, stored: bytes) -> bytes:
        payload = stored[5:]
        flags, checksum = _PREFIX.unpack_from(stored) if len(stored) >= 5 else (0, None)
        if checksum != crc32(payload, crc32(key, self._seed ^ flags)):
            raise self.damaged(key, "fails its checksum")
        if flags & ENCRYPTED:
            payload = self._decrypt(flags, key, payload)
        elif (cipher := self._cipher) is not None and not cipher.accepts_plain:
            raise EncryptionKeyError(
                f"{describe(self.document, key)} is not encrypted, and the store has a key. If "
                "it dates from before the key, open with key=[key, None] and call reencrypt()."
            )
        if not flags & COMPRESSED:
            return payload
        try:
            if 0 < zstandard.frame_content_size(payload) <= _MOST_EXPANDED:
                return _zstd.decompress(payload)
        except zstandard.ZstdError:
            pass
        raise self.damaged(key, "cannot be decompressed")

    def _decrypt(self, flags: int, key: bytes, payload: bytes) -> bytes:
        if (cipher := self._cipher) is None:
            raise EncryptionKeyError(
                f"{describe(self.document)} is encrypted. Open the store with its key."
            )
        try:
            return cipher.decrypt(payload, b"%c%b%b" % (flags, self._place, key))
        except UnknownKey:
            raise EncryptionKeyError(
                f"{describe(self.document)} is encrypted with another key. Open the store with "
                "that key, or during a rotation with both: key=[new, old]."
            ) from None
        except Forged:
            raise self.damaged(key, "fails authentication") from None

    def is_current(self, stored: bytes) -> bool:
        """Whether `wrap` would use the same key for it today, or likewise none."""
        cipher, is_encrypted = self._cipher, bool(stored and stored[0] & ENCRYPTED)
        if cipher is None or not cipher.encrypts:
            return not is_encrypted
        return is_encrypted and cipher.is_newest(stored[5:])

    def pack(self, key: bytes, record: object) -> bytes:
        return self.wrap(key, records.pack(record))

    def unpack(self, key: bytes, stored: bytes | None) -> Any:
        if stored is None:
            raise self.damaged(key, "is missing")
        try:
            record = records.unpack(self.unwrap(key, stored))
        except ValueError:
            raise self.damaged(key, "cannot be decoded") from None
        if not _checker_of(key[:1])(record):
            raise self.damaged(key, "is not such a record")
        return record

    def head(self, stored: bytes) -> Head:
        try:
            return Head.of(self.unpack(b"", stored), partial(describe, self.document))
        except TypeError:
            raise self.damaged(b"", "is not such a record") from None

    def commit(self, cells: Mapping[bytes, bytes], version: int) -> Commit:
        key = layout.commit_key(version)
        return Commit.of(self.unpack(key, cells.get(key)))

    def undo(self, cells: Mapping[bytes, bytes], version: int) -> Undo:
        key = layout.undo_key(version)
        found, undone, *_ = self.unpack(key, cells.get(key))
        if found != version:
            raise self.damaged(key, "belongs to another version")
        return dict(undone)

    def require_count(self, cells: Mapping[bytes, bytes], prefix: bytes, found: int) -> None:
        """Raise unless this further or member scope should have as many keys as were `found`."""
        key = layout.count_key(prefix)
        count = self.unpack(key, cells[key]) if key in cells else 0
        if type(count) is not int:
            raise self.damaged(key, "is not such a record")
        if count != found:
            raise self.damaged(key, f"counts {count} keys, and there are {found}")

    def end_of(self, commit: Commit, version: int, head: Head, start: int) -> int:
        """Raises unless it goes on from `start` and fits the head. Ask before counting to it."""
        least = head.end if version == head.version else start
        if commit.start != start or not least <= commit.end <= head.end:
            raise self.damaged(layout.commit_key(version), "does not fit the other versions")
        return commit.end

    def damaged(self, key: bytes, how: str) -> CorruptRecord:
        error = CorruptRecord(
            f"{describe(self.document, key)} {how}. Nothing was changed. Run `turnstate check`, "
            "then restore a backup or delete what is damaged."
        )
        error.how = how
        return error
