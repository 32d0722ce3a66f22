"""One turn from the caller's side: begin, keep its work, save, and commit or roll back."""

import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from turnstate.engine.begin import begin
from turnstate.engine.commit import Dates, Plan, Stored, Unmerged
from turnstate.engine.connector import Connector
from turnstate.engine.jobs import Job, settle
from turnstate.engine.sending import lease_lost
from turnstate.engine.stored_history import StoredHistory
from turnstate.errors import (
    CommitUnknown,
    DuplicateTurn,
    LeaseLost,
    StepError,
    TurnStateSealedError,
    UnfinishedTurn,
)
from turnstate.format import layout, meta
from turnstate.format.agenda.agenda import Edit
from turnstate.format.cells import Cells, patched
from turnstate.format.codec import decode, encode
from turnstate.format.item import Item
from turnstate.format.layout import Address
from turnstate.format.records import Commit
from turnstate.format.view import View
from turnstate.history.provenance import Provenance
from turnstate.history.timeline import Timeline, refused_in_branch
from turnstate.state.layer import Layer
from turnstate.turn import frames, held
from turnstate.turn.generators import Generator
from turnstate.turn.orders import Incoming, Order
from turnstate.turn.progress import Progress
from turnstate.turn.work import Work


class _Errand:
    """A job on the engine, and what the turn then does with its answer, which may be another.

    Whoever waits for it does that part, so the engine runs no user's function and takes no lock
    of the turn's, and a blocking call need not wait for a task on its own thread.
    """

    error: BaseException | None = None

    def __init__(self, job: Job[Any], then: Callable[[Any], "_Errand | None"]) -> None:
        self.job, self.then = job, then


