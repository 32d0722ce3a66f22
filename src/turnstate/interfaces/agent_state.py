"""`AgentState`: a long-lived object that names one scope of whichever turn it is given."""

from collections.abc import Callable
from typing import Any, TypeVar, overload

from turnstate.arguments import Id, checked_id
from turnstate.engine.jobs import block
from turnstate.format import layout
from turnstate.format.layout import Address, Per
from turnstate.interfaces.custom_key import CustomKey
from turnstate.interfaces.properties import Context, StatePropertyAccessor
from turnstate.state.keys import Key
from turnstate.state.turn_state import TurnState
from turnstate.store import Store, SyncStore
from turnstate.turn.turn import BaseTurn, asynchronous

T = TypeVar("T")


class AgentState:
    """The scope that `storage_key(turn)` names: one for everybody, unless `per` says otherwise.

    It keeps nothing of a turn, so one instance serves all of them at once.
    """

    def __init__(
        self,
        storage: Store | SyncStore,
        storage_key: Callable[[Any], Id],
        *,
        per: Per = "namespace",
    ) -> None:
        store = storage.asynchronous if isinstance(storage, SyncStore) else storage
        if not isinstance(store, Store):
            raise TypeError(
                f"storage must be what turnstate.open() returns, not {type(storage).__name__}."
            )
        if not callable(storage_key):
            raise TypeError("storage_key must be a function from the turn to a string.")
        layout.address(per, "any", "any", "any")  # refuses a bad `per` now
        self._store, self._storage_key, self._per = store, storage_key, per

    @property
    def sync(self) -> "SyncAgentState":
        """The same calls, blocking."""
        return SyncAgentState(self)

    async def load(
        self, context: Context, force: bool = False, custom_key: CustomKey | None = None
    ) -> TurnState:
        """The state, cached on the turn. `force` drops unsaved changes and reads it again."""
        address = self._address(context, custom_key)
        state = await _open(context, address)
        if force:
            await context.transaction.reload_scope(address)
        context.transaction.agent_states.add(address)
        return state

    def get(self, context: Context, custom_key: CustomKey | None = None) -> TurnState | None:
        """The state if this turn has loaded it, or else `None`."""
        address = self._address(context, custom_key)
        return context.state_at(address) if address in context.transaction.agent_states else None

    async def save_changes(
        self, context: Context, force: bool = False, custom_key: CustomKey | None = None
    ) -> None:
        """Save the whole turn so far, if this state has changed or `force` is true."""
        state = await _open(context, self._address(context, custom_key))
        if force or state.is_dirty:
            await asynchronous(context).save()

    async def clear(self, context: Context, custom_key: CustomKey | None = None) -> None:
        """Empty the state in memory. The store follows with the next save or commit."""
        (await self.load(context, custom_key=custom_key)).clear()

    async def delete(self, context: Context, custom_key: CustomKey | None = None) -> None:
        """Remove the state from the turn and from the store, now and for good."""
        address = self._address(context, custom_key)
        await asynchronous(context).delete_scopes(await _open(context, address))
        context.transaction.agent_states.discard(address)

    @overload
    def create_property(self, name: Key[T]) -> StatePropertyAccessor[T]: ...
    @overload
    def create_property(self, name: str, type: type[T]) -> StatePropertyAccessor[T]: ...
    @overload
    def create_property(self, name: str, type: object = None) -> StatePropertyAccessor[Any]: ...
    def create_property(
        self, name: str | Key[Any], type: object = None
    ) -> StatePropertyAccessor[Any]:
        """An accessor for one key. Give a `type`, or a `Key` for a name, to store a class."""
        if type is None:
            return StatePropertyAccessor(self, name)
        if isinstance(name, Key):
            raise TypeError("A Key has its type already.")
        return StatePropertyAccessor(self, Key(name, type))

    def _address(self, context: Context, custom_key: CustomKey | None) -> Address:
        if not isinstance(context, BaseTurn):
            raise TypeError(
                f"context must be a turn, not {type(context).__name__}. "
                "Inside one, turnstate.current() gives it."
            )
        transaction, store = context.transaction, self._store
        transaction.work()  # raises once the turn has ended
        if transaction.origin != store.documents.origin:
            raise ValueError(
                f"This {type(self).__name__} is for {store!r}, and the turn is on another store or "
                "namespace. Make one with the store that the turn was opened on."
            )
        if custom_key is None:
            per, name = self._default_scope(context)
        elif isinstance(custom_key, CustomKey):
            per, name = self._per, str(custom_key)
        else:
            raise TypeError(f"custom_key must be a CustomKey, not {type(custom_key).__name__}.")
        return layout.address(per, name, context.conversation_id, context.user_id)

    def _default_scope(self, context: Context) -> tuple[Per, str | None]:
        return self._per, checked_id(self._storage_key(context), "storage key")


async def _open(context: Context, address: Address) -> TurnState:
    await context.transaction.open_scope(address)
    return context.state_at(address)


class ConversationState(AgentState):
    """`turn.conversation`."""

    def __init__(self, storage: Store | SyncStore) -> None:
        super().__init__(storage, lambda turn: turn.conversation_id)

    def _default_scope(self, context: Context) -> tuple[Per, None]:
        return "conversation", None


class UserState(AgentState):
    """`turn.user`."""

    def __init__(self, storage: Store | SyncStore) -> None:
        super().__init__(storage, lambda turn: turn.user_id)

    def _default_scope(self, context: Context) -> tuple[Per, None]:
        return "user", None


class SyncAgentState:
    """See `AgentState` for what each call does."""

    def __init__(self, state: AgentState) -> None:
        self.asynchronous = state

    def load(
        self, context: Context, force: bool = False, custom_key: CustomKey | None = None
    ) -> TurnState:
        return block(self.asynchronous.load(context, force, custom_key))

    def get(self, context: Context, custom_key: CustomKey | None = None) -> TurnState | None:
        return self.asynchronous.get(context, custom_key)

    def save_changes(
        self, context: Context, force: bool = False, custom_key: CustomKey | None = None
    ) -> None:
        block(self.asynchronous.save_changes(context, force, custom_key))

    def clear(self, context: Context, custom_key: CustomKey | None = None) -> None:
        block(self.asynchronous.clear(context, custom_key))

    def delete(self, context: Context, custom_key: CustomKey | None = None) -> None:
        block(self.asynchronous.delete(context, custom_key))
