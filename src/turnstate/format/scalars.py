"""Scalars that MessagePack lacks, as extension types. The bytes are fixed for ever, big-endian.

4   int outside -2**63 to 2**64 - 1: two's complement, in bit_length() // 8 + 1 bytes
5   Decimal: its scientific string, in ASCII, with a capital E
6   UUID: 16 bytes
7   date: year (2 bytes), month, day
8   time: hour, minute, second, microsecond (4 bytes), fold, zone
9   datetime: its date, then its time
10  timedelta: days (4 bytes, signed), seconds (4), microseconds (4)

A zone is nothing if naive; `O` and the offset in microseconds (8 bytes, signed); `N`, the offset
and its name in UTF-8; or `Z` and a ZoneInfo's key.
"""

import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from decimal import Context, Decimal, InvalidOperation
from struct import Struct
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

_DATE = Struct(">HBB")
_CLOCK = Struct(">BBBIB")
_SPAN = Struct(">iII")
_OFFSET = Struct(">q")
_MICROSECOND = timedelta(microseconds=1)
_ZONE_KEY = re.compile(r"[\w+-]+(/[\w+-]+)*", re.ASCII)
# Our own context, so that the application's settings cannot change the bytes.
_DECIMALS = Context(capitals=1, traps=[InvalidOperation])


class MarkedDict(dict[str, Any]):
    """A dict that we handed out with a mark of its origin. It is stored as the dict that it is."""

    origin: object = None


class UnknownZone(ValueError):
    """A time zone that cannot be stored, or that this machine cannot find."""


def _zone_named(key: str | None) -> ZoneInfo:
    if key is not None and _ZONE_KEY.fullmatch(key):
        try:
            return ZoneInfo(key)
        except (KeyError, ValueError, OSError):
            pass
    raise UnknownZone("a ZoneInfo whose key is not in the time zone database")


def _write_zone(zone: tzinfo | None) -> bytes:
    if zone is None:
        return b""
    if type(zone) is ZoneInfo:
        return b"Z" + _zone_named(zone.key).key.encode()
    kind = type(zone)
    # Whatever pydantic has parsed carries its own class for a fixed offset.
    if kind is timezone or (kind.__name__, kind.__module__[:13]) == ("TzInfo", "pydantic_core"):
        offset = _OFFSET.pack((zone.utcoffset(None) or timedelta()) // _MICROSECOND)
        name = zone.__reduce__()[1][1:] if kind is timezone else ()
        if name:
            return b"N" + offset + name[0].encode("utf-8", "surrogatepass")
        return b"O" + offset
    raise UnknownZone(f"a time whose tzinfo is a {kind.__name__}, not a timezone or a ZoneInfo")


def _read_zone(data: bytes) -> tzinfo | None:
    match data[:1]:
        case b"":
            return None
        case b"Z":
            return _zone_named(data[1:].decode())
        case b"O":
            return timezone(_OFFSET.unpack(data[1:])[0] * _MICROSECOND)
        case b"N":
            name = data[9:].decode("utf-8", "surrogatepass")
            return timezone(_OFFSET.unpack(data[1:9])[0] * _MICROSECOND, name)
    raise ValueError("unknown kind of time zone")


def _write_date(day: date) -> bytes:
    return _DATE.pack(day.year, day.month, day.day)


def _read_date(data: bytes) -> date:
    return date(*_DATE.unpack(data))


def _write_time(at: time | datetime) -> bytes:
    clock = _CLOCK.pack(at.hour, at.minute, at.second, at.microsecond, at.fold)
    return clock + _write_zone(at.tzinfo)


def _read_time(data: bytes) -> time:
    hour, minute, second, microsecond, fold = _CLOCK.unpack_from(data)
    return time(hour, minute, second, microsecond, _read_zone(data[_CLOCK.size :]), fold=fold)


_TABLE: list[tuple[int, type, Callable[[Any], bytes], Callable[[bytes], Any]]] = [
    (
        4,
        int,
        lambda number: number.to_bytes(number.bit_length() // 8 + 1, "big", signed=True),
        lambda data: int.from_bytes(data, "big", signed=True),
    ),
    (
        5,
        Decimal,
        lambda number: _DECIMALS.to_sci_string(number).encode(),
        lambda data: Decimal(data.decode("ascii"), _DECIMALS),
    ),
    (6, UUID, lambda uuid: uuid.bytes, lambda data: UUID(bytes=data)),
    (7, date, _write_date, _read_date),
    (8, time, _write_time, _read_time),
    (
        9,
        datetime,
        lambda at: _write_date(at) + _write_time(at),
        lambda data: datetime.combine(_read_date(data[:4]), _read_time(data[4:])),
    ),
    (
        10,
        timedelta,
        lambda span: _SPAN.pack(span.days, span.seconds, span.microseconds),
        lambda data: timedelta(*_SPAN.unpack(data)),
    ),
]
WRITERS = {kind: (code, write) for code, kind, write, _ in _TABLE}
READERS = {code: read for code, _, _, read in _TABLE}
