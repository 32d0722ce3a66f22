"""Runs a user's `handle` or `send` so that the worker can stop waiting for it."""

import asyncio
import contextlib
import contextvars
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from turnstate.turn import deadlocks
from turnstate.turn.django_connections import close_django_connections

_CLEAN_UP_SECONDS = 1.0
_left_running: set[asyncio.Task[Any]] = set()


def require_function(name: str, fn: Callable[..., Any] | None) -> None:
    """One that could never work is refused now, and not at each message."""
    if fn is None:
        return
    if not callable(fn) or inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
        raise TypeError(f"{name} must be a function, and no generator, not {type(fn).__name__}.")
    with contextlib.suppress(ValueError):  # some built-in ones have no signature
        try:
            inspect.signature(fn, follow_wrapped=False).bind(None)
        except TypeError:
            raise TypeError(f"{name} must be a function of one argument.") from None


def is_async(fn: Callable[..., Any]) -> bool:
    while isinstance(fn, partial):
        fn = fn.func
    return inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__)


def start(call: Callable[[], Any], *, in_thread: bool) -> asyncio.Task[BaseException | None]:
    """A task that gives the call's exception, if any."""
    held = deadlocks.standing()

    async def attempt() -> BaseException | None:
        deadlocks.inherit(held)
        try:
            await run(call, in_thread=in_thread)
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:
            return error
        return None

    return asyncio.create_task(attempt(), name="turnstate.work")


async def run(call: Callable[[], Any], *, in_thread: bool) -> None:
    result = await _in_thread(call) if in_thread else call()
    if inspect.isawaitable(result):
        result = await result
    if inspect.isgenerator(result) or inspect.isasyncgen(result):
        raise TypeError("The function returned a generator, which nothing would run.")


async def _in_thread(call: Callable[[], Any]) -> Any:
    """A thread of its own, so that one that hangs takes no pool's place and holds up no exit."""
    outcome, held = Future[Any](), deadlocks.standing()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        deadlocks.inherit(held)
        try:
            try:
                result = call()
            finally:
                close_django_connections()
            outcome.set_result(result)
        except StopIteration:  # which a future cannot carry
            outcome.set_exception(RuntimeError("The function raised StopIteration."))
        except BaseException as error:
            outcome.set_exception(error)

    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=(work,), name="turnstate.work", daemon=True).start()
    return await asyncio.wrap_future(outcome)


async def give_up(task: asyncio.Task[Any]) -> None:
    """Cancel it, and wait only a moment: it may never end."""
    if task.cancel():
        _left_running.add(task)
        task.add_done_callback(_left_running.discard)
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.wait([task], timeout=_CLEAN_UP_SECONDS)
