"""Tells a plain generator that has opened a turn from its consumer, and from other generators.

Python gives a generator no context of its own. Without this, two that one task takes in turns
would each get the other's turn.
"""

import asyncio
import contextlib
import inspect
import threading
from types import CodeType, FrameType

from turnstate.engine.jobs import running_loop

MARKING: set[CodeType] = set()
"""The code of the wrappers that give a generator a context of its own."""

_GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR


def runner() -> int:
    """Stands for the running task, or outside one for the thread."""
    task = None if (loop := running_loop()) is None else asyncio.current_task(loop)
    return threading.get_ident() if task is None else id(task)


class Generator:
    __slots__ = ("_frame", "_thread", "runner")

    def __init__(self, frame: FrameType) -> None:
        self._frame, self._thread, self.runner = frame, threading.get_ident(), runner()

    @classmethod
    def running(cls) -> "Generator | None":
        """The one that this code is in. A context manager's own does not count."""
        frame = inspect.currentframe()
        while frame is not None:
            caller = frame.f_back
            if frame.f_code.co_flags & _GENERATOR and (
                caller is None or caller.f_globals is not vars(contextlib)
            ):
                return cls(frame)
            frame = caller
        return None

    def is_running(self) -> bool:
        """A suspended generator has no caller."""
        return self._thread == threading.get_ident() and self._frame.f_back is not None

    def is_marked(self) -> bool:
        """Ask while it runs."""
        return (caller := self._frame.f_back) is not None and caller.f_code in MARKING

    def depth(self) -> int:
        return len(inspect.getouterframes(self._frame, 0))
