"""`Committer`: writes a turn's changes, merged with what others did to the scopes that it does
not hold. Everything here runs on the engine's loop."""

import asyncio
import random
import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from turnstate.backends.contract import Busy, Load, Outcome
from turnstate.engine.agendas import Drafted
from turnstate.engine.leases import Hold
from turnstate.engine.sending import has_commit, has_receipt, lease_lost, send
from turnstate.engine.thread import Engine
from turnstate.errors import CommitUnknown, ConflictError, StorageError
from turnstate.format import layout, meta
from turnstate.format.agenda.agenda import Edit
from turnstate.format.cells import Cells, Changes
from turnstate.format.draft import Draft
from turnstate.format.forgetting import Forgetting
from turnstate.format.index import memo_cells
from turnstate.format.kinds import describe
from turnstate.format.layout import Address
from turnstate.format.memos import MemoChanges
from turnstate.format.records import Byline, Changed, Head, new_stamp
from turnstate.format.view import View
from turnstate.history.notes import after_removal
from turnstate.history.timeline import HistoryDelta
from turnstate.history.words import is_quoted
from turnstate.state.layer import Delta

_RERUN_SECONDS = 0.25


class Dates(NamedTuple):
    """For a commit that is brought in from the past."""

    time: int
    expires: int | None
    created: int = 0


class Plan(NamedTuple):
    """What one commit is to write."""

    deltas: Mapping[Address, Delta]
    history: HistoryDelta | None
    user: str | None
    turn_id: str | None = None
    result: bytes | None = None
    final: bool = False
    is_certain: bool = True
    """False if it changes nothing, unless others have changed the keys that it sets."""
    emptied: Sequence[Address] = ()
    """Scopes to remove for good, whatever they hold by now."""
    forgotten: Sequence[int] | None = None
    """Positions of messages to remove for good, with all removed before and the old versions."""
    bylines: Sequence[Byline] = ()
    meta: Delta | None = None
    edits: Mapping[bytes, Sequence[Edit]] = {}
    """For each agenda."""
    orders: int = 0
    """How many of the turn's own orders those are."""
    merged: Sequence[str] = ()
    memos: MemoChanges = {}  # noqa: RUF012 (never changed)
    dates: Dates | None = None
    unheld_user: Address | None = None
    """A scope that the turn has used, of a user who can be erased while it runs."""


class Unmerged(NamedTuple):
    """Nothing was written: the caller must first run its `modify` functions on these scopes."""

    scopes: Mapping[Address, Cells]


Stored = dict[Address, Changes]
"""Each scope's changes as they were stored."""


