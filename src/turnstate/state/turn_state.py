"""`TurnState`: a scope, as the mapping that users see."""

import contextvars
import copy
import threading
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any, Self, TypeVar, overload

from turnstate.errors import ReadOnlyError, StepError, TurnStateSealedError
from turnstate.format.cells import NO_CELLS, Cells
from turnstate.state.keys import PLAIN, Form, Key, storable
from turnstate.state.layer import Layer

T = TypeVar("T")
D = TypeVar("D")

_ABSENT: Any = object()


def resolve(key: object) -> tuple[str, Form, Callable[[], Any] | None]:
    if isinstance(key, str):
        return str.__str__(key), PLAIN, None
    if isinstance(key, Key):
        return key.name, key, key.default
    raise TypeError(f"A state key must be a str or a turnstate.Key, not {type(key).__name__}.")


def _was_changed(form: Form, name: str, value: Any, fresh: Any) -> bool:
    return value is not fresh and form.dump(value, name, None) != form.dump(fresh, name, None)


class TurnState(MutableMapping[str, Any]):
    """A mapping whose changes, also those made in place, are committed with the turn.

    Keys are listed in sorted order.
    """

    __slots__ = ("_find_layer", "_read_only", "_sealed")

    def __init__(self, data: Mapping[str, Any] | None = None) -> None:
        """A scope that belongs to no store, as for a test."""
        layer = Layer(NO_CELLS, threading.RLock())
        self._attach(lambda: layer, False)
        self.update(data or {})
        delta = layer.delta()
        layer.saved(delta, delta.changes)

    @classmethod
    def over(cls, find_layer: Callable[[], Layer], *, read_only: bool = False) -> Self:
        """`find_layer` is asked at each use, since each branch has its own."""
        state = cls.__new__(cls)
        TurnState._attach(state, find_layer, read_only)
        return state

    def _attach(self, find_layer: Callable[[], Layer], read_only: bool) -> None:
        self._find_layer, self._sealed, self._read_only = find_layer, False, read_only

    def layer(self) -> Layer:
        """For turnstate's own use, as is `writable_layer`."""
        if self._sealed:
            raise TurnStateSealedError("This state is sealed. Open a new turn to use it again.")
        return self._find_layer()

    def writable_layer(self) -> Layer:
        if self._read_only:
            raise ReadOnlyError("A snapshot cannot be changed. Open a turn to write.")
        if (layer := self.layer()).is_frozen:
            raise StepError.from_within()
        return layer

    @overload
    def __getitem__(self, key: Key[T]) -> T: ...
    @overload
    def __getitem__(self, key: str) -> Any: ...
    def __getitem__(self, key: str | Key[Any]) -> Any:
        layer = self.layer()
        with layer.lock:
            return layer.get(*resolve(key))

    @overload
    def __setitem__(self, key: Key[T], value: T) -> None: ...
    @overload
    def __setitem__(self, key: str, value: Any) -> None: ...
    def __setitem__(self, key: str | Key[Any], value: Any) -> None:
        layer = self.writable_layer()
        name, form, _ = resolve(key)
        with layer.lock:
            layer.assign(storable(name), form, value)

    def __delitem__(self, key: str | Key[Any]) -> None:
        layer = self.writable_layer()
        name, _, default = resolve(key)
        with layer.lock:
            if not layer.exists(name) and default is None:
                raise KeyError(name)
            layer.put(name, None)

    def __contains__(self, key: object) -> bool:
        layer = self.layer()
        with layer.lock:
            return isinstance(key, str | Key) and layer.has(resolve(key)[0])

    def __iter__(self) -> Iterator[str]:
        layer = self.layer()
        with layer.lock:
            return iter(layer.names())

    def __len__(self) -> int:
        layer = self.layer()
        with layer.lock:
            return layer.count()

    @overload
    def get(self, key: Key[T]) -> T | None: ...
    @overload
    def get(self, key: Key[T], default: D) -> T | D: ...
    @overload
    def get(self, key: str, default: Any = None) -> Any: ...
    def get(self, key: str | Key[Any], default: Any = None) -> Any:
        """The stored value, or `default`. Unlike `[]`, it does not use a typed key's default."""
        layer = self.layer()
        name, form, _ = resolve(key)
        with layer.lock:
            return layer.get(name, form, None) if layer.has(name) else default

    @overload
    def setdefault(self, key: Key[T], default: T) -> T: ...
    @overload
    def setdefault(self, key: str, default: Any = None) -> Any: ...
    def setdefault(self, key: str | Key[Any], default: Any = None) -> Any:
        with self.layer().lock:
            if key not in self:
                self[key] = default
            return self[key]

    @overload
    def pop(self, key: Key[T]) -> T: ...
    @overload
    def pop(self, key: Key[T], default: D) -> T | D: ...
    @overload
    def pop(self, key: str, default: Any = ...) -> Any: ...
    def pop(self, key: str | Key[Any], default: Any = _ABSENT) -> Any:
        with self.writable_layer().lock:
            if default is not _ABSENT and key not in self:
                return default
            value = self[key]
            del self[key]
            return value

    def clear(self) -> None:
        layer = self.writable_layer()
        with layer.lock:
            layer.clear()

    @overload
    def modify(self, key: Key[T], fn: Callable[[T], T], default: T | None = None) -> None: ...
    @overload
    def modify(self, key: str, fn: Callable[[Any], Any], default: Any = None) -> None: ...
    def modify(self, key: str | Key[Any], fn: Callable[[Any], Any], default: Any = None) -> None:
        """Set the key to `fn(value)`, and do that again if another turn or branch got there first.

        `fn` must be pure. It gets a copy of `default` where the key is absent.
        """
        layer = self.writable_layer()
        name, form, factory = resolve(key)
        start = copy.deepcopy(default)

        def current(own: Form, raw: bytes | None) -> Any:
            if raw is not None:
                return own.load(raw, name)
            return factory() if factory and start is None else copy.deepcopy(start)

        def modifier(raw: bytes | None) -> bytes:
            own = form.form()
            value = fn(old := current(own, raw))
            if value is None and _was_changed(form, name, old, current(form.form(), raw)):
                raise TypeError(
                    f"The function that modifies {name!r} changed its argument and returned "
                    "None, which would replace the value. Return the new value."
                )
            dumped = own.dump(value, name, raw)
            own.verify(value, name, dumped)
            return dumped

        context = contextvars.copy_context()  # a second run has the same, such as its rounding
        with layer.lock:
            layer.modify(storable(name), lambda raw: context.copy().run(modifier, raw))

    def to_dict(self) -> dict[str, Any]:
        """A copy of every value. What a typed key stored comes as plain data."""
        return {name: PLAIN.load(raw, name) for name, raw in sorted(_encoded(self).items())}

    def peek(self) -> dict[str, Any]:
        """Like `to_dict`, but no read: a key that is assigned afterwards still never conflicts."""
        encoded = _encoded(self, is_read=False)
        return {name: PLAIN.load(raw, name) for name, raw in sorted(encoded.items())}

    def replace(self, contents: Mapping[str, Any]) -> None:
        """What assigning to `turn.conversation` does."""
        if contents is self:
            return
        if not isinstance(contents, Mapping):
            raise TypeError(f"A scope takes a mapping, not {type(contents).__name__}.")
        # Encoded first, so that a bad value changes nothing.
        encoded = _encoded(contents if isinstance(contents, TurnState) else TurnState(contents))
        layer = self.writable_layer()
        with layer.lock:
            if isinstance(contents, TurnState):
                layer.clear()
                for name, raw in encoded.items():
                    layer.put(name, raw)
            else:
                # As with `=`: later changes in place are seen, and typed data keeps its version.
                layer.clear(keep=[key for key in contents if isinstance(key, str)])
                self.update(contents)

    @property
    def is_dirty(self) -> bool:
        """Whether it differs from what was loaded or last saved."""
        layer = self.layer()
        with layer.lock:
            return layer.delta().differs_from(layer.base)

    @property
    def is_empty(self) -> bool:
        return not self

    @property
    def is_sealed(self) -> bool:
        try:
            self.layer()
        except TurnStateSealedError:
            return True
        return False

    def seal(self) -> None:
        """Make every further use raise. Changes made so far are still committed."""
        self._sealed = True

    def __copy__(self) -> "TurnState":
        """A scope with the same contents that belongs to no turn."""
        layer = Layer(_encoded(self), threading.RLock())
        return TurnState.over(lambda: layer)

    def __deepcopy__(self, memo: object) -> "TurnState":
        return self.__copy__()

    def __repr__(self) -> str:
        return f"<TurnState{' (sealed)' if self.is_sealed else ''}>"


def _encoded(state: TurnState, *, is_read: bool = True) -> Cells:
    layer = state.layer()
    with layer.lock:
        return layer.contents(is_read=is_read)
