"""Removes deleted bytes from the files: at once, or as soon as no reader holds on to them."""

import asyncio
import time
from contextlib import suppress

from turnstate.backends.sqlite.checkpoint import Progress
from turnstate.backends.sqlite.file import File
from turnstate.backends.sqlite.writer import patiently
from turnstate.errors import StorageError

READER_WAIT = 1.0
"""How many seconds a caller waits for a reader to finish."""

_RETRY_SECONDS = 0.25


class Scrubber:
    def __init__(self, file: File) -> None:
        self._file = file
        self._later: asyncio.Task[None] | None = None

    async def scrub(self) -> bool:
        """True if deleted bytes remain for now."""
        # A reader that has outlasted one wait is a long one.
        if remain := await self._attempt(0 if self._later else READER_WAIT):
            self._later = self._later or asyncio.create_task(self._keep_trying())
        return remain

    async def resume(self) -> None:
        """Take up a scrub that was left owing, perhaps by a process that has exited since."""
        with suppress(StorageError):  # it stays owed
            if await patiently(self._file, self._file.is_scrub_owed) and await self._attempt(0):
                self._later = self._later or asyncio.create_task(self._keep_trying())

    async def close(self) -> None:
        if later := self._later:
            later.cancel()
            await asyncio.wait([later])

    async def _attempt(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while (progress := await patiently(self._file, self._file.scrub)) is not Progress.DONE:
            if progress is Progress.UNFINISHED:
                deadline = time.monotonic() + max(seconds, _RETRY_SECONDS)
            elif time.monotonic() >= deadline:
                return True
            await asyncio.sleep(0.002)  # long enough for other processes to get the lock
        return False

    async def _keep_trying(self) -> None:
        remain = True
        while remain:
            await asyncio.sleep(_RETRY_SECONDS)
            with suppress(StorageError):
                remain = await self._attempt(0)
        self._later = None