class Committer:
    """Commits for one turn, and keeps the latest view that it has of each document."""

    _merging: Sequence[asyncio.Lock] = ()
    _giving_way: asyncio.TimerHandle | None = None
    _patience = _RERUN_SECONDS

    def __init__(
        self,
        engine: Engine,
        hold: Hold,
        conversation: bytes | None,
        views: Sequence[View],
    ) -> None:
        self._database, self._leases, self._agendas = engine.database, engine.leases, engine.agendas
        self._hold = hold
        self._lease, self._conversation = hold.lease, conversation
        self.views = {view.name: view for view in views}
        self._began = self.views[conversation].head if conversation else Head()
        self._epochs = {view.name: view.head.epoch for view in views}
        self._forgotten: set[bytes] = set()
        """Those of the turn's own messages that it has forgotten."""
        self.authored: set[str] = set()
        """The conversation's scopes that the turn opened as authored."""

    def known(self, address: Address) -> Cells | None:
        """What `load` would give, if that takes no read. Any thread may ask."""
        view = self.views[address.document] if address.document in self._lease.names else None
        return view.cells(address.prefix) if view and view.has(address.prefix) else None

    def meta(self) -> Cells:
        return meta.cells(self.views[self._conversation or b""].head.meta)

    async def load(self, address: Address, *, fresh: bool = False) -> Cells:
        """`fresh` also reads a held user again, whom turns that hold nothing can change."""
        async with self._hold.lock:
            if fresh or self.known(address) is None:
                await self._reload([address])
            return self.views[address.document].cells(address.prefix)

    async def commit(self, plan: Plan) -> Stored | Unmerged:
        scopes = (*plan.deltas, *plan.emptied)
        async with self._hold.lock:
            try:
                if plan.memos:
                    scopes = (*scopes, *await self._owners(plan.memos))
                names = {*plan.edits, *[at.document for at in scopes]}
                if unheld := names.difference(self._lease.names):
                    await self._start_merging(sorted(unheld))
                answer = await self._commit(plan, scopes)
            except BaseException:
                self._stop_merging()
                raise
            if isinstance(answer, Unmerged):
                # Others wait a moment for it, and longer each time, so that it cannot starve.
                call_later = asyncio.get_running_loop().call_later
                self._giving_way = call_later(self._patience, self._give_way)
                return answer
            self._stop_merging()
            if plan.emptied or plan.forgotten is not None or None in plan.memos.values():
                try:
                    await self._database.scrub()
                except StorageError:
                    if not plan.final:  # a turn that has committed must not look failed
                        raise
        if plan.final and self._hold in self._leases.open:  # it had nothing to write
            await self._leases.release(self._hold)
        return answer

    async def aside(self, name: bytes, edit: Edit) -> Any:
        """Edit an agenda now, under the lease, and commit nothing else."""
        return (await self._agendas.edit(self._lease, name, edit, regain=self._regain)).result

    async def _owners(self, changes: MemoChanges) -> list[Address]:
        """The main scopes of the users whose notes these are, each with a view."""
        owners = [Address("user", None, name, layout.STATE) for name in {at[0] for at in changes}]
        await self._reload([at for at in owners if at.document not in self.views])
        return owners

    async def _start_merging(self, names: Sequence[bytes]) -> None:
        if self._giving_way is not None:
            self._giving_way.cancel()
        if self._merging:
            return
        database, namespace = self._database, self._lease.namespace
        for name in names:
            lock = database.merge_lock(namespace, name)
            await lock.acquire()
            self._merging = [*self._merging, lock]
            if name in self.views:
                self.views[name] = database.cache.get(namespace, name) or self.views[name]

    def _give_way(self) -> None:
        self._patience *= 2
        self._stop_merging()

    def _stop_merging(self) -> None:
        locks, self._merging = self._merging, ()
        for lock in locks:
            lock.release()

    async def _commit(self, plan: Plan, scopes: Sequence[Address]) -> Stored | Unmerged:
        database, lease = self._database, self._lease
        forgetting, chunks = None, None
        if plan.forgotten is not None and self._conversation is not None:
            view = self.views[self._conversation]
            kept = view.length() if plan.history is None else plan.history.kept
            forgetting = Forgetting(view, plan.forgotten, kept)
            [chunks] = await database.read(lease.namespace, [forgetting.load])
            if chunks is None or not meta.is_same_version(chunks.stamp, view.stamp):
                raise lease_lost(view.name)
        tries, reload = 0, not plan.is_certain
        if user := plan.unheld_user:
            scopes = (*scopes, user)
        if plan.meta is not None and not plan.is_certain:
            await self._require_conversation()
            plan = plan._replace(is_certain=plan.meta.differs_from(self.meta()))
        for address in scopes:
            reload = reload or not self.views[address.document].has(address.prefix)
        while True:
            if reload:
                await self._reload(scopes)
            try:
                self._require_user(user)
                stored = self._merged(plan)
            except ConflictError:
                if reload:
                    await self.require_lease()  # the clash may be with whoever took over
                    raise
                reload = True  # the cached view that it clashed with may be the older one
                continue
            if isinstance(stored, Unmerged):
                return stored
            drafts, changed = self._drafts(stored, stamp := new_stamp())
            if plan.memos:
                self._draft_memos(plan.memos, drafts, stamp)
            if not (drafts and (changed or plan.is_certain)):
                return stored
            for address in plan.emptied:
                drafts[address.document].forget_the_past()
            if self._conversation is not None:
                if forgetting is not None and chunks is not None:
                    lost = forgetting.apply(draft := drafts[self._conversation], chunks, is_quoted)
                    draft.note_wipe(self._began)
                    self._forgotten.update(raw for n, raw in lost.items() if n >= self._began.end)
                self._record(plan, drafts[self._conversation], changed)
            work = (
                await self._agendas.draft_all(lease.namespace, plan.edits, stamp, fresh=tries > 0)
                if plan.edits
                else []
            )
            if await self._send(drafts, work, stamp, user, release=plan.final):
                return stored
            if user:
                await self._start_merging([user.document])
            if tries:
                for drafted in work:
                    await self._agendas.refused(lease.namespace, drafted)
                await asyncio.sleep(random.uniform(0, min(0.001 * tries, 0.02)))
                await self._require_conversation()
            tries, reload = tries + 1, True

    def _require_user(self, user: Address | None) -> None:
        if user and self._epochs[name := user.document] not in (b"", self.views[name].head.epoch):
            raise ConflictError(
                f"{describe(name)} was erased after their state was read here. Nothing was applied."
            )

    def _merged(self, plan: Plan) -> Stored | Unmerged:
        stored, due = {}, {}
        for address, delta in plan.deltas.items():
            cells = self.views[address.document].cells(address.prefix)
            if delta.modifiers and delta.due(cells):
                due[address] = cells
            else:
                stored[address] = delta.onto(cells)
        for address in plan.emptied:
            stored[address] = dict.fromkeys(self.views[address.document].cells(address.prefix))
        return Unmerged(due) if due else stored

    def _drafts(self, stored: Stored, stamp: bytes) -> tuple[dict[bytes, Draft], Changed]:
        held = self._conversation
        drafts = {} if held is None else {held: Draft(self.views[held], stamp)}
        changed: Changed = []
        for (per, label, name, prefix), changes in stored.items():
            if name not in drafts:
                drafts[name] = Draft(self.views[name], stamp)
            if keys := drafts[name].change(prefix, changes):
                changed.append((per, label, keys))
        return drafts, changed

    def _draft_memos(self, changes: MemoChanges, drafts: dict[bytes, Draft], stamp: bytes) -> None:
        """Unread, so the last to commit wins. To remove one makes no record of an unknown user."""
        for (name, key), raw in changes.items():
            if (view := self.views[name]).stamp or raw is not None:
                if name not in drafts:
                    drafts[name] = Draft(view, stamp)
                drafts[name].change_cells(*memo_cells(view.envelope, key, raw))

    def _record(self, plan: Plan, draft: Draft, changed: Changed) -> None:
        view = draft.before
        if (history := plan.history) is not None:
            draft.change_history(history.kept, history.added)
            if history.notes:
                draft.change(layout.NOTES, history.notes)
        if positions := plan.forgotten:
            notes, left = view.cells(layout.NOTES), view.length() - len(positions)
            kept = after_removal(notes, positions[0], left)
            draft.change(layout.NOTES, {**dict.fromkeys(notes), **kept})
        if plan.meta is not None:
            draft.meta = meta.changed(draft.meta, plan.meta.changes, plan.user)
        result = plan.result
        if result is not None and self._forgotten and is_quoted(self._forgotten, result):
            result = None
        now, expires = self._database.times(view.updated)
        if (dates := plan.dates) is not None:
            now, expires = max(min(dates.time, now), view.updated), dates.expires
            draft.created = draft.created or min(dates.created, now)
        draft.record_commit(
            time=now,
            expires=expires,
            changed=changed,
            user=plan.user,
            turn_id=plan.turn_id,
            finished=plan.final,
            result=result,
            bylines=plan.bylines,
            merged=plan.merged,
            authored=[s for per, s, _ in changed if per == "conversation" and s in self.authored],
        )

    async def _send(
        self,
        drafts: Mapping[bytes, Draft],
        work: Sequence[Drafted],
        stamp: bytes,
        user: Address | None,
        *,
        release: bool,
    ) -> bool:
        """False if a document has changed since its view."""
        database, lease = self._database, self._lease
        writes = list(map(Draft.write, drafts.values()))
        if work:
            writes += [drafted.write for drafted in work]
        if user and user.document not in drafts and self._epochs[user.document]:
            writes.append(self.views[user.document].unchanged())
        if release:
            await self._leases.hand_over(self._hold)
        # A user's or a shared document outlives the conversation, and sorts after it.
        was_applied = partial(self._was_applied, stamp, max(drafts))
        outcome = await send(
            database, lease, writes, release=release, was_applied=was_applied, regain=self._regain
        )
        if outcome is Outcome.LEASE_LOST:
            raise lease_lost(lease.names[0])
        if outcome is Outcome.DONE:
            for name, draft in drafts.items():
                self.views[name] = view = draft.committed()
                database.cache.put(lease.namespace, view)
                self._epochs[name] = view.head.epoch
            for drafted in work:
                self._agendas.written(lease.namespace, drafted)
            if release:
                self._leases.forget(self._hold)
        return outcome is Outcome.DONE

    async def _regain(self) -> bool:
        """Take back a lease that cannot have lapsed yet, and so was forgotten in a restart.

        A lease does not wait for the disk. That is harmless if nobody has written since.
        """
        database, lease = self._database, self._lease
        if not self._hold.asked or time.monotonic() - self._hold.granted >= lease.seconds:
            return False
        loads = [Load(name) for name in lease.names]
        found = await database.call(lambda: database.backend.begin(lease, loads))
        stamps = [self.views[name].stamp for name in lease.names]
        if not isinstance(found, Busy) and all(
            map(meta.is_same_version, stamps, (d.stamp if d else b"" for d in found))
        ):
            return True
        await database.call(lambda: database.backend.release(lease))
        return False

    async def require_lease(self) -> None:
        database, lease = self._database, self._lease
        outcome = await database.call(lambda: database.backend.commit(lease, [], release=False))
        if outcome is Outcome.LEASE_LOST:
            raise lease_lost(lease.names[0]) from None

    async def _require_conversation(self) -> None:
        if (held := self._conversation) is not None:
            [now] = await self._database.read(self._lease.namespace, [Load(held)])
            if not meta.is_same_version(now.stamp if now else b"", self.views[held].stamp):
                raise lease_lost(held)
            if now is not None:
                self.views[held] = self.views[held].annotated(now)

    async def _reload(self, scopes: Sequence[Address]) -> None:
        """Read these scopes as they are now. The conversation's must be as they were."""
        database, namespace, held = self._database, self._lease.namespace, self._conversation
        prefixes: dict[bytes, list[bytes]] = {}
        for address in scopes:
            prefixes.setdefault(address.document, []).append(address.prefix)
        for name, some in prefixes.items():
            if name != held:
                self.views[name] = await database.view(namespace, name, some)
                continue
            lacking = [prefix for prefix in some if not self.views[name].has(prefix)]
            if lacking and not await database.extend(namespace, self.views[name], lacking):
                raise lease_lost(name)

    async def _was_applied(self, stamp: bytes, witness: bytes) -> bool:
        """Ask the conversation; then, since it may have been deleted, the witness's receipts."""
        database, namespace, held = self._database, self._lease.namespace, self._conversation
        if held is not None:
            if await has_commit(database, namespace, self.views[held], stamp):
                return True
            [now] = await database.views(namespace, [held])
            if witness == held or (now.stamp and now.head.epoch == self.views[held].head.epoch):
                return False
        answer = await has_receipt(database, namespace, self.views[witness], stamp)
        # A new conversation without this commit is no sign of a delete.
        if answer is None and (held is None or self.views[held].stamp):
            raise CommitUnknown(
                f"{describe(witness)} changed too often, while the database was away, to "
                "tell whether this change was among them. Read it to find out."
            )
        return bool(answer)
