"""Writes a long new conversation in several commits, of which only the last lets anybody see it."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

from turnstate.backends.contract import Write
from turnstate.errors import TurnstateError
from turnstate.format.builder import Builder
from turnstate.format.parts import Part
from turnstate.turn.held import Held


async def stage(
    builder: Builder,
    held: Held,
    parts: AsyncIterator[Part],
    confirm: Callable[[], Awaitable[None]] | None = None,
) -> None:
    """Write the rest of a conversation, and publish it unless `confirm` raises."""
    try:
        while not await builder.fill(parts):
            await held.write(builder.staged())
        if confirm is not None:
            await held.write(builder.staged())
            await confirm()
        await held.write(builder.published())
    except Exception:
        if builder.stamp:
            with contextlib.suppress(TurnstateError):  # then the sweep does it
                await held.try_writes([Write(builder.opening.name, builder.stamp, b"")])
        raise
