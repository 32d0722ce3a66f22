"""The names of documents, and the keys of their cells. docs/format.md has the overview.

Numbers in keys are 8 bytes, big-endian. A digest is BLAKE2b of 16 bytes. A label is a scope's name
after its length in 2 bytes. Capitalised payloads are the arrays of `records` and `item`.

    A key                   a main scope's encoded value
    B name                  a note on the history: its summary, where windows start, or under
                            "derived/" a count of messages and what an adapter made of them
    Cremoved, Cerased       ranges of message numbers that are not in the history
    s label key             a further scope's value; for the key FE, how many keys it has, if any
    t digest(user) label key    the same for a member scope
    m end                   up to 32 encoded messages of one commit, or about 64 KiB
    c version               Commit
    u version%100 (1 byte)  [version, {cell key: what it held before, or nil}]
    i digest(user, id)      [version, finished]
    j page                  [page id, entries]: a full page of the journal
    n key                   the value {text, time, conversation, meta, expires}, less any None
    x first                 the index of 256 messages: [scheme, stop, authors, passages, postings,
                            metas]. One of another scheme is made anew
    y first, o key          their vectors, or a note's: [embedder, [[message number or 0, passage,
                            a signed byte a dimension]]]

`x`, `y` and `o` are made by whoever searches, and are neither copied nor exported. `Cremoved` is
versioned like state; at 16 ranges it moves to "Cremoved " + version, so that a pop rewrites little.
`Cerased` applies to every version, and is there, even with no range, once any user was erased.

An agenda is tagged with each user whom its items name. It is written without a lease, by its stamp,
and deleted when it is empty. `end` in its head counts the accepted items.

    D number                a queued Item, with a payload of up to 1 KiB
    E due number            a timer, or a question with a timeout
    F expires number        a shelved item: parked work, a question without a timeout, an
                            unfinished turn, or the id of a withdrawn message
    G identity              the key of that item's cell
    H digest(key) digest(user)  the same, for the timer or question that has that key
    I identity              a longer payload, as a Body
    J identity n (4 bytes)  StepRecord
"""

import struct
from hashlib import blake2b
from typing import Literal, NamedTuple

from turnstate.backends.contract import Document, Span

# The first byte of a document's name.
CONVERSATION, USER, SHARED = b"c", b"u", b"s"

# A conversation's two agendas of pending work.
INBOX, OUTBOX = AGENDAS = b"w", b"o"

# The whole name of the document that marks a namespace as encrypted.
KEY_CHECK = b"k"

# The `expires`, long past, of a conversation that a copy or a restore has yet to finish. Its
# head is empty, readers take it for absent, and it is swept if its writer dies.
STAGED = 1

# An `updated` from here up is no time: it says when a conversation's pending work is due.
DUE_FLOOR = 2**52

# The first byte of a cell's key. The first three are loaded with the document.
STATE, NOTES, GAPS = b"A", b"B", b"C"
COMMIT, TURN_ID, JOURNAL, MESSAGES = b"c", b"i", b"j", b"m"
SCOPE, MEMBER, UNDO = b"s", b"t", b"u"
MEMO, MEMO_VECTORS, TERMS, VECTORS = b"n", b"o", b"x", b"y"
EAGER = (STATE, NOTES, GAPS)
EAGER_SPAN = Span(b"A", b"D")

# In an agenda: its items, by what they wait for; two indexes; long payloads; and steps.
QUEUE, SCHEDULE, SHELF, BY_ID, BY_KEY, BODY, STEP = b"D", b"E", b"F", b"G", b"H", b"I", b"J"

# Under GAPS. What a version removed can come back; what was erased cannot.
REMOVED, ERASED = "removed", "erased"
REMOVED_KEY, ERASED_KEY = GAPS + REMOVED.encode(), GAPS + ERASED.encode()

KEPT_VERSIONS = 100
CHUNK_MESSAGES = 32
MAX_CELL_BYTES = 64 * 1024 * 1024
DIGEST_BYTES = 16

Per = Literal["conversation", "user", "member", "namespace"]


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
    if per == "namespace":
        return Address(per, name, SHARED + (name or "").encode(), STATE)
    owner = user_name(user or "") if per == "user" else conversation_name(conversation or "")
    if name is None:
        return Address(per, name, owner, STATE)
    kind = MEMBER + digest(user or "") if per == "member" else SCOPE
    return Address(per, name, owner, kind + label(name))


def main_scopes(conversation: str, user: str | None) -> list[Address]:
    scopes = [Address("conversation", None, conversation_name(conversation), STATE)]
    if user is not None:
        scopes.append(Address("user", None, user_name(user), STATE))
    return scopes


def conversation_name(conversation: str) -> bytes:
    return CONVERSATION + conversation.encode()


def inbox_name(conversation: str) -> bytes:
    return INBOX + conversation.encode()


def outbox_name(conversation: str) -> bytes:
    return OUTBOX + conversation.encode()


def user_name(user: str) -> bytes:
    return USER + user.encode()


def id_of(name: bytes) -> str:
    return name[1:].decode(errors="replace")


def digest(text: str) -> bytes:
    return blake2b(text.encode(), digest_size=DIGEST_BYTES).digest()


def label(scope: str) -> bytes:
    return len(raw := scope.encode()).to_bytes(2) + raw


def state_key(prefix: bytes, name: str) -> bytes:
    return prefix + name.encode("utf-8", "surrogatepass")


def is_state_key(key: bytes) -> bool:
    """Whether `state_key` could have made it."""
    start = 1 + DIGEST_BYTES * (key[:1] == MEMBER)
    if key[:1] in (SCOPE, MEMBER):
        start += 2 + int.from_bytes(key[start : start + 2])
    try:
        key[start:].decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:
        return False
    return len(key) >= start


def count_key(prefix: bytes) -> bytes:
    """A further or member scope's last cell counts its keys, so that a lost one is noticed."""
    return prefix + b"\xfe"  # no UTF-8 has this byte


def is_staged(document: Document) -> bool:
    return document.expires == STAGED and not document.head


def scope_span(prefix: bytes) -> Span:
    return Span(prefix, prefix + b"\xff")  # no UTF-8 has this byte


def kind_span(kind: bytes) -> Span:
    return Span(kind, bytes([kind[0] + 1]))


numbered_key = struct.Struct(">cQ").pack


def key_number(key: bytes) -> int:
    return int.from_bytes(key[1:9])


def commit_key(version: int) -> bytes:
    return numbered_key(COMMIT, version)


def chunk_key(end: int) -> bytes:
    """A chunk of messages is named for the number just past its last one."""
    return numbered_key(MESSAGES, end)


def undo_key(version: int) -> bytes:
    return b"%b%c" % (UNDO, version % KEPT_VERSIONS)


def turn_id_key(user: str | None, turn_id: str) -> bytes:
    return TURN_ID + digest(f"{len(user or '')}:{user or ''}{turn_id}")
