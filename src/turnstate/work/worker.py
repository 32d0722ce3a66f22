"""`Worker`: handles what was posted and sends what was committed, in any number of processes."""

import asyncio
import contextlib
import os
import queue
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial
from typing import Any, Self

from turnstate.arguments import Seconds, checked_seconds, require_count
from turnstate.engine.jobs import Mailbox, require_asyncio, run_on_loop
from turnstate.errors import AlreadyHeld, Unreachable
from turnstate.format import layout
from turnstate.format.agenda.due import Due
from turnstate.format.agenda.trying import Policy
from turnstate.turn import deadlocks
from turnstate.turn.contexts import AsyncOnly
from turnstate.turn.documents import Documents
from turnstate.turn.memory import Searcher
from turnstate.work import calls
from turnstate.work.dispatcher import Dispatcher
from turnstate.work.handling import Handling
from turnstate.work.sending import Reply, Sending
from turnstate.work.visit import Visit, log

STOP_SECONDS = 10.0
"""How long running turns and sends may go on once the worker is to stop."""

_DRAIN_SECONDS = 0.05

Handle = Callable[[Any], object]
Send = Callable[[Reply], object]


class _Shift:
    """A worker from its start to its stop, on one event loop."""

    is_listening = True
    is_stopping = False

    def __init__(self, worker: "Worker") -> None:
        self.documents, self.policy, self.timeout = worker.documents, worker.policy, worker.timeout
        self.searcher, self.hold_user = worker.searcher, worker.hold_user
        self.survivors, self.watching = dict[Visit, bool](), dict[bytes, asyncio.Event]()
        self._mailbox = Mailbox(asyncio.get_running_loop())
        self._dispatchers: dict[bytes, Dispatcher] = {}
        self._looking: list[asyncio.Task[None]] = []
        visits: list[tuple[bytes, Callable[..., Visit], Handle | None]] = [
            (layout.INBOX, Handling, worker.handle),
            (layout.OUTBOX, Sending, worker.send),
        ]
        for kind, visit, fn in visits:
            if fn is not None:
                start = partial(visit, self, fn)
                self._dispatchers[kind] = Dispatcher(
                    self.documents, kind, worker.limit, start, self
                )

    def hear(self, name: bytes, due: Due) -> bool:
        if (dispatcher := self._dispatchers.get(name[:1])) is None:
            return False
        has_room = dispatcher.has_room()
        self._mailbox.post(partial(dispatcher.hear, name, due))
        if stirred := self.watching.get(name):
            self._mailbox.post(stirred.set)
        return has_room

    def hear_others(self) -> None:
        self._mailbox.post(self._look_again)

    def _look_again(self) -> None:
        for dispatcher in self._dispatchers.values():
            dispatcher.look_at(0)
        for stirred in self.watching.values():
            stirred.set()

    async def start(self) -> None:
        """A wrong key or a missing store is raised. A database that is away is waited for."""
        try:
            await self.documents.require_key()
        except Unreachable as error:
            log.warning("A worker cannot reach its database yet: %s", error)
        self._looking = [
            asyncio.create_task(each.keep_looking()) for each in self._dispatchers.values()
        ]

    async def until_drained(self) -> None:
        dispatchers = self._dispatchers.values()
        while True:
            if not any(each.is_busy() for each in dispatchers):
                changes = [each.changes for each in dispatchers]
                for each in dispatchers:
                    await each.look()
                is_idle = all(each.is_idle() for each in dispatchers)
                if is_idle and changes == [each.changes for each in dispatchers]:
                    return
            running = [task for each in dispatchers for _, task in each.visits.values()]
            await (asyncio.wait(running) if running else asyncio.sleep(_DRAIN_SECONDS))

    async def stop(self) -> None:
        self.is_stopping, self.is_listening = True, False
        tasks, visits = list(self._looking), list[tuple[Visit, asyncio.Task[None]]]()
        for dispatcher in self._dispatchers.values():
            dispatcher.close()
            visits += dispatcher.visits.values()
        for task in [*tasks, *(task for visit, task in visits if not visit.is_trying)]:
            task.cancel()
        tasks += [task for _, task in visits]
        try:
            if tasks:
                await asyncio.wait(tasks, timeout=STOP_SECONDS)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)


