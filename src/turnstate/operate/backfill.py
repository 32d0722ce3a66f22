"""Adds the exchanges that a conversation lacks: a version for each, all in one atomic write.

Ordinary turns would commit one by one, so a kill could leave half a conversation.
Everything here runs on the engine's loop.
"""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from itertools import pairwise, zip_longest
from typing import NamedTuple

from turnstate.backends.contract import Document, Lease, Load, Outcome, Write
from turnstate.engine.database import Database
from turnstate.engine.leases import Hold
from turnstate.engine.sending import lease_lost, send
from turnstate.engine.stored_history import StoredHistory
from turnstate.engine.thread import Engine
from turnstate.format import layout, meta
from turnstate.format.codec import decode, encode
from turnstate.format.details import Detailed, detailed
from turnstate.format.draft import Draft
from turnstate.format.records import new_stamp
from turnstate.format.view import View
from turnstate.history import landmarks
from turnstate.history.notes import LANDMARKS
from turnstate.turn.documents import Documents


class Conversation(NamedTuple):
    place: str
    id: str
    user: str | None
    messages: list[bytes]
    ends: list[int]
    """For each exchange, how many messages there are up to its end."""
    times: Sequence[datetime | None] = ()
    """When each message was said, if the source knows. The last one dates the conversation."""
    title: str | None = None
    is_unnamed: bool = False
    """Its id is a digest, which an equal conversation has too."""


class Terms(NamedTuple):
    ttl: timedelta | None = None
    dry_run: bool = False

    def has_expired(self, last: datetime | None) -> bool:
        return bool(self.ttl and last and datetime.now(UTC) - last >= self.ttl)


class Refused(Exception):
    """One conversation cannot go in. The message is the cause, and shows no stored value."""


class Backfilled(NamedTuple):
    is_new: bool
    turns: int
    added: int
    """Messages. Below zero where the store has more than the source."""
    has_expired: bool = False


EXPIRED = Backfilled(False, 0, 0, has_expired=True)


async def backfill(
    documents: Documents, wanted: Conversation, terms: Terms, engine: Engine
) -> Backfilled:
    messages = _dated(wanted)
    if terms.has_expired(max(filter(None, wanted.times), default=None)):
        return EXPIRED
    database, namespace, settings = engine.database, documents.namespace, engine.database.settings
    name = layout.conversation_name(wanted.id)
    hold = Hold(Lease(namespace, [name], b"", settings.lease), settings.wait)
    load = Load(name, [layout.EAGER_SPAN], [layout.commit_key(1)])
    try:
        if terms.dry_run:
            [document] = await database.read(namespace, [load])
        else:
            engine.start_chores()
            [document] = await engine.leases.take(hold, lambda: [load])
        # Not the cached view, which would learn the new messages before they are committed.
        envelope = database.envelope(namespace, name)
        view = View(envelope) if document is None else View.of(document, envelope)
        history = StoredHistory(documents.connector, namespace, view, lease_lost)
        had = len(history)
        if document is not None and had:
            _require_same_user(wanted, view, document)
            _require_same_start(wanted, await history.read(0, min(had, len(wanted.messages))))
        cuts = pairwise([had, *(end for end in wanted.ends if end > had)])
        exchanges = [messages[start:stop] for start, stop in cuts]
        if document is None and not exchanges:
            exchanges = [[]]  # so that it exists
        if exchanges and not terms.dry_run:
            async with hold.lock:
                write = _write(database, view, document, wanted, exchanges, terms.ttl)
                await _commit(database, hold, view, write)
                engine.leases.forget(hold)
        return Backfilled(document is None, len(exchanges), len(wanted.messages) - had)
    finally:
        if not terms.dry_run:
            await engine.leases.release(hold)


def _dated(wanted: Conversation) -> list[bytes]:
    """A message with no time takes that of the one before it; at the start, the first known."""
    time, dated = next(filter(None, wanted.times), None), []
    for number, (raw, own) in enumerate(zip_longest(wanted.messages, wanted.times), 1):
        try:
            dated.append(detailed(raw, None, time := own or time))
        except ValueError as error:
            raise Refused(f"Message {number} of {wanted.id!r}: its {error}") from None
    return dated


def _require_same_user(wanted: Conversation, view: View, document: Document) -> None:
    """Or `erase-user` would miss messages that the source says are theirs."""
    if wanted.user is None or view.head.tagged == layout.digest(wanted.user):
        return
    if view.envelope.commit(document.cells, 1).user != wanted.user:
        raise Refused(
            f"The conversation {wanted.id!r} is stored already, but not as {wanted.user!r}'s. "
            "Delete it first, or give this one another id."
        )


def _require_same_start(wanted: Conversation, stored: Sequence[bytes]) -> None:
    for number, (old, new) in enumerate(zip(stored, wanted.messages, strict=False), 1):
        if old != new and decode(old) != decode(new):  # the order of keys is no difference
            raise Refused(
                f"The conversation {wanted.id!r} is stored already, and its message {number} "
                "differs. Delete it first, or give this one another id."
            )


def _write(
    database: Database,
    view: View,
    like: Document | None,
    wanted: Conversation,
    exchanges: Sequence[Sequence[bytes]],
    ttl: timedelta | None,
) -> Write:
    expect, put, tags = view.stamp, dict[bytes, bytes](), list[bytes]()
    for exchange in exchanges:
        draft = Draft(view, new_stamp())
        draft.change_history(view.length(), exchange)
        note = view.cells(layout.NOTES).get(LANDMARKS)
        if (marked := landmarks.after_adding(note, exchange, view.length())) != note:
            draft.change(layout.NOTES, {LANDMARKS: marked})
        if wanted.title and "title" not in draft.meta:
            draft.meta = meta.changed(draft.meta, {"title": encode(wanted.title, "title")})
        now, expires = database.times(view.updated, like)
        if ttl is not None:
            expires = now + ttl // timedelta(microseconds=1)
        if exchange and isinstance(last := exchange[-1], Detailed) and last.time:
            earlier = now - max(min(last.time, now), view.updated)
            now, expires = now - earlier, expires and expires - earlier
        if not view.stamp and exchange and isinstance(first := exchange[0], Detailed):
            draft.created = min(first.time or now, now)
        draft.record_commit(time=now, expires=expires, changed=[], user=wanted.user)
        write = draft.write()
        put.update(write.put)
        tags += write.tag
        view = draft.committed()
    return write._replace(expect=expect, put=put, tag=tags)


async def _commit(database: Database, hold: Hold, before: View, write: Write) -> None:
    async def was_applied() -> bool:
        version = before.envelope.head(write.head).version
        key = layout.commit_key(version)
        [now] = await database.read(hold.lease.namespace, [Load(before.name, keys=[key])])
        return now is not None and now.cells.get(key) == write.put[key]

    outcome = await send(database, hold.lease, [write], release=True, was_applied=was_applied)
    if outcome is not Outcome.DONE:
        raise Refused("A turn took the conversation over meanwhile. Run the import again.")
