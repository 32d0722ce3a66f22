"""The one runner of migrations. Each backend's schema, and the records, have numbered steps."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import TypeVar

from turnstate.errors import StorageError

Step = TypeVar("Step")


def steps_after(what: str, found: int, steps: Sequence[Step]) -> Sequence[Step]:
    """The steps that lead from format `found` to today's, where `steps[0]` makes format 1."""
    if found > len(steps):
        raise StorageError(
            f"{what} has the newer format {found}, and this turnstate reads up to {len(steps)}. "
            "It was left alone. Upgrade turnstate."
        )
    return steps[found:]


async def migrate(
    what: str,
    steps: Sequence[Step],
    *,
    number: Callable[[], Awaitable[int]],
    lock: Callable[[], AbstractAsyncContextManager[object]],
    apply: Callable[[int, Step], Awaitable[object]],
) -> None:
    """Bring a schema up to date. One that is so already costs one look, and takes no lock.

    `number` reads the stored format, 0 for none. `apply` takes one step and stores its number,
    both or neither, so that the next process goes on where a killed one stopped.
    """
    while steps_after(what, await number(), steps):
        async with lock():
            found = await number()  # another process may have been quicker
            if due := steps_after(what, found, steps):
                await apply(found + 1, due[0])
