"""The context managers that `store.turn` and `store.scope` return."""

from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from functools import partial
from types import TracebackType
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Protocol, TypeVar

from turnstate.engine.jobs import block, is_blocking
from turnstate.errors import TurnBusy
from turnstate.format import layout
from turnstate.format.layout import Address
from turnstate.state.turn_state import TurnState
from turnstate.turn import deadlocks, frames
from turnstate.turn.frames import Frame
from turnstate.turn.held import Held
from turnstate.turn.history import History
from turnstate.turn.memory import Memory, Searcher, SyncMemory
from turnstate.turn.telemetry import Watched, watched
from turnstate.turn.transaction import Transaction
from turnstate.turn.turn import BaseTurn, Parts, SyncTurn

T_co = TypeVar("T_co", covariant=True)
TurnT = TypeVar("TurnT", bound=BaseTurn[Any], covariant=True)

HOLDER_SECONDS = 10.0
"""How long a change to a user's scope from outside waits for the turn that holds them."""


class AsyncOnly:
    """Answers a plain `with` by saying what to write."""

    _advice: ClassVar[str]

    if not TYPE_CHECKING:  # which refuses it anyway

        def __enter__(self):
            raise TypeError(self._advice)

        def __exit__(self, *_):
            """Only there so that `with` reaches the advice."""


class _Entering(AsyncOnly):
    """The transaction lasts no longer than this, which only its `with` statement refers to."""

    _frame: Frame | None = None
    _entered = False

    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction

    def _once(self) -> Transaction:
        if self._entered:
            raise RuntimeError("This was entered before. Call the store again for each use.")
        self._entered = True
        return self._transaction

    def __del__(self) -> None:
        if self._entered:
            self._transaction.abandon()
        if self._frame is not None:
            frames.leave(self._frame, None)


class TurnContext(_Entering, Generic[TurnT]):
    """Entering waits for the turn. Leaving commits it, or rolls it back on an exception."""

    _advice = "Write `async with store.turn(...)`, or `with store.sync.turn(...)`."

    def __init__(
        self,
        transaction: Transaction,
        make_turn: Callable[[Parts], TurnT],
        wait: float | None,
        hold_user: bool,
        resume: bool,
        searcher: Searcher,
        steps: Transaction | Watched | None = None,
    ) -> None:
        super().__init__(transaction)
        self._make_turn, self._searcher, self._given_steps = make_turn, searcher, steps
        self._wait, self._hold_user, self._resume = wait, hold_user, resume

    def blocking(self) -> "Blocking[SyncTurn[Any]]":
        options = self._wait, self._hold_user, self._resume, self._searcher
        return Blocking(TurnContext(self._transaction, SyncTurn, *options))

    async def __aenter__(self) -> TurnT:
        transaction = self._once()
        main = layout.main_scopes(transaction.conversation or "", transaction.user)
        holds = 2 if self._hold_user else 1
        self._steps = self._given_steps or watched(transaction)
        await self._steps.begin(main, self, holds=holds, wait=self._wait, resume=self._resume)
        history = History(transaction.timeline, transaction.user)
        parts = Parts(transaction, main, {}, history, {}, self._searcher)
        turn = self._make_turn(parts)
        self._frame = frames.new_run(parts.variables, turn)
        self._token = frames.enter_run(self._frame)
        if (generator := self._frame.generator) is not None:
            transaction.hold.is_in_generator = True
            transaction.shown_by = None if generator.is_marked() else generator
        return turn

    async def __aexit__(self, kind: object, error: BaseException | None, _: object) -> None:
        if self._frame is not None:
            frames.leave(self._frame, self._token)
            del self._frame, self._token
            self._transaction.shown_by = None
        await (self._steps.commit() if kind is None else self._steps.roll_back(error))


class ScopeContext(_Entering):
    """Leaving merges the scope's changes into the store."""

    _advice = "Write `async with store.scope(...)`, or `with store.sync.scope(...)`."

    def __init__(self, transaction: Transaction, address: Address) -> None:
        super().__init__(transaction)
        self._address = address

    async def __aenter__(self) -> TurnState:
        transaction = self._once()
        main = self._address
        if main.prefix != layout.STATE:
            main = main._replace(name=None, prefix=layout.STATE)
        await transaction.begin([main], self)
        try:
            await transaction.open_scope(self._address)
        except BaseException as error:
            await transaction.roll_back(error)
            raise
        return TurnState.over(partial(transaction.layer, self._address))

    async def __aexit__(self, kind: object, error: BaseException | None, _: object) -> None:
        transaction = self._transaction
        if kind is not None:
            return await transaction.roll_back(error)
        async with AsyncExitStack() as stack:
            try:
                if self._should_wait():
                    with suppress(TurnBusy):
                        await stack.enter_async_context(self._holding())
            except BaseException as failure:
                await transaction.roll_back(failure)
                raise
            return await transaction.commit()

    def _should_wait(self) -> bool:
        """A background job must not fail the user's turn. Inside a turn, a wait could deadlock."""
        return (
            self._address.per == "user"
            and not (frames.open_turns() or deadlocks.standing(blocking=is_blocking()))
            and self._transaction.has_changes()
        )

    def _holding(self) -> Held:
        connector, namespace = self._transaction.connector, self._transaction.namespace
        wait = min(connector.settings.wait, HOLDER_SECONDS)
        return Held(connector, namespace, [self._address.document], wait=wait)


class MemoryContext(_Entering):
    """Leaving commits the notes, unless it has `joined` a running turn, which does that."""

    _advice = "Write `async with store.memory(...)`, or `with store.sync.memory(...)`."

    def __init__(
        self, own: Transaction, joined: Callable[[], Transaction | None], searcher: Searcher
    ) -> None:
        super().__init__(own)
        self._joined, self._searcher = joined, searcher

    async def __aenter__(self) -> Memory:
        user = self._once().user or ""
        if (transaction := self._joined()) is None:
            transaction = self._transaction
            await transaction.begin([layout.address("user", None, None, user)], self)
        return Memory(transaction, self._searcher, user, None)

    async def __aexit__(self, kind: object, error: BaseException | None, _: object) -> None:
        if (own := self._transaction).is_open:
            await (own.commit() if kind is None else own.roll_back(error))

    @contextmanager
    def blocking(self) -> Iterator[SyncMemory]:
        with Blocking(self) as memory:
            yield SyncMemory(memory)


class _AsyncContext(Protocol[T_co]):
    async def __aenter__(self) -> T_co: ...

    async def __aexit__(self, kind: Any, error: Any, traceback: Any, /) -> None: ...


class Blocking(Generic[T_co]):
    """One of the above, for `with`."""

    def __init__(self, context: _AsyncContext[T_co]) -> None:
        self._context = context

    def __enter__(self) -> T_co:
        return block(self._context.__aenter__())

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        block(self._context.__aexit__(kind, error, traceback))
