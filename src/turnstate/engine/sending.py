"""Sends a commit, and learns how it ended if the answer was lost. Runs on the engine's loop."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from turnstate.backends.contract import Disconnected, Lease, Load, Outcome, Write
from turnstate.engine.database import Database
from turnstate.errors import CommitUnknown, LeaseLost, StorageError
from turnstate.format import layout, meta
from turnstate.format.kinds import describe
from turnstate.format.records import RECEIPTS
from turnstate.format.view import View


def lease_lost(name: bytes) -> LeaseLost:
    return LeaseLost(
        f"{describe(name)} is no longer held by this turn, which went too long without "
        "renewing its lease or ran past max_hold. Nothing since its last save was written."
    )


async def send(
    database: Database,
    lease: Lease,
    writes: Sequence[Write],
    *,
    release: bool,
    was_applied: Callable[[], Awaitable[bool]],
    regain: Callable[[], Awaitable[bool]] | None = None,
) -> Outcome:
    """Commit. Repeating that is safe, since the stamps let it apply only once."""
    unanswered = False

    async def attempt() -> Outcome:
        nonlocal unanswered
        try:
            return await database.backend.commit(lease, writes, release=release)
        except Disconnected as error:
            unanswered = unanswered or error.maybe_applied
            raise

    try:
        outcome = await database.call(attempt, patience=2)
        if outcome is Outcome.LEASE_LOST and regain is not None and await regain():
            outcome = await database.call(attempt, patience=2)
        if (
            outcome is not Outcome.DONE
            and unanswered
            and await database.confirmed_by(lease.namespace, was_applied)
        ):
            return Outcome.DONE
    except StorageError as error:
        if not unanswered or isinstance(error, CommitUnknown):
            raise
        raise CommitUnknown(
            f"{error} The commit was either written whole or not at all. Deliver the message "
            "again with the same turn id to find out."
        ) from None
    return outcome


async def apply(lease: Lease, writes: Sequence[Write], database: Database) -> bool:
    """Send ready-made writes. False, with nothing written, if a document has changed."""
    first = writes[0]

    async def was_applied() -> bool:
        # Not through `Database.read`, which hides what is being staged.
        read = partial(database.backend.read, lease.namespace, [Load(first.name)])
        [document] = await database.call(read)
        stamp = document.stamp if document else b""
        return first.stamp != first.expect and meta.is_same_version(first.stamp, stamp)

    for write in writes:
        database.cache.drop(lease.namespace, write.name)
    outcome = await send(database, lease, writes, release=False, was_applied=was_applied)
    if outcome is Outcome.LEASE_LOST:
        raise lease_lost(first.name)
    return outcome is Outcome.DONE


async def apply_held(lease: Lease, write: Write, erased: str | None, database: Database) -> None:
    """For a conversation, which others can only annotate. They must not bring `erased` back."""
    while not await apply(lease, [write], database):
        [now] = await database.read(lease.namespace, [Load(write.name)])
        if not (
            now and now.stamp != write.expect and meta.is_same_version(now.stamp, write.expect)
        ):
            raise lease_lost(write.name)
        write = meta.following(write, now, database.envelope(lease.namespace, write.name), erased)


async def has_commit(database: Database, namespace: bytes, view: View, stamp: bytes) -> bool:
    """Whether the version after this view of a conversation is the one with this stamp."""
    version = view.head.version + 1
    key = layout.commit_key(version)
    [document] = await database.read(namespace, [Load(view.name, keys=[key])])
    if document is None or key not in document.cells:
        return False
    return view.envelope.commit(document.cells, version).stamp == stamp


async def has_receipt(
    database: Database, namespace: bytes, view: View, stamp: bytes
) -> bool | None:
    """The same for any document, by its head. `None` if it has changed too often since to tell."""
    [document] = await database.read(namespace, [Load(view.name)])
    if document is None:
        return False
    head = view.envelope.head(document.head)
    if head.comes_from(stamp, view.head.version + 1):
        return True
    return None if head.version > view.head.version + RECEIPTS else False