class Worker(AsyncOnly):
    """Made by `store.worker`."""

    _advice = "Write `async with store.worker(...)`, or `with store.sync.worker(...)`."

    def __init__(
        self,
        documents: Documents,
        searcher: Searcher,
        handle: Handle | None,
        send: Send | None,
        merge: Seconds | None,
        interrupt: bool,
        attempts: int,
        backoff: Seconds,
        timeout: Seconds,
        limit: int,
        hold_user: bool,
    ) -> None:
        if handle is None and send is None:
            raise ValueError("A worker needs a function to handle turns, one to send, or both.")
        for name, fn in (("handle", handle), ("send", send)):
            calls.require_function(name, fn)
        if interrupt and merge is None:
            raise ValueError(
                "interrupt=True starts over with the messages merged: pass merge= too."
            )
        require_count("attempts", attempts, 1)
        require_count("limit", limit, 1)
        self.documents, self.handle, self.send, self.limit = documents, handle, send, limit
        self.searcher, self.hold_user = searcher, hold_user
        self.timeout = checked_seconds(timeout, "timeout")
        self.policy = Policy(
            None if merge is None else checked_seconds(merge, "merge", zero=True),
            bool(interrupt),
            attempts,
            checked_seconds(backoff, "backoff", zero=True),
            documents.connector.settings.lease,
        )
        self._entered: list[_Shift] = []

    async def _start(self) -> _Shift:
        require_asyncio()
        shift = _Shift(self)
        await shift.start()
        return shift

    async def __aenter__(self) -> Self:
        """Work in the background, until the block ends."""
        self._entered.append(await self._start())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._entered.pop().stop()

    async def run(self) -> None:
        """Work until SIGTERM, or until this is cancelled."""
        stopped = asyncio.Event()
        with _on_sigterm(partial(asyncio.get_running_loop().call_soon_threadsafe, stopped.set)):
            shift = await self._start()
            try:
                await stopped.wait()
            finally:
                await shift.stop()

    async def drain(self) -> None:
        """Work until nothing is due, under way, or waiting for a retry or for a merge's pause."""
        _refuse_in_turn(self, deadlocks.standing())
        shift = await self._start()
        try:
            await shift.until_drained()
        finally:
            await shift.stop()

    @property
    def sync(self) -> "SyncWorker":
        return SyncWorker(self)


class SyncWorker:
    """A `Worker` whose calls block. It works on an event loop in another thread."""

    def __init__(self, worker: Worker) -> None:
        self.asynchronous = worker
        self._entered: list[tuple[Future[None], threading.Thread]] = []

    def __enter__(self) -> Self:
        started, stop = Future[None](), Future[None]()

        async def work() -> None:
            try:
                async with self.asynchronous:
                    started.set_result(None)
                    await asyncio.wrap_future(stop)
            except BaseException as error:
                if started.done():
                    raise
                started.set_exception(error)

        thread = threading.Thread(
            target=lambda: asyncio.run(work()), name="turnstate.worker", daemon=True
        )
        thread.start()
        try:
            started.result()
        except BaseException:
            stop.set_result(None)
            raise
        self._entered.append((stop, thread))
        return self

    def __exit__(self, *_: object) -> None:
        stop, thread = self._entered.pop()
        stop.set_result(None)
        thread.join()

    def run(self) -> None:
        """Work until SIGTERM or Ctrl-C."""
        stopped = queue.SimpleQueue[None]()  # whose `put` is safe in a signal's handler
        with _on_sigterm(partial(stopped.put, None)), self:
            stopped.get()

    def drain(self) -> None:
        _refuse_in_turn(self.asynchronous, deadlocks.standing(blocking=True))
        run_on_loop(self.asynchronous.drain())


def _refuse_in_turn(worker: Worker, held: deadlocks.Claims) -> None:
    places = [(claim.location, claim.hold.lease.namespace) for claim in held]
    if worker.handle is not None and worker.documents.origin in places:
        raise AlreadyHeld(
            "drain() could wait for ever for the turn that it is called in. Leave that first."
        )


@contextlib.contextmanager
def _on_sigterm(stop: Callable[[], object]) -> Iterator[None]:
    """The program's own handler, such as a web server's, is called as well."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def handle(number: int, frame: Any) -> None:
        if os.getpid() != pid:  # a forked child has no worker to stop, and must still end
            signal.signal(number, earlier or signal.SIG_DFL)
            signal.raise_signal(number)
            return
        stop()
        if callable(earlier):
            earlier(number, frame)

    earlier, pid = signal.getsignal(signal.SIGTERM), os.getpid()
    signal.signal(signal.SIGTERM, handle)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGTERM) is handle:
            signal.signal(signal.SIGTERM, earlier or signal.SIG_DFL)
