"""Every kind of document and record, and how each is copied, exported, erased, checked and counted.

Re-encryption treats them all alike.
"""

from collections.abc import Callable, Collection, Iterable
from typing import Annotated, Any, Literal, NamedTuple

from turnstate.backends.contract import Span
from turnstate.format import layout, records
from turnstate.format.codec import decode, split_version
from turnstate.format.item import Item, StepRecord, unpack_body
from turnstate.format.layout import CONVERSATION, SHARED, USER
from turnstate.format.memos import Memo
from turnstate.format.ranges import read_ranges
from turnstate.format.records import Commit, Entries, Undo


class DocumentKind(NamedTuple):
    word: str
    """Its `type` in an export, and its `kind` in a report of damage."""
    noun: str
    counted_as: str
    """The field that counts it in a report."""


DOCUMENTS = {
    CONVERSATION: DocumentKind("conversation", "conversation", "conversations"),
    USER: DocumentKind("user", "user", "users"),
    SHARED: DocumentKind("shared", "shared scope", "shared_scopes"),
    layout.INBOX: DocumentKind("inbox", "the inbox of conversation", "inboxes"),
    layout.OUTBOX: DocumentKind("outbox", "the outbox of conversation", "outboxes"),
}
_WITH_STATE = (CONVERSATION, USER, SHARED)


class Kind(NamedTuple):
    noun: str
    """Names one record in an error, with its `{name}` or `{number}`."""
    parse: Callable[[Any], Any]
    """Decodes all of its record, or with no `shape` its payload, and raises if that fails."""
    counted_as: Literal["history", "state", "version", "work", "index"]
    documents: Collection[bytes] = (CONVERSATION,)
    line: str | None = None
    """Its `type` in an export. These are named values, which copies and exports carry one by
    one. The other kinds are made anew from the versions and their messages."""
    is_labelled: bool = False
    """Its keys have a scope's name. Such a scope is counted, and read when it is asked for."""
    is_personal: bool = False
    """Its keys have a user's digest. It is in that user's export, and is erased with them."""
    of_commit: Callable[[Commit], Iterable[bytes]] = lambda commit: ()
    """The keys that go when a commit's user is erased."""
    shape: object = None
    """If its payload is a record and not an encoded value: see `shapes`."""


_ItemKey = Annotated[bytes, lambda key: layout.QUEUE <= key < layout.BY_ID]


class _TurnId(NamedTuple):
    version: int
    finished: bool


class _Page(NamedTuple):
    id: bytes
    entries: Entries


class _Undone(NamedTuple):
    version: int
    cells: Undo


class _Vectors(NamedTuple):
    embedder: str
    entries: list[tuple[int, int, bytes]]


class _Terms(NamedTuple):
    """The rest depends on the scheme."""

    scheme: Any
    stop: Any


def _whole(record: Any) -> Any:
    return record


def _value(payload: bytes) -> Any:
    return decode(split_version(payload)[1])


def _commit(record: list[Any]) -> Commit:
    commit = Commit.of(record)
    for raw in (commit.result, *(byline.meta for byline in commit.bylines)):
        if raw is not None:
            decode(raw)
    return commit


def _undo(record: list[Any]) -> tuple[int, list[Any]]:
    return record[0], [_value(raw) for raw in record[1].values() if raw]


def _item(record: list[Any]) -> Item:
    item = Item.of(record)
    _body(item.body or b"")
    return item


def _body(packed: bytes) -> list[Any]:
    return [decode(raw) for raw in unpack_body(packed) if raw is not None]


def _step(record: list[Any]) -> Any:
    return record[2] and _value(record[2])


def _work(noun: str, shape: object, parse: Callable[[Any], Any], line: str | None = None) -> Kind:
    return Kind(noun, parse, "work", layout.AGENDAS, line, shape=shape)


def _turn_id_keys(commit: Commit) -> Iterable[bytes]:
    return [layout.turn_id_key(commit.user, turn_id) for turn_id in commit.turn_ids()]


