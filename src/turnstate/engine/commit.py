"""Writes a turn's changes: merges what is not held, and learns how an unanswered commit ended.

Everything here runs on the engine's loop.
"""

import asyncio
import contextlib
import random
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from turnstate.backends.contract import Busy, Disconnected, Document, Lease, Load, Outcome, Write
from turnstate.engine import forgetting
from turnstate.engine.database import Database
from turnstate.errors import CommitUnknown, ConflictError, LeaseLost, StorageError
from turnstate.format import layout, records
from turnstate.format.draft import RECEIPT_BYTES, RECEIPTS, Draft, new_stamp
from turnstate.format.layout import Address, Changed
from turnstate.format.view import View
from turnstate.history.timeline import HistoryDelta
from turnstate.state.layer import Changes, Delta


class Plan(NamedTuple):
    """What one commit is to write."""

    deltas: Mapping[Address, Delta]
    history: HistoryDelta | None
    user: str | None
    turn_id: str | None = None
    result: bytes | None = None
    final: bool = False
    emptied: Sequence[Address] = ()
    """Scopes to remove for good, whatever they hold by now."""
    opened: Sequence[Address] = ()
    forgotten: Sequence[int] | None = None
    """Positions of messages to remove for good, with all removed before and the old versions."""


def lease_lost(name: bytes) -> LeaseLost:
    return LeaseLost(
        f"{layout.describe(name)} is no longer held by this turn, which went too long without "
        "renewing its lease or ran past max_hold. Nothing since its last save was written."
    )


def expiry(database: Database, like: Document | None = None) -> int | None:
    """When a commit made now expires. An operator's store has no ttl, and must not make a
    conversation permanent: its commits take the ttl of the one that they are made from."""
    ttl = database.settings.ttl
    if ttl is None and like is not None and like.expires is not None:
        return time.time_ns() // 1000 + like.expires - like.updated
    return None if ttl is None else time.time_ns() // 1000 + int(ttl * 1e6)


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
        if outcome is not Outcome.DONE and unanswered and await was_applied():
            return Outcome.DONE
    except StorageError as error:
        if not unanswered or isinstance(error, CommitUnknown):
            raise
        raise CommitUnknown(
            f"{error} The commit was either written whole or not at all. Deliver the message "
            "again with the same turn id to find out."
        ) from None
    return outcome


