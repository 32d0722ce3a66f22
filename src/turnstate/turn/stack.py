"""Finds the plain generator, if any, that running code is inside.

Python gives a generator no context of its own, so only the call stack tells it from its consumer.
"""

import asyncio
import sys
import threading
from collections.abc import Iterator
from inspect import CO_ASYNC_GENERATOR, CO_GENERATOR
from types import FrameType

_ENTERING = frozenset({"__aenter__", "__enter__", "enter_async_context", "enter_context", "block"})


def entering_generator(caller: FrameType | None) -> FrameType | None:
    """The generator whose `with` has led to `caller`. A context manager's own does not count."""
    while caller is not None:
        if caller.f_code.co_name not in _ENTERING:
            if not caller.f_code.co_flags & (CO_GENERATOR | CO_ASYNC_GENERATOR):
                return None
            if caller.f_back is None or caller.f_back.f_code.co_name not in _ENTERING:
                return caller
        caller = caller.f_back
    return None


def callers() -> Iterator[FrameType]:
    """The innermost first."""
    caller: FrameType | None = sys._getframe(1)
    while caller is not None:
        yield caller
        caller = caller.f_back


def runner() -> int:
    """Stands for the running task, or outside one for the thread."""
    loop = asyncio._get_running_loop()
    task = None if loop is None else asyncio.current_task(loop)
    return threading.get_ident() if task is None else id(task)
