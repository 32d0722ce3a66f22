"""Every kind of document and record, and how each is copied, exported, erased, checked and counted.

Re-encryption treats them all alike.
"""

from collections.abc import Callable, Collection, Iterable
from typing import Any, Literal, NamedTuple

from turnstate.backends.contract import Span
from turnstate.format import layout, records
from turnstate.format.codec import decode, decode_many, split_version
from turnstate.format.item import Item
from turnstate.format.layout import CONVERSATION, SHARED, USER
from turnstate.format.memos import Memo
from turnstate.format.ranges import read_ranges
from turnstate.format.records import Commit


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
    parse: Callable[[bytes], Any]
    """Decodes all of a payload, and raises if it is no such record."""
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


def _value(payload: bytes) -> Any:
    return decode(split_version(payload)[1])


def _commit(payload: bytes) -> Commit:
    commit = Commit.of(records.unpack(payload))
    if commit.result is not None:
        decode(commit.result)
    decode_many([byline.meta for byline in commit.bylines if byline.meta])
    return commit


def _pair(payload: bytes) -> tuple[Any, Any]:
    first, second, *_ = records.unpack(payload)
    return first, second


def _undo(payload: bytes) -> tuple[int, list[Any]]:
    version, undone = _pair(payload)
    return version, [_value(raw) for raw in undone.values() if raw]


def _item(payload: bytes) -> Item:
    item = Item.of(records.unpack(payload))
    _body(item.body)
    return item


def _body(packed: bytes | None) -> list[Any]:
    return [decode(raw) for raw in records.unpack(packed)[:2] if raw is not None] if packed else []


def _step(payload: bytes) -> Any:
    _, _, result, *_ = records.unpack(payload)
    return result and _value(result)


def _work(noun: str, parse: Callable[[bytes], Any], line: str | None = None) -> Kind:
    return Kind(noun, parse, "work", layout.AGENDAS, line)


def _turn_id_keys(commit: Commit) -> Iterable[bytes]:
    return [layout.turn_id_key(commit.user, turn_id) for turn_id in commit.turn_ids()]


KINDS = {
    layout.STATE: Kind("The key {name!r}", _value, "state", _WITH_STATE, line="state"),
    layout.NOTES: Kind("A note on the history", _value, "history", line="note"),
    layout.GAPS: Kind("The list of removed messages", read_ranges, "history", line="gaps"),
    # An export has each item as one value, with its payload and steps: see `agenda.carrying`.
    layout.QUEUE: _work("A queued item", _item, line="work"),
    layout.SCHEDULE: _work("A scheduled item", _item),
    layout.SHELF: _work("A shelved item", _item),
    layout.BY_ID: _work("The entry for an id", lambda payload: b"" + records.unpack(payload)),
    layout.BY_KEY: _work("The entry for a key", lambda payload: b"" + records.unpack(payload)),
    layout.BODY: _work("A payload", lambda payload: _body(records.unpack(payload))),
    layout.STEP: _work("The record of a step", _step),
    layout.COMMIT: Kind("The record of version {number}", _commit, "version"),
    layout.TURN_ID: Kind("The record of a turn id", _pair, "version", of_commit=_turn_id_keys),
    layout.JOURNAL: Kind("A page of the journal", _pair, "version", _WITH_STATE),
    layout.MESSAGES: Kind(
        "The chunk that ends at message {number}",
        lambda payload: list(map(decode, records.unpack(payload))),
        "history",
    ),
    layout.SCOPE: Kind(
        "A key in a further scope", _value, "state", (CONVERSATION, USER), "state", is_labelled=True
    ),
    layout.MEMBER: Kind(
        "A key in a member scope", _value, "state", line="state", is_labelled=True, is_personal=True
    ),
    layout.UNDO: Kind("The record of an earlier version", _undo, "version"),
    layout.MEMO: Kind("The note {name!r}", Memo.of, "state", (USER,), line="memory"),
    layout.MEMO_VECTORS: Kind("The index of the note {name!r}", _pair, "index", (USER,)),
    layout.TERMS: Kind("The index of the words from message {number} on", _pair, "index"),
    layout.VECTORS: Kind("The index of the vectors from message {number} on", _pair, "index"),
}
_UNKNOWN = Kind("A record", records.unpack, "version")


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
