"""The context managers that `store.turn` and `store.scope` return."""

from collections.abc import Callable
from functools import partial
from types import TracebackType
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Protocol, TypeVar

from turnstate.engine.jobs import block
from turnstate.format import layout
from turnstate.format.layout import Address
from turnstate.state.turn_state import TurnState
from turnstate.turn import frames
from turnstate.turn.history import History
from turnstate.turn.telemetry import Watched, watched
from turnstate.turn.transaction import Transaction
from turnstate.turn.turn import BaseTurn, Parts

T_co = TypeVar("T_co", covariant=True)
TurnT = TypeVar("TurnT", bound=BaseTurn[Any], covariant=True)


class AsyncOnly:
    """Answers a plain `with` by saying what to write."""

    _advice: ClassVar[str]

    if not TYPE_CHECKING:  # which refuses it anyway

        def __enter__(self):
            raise TypeError(self._advice)

        def __exit__(self, *_):
            """Only there so that `with` reaches the advice."""


class _Entering(AsyncOnly):
    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction
        self._steps: Transaction | Watched = transaction
        self._entered = False

    def _once(self) -> Transaction:
        if self._entered:
            raise RuntimeError("This was entered before. Call the store again for each use.")
        self._entered = True
        return self._transaction

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._leave()
        if kind is None:
            await self._steps.commit()
        else:
            await self._steps.roll_back(error)

    def _leave(self) -> None:
        pass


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
    ) -> None:
        super().__init__(transaction)
        self._make_turn = make_turn
        self._wait, self._hold_user, self._resume = wait, hold_user, resume

    async def __aenter__(self) -> TurnT:
        transaction = self._once()
        main = layout.main_scopes(transaction.conversation or "", transaction.user)
        held = 2 if self._hold_user else 1
        self._steps = watched(transaction)
        await self._steps.begin(main, held=held, wait=self._wait, resume=self._resume)
        parts = Parts(transaction, main, {}, History(transaction.timeline), {})
        turn = self._make_turn(parts)
        self._frame, self._token = frames.enter_run(parts.variables, turn)
        return turn

    def _leave(self) -> None:
        frames.leave(self._frame, self._token)
        del self._frame, self._token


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
        await transaction.begin([main])
        try:
            await transaction.open_scope(self._address)
        except BaseException as error:
            await transaction.roll_back(error)
            raise
        return TurnState._over(partial(transaction.layer, self._address))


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
