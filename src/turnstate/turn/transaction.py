"""One turn from the caller's side: begin, keep its work, save, and commit or roll back."""

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from turnstate.backends.contract import Document, Load
from turnstate.engine.commit import Committer, Plan, lease_lost
from turnstate.engine.database import Loading
from turnstate.engine.jobs import Job, settle
from turnstate.engine.stored_history import StoredHistory
from turnstate.engine.thread import Connector, Engine
from turnstate.errors import (
    CommitUnknown,
    DuplicateTurn,
    LeaseLost,
    TurnStateSealedError,
    UnfinishedTurn,
)
from turnstate.format import layout, records
from turnstate.format.codec import decode, encode
from turnstate.format.layout import Address
from turnstate.format.view import View
from turnstate.history.timeline import Timeline, refused_in_branch
from turnstate.state.layer import Changes, Layer
from turnstate.turn import deadlocks as claims
from turnstate.turn import frames
from turnstate.turn import held as holding
from turnstate.turn.work import Work


class Transaction:
    """Without a conversation it holds nothing, and only merges changes into scopes."""

    _ended = True
    _saved_result: bytes | None = None
    failed = has_forked = is_sealed = False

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
        self.version = 0
        self.result: Any = None
        self.resumed = False
        self._name = None if conversation is None else layout.conversation_name(conversation)
        self._lock = threading.RLock()
        self._loaded: dict[Address, Mapping[str, bytes]] = {}
        self.agent_states: set[Address] = set()
        """The scopes that count as loaded for `AgentState`."""
        self._writing: Job[None] | None = None
        self._broken: Exception | None = None

    async def begin(
        self,
        scopes: Sequence[Address],
        *,
        held: int = 0,
        wait: float | None = None,
        resume: bool = False,
    ) -> None:
        """Load these main scopes, the conversation's first, holding the first `held` of them."""
        names = [address.document for address in scopes]
        self.hold = claims.new_hold(self.connector, self.namespace, names[:held], wait)
        begin = partial(self._begin, names, resume)
        self._engine, self._committer = await holding.take(self.connector, self.hold, begin)
        self._ended = False
        views = self._committer.views
        for address in scopes:
            self._loaded[address] = views[address.document].cells(layout.STATE)
        view = views[names[0]]
        self.version = view.head.version
        timeline = Timeline(self._stored(view), view.cells(layout.NOTES), self._lock)
        self._root = Work(self._loaded, timeline, self._lock)

    async def _begin(self, names: Sequence[bytes], resume: bool, engine: Engine) -> Committer:
        engine.start_chores()
        keys = () if self.turn_id is None else (layout.turn_id_key(self.user, self.turn_id),)
        loading = Loading(engine.database, self.namespace, names, keys)
        documents = await engine.holds.take(self.hold, loading.loads)
        views = loading.views(documents)
        if keys and documents[0] is not None and keys[0] in documents[0].cells:
            await self._meet_earlier_try(engine, views[0], documents[0], keys[0], resume)
        return Committer(engine.database, self.hold.lease, self._name, views)

    async def _meet_earlier_try(
        self, engine: Engine, view: View, document: Document, key: bytes, resume: bool
    ) -> None:
        version, finished = records.unpack(view.envelope, key, document.cells[key])
        which = f"The turn {self.turn_id!r} in conversation {self.conversation!r}"
        if not (finished or resume):
            raise UnfinishedTurn(
                f"{which} saved part of its work and did not finish. Pass resume=True to go on "
                "from there, and check turn.resumed so that nothing is applied twice."
            )
        load = Load(view.name, keys=[layout.commit_key(version)])
        [found] = await engine.database.read(self.namespace, [load])
        if found is None:
            raise lease_lost(view.name)
        raw = records.read_commit(view.envelope, found.cells, version).result
        self.result, self.resumed = None if raw is None else decode(raw), True
        self._saved_result = raw
        if finished:
            duplicate = DuplicateTurn(f"{which} has committed already. Its result is in .result.")
            duplicate.result = self.result
            raise duplicate

    def _stored(self, view: View) -> StoredHistory:
        return StoredHistory(self.connector, self.namespace, view, lease_lost)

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

    def timeline(self) -> Timeline:
        return self.work().timeline

    def require_whole_turn(self, what: str) -> None:
        if self.work() is not self._root:
            raise refused_in_branch(what)

    async def open_scope(self, address: Address) -> None:
        self.work()
        if address not in self._loaded:
            if (cells := self._committer.known(address)) is None:
                cells = await self._engine.submit(partial(self._load, address)).wait()
            self._loaded.setdefault(address, cells)

    async def _load(self, address: Address, engine: Engine) -> Mapping[str, bytes]:
        async with self.hold.lock:
            return await self._committer.load(address)

    async def reload_scope(self, address: Address) -> None:
        """Drop an open scope's unsaved changes, and see it as it is stored now."""
        self.require_whole_turn("A forced load")
        await holding.finish(self._engine.submit(partial(self._reload, address)))

    async def _reload(self, address: Address, engine: Engine) -> None:
        async with self.hold.lock:  # so that no save comes between the read and its use
            cells = await self._committer.load(address, fresh=True)
            with self._lock:
                if not self._ended:
                    self._root.layer(address).reload(cells)

    async def save(self) -> None:
        self.require_whole_turn("save()")
        await self._write_soon(partial(self._plan, final=False))

    async def empty(self, scopes: Sequence[Address]) -> None:
        """Remove these scopes from the store now, and commit nothing else."""
        self.require_whole_turn("delete()")
        await self._write_soon(lambda: Plan({}, None, self.user, emptied=scopes))

    async def forget(self, positions: Sequence[int]) -> None:
        self.require_whole_turn("forget()")
        await self.save()
        if self.version:
            # With the id, as a save has it: a redelivery would take these positions for others.
            plan = Plan({}, None, self.user, self.turn_id, forgotten=positions)
            await self._write_soon(lambda: plan._replace(result=self._saved_result))

    async def _write_soon(self, make_plan: Callable[[], Plan | None]) -> None:
        interruption = None
        while True:
            with self._lock:
                earlier = self._writing
                if earlier is None or earlier.done:
                    self.work()
                    job = self._start_write(make_plan())
                    break
            interruption = await earlier.outlast() or interruption
        if job is not None:
            await holding.finish(job, interruption)
        elif interruption is not None:
            raise interruption

    def _plan(self, *, final: bool) -> Plan | None:
        deltas, dirty = {}, final and self.turn_id is not None
        for address, layer in list(self._root.layers.items()):
            delta = layer.delta()
            if delta.is_dirty:
                deltas[address], dirty = delta, True
            elif delta.changes and address.document not in self.hold.lease.names:
                deltas[address] = delta  # assigned what it saw, but that may have changed since
        history = self._root.timeline.delta()
        if not (dirty or history.is_dirty or self._has_new_result()):
            return None
        result = None if self.result is None else encode(self.result, "result")
        opened = [address for address in list(self._loaded) if address.prefix != layout.STATE]
        return Plan(deltas, history, self.user, self.turn_id, result, final, (), opened)

    def _has_new_result(self) -> bool:
        if self.turn_id is None:  # so no redelivery can ask for it
            return False
        return self._saved_result != (
            None if self.result is None else encode(self.result, "result")
        )

    def _start_write(self, plan: Plan | None) -> Job[None] | None:
        if self._broken is not None:
            raise self._broken
        if plan is None:
            return None
        self._writing = self._engine.submit(partial(self._write, plan))
        return self._writing

    async def _write(self, plan: Plan, engine: Engine) -> None:
        await self.hold.lock.acquire()  # quicker than `async with`
        try:
            stored = await self._committer.commit(plan)
            if self._name is not None:
                self.version = self._committer.views[self._name].head.version
            if plan.final:
                engine.holds.forget(self.hold)
                return
            with self._lock:
                self._go_on_from(plan, stored)
            if plan.emptied or plan.forgotten is not None:
                await engine.database.call(engine.database.backend.scrub)
        except (LeaseLost, CommitUnknown) as error:
            self._broken = error
            raise
        finally:
            self.hold.lock.release()

    def _go_on_from(self, saved: Plan, stored: Mapping[Address, Changes]) -> None:
        for address, delta in saved.deltas.items():
            self._root.layer(address).saved(delta, stored[address])
        for address in saved.emptied:
            self._root.layer(address).reset()
        if self._name is None:
            return
        view = self._committer.views[self._name]
        history = self._stored(view), view.cells(layout.NOTES)
        if saved.history is not None:
            self._saved_result = saved.result
            self._root.timeline.saved(saved.history, *history)
        if saved.forgotten is not None:
            self._root.timeline.forgot(saved.forgotten, *history)

    async def commit(self) -> None:
        if self._engine.inherited:
            raise LeaseLost("A turn can only be committed by the process that opened it.")
        with self._lock:
            self._ended = True
        interruption = None
        try:
            if self._writing is not None:
                interruption = await self._writing.outlast()
            with self._lock:
                job = self._start_write(self._plan(final=True))
            self.hold.ticket.leaving = True
            if job := job or self._engine.release(self.hold):
                interruption = await job.outlast() or interruption
                job.result()
        except BaseException as error:
            self.failed = True
            await holding.let_go(self._engine, self.hold, error)
            if interruption is not None:
                raise interruption from error
            raise
        for callback in self._root.callbacks:
            try:
                await settle(callback())
            except BaseException as error:
                interruption = _foremost(interruption, error)
        if interruption is not None:
            interruption.add_note("The turn had committed before this was raised.")
            raise interruption

    async def roll_back(self, cause: BaseException | None) -> None:
        self._ended = self.failed = True
        await holding.let_go(self._engine, self.hold, cause)

    def __del__(self) -> None:
        if not self._ended:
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
