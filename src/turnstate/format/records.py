"""The store's own records, as MessagePack arrays. A reader ignores fields that it does not know."""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, NamedTuple

import msgpack

from turnstate.backends.migrations import steps_after
from turnstate.format import layout
from turnstate.format.layout import Per
from turnstate.format.shapes import Id, Time, checked, checker, misshapen

RECEIPTS, RECEIPT_BYTES = 32, 4


def _has_its_name(change: Sequence[Any]) -> bool:
    return change[1] is not None or change[0] in ("conversation", "user")


Changed = list[Annotated[tuple[Per, Id | None, list[str]], _has_its_name]]
"""For each scope that a commit changed: whose it is, its name, and the keys."""

Meta = Mapping[str, Annotated[Sequence[bytes], lambda held: len(held) >= 2]]
"""For each key, its encoded value, and the digest of the user whose turn set it, if any."""
NO_META: Meta = {}

Entries = Mapping[
    Annotated[bytes, lambda key: layout.is_state_key(key.removesuffix(b"\xff"))], bytes
]
"""Of the `journal`."""

Undo = dict[Annotated[bytes, layout.is_state_key], bytes | None]
"""What the cells that one commit changed held before it."""

# Each step gives a head's fields in the next format. A document is migrated as it is read, and
# stored so by its next write: under its lease or stamp, and whole or not at all.
_MIGRATIONS: list[Callable[[list[Any]], list[Any]]] = [
    lambda fields: fields,
    lambda fields: [*fields, 2, 0, b"", {}],  # an empty journal
]
FORMAT = len(_MIGRATIONS)
_FORMAT_FIELD = 7
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def new_stamp() -> bytes:
    """Each write has one, but for `reencrypt` and an index's, which change no meaning.

    `annotate` writes without the lease, and keeps the first 4 bytes so that a holder may go on.
    """
    return os.urandom(8)


def moment(microseconds: int) -> datetime:
    return _EPOCH + timedelta(microseconds=microseconds)


def microseconds(time: datetime) -> int:
    return (time - _EPOCH) // timedelta(microseconds=1)


class Head(NamedTuple):
    """A document's header."""

    version: int = 0
    end: int = 0
    """How many messages were ever appended."""
    epoch: bytes = b""
    """Random. It changes whenever messages that were stored are no longer as they were."""
    floor: int = 0
    """No version below this one can be read."""
    eager: int = 0
    """How many cells are in `EAGER_SPAN`, so that a lost one is noticed."""
    tagged: bytes = b""
    """The digest of a user whom the document is known to be tagged with."""
    receipts: bytes = b""
    """The first bytes of its last stamps, which tell what commits it comes from."""
    format: int = FORMAT
    page: int = 0
    """The number of the journal's open page, which is `recent`."""
    page_id: bytes = b""
    recent: Entries = {}  # noqa: RUF012 (never changed)
    wiped: Annotated[Sequence[int], lambda pair: len(pair) in (0, 2)] = ()
    """A version and its `end`, if all the hidden messages up to there have been forgotten."""
    created: Time = 0
    """When a conversation began. Zero leaves that to its first commit."""
    meta: Meta = NO_META
    lasts: int = 0
    """In an agenda, the latest time at which one of its shelved items expires."""

    @property
    def oldest(self) -> int:
        return max(self.floor, self.version - layout.KEPT_VERSIONS)

    def comes_from(self, stamp: bytes, version: int) -> bool:
        """Whether the commit of that version is known to have had this stamp."""
        stop = len(self.receipts) - (self.version - version) * RECEIPT_BYTES
        return stop > 0 and self.receipts[stop - RECEIPT_BYTES : stop] == stamp[:RECEIPT_BYTES]

    @classmethod
    def of(cls, fields: list[Any], what: Callable[[], str]) -> "Head":
        """Raises `TypeError` if it is none."""
        if type(fields) is not list:
            raise TypeError
        found = fields[_FORMAT_FIELD] if len(fields) > _FORMAT_FIELD else 1
        for step in steps_after(what(), found, _MIGRATIONS) if found != FORMAT else ():
            fields = step(fields)
        if not checker(Head)(fields) or len(fields) <= _FORMAT_FIELD:
            raise TypeError
        return cls(*fields[: len(cls._fields)])


class Byline(NamedTuple):
    """What is known of one message beyond its commit. Fields may be added at its end."""

    offset: int
    """Its place among the commit's messages."""
    first: int
    stop: int
    """The numbers of the earlier messages that it comes from."""
    is_summary: bool
    """A summary goes with its commit's user and with any of theirs; a repeat is just theirs."""
    time: Time | None = None
    """When it was said, if not at its commit."""
    meta: bytes | None = None

    @property
    def has_source(self) -> bool:
        return self.first < self.stop


class Commit(NamedTuple):
    """The record of one version of a conversation."""

    stamp: bytes
    time: Time
    user: Id | None
    turn_id: Id | None
    finished: bool
    result: bytes | None
    start: int
    end: int
    changed: Changed
    removed: int = 0
    """How many messages it took out of the history."""
    size: int = 0
    """The bytes of the values, messages and result that it wrote to the conversation."""
    rewound_to: int | None = None
    authored: Sequence[Id] = ()
    """The scopes that it changed as ones whose keys go with their authors."""
    bylines: Sequence[Byline] = ()
    """In order. Most messages have none."""
    merged: Sequence[Id] = ()
    """The ids of the further messages that its turn was for."""

    def turn_ids(self) -> list[str]:
        return [] if self.turn_id is None else [self.turn_id, *self.merged]

    @classmethod
    def of(cls, fields: list[Any]) -> "Commit":
        commit = cls(*fields[: len(cls._fields)])
        if commit.bylines:
            known = [Byline._make(each[: len(Byline._fields)]) for each in commit.bylines]
            return commit._replace(bylines=known)
        return commit


def adds_up(fields: list[Any]) -> bool:
    """Whether a commit's numbers fit one another."""
    start, end = fields[6:8]
    bylines = fields[13] if len(fields) > 13 else ()
    for offset, first, stop, *_ in bylines:
        if not (offset < end - start and first <= stop <= start):
            return False
    return bool(start <= end)


class _Packer(threading.local):
    """Making a packer costs more than packing a record."""

    def __init__(self) -> None:
        self.pack = msgpack.Packer(unicode_errors="surrogatepass").pack


_packer = _Packer()
_KEEP_PACKER_UP_TO = 256 * 1024  # its buffer never shrinks


def pack(record: object) -> bytes:
    packed: bytes = _packer.pack(record)
    if len(packed) > _KEEP_PACKER_UP_TO:
        _Packer.__init__(_packer)
    return packed


def unpack(payload: bytes) -> Any:
    return msgpack.unpackb(payload, unicode_errors="surrogatepass")


def unpacked(packed: bytes, shape: object, what: str) -> Any:
    """A record within another."""
    try:
        return checked(unpack(packed), shape, what)
    except ValueError:
        raise misshapen(what) from None
