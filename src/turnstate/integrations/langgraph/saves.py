"""`Saves`: lets the checkpoints and writes of a run that is ahead of the disk share one save.

LangGraph puts a checkpoint only when the one before it has returned, so each would take a save. But
unless its `durability` is "sync", it waits for them only at the run's end, along with the writes.
So a checkpoint may return at once if a call with writes is still there to save it.
"""

import asyncio
import time
from typing import Any

from turnstate import Turn

_QUIET_ROUNDS = 24  # of the loop, after which LangGraph has no more calls on their way
_LONGEST_SECONDS = 0.01


class Saves:
    """For one run on one loop. It waits for no timer."""

    def __init__(self) -> None:
        self._saving = asyncio.Lock()
        self._calls = self._saved = self._quiet = 0
        self._is_due = False
        """Whether a call with writes has yet to begin its save."""

    async def share(self, turn: Turn[Any], *, has_writes: bool, may_lag: bool) -> None:
        mine = self._calls = self._calls + 1
        self._quiet = 0 if has_writes or may_lag else _QUIET_ROUNDS  # the graph waits for this one
        self._is_due |= has_writes
        if may_lag and not has_writes:
            if not self._is_due:
                await asyncio.sleep(0)
            if self._is_due:
                return
        async with self._saving:
            if self._saved >= mine:
                return
            self._quiet, deadline = 0, time.monotonic() + _LONGEST_SECONDS
            while has_writes and self._quiet < _QUIET_ROUNDS and time.monotonic() < deadline:
                self._quiet += 1
                await asyncio.sleep(0)
            self._is_due, calls = False, self._calls
            await turn.save()
            self._saved = calls
