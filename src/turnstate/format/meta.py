"""A conversation's meta, such as its title. It is in the head, so that a listing has it.

`annotate` is the one write to a conversation without its lease. It changes nothing but the meta,
and keeps the stamp's receipt: by that a holder knows that it may take the new meta and go on.
"""

from collections.abc import Mapping
from uuid import UUID

from turnstate.backends.contract import Document, Write
from turnstate.errors import UnsupportedValue
from turnstate.format import layout
from turnstate.format.cells import NO_CELLS, Cells
from turnstate.format.codec import decode, split_version
from turnstate.format.envelope import Envelope
from turnstate.format.records import RECEIPT_BYTES, Meta, new_stamp

MAX_BYTES = 4096


def is_same_version(stamp: bytes, other: bytes) -> bool:
    """Whether nothing but `annotate` came between two stamps."""
    return stamp[:RECEIPT_BYTES] == other[:RECEIPT_BYTES]


def cells(meta: Meta) -> Cells:
    return NO_CELLS.update({key: raw for key, (raw, *_) in meta.items()})


def values(meta: Meta) -> dict[str, object]:
    return {key: decode(split_version(raw)[1]) for key, (raw, *_) in meta.items()}


def require_small(encoded: Mapping[str, bytes]) -> None:
    if sum(len(layout.state_key(raw, key)) for key, raw in encoded.items()) > MAX_BYTES:
        raise UnsupportedValue(
            "A conversation's meta is limited to 4 KiB in all, as each commit and listing carries "
            "it. Keep more in turn.conversation."
        )


def changed(meta: Meta, changes: Mapping[str, bytes | None], user: str | None = None) -> Meta:
    author = b"" if user is None else layout.digest(user)
    merged = {**meta, **{key: [raw, author] for key, raw in changes.items() if raw}}
    return {key: merged[key] for key in sorted(merged) if changes.get(key, True)}


def own(meta: Meta, user: str) -> Meta:
    """What this user's turns set, and what is their id. Most numbers are counts, and no id."""
    author = layout.digest(user)
    return {
        key: meta[key]
        for key, value in values(meta).items()
        if meta[key][1] == author
        or ((isinstance(value, str | UUID) or key == "owner") and str(value) == user)
    }


def without(meta: Meta, user: str | None) -> Meta:
    return meta if user is None else changed(meta, dict.fromkeys(own(meta, user)))


def annotation(
    document: Document, envelope: Envelope, changes: Mapping[str, bytes | None]
) -> Write | None:
    """`None` if it would change nothing."""
    head = envelope.head(document.head)
    before = cells(head.meta)
    if not (changes := {key: raw for key, raw in changes.items() if raw != before.get(key)}):
        return None
    meta = changed(head.meta, changes)
    if any(changes.values()):
        require_small(cells(meta))
    stamp = document.stamp[:RECEIPT_BYTES] + new_stamp()[RECEIPT_BYTES:]
    header = envelope.pack(b"", head._replace(meta=meta)), document.updated, document.expires
    return Write(document.name, document.stamp, stamp, *header)


def following(write: Write, now: Document, envelope: Envelope, erased: str | None) -> Write:
    """A write that was made before its conversation was annotated, with the meta of `now`."""
    if write.head:
        meta = without(envelope.head(now.head).meta, erased)
        write = write._replace(
            head=envelope.pack(b"", envelope.head(write.head)._replace(meta=meta))
        )
    return write._replace(expect=now.stamp)
