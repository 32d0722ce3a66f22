"""What showing a store needs to know beyond the public API."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import Any

from turnstate import Store
from turnstate.backends.contract import Span
from turnstate.display.frameworks import Framework
from turnstate.format import kinds, layout, versions
from turnstate.format.codec import decode
from turnstate.format.forgetting import MARKER
from turnstate.format.layout import Per
from turnstate.sync import SyncSnapshot, SyncStore, SyncVersion, block

FORGOTTEN = decode(MARKER)
"""What the log has in place of a message that `turn.forget` wiped."""


def location_of(store: Store) -> str:
    """Which database this is, without its password."""
    return store.documents.connector.location


def namespace_of(store: Store) -> str:
    return store.documents.namespace.decode()


def position_of(snapshot: SyncSnapshot[Any], number: int) -> int | None:
    """Where the message of this number is in the snapshot's history, if it is still there."""
    gaps, length = snapshot.asynchronous.view.gaps, len(snapshot.history)
    position = bisect_left(range(length), number, key=gaps.number)
    return position if position < length and gaps.number(position) == number else None


def version_that_appended(
    store: SyncStore, snapshot: SyncSnapshot[Any], position: int
) -> tuple[SyncVersion, int]:
    """With the message's index among that version's."""
    documents, view = store.asynchronous.documents, snapshot.asynchronous.view
    number = view.gaps.number(position)

    def end_of(version: int) -> int:
        if (found := block(documents.read(view.name, keys=[layout.commit_key(version)]))) is None:
            raise versions.deleted(view.name)
        return view.envelope.commit(found.cells, version).end

    at = bisect_right(range(snapshot.version + 1), number, lo=1, key=end_of)
    for version in store.log(snapshot.conversation_id or "", before=at + 1):
        return version, bisect_left(range(version.message_count), number, key=version.number)
    raise versions.deleted(view.name)


def further_scopes(
    store: Store,
    conversation: str | None,
    user: str | None,
    at: int | None,
    without: Framework | None = None,
) -> list[tuple[Per, str]]:
    """The names of a conversation's and a user's further scopes, to open them by.

    Those of the framework `without` are passed over, since it may have thousands.
    """
    name, scopes = layout.conversation_name(conversation or ""), layout.kind_span(layout.SCOPE)
    spans: dict[Per, tuple[bytes, Span]] = {}
    if conversation is not None:
        spans["conversation"] = name, scopes
    if conversation is not None and user is not None:
        spans["member"] = name, layout.scope_span(layout.MEMBER + layout.digest(user))
    if user is not None:
        spans["user"] = layout.user_name(user), scopes
    # A scope that was emptied since is stored no more.
    changed = [] if at is None else list(_changed_since(store, name, at))
    found = set()
    for per, (owner, span) in spans.items():
        families = without.families if without and per == "conversation" else ()
        keys = list(_one_key_a_scope(store, owner, span, families))
        keys += (key for key in changed if owner == name and span.low <= key < span.high)
        found |= {(per, kinds.scope_name(kinds.key_prefix(key)) or "") for key in keys}
    return sorted(each for each in found if not (without and without.owns(*each)))


def _one_key_a_scope(
    store: Store, name: bytes, span: Span, families: tuple[str, ...]
) -> Iterator[bytes]:
    """A family's scopes whose names are as long lie together, and count as one."""
    documents, span = store.documents, span._replace(limit=1)
    while (document := block(documents.read(name, [span]))) and document.cells:
        [key] = document.cells
        yield key
        prefix = kinds.key_prefix(key)
        scope = kinds.scope_name(prefix) or ""
        if family := next(filter(scope.startswith, families), None):
            prefix = prefix.removesuffix(scope.encode()) + family.encode()
        span = span._replace(low=layout.scope_span(prefix).high)


def _changed_since(store: Store, name: bytes, version: int) -> Iterator[bytes]:
    """From the records of earlier values: the log leaves out what a rewind did to members."""
    documents = store.documents
    if document := block(documents.read(name, [versions.UNDO_SPAN])):
        head = documents.head(document)
        to = max(version, head.oldest)
        yield from versions.undone(documents.envelope(name), document, head.version, to)


def notes_of(store: Store, user: str) -> dict[str, str]:
    """Their texts by key, the newest first."""
    with store.sync.memory(user) as memory:
        return {note.key: note.text for note in reversed(memory.list())}