class Committer:
    """Commits for one turn, and keeps the latest view that it has of each document."""

    __slots__ = ("_conversation", "_database", "_granted", "_lease", "views")

    def __init__(
        self, database: Database, lease: Lease, conversation: bytes | None, views: Sequence[View]
    ) -> None:
        self._database, self._lease, self._conversation = database, lease, conversation
        self.views = {view.name: view for view in views}
        self._granted = time.monotonic()

    def known(self, address: Address) -> Mapping[str, bytes] | None:
        """What `load` would give, if that takes no read. Any thread may ask."""
        view = self.views[address.document] if address.document in self._lease.names else None
        return view.cells(address.prefix) if view and view.has(address.prefix) else None

    async def load(self, address: Address, *, fresh: bool = False) -> Mapping[str, bytes]:
        """`fresh` also reads a held user again, whom turns that hold nothing can change."""
        name, prefix, namespace = address.document, address.prefix, self._lease.namespace
        view = self.views.get(name)
        is_known = name == self._conversation if fresh else name in self._lease.names
        if view is not None and is_known:
            if view.has(prefix) or await self._database.extend(namespace, view, [prefix]):
                return view.cells(prefix)
            if name == self._conversation:
                raise lease_lost(name)
        view = self.views[name] = await self._database.view(namespace, name, [prefix])
        return view.cells(prefix)

    def commit(self, plan: Plan) -> Awaitable[dict[Address, Changes]]:
        """Returns each scope's changes as they were stored."""
        scopes = (*plan.deltas, *plan.emptied)
        for address in scopes:
            if address.document not in self._lease.names:
                return self._merge(plan, scopes)
        return self._commit(plan, scopes)

    async def _merge(self, plan: Plan, scopes: Sequence[Address]) -> dict[Address, Changes]:
        """One at a time within the process, or all but one would have to try again."""
        database, namespace = self._database, self._lease.namespace
        async with contextlib.AsyncExitStack() as locks:
            for name in sorted({at.document for at in scopes}.difference(self._lease.names)):
                lock = database.merging.setdefault((namespace, name), asyncio.Lock())
                await locks.enter_async_context(lock)
                self.views[name] = database.cache.get(namespace, name) or self.views[name]
            return await self._commit(plan, scopes)

    async def _commit(self, plan: Plan, scopes: Sequence[Address]) -> dict[Address, Changes]:
        database, lease = self._database, self._lease
        tries, lost = 0, None
        if plan.forgotten is not None and self._conversation is not None:
            view = self.views[self._conversation]
            lost = await forgetting.prepare(database, lease.namespace, view, plan.forgotten)
        reload = False
        for address in scopes:
            reload = reload or not self.views[address.document].has(address.prefix)
        while True:
            if reload:
                await self._reload(scopes)
            stamp = new_stamp()
            try:
                drafts, stored = self._draft(plan, stamp, lost)
            except ConflictError:
                if reload:
                    await self._require_lease()  # the clash may be with whoever took over
                    raise
                reload = True  # the cached view that it clashed with may be the older one
                continue
            outcome = await send(
                database,
                lease,
                list(map(Draft.write, drafts.values())),
                release=plan.final,
                was_applied=partial(self._was_applied, stamp, max(drafts)),
                regain=self._regain,
            )
            if outcome is Outcome.DONE:
                for name, draft in drafts.items():
                    self.views[name] = view = draft.committed()
                    database.cache.put(lease.namespace, view)
                return stored
            if outcome is Outcome.LEASE_LOST:
                raise lease_lost(lease.names[0])
            if tries:
                await asyncio.sleep(random.uniform(0, min(0.001 * tries, 0.02)))
            tries, reload = tries + 1, True

    async def _regain(self) -> bool:
        """Take back a lease that cannot have lapsed yet, and so was forgotten in a restart.

        A lease does not wait for the disk. That is harmless if nobody has written since.
        """
        database, lease = self._database, self._lease
        if time.monotonic() - self._granted >= lease.seconds:
            return False
        loads = [Load(name) for name in lease.names]
        found = await database.call(lambda: database.backend.begin(lease, loads))
        stamps = [self.views[name].stamp for name in lease.names]
        if not isinstance(found, Busy) and stamps == [d.stamp if d else b"" for d in found]:
            return True
        await database.call(lambda: database.backend.release(lease))
        return False

    async def _require_lease(self) -> None:
        database, lease = self._database, self._lease
        outcome = await database.call(lambda: database.backend.commit(lease, [], release=False))
        if outcome is Outcome.LEASE_LOST:
            raise lease_lost(lease.names[0]) from None

    async def _reload(self, scopes: Sequence[Address]) -> None:
        namespace, held = self._lease.namespace, self._conversation
        prefixes: dict[bytes, list[bytes]] = {}
        for address in scopes:
            prefixes.setdefault(address.document, []).append(address.prefix)
        if held is not None:
            view = self.views[held]
            now = await self._database.view(namespace, held, prefixes.get(held, ()))
            if now.stamp != view.stamp:
                raise lease_lost(held)
            view.scopes = {**view.scopes, **now.scopes}
        for name, some in prefixes.items():
            if name != held:
                self.views[name] = await self._database.view(namespace, name, some)

    def _draft(
        self, plan: Plan, stamp: bytes, lost: forgetting.Forgetting | None
    ) -> tuple[dict[bytes, Draft], dict[Address, Changes]]:
        stored: dict[Address, Changes] = {}
        for address, delta in plan.deltas.items():
            stored[address] = delta.onto(self.views[address.document].cells(address.prefix))
        for address in plan.emptied:
            stored[address] = dict.fromkeys(self.views[address.document].cells(address.prefix))

        held = self._conversation
        drafts = {} if held is None else {held: Draft(self.views[held], stamp, plan.opened)}
        changed: Changed = []
        for (per, label, name, prefix), changes in stored.items():
            if name not in drafts:
                drafts[name] = Draft(self.views[name], stamp, plan.opened)
            if keys := drafts[name].change(prefix, changes):
                changed.append((per, label, keys))
        if (last := max(drafts)) != held:  # a user's or a shared one outlives the conversation
            drafts[last].record_receipt()
        if held is None:
            return drafts, stored
        draft, forget = drafts[held], lost is not None
        if (history := plan.history) is not None:
            draft.change_history(history.kept, history.added)
            if history.notes:
                draft.change(layout.NOTES, history.notes)
        if lost is not None:
            draft.forget(lost)
        for address in plan.emptied:
            forget = forget or address.document == held
        draft.record_commit(
            time=self._database.now(self.views[held].updated),
            expires=expiry(self._database),
            changed=changed,
            user=plan.user,
            turn_id=plan.turn_id,
            finished=plan.final,
            result=plan.result,
            forget=forget,
        )
        return drafts, stored

    async def _was_applied(self, stamp: bytes, witness: bytes) -> bool:
        """Ask the conversation; then, since it may have been deleted, the witness's receipts."""
        database, namespace, held = self._database, self._lease.namespace, self._conversation
        if held is not None:
            if await has_commit(database, namespace, self.views[held], stamp):
                return True
            [now] = await database.views(namespace, [held])
            if witness == held or (now.stamp and now.head.epoch == self.views[held].head.epoch):
                return False
        view = self.views[witness]
        [now] = await database.views(namespace, [witness])
        receipts, ours = now.head.receipts, stamp[:RECEIPT_BYTES]
        listed = [receipts[n : n + RECEIPT_BYTES] for n in range(0, len(receipts), RECEIPT_BYTES)]
        last_seen = view.head.receipts[-RECEIPT_BYTES:]
        overrun = ours not in listed and len(listed) == RECEIPTS and last_seen not in listed
        # A new conversation without this commit is no sign of a delete.
        if overrun and (held is None or self.views[held].stamp):
            raise CommitUnknown(
                f"{layout.describe(witness)} changed too often, while the database was away, to "
                "tell whether this change was among them. Read it to find out."
            )
        return ours in listed


async def has_commit(database: Database, namespace: bytes, view: View, stamp: bytes) -> bool:
    """Whether the version after this view of a conversation is the one with this stamp."""
    version = view.head.version + 1
    key = layout.commit_key(version)
    [document] = await database.read(namespace, [Load(view.name, keys=[key])])
    if document is None or key not in document.cells:
        return False
    return records.read_commit(view.envelope, document.cells, version).stamp == stamp
