"""Keys: how the value under a name becomes stored bytes, and comes back as its class."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar, overload

from turnstate.format.codec import (
    MAX_VERSION,
    VERSIONED,
    decode,
    encode,
    split_version,
    version_prefix,
)

if TYPE_CHECKING:
    from turnstate.state.typed import Schema

T = TypeVar("T")

MAX_KEY_BYTES = 1024


def storable(name: str) -> str:
    if len(name) * 4 <= MAX_KEY_BYTES:
        return name
    if len(name[: MAX_KEY_BYTES + 1].encode("utf-8", "surrogatepass")) > MAX_KEY_BYTES:
        raise ValueError(f"A state key can be at most {MAX_KEY_BYTES:,} bytes of UTF-8.")
    return name


class Form(Protocol):
    """The way between a key's value and its stored bytes."""

    def form(self) -> "Form":
        """The form to keep beside one value from its load to its commit."""

    def load(self, stored: bytes, name: str) -> Any:
        """A fresh value from the bytes."""

    def dump(self, value: Any, name: str, stored: bytes | None) -> bytes:
        """The bytes for `value`, given what the key held before. The same for the same value."""

    def verify(self, value: Any, name: str, dumped: bytes) -> None:
        """Raise `UnsupportedValue` unless `dumped` loads as `value`."""


class _Plain:
    """The form of a string key. It reads a typed key's value as plain data."""

    def form(self) -> Form:
        return self

    def load(self, stored: bytes, name: str) -> Any:
        return decode(split_version(stored)[1])

    def dump(self, value: Any, name: str, stored: bytes | None) -> bytes:
        # Without its version, data edited by name would be upgraded a second time.
        if stored and stored.startswith(VERSIONED):
            return version_prefix(split_version(stored)[0]) + encode(value, name)
        return encode(value, name)

    def verify(self, value: Any, name: str, dumped: bytes) -> None:
        """The codec has already refused whatever would not come back."""


PLAIN: Form = _Plain()


class Key(Generic[T]):
    """A name in a scope, with the type of its value: a dataclass, a model, an enum, a container.

    `default` makes the value of an absent key. `upgrade(old_data, old_version)` turns the plain
    data of an earlier `version` into today's.
    """

    @overload
    def __init__(
        self,
        name: str,
        type: type[T],
        *,
        default: Callable[[], Any] | None = None,
        version: int = 1,
        upgrade: Callable[[Any, int], Any] | None = None,
    ) -> None: ...

    # A union is no `type` to a type checker: it takes `T` from the annotation.
    @overload
    def __init__(
        self,
        name: str,
        type: object,
        *,
        default: Callable[[], Any] | None = None,
        version: int = 1,
        upgrade: Callable[[Any, int], Any] | None = None,
    ) -> None: ...

    def __init__(
        self,
        name: str,
        type: object,
        *,
        default: Callable[[], Any] | None = None,
        version: int = 1,
        upgrade: Callable[[Any, int], Any] | None = None,
    ) -> None:
        if not isinstance(name, str):
            raise TypeError("A key's name must be a string.")
        if default is not None and not callable(default):
            raise TypeError(f"The default of {name!r} must be a factory, as in default=list.")
        if upgrade is not None and not callable(upgrade):
            raise TypeError(f"The upgrade of {name!r} must be a function of (data, version).")
        if isinstance(version, bool) or not isinstance(version, int):
            raise TypeError(f"The version of {name!r} must be an integer.")
        if not 1 <= version <= MAX_VERSION:
            raise ValueError(f"The version of {name!r} must be from 1 to {MAX_VERSION}.")
        self.name = storable(name)
        self.type = type
        self.default: Callable[[], T] | None = default
        self.version = version
        self.upgrade = upgrade

    def __repr__(self) -> str:
        kind = self.type.__qualname__ if isinstance(self.type, type) else self.type
        return f"Key({self.name!r}, {kind}, version={self.version})"

    def form(self) -> Form:
        """A form for one value, from its load to its commit.

        It remembers the objects that it loaded, so unknown fields follow an item however it is
        changed and moved. The key's own `dump` has only the stored data to go by.
        """
        from turnstate.state.typed_form import TypedForm

        return TypedForm(self._schema, self.version, self.upgrade)

    def load(self, stored: bytes, name: str) -> T:
        value: T = self.form().load(stored, name)
        return value

    def dump(self, value: T, name: str, stored: bytes | None) -> bytes:
        return self.form().dump(value, name, stored)

    def verify(self, value: T, name: str, dumped: bytes) -> None:
        self.form().verify(value, name, dumped)

    @cached_property
    def _schema(self) -> "Schema":
        from turnstate.state.typed import Schema

        return Schema(self.type, self.name)
