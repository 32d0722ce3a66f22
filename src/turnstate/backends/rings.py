"""`Rings`: keeps what a backend has heard until the next `listen` asks for it."""

import asyncio
import contextlib

from turnstate.backends.contract import POLL_SECONDS


class Rings:
    """A bell counts as rung unless it is known to have been quiet since it was last waited for."""

    def __init__(self, *, is_hearing: bool) -> None:
        self._is_hearing = is_hearing
        self._quiet: dict[bytes, asyncio.Event] = {}

    def quiet(self) -> list[bytes]:
        return list(self._quiet)

    def ring(self, bell: bytes) -> None:
        if rung := self._quiet.pop(bell, None):
            rung.set()

    def set_hearing(self, is_hearing: bool) -> None:
        """A subscription has begun, or ended. Any bell may have rung unheard."""
        self._is_hearing = is_hearing
        for bell in self.quiet():
            self.ring(bell)

    async def wait(self, bell: bytes, seconds: float) -> bool:
        if rung := self._quiet.get(bell):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(
                    seconds if self._is_hearing else min(seconds, POLL_SECONDS)
                ):
                    await rung.wait()
            if not rung.is_set():
                return not self._is_hearing
        self._quiet.setdefault(bell, asyncio.Event())
        return True
