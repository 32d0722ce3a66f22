"""`Turn`: what a handler works with, in its async and its blocking form."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Self, TypeVar, cast, overload

from turnstate.arguments import Id, Seconds, checked_id
from turnstate.engine.jobs import block
from turnstate.errors import NoActiveTurn
from turnstate.format import layout
from turnstate.format.codec import encode
from turnstate.format.layout import Address, Per
from turnstate.state.container import TurnStateContainer
from turnstate.state.turn_state import TurnState
from turnstate.turn import frames, orders, steps
from turnstate.turn.frames import Frame
from turnstate.turn.history import History, SyncHistory
from turnstate.turn.memory import Memory, Searcher, SyncMemory
from turnstate.turn.meta import MetaState
from turnstate.turn.orders import Incoming
from turnstate.turn.transaction import Transaction

if TYPE_CHECKING:
    import typing_extensions

    UserT = typing_extensions.TypeVar(
        "UserT", bound=TurnState | None, covariant=True, default=TurnState | None
    )
else:
    UserT = TypeVar("UserT", covariant=True)
T = TypeVar("T")


class Parts(NamedTuple):
    """What the async and the blocking form of one turn share."""

    transaction: Transaction
    main: list[Address]
    scopes: dict[Address, TurnState]
    history: History
    variables: dict[Any, Any]
    searcher: Searcher


class BaseTurn(TurnStateContainer, Generic[UserT]):
    """The members of a turn that never wait."""

    _parts: Parts
    transaction: Transaction
    """For turnstate's own use."""
    _main: list[Address]
    _scopes: dict[Address, TurnState]
    _deleter = _saver = None

    def __init__(self, parts: Parts) -> None:
        transaction = parts.transaction
        vars(self).update(  # past `__setattr__`, which is slower
            _parts=parts,
            transaction=transaction,
            _main=parts.main,
            _scopes=parts.scopes,
            _conversation_id=transaction.conversation,
            _user_id=transaction.user,
        )

    if not TYPE_CHECKING:  # which refuses it anyway

        def __setattr__(self, name, value):
            if not (name.startswith("_") or hasattr(type(self), name)):
                raise AttributeError(
                    f"A turn has no {name!r}, and would not store it. Use turn.result, or a key "
                    "of turn.conversation."
                )
            super().__setattr__(name, value)

    def state_at(self, address: Address, kind: type[TurnState] = TurnState) -> TurnState:
        """A scope that its transaction has opened."""
        if (state := self._scopes.get(address)) is None:
            new = kind.over(partial(self.transaction.layer, address))
            if self.transaction.is_sealed:
                new.seal()
            state = self._scopes.setdefault(address, new)
        return state

    @property
    def conversation(self) -> TurnState:
        return self.state_at(self._main[0])

    @conversation.setter
    def conversation(self, contents: Mapping[str, Any]) -> None:
        self.conversation.replace(contents)

    @property
    def user(self) -> UserT:
        return cast(UserT, None if self._user_id is None else self.state_at(self._main[1]))

    @user.setter
    def user(self, contents: Mapping[str, Any] | None) -> None:
        if self._user_id is None:
            raise ValueError("This turn has no user. Pass user= to store.turn().")
        self.state_at(self._main[1]).replace({} if contents is None else contents)

    @property
    def meta(self) -> TurnState:
        """A few small values that `store.conversations` lists, such as a title and an owner."""
        return self.state_at(self.transaction.open_meta(), MetaState)

    @meta.setter
    def meta(self, contents: Mapping[str, Any]) -> None:
        self.meta.replace(contents)

    @property
    def id(self) -> str | None:
        return self.transaction.turn_id

    @property
    def version(self) -> int:
        """How many commits the conversation has had."""
        return self.transaction.version

    @property
    def resumed(self) -> bool:
        """Whether an earlier try of this turn id saved part of its work."""
        return self.transaction.resumed

    @property
    def result(self) -> Any:
        """Stored with the commit, and given to a redelivery as `DuplicateTurn.result`."""
        return self.transaction.result

    @result.setter
    def result(self, value: Any) -> None:
        self.transaction.require_whole_turn("Setting result")
        encode(value, "result")
        self.transaction.result = value

    def after_commit(self, fn: Callable[[], object]) -> None:
        """Call `fn`, and await it if need be, once the turn is on disk and has let go."""
        if not callable(fn):
            raise TypeError("after_commit takes a function to call later, not what it returns.")
        self.transaction.writable_work().callbacks.append(fn)

    @property
    def incoming(self) -> tuple[Incoming, ...]:
        """What a worker's turn is for. It is empty in any other."""
        return self.transaction.progress.incoming

    def post(
        self,
        payload: Any,
        *,
        to: Id | None = None,
        after: Seconds | None = None,
        at: datetime | None = None,
        key: Id | None = None,
    ) -> None:
        """`store.post` as this turn's user, here or `to` another conversation, with the commit."""
        conversation = self._conversation_id if to is None else to
        self.transaction.order(
            orders.post(conversation, payload, self._user_id, None, after, at, key)
        )

    def send(self, payload: Any) -> None:
        """Commit a reply with the turn, for a worker's `send`."""
        self.transaction.order(orders.send(self._conversation_id, payload, self._user_id))

    def ask(
        self,
        question: Any,
        *,
        who: Id | Iterable[Id] | None = None,
        key: Id | None = None,
        timeout: Seconds | None = None,
    ) -> str:
        """Commit an open question with the turn, and return the id that `store.answer` takes."""
        id, order = orders.ask(self._conversation_id, question, self._user_id, who, key, timeout)
        self.transaction.order(order)
        return id

    def cancel(self, key: Id) -> None:
        """Withdraw this user's timer or question, with the commit; with no user, everyone's."""
        self.transaction.order(orders.cancel(self._conversation_id, self._user_id, key))

    def idempotency_key(self, name: Id) -> str:
        """The same at each try of this turn, and different for any other name or turn."""
        return steps.idempotency_key(self.transaction, name)

    def seal(self) -> None:
        self.transaction.is_sealed = True
        for scope in list(self._scopes.values()):
            scope.seal()

    def __deepcopy__(self, memo: object) -> Self:
        """Itself, so that a run's variable can hold it: in a branch, it shows that branch."""
        return self

    def bind(self) -> AbstractContextManager[None]:
        """Make this the current turn, with its run, in a task or thread that did not inherit it."""
        here = frames.active()
        if here and here.turns and here.turns[-1].transaction is self.transaction:
            return _bound(Frame(here.variables, (*here.turns[:-1], self), here.branches))
        return _bound(Frame(self._parts.variables, (self,), here.branches if here else None))


