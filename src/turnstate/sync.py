"""The same calls, blocking. Each runs the async one on the caller's thread, with no event loop."""

from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, TypeVar

from turnstate.engine.jobs import block, iterate, settle
from turnstate.operate.log import SyncVersion
from turnstate.store import SyncStore
from turnstate.turn import branches, deadlocks
from turnstate.turn.memory import SyncMemory
from turnstate.turn.snapshot import SyncSnapshot
from turnstate.turn.turn import SyncTurn
from turnstate.turn.turn import current as current_turn
from turnstate.work.worker import SyncWorker

__all__ = [
    "SyncMemory",
    "SyncSnapshot",
    "SyncStore",
    "SyncTurn",
    "SyncVersion",
    "SyncWorker",
    "block",
    "current",
    "fork",
    "iterate",
    "parallel",
    "race",
]

T = TypeVar("T")


def current() -> SyncTurn[Any]:
    """The running turn with calls that block, however it was opened."""
    turn = current_turn()
    return turn if isinstance(turn, SyncTurn) else turn.sync


def _block_on_loop(call: Awaitable[T]) -> T:
    held = deadlocks.standing(blocking=True)

    async def inheriting() -> T:
        deadlocks.inherit(held)
        return await call

    settled: Coroutine[Any, Any, Any] = settle(inheriting())
    result: T = block(settled)
    return result


def fork(
    items: Iterable[T], fn: Callable[[T], Any], *, shared: bool = False, limit: int | None = None
) -> list[Any]:
    return _block_on_loop(branches.fork(items, fn, shared=shared, limit=limit))


def parallel(*fns: Callable[[], Any], shared: bool = False, limit: int | None = None) -> list[Any]:
    return _block_on_loop(branches.parallel(*fns, shared=shared, limit=limit))


def race(items: Iterable[T], fn: Callable[[T], Any], *, shared: bool = False) -> Any:
    return _block_on_loop(branches.race(items, fn, shared=shared))
