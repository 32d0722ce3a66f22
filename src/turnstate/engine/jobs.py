"""Waits for another thread's work, from a coroutine or from blocking code.

The core is written once, as coroutines that wait only on a `Job`. Under `block`, such a wait
stops the thread instead of suspending, so the same coroutine runs with no event loop.
"""

import asyncio
import contextvars
import inspect
import threading
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, Generic, TypeVar

T = TypeVar("T")
Loop = asyncio.AbstractEventLoop


class Mailbox:
    """Runs other threads' callbacks on a loop, waking it once for all that come together."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self.due: deque[Callable[[], object]] = deque()
        self._woken = False
        self._context = contextvars.Context()  # not the sender's, which holds its turn

    def post(self, callback: Callable[[], object], busy: Loop | None = None) -> None:
        """`callback` must not raise. A `busy` sender ends its loop's round before it wakes this
        one, which would otherwise take the GIL and go back to sleep for each callback."""
        try:
            self.due.append(callback)
            if not self._woken:
                self._woken = True
                busy.call_soon(self._wake) if busy else self._wake()
        except BaseException:  # Ctrl-C, which may have come before the loop was woken
            self._wake()
            raise

    def _wake(self) -> None:
        try:
            self.loop.call_soon_threadsafe(self._drain, context=self._context)
        except RuntimeError:  # the loop is closed, so nobody waits
            self.due.clear()
            self._woken = False

    def _drain(self) -> None:
        self._woken = False
        while self.due:
            self.due.popleft()()


def resolve(future: asyncio.Future[None] | None) -> None:
    if future is not None and not future.done():
        future.set_result(None)


class _ThreadState(threading.local):
    mailbox: Mailbox | None = None
    # The loop, or None, that `block` has stopped. A loop started under `block` is not stopped.
    blocked: object = False


_thread = _ThreadState()


running_loop: Callable[[], Loop | None] = asyncio._get_running_loop


def is_blocking() -> bool:
    return _thread.blocked is running_loop()


def require_asyncio() -> None:
    """Before work is started that its caller would be unable to wait for."""
    if running_loop() is None and not is_blocking():
        raise _no_asyncio()


def _no_asyncio() -> RuntimeError:
    return RuntimeError(
        "turnstate's async calls need asyncio. Under trio, use store.sync or turnstate.sync "
        "in a thread: `await trio.to_thread.run_sync(handler)`."
    )


def block(call: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that awaits nothing but turnstate's calls, blocking this thread."""
    outer = _thread.blocked
    try:
        _thread.blocked = running_loop()
        call.send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    finally:
        _thread.blocked = outer
    call.close()
    raise RuntimeError("A blocking call awaited something that needs an event loop.")


def iterate(items: AsyncIterator[T]) -> Iterator[T]:
    """`block` for an async iterator."""

    async def step() -> list[T]:
        async for item in items:
            return [item]
        return []

    while found := block(step()):
        yield found[0]


async def settle(result: T | Awaitable[T]) -> T:
    """What a user's callback returned, awaited if it has to be."""
    if not inspect.isawaitable(result):
        return result

    value: T = run_on_loop(result) if is_blocking() else await result
    return value


def run_on_loop(call: Awaitable[T]) -> T:
    """Await `call` in another thread. Ctrl-C here cancels it, and waits for its clean-up."""
    given_up: Future[None] = Future()

    async def awaited() -> T:
        task = asyncio.current_task()
        assert task is not None

        def cancel(_: object) -> None:
            with suppress(RuntimeError):  # its loop is closed, so it has ended
                task.get_loop().call_soon_threadsafe(task.cancel)

        given_up.add_done_callback(cancel)
        return await call

    with ThreadPoolExecutor(1) as helper:
        context = contextvars.copy_context()
        try:
            return helper.submit(lambda: context.run(asyncio.run, awaited())).result()
        finally:
            given_up.cancel()


class Job(Generic[T]):
    """The outcome of work on another thread, which goes on whether or not anybody waits."""

    __slots__ = ("_error", "_value", "_wakers", "done")
    _value: T

    def __init__(self) -> None:
        self.done = False
        self._error: BaseException | None = None
        self._wakers: list[Callable[[Loop | None], object]] = []

    def resolve(
        self, value: Any = None, error: BaseException | None = None, busy: Loop | None = None
    ) -> None:
        if not self.done:
            self._value, self._error, self.done = value, error, True
            for wake in self._wakers:
                wake(busy)

    def result(self) -> T:
        if self._error is not None:
            raise self._error
        return self._value

    async def wait(self) -> T:
        """The result. Cancelling this ends the wait, not the work."""
        if (future := self._pause()) is not None:
            await future
        return self.result()

    async def outlast(self) -> BaseException | None:
        """Wait through every cancellation, and return the last one for the caller to raise."""
        interruption: BaseException | None = None
        while not self.done:
            try:
                if (future := self._pause()) is not None:
                    await future
            except (asyncio.CancelledError, KeyboardInterrupt) as error:
                interruption = error
            except (Exception, SystemExit) as error:
                if not is_blocking():
                    raise
                interruption = error  # a signal's handler raised it, as for Celery's time limit
        return interruption

    def _pause(self) -> asyncio.Future[None] | None:
        """Block until it is done, or give what to await for that."""
        # The waker is added before `done` is checked, so a `resolve` in between is not missed.
        if (loop := running_loop()) is _thread.blocked:
            signal = threading.Lock()
            signal.acquire()
            self._wakers.append(lambda _: signal.release())
            if not self.done:
                signal.acquire()
            return None
        if loop is None:
            raise _no_asyncio()
        if (mailbox := _thread.mailbox) is None or mailbox.loop is not loop:
            mailbox = _thread.mailbox = Mailbox(loop)
        future = loop.create_future()
        self._wakers.append(partial(mailbox.post, partial(resolve, future)))
        return None if self.done else future


async def finish(job: Job[T]) -> T:
    """The job's result. A cancellation is raised only once the job has ended."""
    interruption = await job.outlast()
    try:
        return job.result()
    finally:
        if interruption is not None:
            raise interruption