@contextmanager
def _bound(frame: Frame) -> Iterator[None]:
    token = frames.enter(frame)
    try:
        yield
    finally:
        frames.leave(frame, token)


class Turn(BaseTurn[UserT]):
    @property
    def history(self) -> History:
        return self._parts.history

    @property
    def memory(self) -> Memory:
        """What the user has said or noted in this conversation. See `Memory.everywhere`."""
        if self._user_id is None:
            raise ValueError("A memory is a user's, and this turn has none. Pass user= to turn().")
        return Memory(self.transaction, self._parts.searcher, self._user_id, self._conversation_id)

    @property
    def sync(self) -> "SyncTurn[UserT]":
        """The same turn with calls that block, for a tool that runs in a thread."""
        return SyncTurn(self._parts)

    async def scope(self, name: str, *, per: Per, authored: bool = False) -> TurnState:
        """A further scope, which commits with the turn. It never waits for another turn.

        Each key of an `authored` one is exported and erased with the user who last changed it.
        """
        if authored and per != "conversation":
            raise ValueError("Only a scope per conversation can be authored.")
        label = checked_id(name, "scope name")
        address = layout.address(per, label, self._conversation_id, self._user_id)
        await self.transaction.open_scope(address, authored=authored)
        return self.state_at(address)

    @overload
    async def step(
        self, name: Id, fn: Callable[..., Any], /, *args: Any, returns: type[T]
    ) -> T: ...
    @overload
    async def step(
        self, name: Id, fn: Callable[..., Any], /, *args: Any, returns: Any = None
    ) -> Any: ...
    async def step(
        self, name: Id, fn: Callable[..., Any], /, *args: Any, returns: Any = None
    ) -> Any:
        """`fn(*args)`, whose result is recorded at once: another try of this turn id gets that."""
        return await steps.step(self.transaction, name, fn, args, returns)

    async def save(self) -> None:
        """Commit what there is so far, and go on holding."""
        await self.transaction.save()

    async def forget(self, positions: Iterable[int] = ()) -> None:
        """Save, then remove for good the messages at these positions, those that were popped or
        cleared, their summaries, the results that repeat them, and all earlier versions."""
        chosen = sorted(set(map(operator.index, positions)))
        if chosen and not 0 <= chosen[0] <= chosen[-1] < len(self.history):
            raise IndexError(f"The history has {len(self.history)} messages, numbered from 0.")
        await self.transaction.forget(chosen)

    async def delete(self) -> None:
        """Remove the conversation's and the user's state from the store now. History stays."""
        await self.delete_scopes(*self._main_scopes())

    async def delete_scopes(self, *scopes: TurnState) -> None:
        """Remove these scopes of the turn from the store now and for good, and clear them."""
        addresses = {id(state): address for address, state in self._scopes.items()}
        for scope in scopes:
            scope.writable_layer()
            if id(scope) not in addresses or isinstance(scope, MetaState):
                raise ValueError("Only a scope of this turn can be deleted through it.")
        await self.transaction.empty(list({addresses[id(scope)] for scope in scopes}))


