"""Values to bytes and back, with their types. The format is fixed for ever.

A value is MessagePack in its shortest form, with 64-bit floats. Strings are UTF-8, where a lone
surrogate takes the three bytes that its code point would. A tuple, set or frozenset is an array
that starts with a marker: extension 1, 2 or 3, with the byte 0 as its data. A set's members are in
the order of their bytes. A typed key past version 1 puts `c1` and that number, in 4 bytes, first.
"""

from collections.abc import Sequence
from functools import partial
from struct import error as StructError
from typing import Any

import ormsgpack
from msgpack import ExtType, Packer, Timestamp, unpackb

from turnstate.errors import CorruptRecord
from turnstate.format.limits import MAX_BYTES, check, is_small_json, too_large
from turnstate.format.scalars import READERS, WRITERS, MarkedDict, UnknownZone

# These are arrays that start with a marker. An extension that held the items would need an
# unpacker for each level, and 200 of those overflow the C stack.
_MARKED: dict[int, type] = {1: tuple, 2: set, 3: frozenset}
_MARKERS = {kind: ExtType(code, b"\0") for code, kind in _MARKED.items()}
_NOT_VALUES = frozenset({type, Timestamp})
_DAMAGE = (ValueError, TypeError, KeyError, ArithmeticError, RecursionError, StructError)

# MessagePack never uses this byte, so no plain value starts with it.
VERSIONED = b"\xc1"
MAX_VERSION = 2**32 - 1

# Making a packer costs as much as packing a message. Each is used by one call at a time.
_idle_packers: list[Packer] = []
_KEEP_PACKER_UP_TO = 256 * 1024


def encode(value: Any, path: str = "value") -> bytes:
    """The same bytes in any process, or `UnsupportedValue` with a path that starts at `path`."""
    if not is_small_json(value) and (sets := check(value, path)):
        arrays: dict[int, list[Any]] = {}
        pack = _new_packer(lambda item: arrays.get(id(item)) or _extend(item)).pack
        for members in sets:
            arrays[id(members)] = [_MARKERS[type(members)], *sorted(members, key=pack)]
        raw = pack(value)
    else:
        raw = encode_unchecked(value)
    if len(raw) > MAX_BYTES:
        raise too_large(path)
    return raw


def encode_unchecked(value: Any) -> bytes:
    """`encode` for a value that is known to be storable, and to hold no set."""
    try:
        packer = _idle_packers.pop()
    except IndexError:
        packer = _new_packer(_extend)
    raw: bytes = packer.pack(value)
    if len(raw) <= _KEEP_PACKER_UP_TO:
        _idle_packers.append(packer)
    return raw


def decode(raw: bytes) -> Any:
    """The value that `encode` was given, or `CorruptRecord`."""
    try:
        # With no extension in it, a value needs no call back into Python.
        return unpackb(
            raw,
            unicode_errors="surrogatepass",
            strict_map_key=False,
            max_ext_len=0,
            ext_hook=_read_extension,
        )
    except _DAMAGE:
        pass
    try:
        return _values_only([_unpack_extended(raw)])[0]
    except UnknownZone:
        problem = "names a time zone that this machine lacks. Install or update tzdata"
    except _DAMAGE:
        problem = "is damaged. Restore it from a backup, or delete it"
    # Raised out here because the unpacker's errors carry the stored bytes.
    raise CorruptRecord(f"A stored value {problem}. It was left as it is.")


def decode_many(raws: Sequence[bytes]) -> list[Any]:
    """`decode` for each. Messages are mostly plain JSON, which ormsgpack reads twice as fast."""
    try:
        return list(map(ormsgpack.unpackb, raws))
    except ormsgpack.MsgpackDecodeError:
        return list(map(decode, raws))


def version_prefix(version: int) -> bytes:
    """What comes before the encoded data of a typed key."""
    return b"" if version == 1 else VERSIONED + version.to_bytes(4, "big")


def split_version(stored: bytes) -> tuple[int, bytes]:
    """The version of what a key holds, and its encoded data."""
    if stored[:1] != VERSIONED:
        return 1, stored
    version = int.from_bytes(stored[1:5], "big")
    if version < 2 or len(stored) < 6:
        raise CorruptRecord("A stored value's version is damaged. It was left as it is.")
    return version, stored[5:]


def _new_packer(default: Any) -> Packer:
    return Packer(default=default, strict_types=True, unicode_errors="surrogatepass")


def _extend(value: Any) -> Any:
    if type(value) is tuple:
        return [_MARKERS[tuple], *value]
    if type(value) is MarkedDict:
        return dict(value)
    code, write = WRITERS[type(value)]
    return ExtType(code, write(value))


def _read_extension(code: int, data: bytes) -> Any:
    if not data:
        raise ValueError("empty extension")
    if code in _MARKED and data == b"\0":
        return _MARKED[code]
    return READERS[code](data)


def _values_only(items: Any) -> Any:
    if not _NOT_VALUES.isdisjoint(map(type, items)):
        raise ValueError("a marker out of place, or an extension that is not ours")
    return items


def _read_array(items: list[Any]) -> Any:
    if items and type(items[0]) is type:
        return items[0](_values_only(items[1:]))
    return _values_only(items)


def _read_map(entries: dict[Any, Any]) -> Any:
    _values_only(entries.values())
    return _values_only(entries)


_unpack_extended = partial(
    unpackb,
    unicode_errors="surrogatepass",
    strict_map_key=False,
    ext_hook=_read_extension,
    list_hook=_read_array,
    object_hook=_read_map,
)
