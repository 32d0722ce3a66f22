"""`fork`, `parallel` and `race`: branches with their own variables and their own view of a turn."""

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, TypeVar, overload

from turnstate.engine.jobs import require_asyncio
from turnstate.errors import TurnStateSealedError
from turnstate.turn import deadlocks, frames
from turnstate.turn.django_connections import close_django_connections
from turnstate.turn.frames import Frame, Lifetime
from turnstate.turn.runs import copied
from turnstate.turn.turn import open_turns
from turnstate.turn.work import Fork, Work

Item = TypeVar("Item")
T = TypeVar("T")

MAX_THREADS = 256
"""How many plain functions of one fork run at once, unless it has a `limit`."""


@overload
async def fork(
    items: Iterable[Item],
    fn: Callable[[Item], Awaitable[T]],
    *,
    shared: bool = False,
    limit: int | None = None,
) -> list[T]: ...
@overload
async def fork(
    items: Iterable[Item],
    fn: Callable[[Item], T],
    *,
    shared: bool = False,
    limit: int | None = None,
) -> list[T]: ...
async def fork(
    items: Iterable[Any],
    fn: Callable[[Any], Any],
    *,
    shared: bool = False,
    limit: int | None = None,
) -> list[Any]:
    """`fn(item)` for each item, each in a branch. A failure cancels the rest and is raised."""
    return await parallel(*(partial(fn, item) for item in items), shared=shared, limit=limit)


async def parallel(
    *fns: Callable[[], Any], shared: bool = False, limit: int | None = None
) -> list[Any]:
    """`fn()` for each function, each in a branch. A failure cancels the rest and is raised."""
    if limit is not None and (isinstance(limit, bool) or not isinstance(limit, int) or limit < 1):
        raise ValueError("limit must be a whole number above zero, or None.")
    async with _Branches(fns, shared, limit) as branches:
        for _ in fns:
            (await branches.next_finished()).result()
    branches.join(range(len(fns)))
    return [task.result() for task in branches.tasks]


@overload
async def race(
    items: Iterable[Item], fn: Callable[[Item], Awaitable[T]], *, shared: bool = False
) -> T: ...
@overload
async def race(items: Iterable[Item], fn: Callable[[Item], T], *, shared: bool = False) -> T: ...
async def race(items: Iterable[Any], fn: Callable[[Any], Any], *, shared: bool = False) -> Any:
    """The first `fn(item)` to succeed, whose changes alone are kept; or the first failure."""
    fns = [partial(fn, item) for item in items]
    if not fns:
        raise ValueError("A race needs at least one item.")
    failed = []
    async with _Branches(fns, shared, None) as branches:
        while not _succeeded(task := await branches.next_finished()):
            failed.append(task)
            if len(failed) == len(fns):
                failed[0].result()
    branches.join([branches.tasks.index(task)])
    return task.result()


class _Branches:
    """Starts branches as there is room. On the way out it cancels and awaits those still going."""

    def __init__(self, fns: Sequence[Callable[[], Any]], shared: bool, limit: int | None) -> None:
        if not all(map(callable, fns)):
            raise TypeError("Pass the functions themselves, not what calling them returns.")
        require_asyncio()
        self.tasks: list[asyncio.Task[Any]] = []
        self._fns, self._limit = fns, limit or len(fns)
        self._running = 0
        self._held = deadlocks.standing()
        self._finished: asyncio.Queue[asyncio.Task[Any]] = asyncio.Queue()
        self._threads = ThreadPoolExecutor(limit or MAX_THREADS, "turnstate-branch")
        self._origin = None if shared else frames.active()
        self._frames: list[Frame] = []
        self._variables = copied(self._origin.variables) if self._origin else {}
        self._forks = {}
        for turn in open_turns() if self._origin else ():
            with suppress(TurnStateSealedError):  # in a task that has outlived its own branch
                turn.transaction.has_forked = True
                self._forks[turn.transaction] = Fork(turn.transaction.work())

    async def __aenter__(self) -> "_Branches":
        return self

    async def next_finished(self) -> asyncio.Task[Any]:
        while self._running < self._limit and len(self.tasks) < len(self._fns):
            self._start(self._fns[len(self.tasks)])
        task = await self._finished.get()
        self._running -= 1
        return task

    def _start(self, fn: Callable[[], Any]) -> None:
        context = contextvars.copy_context()
        if (origin := self._origin) is not None:
            works: dict[Lifetime, Work] = {
                transaction: fork.branch() for transaction, fork in self._forks.items()
            }
            outer = {each: work for each, work in origin.branches.items() if each.is_open}
            frame = Frame(copied(self._variables), origin.turns, {**outer, **works})
            self._frames.append(frame)
            context.run(frames.enter, frame)
        task = asyncio.create_task(self._call(fn), context=context)
        task.add_done_callback(self._finished.put_nowait)
        self.tasks.append(task)
        self._running += 1

    async def _call(self, fn: Callable[[], Any]) -> Any:
        deadlocks.inherit(self._held)
        if inspect.iscoroutinefunction(fn):
            return await fn()
        context = contextvars.copy_context()
        in_thread = self._threads.submit(context.run, _call_plain, fn, self._held)
        try:
            result = await asyncio.wrap_future(in_thread)
        except asyncio.CancelledError:
            in_thread.add_done_callback(_close_unawaited)
            raise
        return await result if inspect.isawaitable(result) else result

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        interruption = None
        for task in self.tasks:
            task.cancel()  # once: anyio cancels this task again and again, which spares no clean-up
        while left := [task for task in self.tasks if not task.done()]:
            try:
                await asyncio.wait(left)
            except asyncio.CancelledError as error:
                interruption = error
        self._threads.shutdown(wait=False, cancel_futures=True)
        for task in self.tasks:
            if not task.cancelled():
                task.exception()  # only the first failure is raised, and asyncio would log the rest
        if kind is not None or interruption is not None:
            for fork in self._forks.values():
                fork.abandon()
        if interruption is not None:
            raise interruption

    def join(self, kept: Iterable[int]) -> None:
        """Apply these branches' work to the turns that they are inside: all of it, or none."""
        kept, joins = list(kept), []
        unplanned = iter(self._forks.items())
        with ExitStack() as locks:
            try:
                for transaction, fork in unplanned:
                    works = [self._frames[n].branches[transaction] for n in kept]
                    for work in works:
                        work.is_over = True
                    if used := [work for work in works if work.is_used]:
                        locks.enter_context(used[0].lock)
                        transaction.work()  # raises if the turn ended first
                    joins.append(fork.plan_join(used))
            except BaseException:
                for _, fork in unplanned:  # for the other turns, the fork has failed
                    fork.abandon()
                raise
            for apply in joins:
                apply()


def _call_plain(fn: Callable[[], T], held: deadlocks.Claims) -> T:
    deadlocks.inherit(held)
    try:
        return fn()
    except StopIteration as error:  # a future cannot carry this one
        raise RuntimeError("A branch raised StopIteration.") from error
    finally:
        close_django_connections()


def _succeeded(future: Future[Any] | asyncio.Future[Any]) -> bool:
    return not future.cancelled() and future.exception() is None  # an exception can be falsy


def _close_unawaited(future: Future[Any]) -> None:
    if _succeeded(future) and inspect.iscoroutine(future.result()):
        future.result().close()