class SyncTurn(BaseTurn[UserT]):
    """A `Turn` whose calls block."""

    @property
    def history(self) -> SyncHistory:
        return SyncHistory(self._parts.history)

    @property
    def memory(self) -> SyncMemory:
        return SyncMemory(self.asynchronous.memory)

    @property
    def asynchronous(self) -> Turn[UserT]:
        """The same turn with calls to await."""
        return Turn(self._parts)

    def scope(self, name: str, *, per: Per, authored: bool = False) -> TurnState:
        return block(self.asynchronous.scope(name, per=per, authored=authored))

    @overload
    def step(self, name: Id, fn: Callable[..., Any], /, *args: Any, returns: type[T]) -> T: ...
    @overload
    def step(self, name: Id, fn: Callable[..., Any], /, *args: Any, returns: Any = None) -> Any: ...
    def step(self, name: Id, fn: Callable[..., Any], /, *args: Any, returns: Any = None) -> Any:
        return block(self.asynchronous.step(name, fn, *args, returns=returns))

    def save(self) -> None:  # type: ignore[override]
        block(self.asynchronous.save())

    def forget(self, positions: Iterable[int] = ()) -> None:
        block(self.asynchronous.forget(positions))

    def delete(self) -> None:  # type: ignore[override]
        block(self.asynchronous.delete())

    def delete_scopes(self, *scopes: TurnState) -> None:
        block(self.asynchronous.delete_scopes(*scopes))


def asynchronous(turn: BaseTurn[UserT]) -> Turn[UserT]:
    return turn.asynchronous if isinstance(turn, SyncTurn) else cast(Turn[UserT], turn)


def current() -> Turn[Any]:
    """The running turn. Under `store.sync` it is that blocking turn: see `sync.current`."""
    frame = frames.active()
    turns = [turn for turn in frame.turns if not isinstance(turn, frames.Sequel)] if frame else []
    if not turns or not turns[-1].transaction.is_open:
        raise NoActiveTurn(
            "No turn is running here. Call this inside `store.turn(...)`, or carry the turn into "
            "this thread or task with `with turn.bind():`."
        )
    return cast(Turn[Any], turns[-1])


def open_turns() -> list[BaseTurn[Any]]:
    """Those that the running code is inside, the innermost last."""
    return cast(list[BaseTurn[Any]], frames.open_turns())


def failed_turns() -> list[BaseTurn[Any]]:
    """Those that the running code was started in, and that have failed since."""
    return cast(list[BaseTurn[Any]], frames.failed_turns())