class Transaction:
    """Without a conversation it holds nothing, and only merges changes into scopes."""

    _ended = True
    _saved_result: bytes | None = None
    _errand: _Errand | None = None
    _broken: BaseException | None = None
    failed = has_forked = is_sealed = resumed = False
    forgets = False
    """Whether the next commit also removes for good what is hidden, as `forget` does."""
    dates: Dates | None = None
    version = 0
    result: Any = None
    _meta: Address | None = None
    shown_by: Generator | None = None

    def __init__(
        self,
        connector: Connector,
        namespace: bytes,
        conversation: str | None,
        user: str | None,
        turn_id: str | None = None,
    ) -> None:
        self.connector, self.namespace = connector, namespace
        self.conversation, self.user, self.turn_id = conversation, user, turn_id
        self._name = None if conversation is None else layout.conversation_name(conversation)
        self._lock = threading.RLock()
        self._loaded: dict[Address, Cells] = {}
        self.provenance = Provenance()
        self.agent_states: set[Address] = set()
        """The scopes that count as loaded for `AgentState`."""

    @property
    def origin(self) -> tuple[str, bytes]:
        """The same for all stores on one namespace of one database."""
        return self.connector.location, self.namespace

    async def begin(
        self,
        scopes: Sequence[Address],
        owner: object,
        *,
        holds: int = 0,
        wait: float | None = None,
        resume: bool = False,
    ) -> None:
        """Load these main scopes, the conversation's first, and hold the first `holds` of them
        for no longer than `owner` lasts."""
        connector, names = self.connector, [address.document for address in scopes]
        hold = self.hold = await held.new_hold(
            connector, self.namespace, names[:holds], wait, owner
        )
        key = None if self.turn_id is None else layout.turn_id_key(self.user, self.turn_id)
        work = partial(begin, hold, self._name, names, key)
        self._engine, (self._committer, earlier, has_item) = await held.take(connector, hold, work)
        self.progress, self._ended = Progress(has_item, hold.lease.seconds), False
        views = self._committer.views
        for address in scopes:
            self._loaded[address] = views[address.document].cells(layout.STATE)
        view = views[names[0]]
        self.version = view.head.version
        self._root = Work(self._loaded, Timeline(*self._history(view), self._lock), self._lock)
        if earlier is not None:
            try:
                self._go_on_from(earlier, resume)
            except BaseException as error:
                await self.roll_back(error)
                raise

    def _go_on_from(self, earlier: Commit, resume: bool) -> None:
        which = f"The turn {self.turn_id!r} in conversation {self.conversation!r}"
        if not (earlier.finished or resume):
            raise UnfinishedTurn(
                f"{which} saved part of its work and did not finish. Pass resume=True to go on "
                "from there, and check turn.resumed so that nothing is applied twice."
            )
        self._saved_result, self.resumed = earlier.result, True
        self.result = None if earlier.result is None else decode(earlier.result)
        if earlier.finished:
            duplicate = DuplicateTurn(f"{which} has committed already. Its result is in .result.")
            duplicate.result = self.result
            raise duplicate

    def _history(self, view: View) -> tuple[StoredHistory, Cells]:
        stored = StoredHistory(
            self.connector, self.namespace, view, lease_lost, self.provenance.seen
        )
        return stored, view.cells(layout.NOTES)

    @property
    def is_open(self) -> bool:
        return not (self._ended or self._engine.inherited)

    def work(self) -> Work:
        """The work of the branch that the running code is in, or else the turn's own."""
        if self._ended or self._engine.inherited:
            raise TurnStateSealedError(
                "This turn has ended. Open a new turn, or look with store.read()."
            )
        if not self.has_forked or (frame := frames.active()) is None:
            return self._root
        work = frame.branches.get(self, self._root)
        if work.is_over:
            raise TurnStateSealedError("This branch has ended, so nothing more of it is kept.")
        work.is_used = True
        return work

    def layer(self, address: Address) -> Layer:
        return self.work().layer(address)

    def open_meta(self) -> Address:
        """It is a scope to the turn, and goes to the head with the commit."""
        if self._meta is None:
            address = Address("conversation", None, self._name or b"", b"")
            self._loaded.setdefault(address, self._committer.meta())
            self._meta = address
        return self._meta

    def timeline(self) -> Timeline:
        return self.work().timeline

    def require_whole_turn(self, what: str) -> None:
        if self.writable_work() is not self._root:
            raise refused_in_branch(what)

    def writable_work(self) -> Work:
        if (work := self.work()).is_frozen:
            raise StepError.from_within()
        return work

    def order(self, order: Order) -> None:
        """It commits with the turn."""
        with self._lock:
            self.writable_work().orders.append(order)

    def serve(self, tried: Sequence[Item], incoming: tuple[Incoming, ...]) -> None:
        """Make this a worker's turn."""
        progress = self.progress
        progress.tried, progress.incoming, progress.has_item = tried, incoming, True
        progress.recorded = None if tried[0].steps else {}

    def seal_for_good(self, *, unless_begun: bool = False) -> bool:
        """Refuse all further work, ahead of a rollback."""
        with self._lock:
            if not (unless_begun and self.progress.has_begun):
                self._ended = self.failed = True
            return self._ended

    def begin_step(self, name: str) -> Progress:
        with self._lock:
            self.work()
            if name in self.progress.names:
                raise StepError(
                    f"The step {name!r} was used already in this try. Name each apart, and put a "
                    "loop that retries inside the step's function."
                )
            self.progress.names.add(name)
            self.progress.has_begun = self.progress.has_item = True
        return self.progress

    def aside(self, edit: Edit) -> Job[Any]:
        """Edit the conversation's inbox now, apart from the turn."""
        name = layout.inbox_name(self.conversation or "")
        return self._engine.submit(lambda _: self._committer.aside(name, edit))

    def doom(self, error: BaseException) -> None:
        """Its next save or commit raises this: for a failure that a framework has swallowed."""
        self._broken = self._broken or error

    async def require_lease(self) -> None:
        if time.monotonic() >= self.hold.certain_until:
            await self._engine.submit(lambda _: self._committer.require_lease()).wait()
        if self._broken is not None:
            raise self._broken
        self.work()

    async def open_scope(self, address: Address, *, authored: bool = False) -> None:
        self.work()
        if authored and address.name is not None:
            self._committer.authored.add(address.name)
        if address not in self._loaded:
            if (cells := self._committer.known(address)) is None:
                cells = await self._engine.submit(lambda _: self._committer.load(address)).wait()
            self._loaded.setdefault(address, cells)

    async def reload_scope(self, address: Address) -> None:
        """Drop an open scope's unsaved changes, and see it as it is stored now."""
        self.require_whole_turn("A forced load")

        def start() -> _Errand:
            job = self._engine.submit(lambda _: self._committer.load(address, fresh=True))
            return _Errand(job, self.layer(address).reload)

        await self._run(start)

    async def save(self) -> None:
        self.require_whole_turn("save()")
        await self._save(partial(self._plan, final=False))

    async def empty(self, scopes: Sequence[Address]) -> None:
        """Remove these scopes from the store now, and commit nothing else."""
        self.require_whole_turn("delete()")
        await self._save(lambda: Plan({}, None, self.user, emptied=scopes))

    async def forget(self, positions: Sequence[int]) -> None:
        self.require_whole_turn("forget()")
        await self.save()
        if self.version:
            if positions:
                stored, _ = self._history(self._committer.views[self._name or b""])
                positions = await stored.with_summaries(positions)
            # With the id, as a save has it: a redelivery would take these positions for others.
            plan = Plan({}, None, self.user, self.turn_id, forgotten=positions)
            await self._save(lambda: plan._replace(result=self._saved_result))

    async def _save(self, make_plan: Callable[[], Plan | None]) -> None:
        def start() -> _Errand | None:
            self.work()
            self.progress.has_begun |= (plan := make_plan()) is not None
            return self._write(plan)

        await self._run(start)

    async def _run(self, start: Callable[[], _Errand | None]) -> None:
        error, interruption = await self._outlast(start)
        if interruption is not None:
            raise interruption from error
        if error is not None:
            raise error

    async def _outlast(
        self, start: Callable[[], _Errand | None]
    ) -> tuple[BaseException | None, BaseException | None]:
        """Run an errand after those before it. Gives its error, and any cancellation meanwhile."""
        mine = interruption = None
        while True:
            with self._lock:
                if (errand := self._errand) is not None and errand.job.done:
                    errand = self._advance(errand)
                if mine is None and errand is None:
                    try:
                        mine = errand = self._errand = start()
                    except Exception as error:
                        return error, interruption
                if errand is None or (mine is not None and errand is not mine):
                    return None if mine is None else mine.error, interruption
                job = errand.job
            interruption = await job.outlast() or interruption

    def _advance(self, errand: _Errand) -> _Errand | None:
        self._errand = None
        try:
            if (following := errand.then(errand.job.result())) is not None:
                errand.job, errand.then, self._errand = following.job, following.then, errand
        except BaseException as error:
            errand.error = error
            if isinstance(error, LeaseLost | CommitUnknown) or not isinstance(error, Exception):
                self._broken = error
        return self._errand

    def has_changes(self) -> bool:
        with self._lock:
            return self._plan(final=False) is not None

    def _plan(self, *, final: bool) -> Plan | None:
        deltas, is_certain, unheld_user = {}, final and self.turn_id is not None, None
        for address, layer in list(self._root.layers.items()):
            if address.per == "user" and address.document not in self.hold.lease.names:
                unheld_user = address
            delta = layer.delta()
            if delta.differs_from(delta.base):
                deltas[address], is_certain = delta, True
            elif delta.changes and (address.document != self._name or address == self._meta):
                deltas[address] = delta  # it set what it saw, but others may have changed that
        history = self._root.timeline.delta()
        forgotten = () if self.forgets and self.version else None
        is_certain |= history.is_dirty or forgotten is not None or self._has_new_result()
        is_certain |= bool(self._root.orders)
        is_certain |= bool(memos := self._root.memos.copy())
        if not (is_certain or deltas):
            return None
        meta_delta = None if self._meta is None else deltas.pop(self._meta, None)
        if meta_delta is not None and any(meta_delta.changes.values()):
            meta.require_small(patched(meta_delta.base, meta_delta.changes))
        view = None if self._name is None else self._committer.views[self._name]
        bylines = self.provenance.bylines(view, history) if view and history.added else ()
        ids, edits, tried = (self.user, self.turn_id), {}, self.progress.tried
        if self.conversation is not None and is_certain:
            edits = self.progress.edits(self._root.orders, (self.conversation, *ids), final=final)
        return Plan(
            deltas,
            history,
            *ids,
            self._result(),
            final,
            is_certain,
            forgotten=forgotten,
            bylines=bylines,
            meta=meta_delta,
            edits=edits,
            merged=[item.id for item in tried[1:]] if final and tried else (),
            orders=len(self._root.orders),
            memos=memos,
            dates=self.dates,
            unheld_user=unheld_user,
        )

    def _result(self) -> bytes | None:
        return None if self.result is None else encode(self.result, "result")

    def _has_new_result(self) -> bool:
        # Without an id, no redelivery can ask for it.
        return self.turn_id is not None and self._saved_result != self._result()

    def _write(self, plan: Plan | None) -> _Errand | None:
        if self._broken is not None:
            raise self._broken
        if plan is None:
            return None
        job = self._engine.submit(lambda _: self._committer.commit(plan))
        return _Errand(job, partial(self._written, plan))

    def _written(self, plan: Plan, answer: Stored | Unmerged) -> _Errand | None:
        if isinstance(answer, Unmerged):
            rerun = {at: plan.deltas[at].rerun(cells) for at, cells in answer.scopes.items()}
            return self._write(plan._replace(deltas={**plan.deltas, **rerun}))
        view = None if self._name is None else self._committer.views[self._name]
        is_new = view is not None and view.head.version != self.version
        if view is not None:
            self.version = view.head.version
        if plan.final:
            return None
        del self._root.orders[: plan.orders]
        self.progress.has_item |= bool(plan.edits) and self.turn_id is not None
        for address, delta in plan.deltas.items():
            self._root.layer(address).saved(delta, answer[address])
        if self._meta is not None and plan.meta is not None:
            self._root.layer(self._meta).saved(plan.meta, plan.meta.changes)
        self._root.memos_saved(plan.memos)
        for address in plan.emptied:
            self._root.layer(address).reset()
        if view is not None and is_new and plan.history is not None:
            self._saved_result, self.forgets = plan.result, False
            self.provenance.saved(plan.bylines)
            self._root.timeline.saved(plan.history, *self._history(view))
        if view is not None and plan.forgotten is not None:
            self._root.timeline.forgot(plan.forgotten, *self._history(view))
        return None

    def _finish(self) -> _Errand | None:
        plan = self._plan(final=True)
        self.hold.leaving = True
        if (errand := self._write(plan)) is not None:
            return errand
        job = self._engine.release(self.hold)
        return None if job is None else _Errand(job, lambda _: None)

    async def commit(self) -> None:
        if self._engine.inherited:
            raise LeaseLost("A turn can only be committed by the process that opened it.")
        with self._lock:
            self._ended = True
        interruption = None
        try:
            failure, interruption = await self._outlast(self._finish)
            if failure is not None:
                raise failure
        except BaseException as error:
            await self.roll_back(error)
            if interruption is not None:
                raise interruption from error
            raise
        for callback in self._root.callbacks:
            try:
                with frames.following(self):
                    await settle(callback())
            except BaseException as error:
                interruption = _foremost(interruption, error)
        if interruption is not None:
            interruption.add_note("The turn had committed before this was raised.")
            raise interruption

    async def roll_back(self, cause: BaseException | None) -> None:
        self._ended = self.failed = True
        await held.let_go(self._engine, self.hold, cause)

    def abandon(self) -> None:
        """Nobody is left to end it."""
        if not self._ended:
            self._ended = self.failed = True
            self._engine.release(self.hold)


def _foremost(first: BaseException | None, later: BaseException) -> BaseException:
    """The one to raise: a cancellation or Ctrl-C, or else the first. It tells of the other."""
    if first is None:
        return later
    if isinstance(first, Exception) and not isinstance(later, Exception):
        first, later = later, first
    if isinstance(later, Exception):
        first.add_note(f"An after_commit function also raised {type(later).__name__}.")
    return first
