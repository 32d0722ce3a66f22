"""Asks a user's function for a server's password, without running it on the engine's thread."""

import asyncio
from collections.abc import Awaitable, Callable

from turnstate.backends.contract import Disconnected, Password
from turnstate.engine.jobs import block, settle
from turnstate.errors import StorageError


def in_own_thread(give: Callable[[], str | Awaitable[str]]) -> Password:
    if not callable(give):
        raise TypeError("password takes a function that gives it. A fixed one goes in the URL.")

    async def password() -> str:
        try:
            given: object = await asyncio.to_thread(lambda: block(settle(give())))
        except Exception as error:  # it may have needed the network too, so the store tries again
            problem = f"The function given as password= raised {type(error).__name__}."
            raise Disconnected(problem, maybe_applied=False) from error
        if not isinstance(given, str):
            raise StorageError(f"password= must give a str, not {type(given).__name__}.")
        return given

    return password
