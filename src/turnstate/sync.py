"""The same calls, blocking. Each runs the async one on the caller's thread, with no event loop."""

from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Iterator
from typing import Any, Literal, Self, TypeVar, overload

import turnstate.turn.turn
from turnstate.engine.jobs import block, settle
from turnstate.engine.settings import Id, Seconds
from turnstate.operate.check import Damage
from turnstate.operate.erase import Erasure
from turnstate.operate.listing import ConversationInfo
from turnstate.operate.log import SyncVersion
from turnstate.operate.namespace import Progress
from turnstate.operate.reader import Lines
from turnstate.operate.restore import Restored
from turnstate.operate.stats import Stats
from turnstate.state.turn_state import TurnState
from turnstate.store import Store
from turnstate.turn import branches
from turnstate.turn import deadlocks as claims
from turnstate.turn.contexts import Blocking
from turnstate.turn.snapshot import SyncSnapshot
from turnstate.turn.turn import SyncTurn

__all__ = [
    "SyncSnapshot",
    "SyncStore",
    "SyncTurn",
    "SyncVersion",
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
    turn = turnstate.turn.turn.current()
    return turn if isinstance(turn, SyncTurn) else turn.sync


def iterate(items: AsyncIterator[T]) -> Iterator[T]:
    """`block` for an async iterator."""

    async def step() -> list[T]:
        async for item in items:
            return [item]
        return []

    while found := block(step()):
        yield found[0]


def _block_on_loop(call: Awaitable[T]) -> T:
    held = claims.standing(blocking=True)

    async def inheriting() -> T:
        claims.inherit(held)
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


class SyncStore:
    """See `Store` for what each call does."""

    def __init__(self, store: Store) -> None:
        self.asynchronous = store

    def namespace(self, name: Id) -> "SyncStore":
        return SyncStore(self.asynchronous.namespace(name))

    @overload
    def turn(
        self,
        conversation: Id,
        *,
        user: Id,
        id: Id | None = None,
        wait: Seconds | None = None,
        hold_user: bool = True,
        resume: bool = False,
    ) -> Blocking[SyncTurn[TurnState]]: ...
    @overload
    def turn(
        self,
        conversation: Id,
        *,
        user: Id | None = None,
        id: Id | None = None,
        wait: Seconds | None = None,
        hold_user: bool = True,
        resume: bool = False,
    ) -> Blocking[SyncTurn[TurnState | None]]: ...
    def turn(
        self,
        conversation: Id,
        *,
        user: Id | None = None,
        id: Id | None = None,
        wait: Seconds | None = None,
        hold_user: bool = True,
        resume: bool = False,
    ) -> Blocking[SyncTurn[Any]]:
        store = self.asynchronous
        return Blocking(store._turn(SyncTurn, conversation, user, id, wait, hold_user, resume))

    def current(
        self, conversation: Id | None = None, *, writing: bool = False
    ) -> SyncTurn[Any] | None:
        turn = self.asynchronous.current(conversation, writing=writing)
        return None if turn is None else turn.sync

    def scope(
        self, name: str | None = None, *, per: Literal["user", "namespace"], user: Id | None = None
    ) -> Blocking[TurnState]:
        return Blocking(self.asynchronous.scope(name, per=per, user=user))

    @overload
    def read(
        self, conversation: Id | None = None, *, user: Id, at: int | None = None
    ) -> SyncSnapshot[TurnState]: ...
    @overload
    def read(
        self, conversation: Id | None = None, *, user: Id | None = None, at: int | None = None
    ) -> SyncSnapshot[TurnState | None]: ...
    def read(
        self, conversation: Id | None = None, *, user: Id | None = None, at: int | None = None
    ) -> SyncSnapshot[Any]:
        return SyncSnapshot(block(self.asynchronous.read(conversation, user=user, at=at)))

    def conversations(self, *, user: Id | None = None) -> Iterator[ConversationInfo]:
        return iterate(self.asynchronous.conversations(user=user))

    def delete(self, conversation: Id, *, if_version: int | None = None) -> bool:
        return block(self.asynchronous.delete(conversation, if_version=if_version))

    def log(self, conversation: Id, *, before: int | None = None) -> Iterator[SyncVersion]:
        return map(SyncVersion, iterate(self.asynchronous.log(conversation, before=before)))

    def copy(self, conversation: Id, new: Id, *, at: int | None = None) -> int:
        return block(self.asynchronous.copy(conversation, new, at=at))

    def rewind(self, conversation: Id, *, to: int) -> int:
        return block(self.asynchronous.rewind(conversation, to=to))

    def erase_user(self, user: Id) -> Erasure:
        return block(self.asynchronous.erase_user(user))

    def sweep(self) -> int:
        return block(self.asynchronous.sweep())

    def export(
        self, *, user: Id | None = None, progress: Progress | None = None
    ) -> Iterator[bytes]:
        return iterate(self.asynchronous.export(user=user, progress=progress))

    def restore(self, lines: Lines, *, progress: Progress | None = None) -> Restored:
        return block(self.asynchronous.restore(lines, progress=progress))

    def check(self, *, progress: Progress | None = None) -> Iterator[Damage]:
        return iterate(self.asynchronous.check(progress=progress))

    def stats(self, *, progress: Progress | None = None) -> Stats:
        return block(self.asynchronous.stats(progress=progress))

    def reencrypt(self, *, progress: Progress | None = None) -> int:
        return block(self.asynchronous.reencrypt(progress=progress))

    def close(self) -> None:
        block(self.asynchronous.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"{self.asynchronous!r}.sync"
