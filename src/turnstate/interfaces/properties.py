"""Property accessors: one key of an `AgentState`, which they load by themselves."""

import copy
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, Protocol, TypeVar, overload

from turnstate.engine.jobs import block
from turnstate.interfaces.custom_key import CustomKey
from turnstate.state.keys import Key, storable
from turnstate.state.turn_state import TurnState, resolve
from turnstate.turn.turn import BaseTurn

T = TypeVar("T")

Context = BaseTurn[Any]


class _Loads(Protocol):
    async def load(
        self, context: Context, force: bool = False, custom_key: CustomKey | None = None
    ) -> TurnState: ...


class StatePropertyAccessor(Generic[T]):
    """Made by `AgentState.create_property`. It keeps nothing of a turn."""

    def __init__(self, state: _Loads, key: str | Key[T]) -> None:
        self._state = state
        self._key: Any = key
        name, self._form, self._factory = resolve(key)
        if not name.strip():
            raise ValueError("A property's name cannot be blank.")
        self.name = storable(name)

    @property
    def sync(self) -> "SyncPropertyAccessor[T]":
        """The same calls, blocking."""
        return SyncPropertyAccessor(self)

    @overload
    async def get(
        self, context: Context, default: None = None, custom_key: CustomKey | None = None
    ) -> T | None: ...
    @overload
    async def get(
        self,
        context: Context,
        default: T | Callable[[], T],
        custom_key: CustomKey | None = None,
    ) -> T: ...
    async def get(
        self, context: Context, default: Any = None, custom_key: CustomKey | None = None
    ) -> Any:
        """The stored value. Where there is none, a copy of `default` is stored and returned.

        `default` may be a factory. Without one, an absent property is `None` and stays absent.
        """
        state = await self._state.load(context, custom_key=custom_key)
        default = self._factory if default is None else default
        layer = state.layer()
        with layer.lock:
            if default is not None and self._key not in state:
                value = default() if callable(default) else copy.deepcopy(default)
                layer.assign_default(self.name, self._form, value)
            return state.get(self._key)

    async def set(self, context: Context, value: T, custom_key: CustomKey | None = None) -> None:
        (await self._state.load(context, custom_key=custom_key))[self._key] = value

    async def delete(self, context: Context, custom_key: CustomKey | None = None) -> None:
        """Remove the property, if it is there, with the next save or commit."""
        state = await self._state.load(context, custom_key=custom_key)
        with suppress(KeyError):
            del state[self._key]


class SyncPropertyAccessor(Generic[T]):
    """See `StatePropertyAccessor` for what each call does."""

    def __init__(self, accessor: StatePropertyAccessor[T]) -> None:
        self.asynchronous, self.name = accessor, accessor.name

    @overload
    def get(
        self, context: Context, default: None = None, custom_key: CustomKey | None = None
    ) -> T | None: ...
    @overload
    def get(
        self,
        context: Context,
        default: T | Callable[[], T],
        custom_key: CustomKey | None = None,
    ) -> T: ...
    def get(
        self, context: Context, default: Any = None, custom_key: CustomKey | None = None
    ) -> Any:
        return block(self.asynchronous.get(context, default, custom_key))

    def set(self, context: Context, value: T, custom_key: CustomKey | None = None) -> None:
        block(self.asynchronous.set(context, value, custom_key))

    def delete(self, context: Context, custom_key: CustomKey | None = None) -> None:
        block(self.asynchronous.delete(context, custom_key))