KINDS = {
    layout.STATE: Kind("The key {name!r}", _value, "state", _WITH_STATE, line="state"),
    layout.NOTES: Kind("A note on the history", _value, "history", line="note"),
    layout.GAPS: Kind("The list of removed messages", read_ranges, "history", line="gaps"),
    # An export has each item as one value, with its payload and steps: see `agenda.carrying`.
    layout.QUEUE: _work("A queued item", Item, _item, line="work"),
    layout.SCHEDULE: _work("A scheduled item", Item, _item),
    layout.SHELF: _work("A shelved item", Item, _item),
    layout.BY_ID: _work("The entry for an id", _ItemKey, _whole),
    layout.BY_KEY: _work("The entry for a key", _ItemKey, _whole),
    layout.BODY: _work("A payload", bytes, _body),
    layout.STEP: _work("The record of a step", StepRecord, _step),
    layout.COMMIT: Kind(
        "The record of version {number}",
        _commit,
        "version",
        shape=Annotated[Commit, records.adds_up],
    ),
    layout.TURN_ID: Kind(
        "The record of a turn id", _whole, "version", of_commit=_turn_id_keys, shape=_TurnId
    ),
    layout.JOURNAL: Kind("A page of the journal", _whole, "version", _WITH_STATE, shape=_Page),
    layout.MESSAGES: Kind(
        "The chunk that ends at message {number}",
        lambda chunk: list(map(decode, chunk)),
        "history",
        shape=Annotated[list[bytes], len],
    ),
    layout.SCOPE: Kind(
        "A key in a further scope", _value, "state", (CONVERSATION, USER), "state", is_labelled=True
    ),
    layout.MEMBER: Kind(
        "A key in a member scope", _value, "state", line="state", is_labelled=True, is_personal=True
    ),
    layout.UNDO: Kind("The record of an earlier version", _undo, "version", shape=_Undone),
    layout.MEMO: Kind("The note {name!r}", Memo.of, "state", (USER,), line="memory"),
    layout.MEMO_VECTORS: Kind(
        "The index of the note {name!r}", _whole, "index", (USER,), shape=_Vectors
    ),
    layout.TERMS: Kind(
        "The index of the words from message {number} on", _whole, "index", shape=_Terms
    ),
    layout.VECTORS: Kind(
        "The index of the vectors from message {number} on", _whole, "index", shape=_Vectors
    ),
}
_UNKNOWN = Kind("A record", _whole, "version", shape=Any)


def kind_of(key: bytes) -> Kind:
    return KINDS.get(key[:1], _UNKNOWN)


def spans(wanted: Callable[[Kind], object]) -> list[Span]:
    return [layout.kind_span(first) for first, kind in KINDS.items() if wanted(kind)]


def personal_prefixes(user: str) -> tuple[bytes, ...]:
    return tuple(first + layout.digest(user) for first, kind in KINDS.items() if kind.is_personal)


def key_prefix(key: bytes) -> bytes:
    """The part of a named value's key that says which scope it is in."""
    kind = kind_of(key)
    size = 1 + kind.is_personal * layout.DIGEST_BYTES
    return key[: size + 2 + int.from_bytes(key[size : size + 2]) if kind.is_labelled else size]


def split_key(key: bytes) -> tuple[bytes, str]:
    """The prefix and the name that `layout.state_key` was given."""
    prefix = key_prefix(key)
    return prefix, key[len(prefix) :].decode("utf-8", "surrogatepass")


def scope_name(prefix: bytes) -> str | None:
    kind = kind_of(prefix)
    start = 3 + kind.is_personal * layout.DIGEST_BYTES
    return prefix[start:].decode(errors="replace") if kind.is_labelled else None


def owner_digest(key: bytes) -> bytes:
    """Of the user whose a personal record is."""
    return key[1 : 1 + layout.DIGEST_BYTES] if kind_of(key).is_personal else b""


def is_count(key: bytes) -> bool:
    return key[-1] == 0xFE and kind_of(key).is_labelled


def describe(document: bytes, key: bytes | None = None) -> str:
    """A document or one of its cells in words, to start a sentence."""
    whole = "this namespace"
    if document != layout.KEY_CHECK:
        known = DOCUMENTS.get(document[:1])
        whole = f"{known.noun if known else 'document'} {layout.id_of(document)!r}"
    if key is None:
        return whole[0].upper() + whole[1:]
    if not key:
        return f"The header of {whole}"
    if is_count(key):
        return f"The scope {scope_name(key[:-1])!r} of {whole}"
    part = kind_of(key).noun.format(name=layout.id_of(key), number=layout.key_number(key))
    return f"{part} of {whole}"
