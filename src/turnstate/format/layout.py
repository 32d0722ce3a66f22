"""The stored format above the backend: names, cell keys and records. See docs/format.md."""

import struct
from hashlib import blake2b
from typing import Literal, NamedTuple

from turnstate.backends.contract import Document, Span

# The first byte of a document's name.
CONVERSATION, USER, SHARED = b"c", b"u", b"s"

# The whole name of the document that marks a namespace as encrypted.
KEY_CHECK = b"k"

# The `expires`, long past, of a conversation that a copy or a restore has yet to finish.
STAGED = 1

# The first byte of a cell's key. The first three are loaded with the document.
STATE, NOTES, GAPS = b"A", b"B", b"C"
COMMIT, TURN_ID, MESSAGES, SCOPE, MEMBER, UNDO = b"c", b"i", b"m", b"s", b"t", b"u"
EAGER = (STATE, NOTES, GAPS)
EAGER_SPAN = Span(b"A", b"D")
FURTHER = (SCOPE, MEMBER)

# The two cells under GAPS. What a version removed can come back; what was erased cannot.
REMOVED, ERASED = "removed", "erased"

KEPT_VERSIONS = 100
CHUNK_MESSAGES = 32
CHUNK_BYTES = 64 * 1024
MAX_CELL_BYTES = 64 * 1024 * 1024

Per = Literal["conversation", "user", "member", "namespace"]

Changed = list[tuple[Per, str | None, list[str]]]
"""For each scope that a commit changed: whose it is, its name, and the keys."""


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
    """The stamps of the last commits, for when no conversation is there to tell of them."""

    @property
    def oldest(self) -> int:
        return max(self.floor, self.version - KEPT_VERSIONS)


class Commit(NamedTuple):
    """The record of one version of a conversation."""

    stamp: bytes
    time: int
    user: str | None
    turn_id: str | None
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


class Address(NamedTuple):
    """Where a scope's keys are. The main scope of a conversation or user has no name."""

    per: Per
    name: str | None
    document: bytes
    prefix: bytes


def address(per: Per, name: str | None, conversation: str | None, user: str | None) -> Address:
    if per not in ("conversation", "user", "member", "namespace"):
        raise ValueError("per must be 'conversation', 'user', 'member' or 'namespace'.")
    if user is None and per in ("user", "member"):
        raise ValueError(f"A scope per {per} needs a user: pass user=.")
    if conversation is None and per in ("conversation", "member"):
        raise ValueError(f"A scope per {per} needs a conversation.")
    if name is None and per in ("member", "namespace"):
        raise ValueError(f"A scope per {per} needs a name.")
    label = (name or "").encode()
    if per == "namespace":
        return Address(per, name, SHARED + label, STATE)
    owner = user_name(user or "") if per == "user" else conversation_name(conversation or "")
    if name is None:
        return Address(per, name, owner, STATE)
    kind = MEMBER + digest(user or "") if per == "member" else SCOPE
    return Address(per, name, owner, kind + len(label).to_bytes(2) + label)


def main_scopes(conversation: str, user: str | None) -> list[Address]:
    scopes = [Address("conversation", None, CONVERSATION + conversation.encode(), STATE)]
    if user is not None:
        scopes.append(Address("user", None, USER + user.encode(), STATE))
    return scopes


def conversation_name(conversation: str) -> bytes:
    return CONVERSATION + conversation.encode()


def user_name(user: str) -> bytes:
    return USER + user.encode()


def digest(text: str) -> bytes:
    return blake2b(text.encode(), digest_size=16).digest()


def state_key(prefix: bytes, name: str) -> bytes:
    return prefix + name.encode("utf-8", "surrogatepass")


def split_state_key(key: bytes) -> tuple[bytes, str]:
    """The prefix and the name that `state_key` was given."""
    prefix = key_prefix(key)
    return prefix, key[len(prefix) :].decode("utf-8", "surrogatepass")


def key_prefix(key: bytes) -> bytes:
    size = {SCOPE: 1, MEMBER: 17}.get(key[:1])
    return key[: 1 if size is None else size + 2 + int.from_bytes(key[size : size + 2])]


def count_key(prefix: bytes) -> bytes:
    """A further or member scope's last cell counts its keys, so that a lost one is noticed."""
    return prefix + b"\xfe"  # no UTF-8 has this byte


def is_count(key: bytes) -> bool:
    return key[-1] == 0xFE and key[:1] in FURTHER


def scope_name(prefix: bytes) -> str | None:
    start = {SCOPE: 3, MEMBER: 19}.get(prefix[:1])
    return None if start is None else prefix[start:].decode()


def is_staged(document: Document) -> bool:
    return document.expires == STAGED and not document.head


def scope_span(prefix: bytes) -> Span:
    return Span(prefix, prefix + b"\xff")  # no UTF-8 has this byte


def kind_span(kind: bytes) -> Span:
    return Span(kind, bytes([kind[0] + 1]))


_NUMBERED = struct.Struct(">cQ")


def commit_key(version: int) -> bytes:
    return _NUMBERED.pack(COMMIT, version)


def chunk_key(end: int) -> bytes:
    """A chunk of messages is named for the number just past its last one."""
    return _NUMBERED.pack(MESSAGES, end)


def chunk_span(start: int, stop: int) -> Span:
    """Covers every chunk that has one of the messages from `start` up to `stop`."""
    return Span(chunk_key(start + 1), chunk_key(stop + CHUNK_MESSAGES))


def key_number(key: bytes) -> int:
    return int.from_bytes(key[1:])


def undo_key(version: int) -> bytes:
    return b"%b%c" % (UNDO, version % KEPT_VERSIONS)


def turn_id_key(user: str | None, turn_id: str) -> bytes:
    return TURN_ID + digest(f"{len(user or '')}:{user or ''}{turn_id}")


def describe(document: bytes, key: bytes | None = None) -> str:
    """A document or one of its cells in words, to start a sentence."""
    kinds = {CONVERSATION: "conversation", USER: "user", SHARED: "shared scope"}
    whole = f"{kinds.get(document[:1], 'document')} {document[1:].decode(errors='replace')!r}"
    if document == KEY_CHECK:
        whole = "this namespace"
    if key is None:
        return whole[0].upper() + whole[1:]
    part = {
        b"": "The header",
        STATE: f"The key {key[1:].decode(errors='replace')!r}",
        NOTES: "A note on the history",
        GAPS: "The list of removed messages",
        COMMIT: f"The record of version {key_number(key[:9])}",
        TURN_ID: "The record of a turn id",
        MESSAGES: f"The chunk that ends at message {key_number(key[:9])}",
        SCOPE: "A key in a further scope",
        MEMBER: "A key in a member scope",
        UNDO: "The record of an earlier version",
    }.get(key[:1], "A record")
    if key and is_count(key):
        part = f"The scope {key[:-1][3 if key[:1] == SCOPE else 19 :].decode(errors='replace')!r}"
    return f"{part} of {whole}"
