"""One typed value on its way from the store and back: versions, upgrades, and proof of no loss."""

import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from turnstate.errors import InvalidStoredValue, UnsupportedValue
from turnstate.format.codec import decode, encode, split_version, version_prefix
from turnstate.state.typed import Misfit, Schema, difference, equal, refuse_sprawl
from turnstate.state.unknown_fields import Origin, restore, trace

_KEPT = "It stays stored as it is; `del` removes it."


class _Basis(NamedTuple):
    """What a key holds, as far as writing over it goes."""

    stored: bytes
    known: bytes  # the part that the class knows, encoded
    origin: Origin | None  # only if there are unknown fields


class TypedForm:
    def __init__(
        self, schema: Schema, version: int, upgrade: Callable[[Any, int], Any] | None
    ) -> None:
        self._schema = schema
        self._version = version
        self._upgrade = upgrade
        self._basis: _Basis | None = None
        # The basis from the moment that the last dump is saved.
        self._next: _Basis | None = None
        # A default as it was handed out, if it could have been stored then.
        self._default: bytes | None = None

    def form(self) -> "TypedForm":
        return self

    def load(self, stored: bytes, name: str) -> Any:
        data, value = self._read(stored, name)
        known = self._schema.reduce(value, name)
        self._basis = _basis(stored, value, data, known, encode(known, name))
        return value

    def dump(self, value: Any, name: str, stored: bytes | None) -> bytes:
        refuse_sprawl(value, name)
        known = data = self._schema.reduce(value, name)
        body = encoded = encode(known, name)
        if stored is not None:
            basis = self._basis_for(stored, name)
            if encoded == basis.known:
                self._refuse_unseen_change(value, name, stored)
            if basis.origin is not None:
                data = restore(value, known, basis.origin, name)
                body = encode(data, name)
        dumped = version_prefix(self._version) + body
        if stored is None:
            self._watch_default(value, name, dumped)
        self._next = _basis(dumped, value, data, known, encoded)
        return dumped

    def verify(self, value: Any, name: str, dumped: bytes) -> None:
        try:
            back = self._schema.build(decode(split_version(dumped)[1]), name)
        except Misfit as misfit:
            raise UnsupportedValue(
                f"{name} does not fit its key's type, so it could not be read again ({misfit})."
            ) from None
        if found := difference(value, back):
            raise _lossy(name, *found)

    def _basis_for(self, stored: bytes, name: str) -> _Basis:
        if self._basis is None or self._basis.stored != stored:
            if self._next is not None and self._next.stored == stored:
                self._basis = self._next
            else:
                self.load(stored, name)
        assert self._basis is not None
        return self._basis

    def _refuse_unseen_change(self, value: Any, name: str, stored: bytes) -> None:
        """An excluded field, a secret or a subclass can change while the bytes do not."""
        fresh = self._read(stored, name)[1]
        found = None if equal(value, fresh) else difference(value, fresh)
        # What differs on every load, such as a private lock, is not the turn's change.
        if found and not difference(fresh, self._read(stored, name)[1]):
            raise _lossy(name, *found)

    def _watch_default(self, value: Any, name: str, dumped: bytes) -> None:
        """The same guard for a value that is not stored yet."""
        if self._next is None:
            with suppress(UnsupportedValue):
                self.verify(value, name, dumped)
                self._default = dumped
        elif dumped == self._default:
            self.verify(value, name, dumped)

    def _read(self, stored: bytes, name: str) -> tuple[Any, Any]:
        """Today's version of the data, and the value that it makes."""
        version, body = split_version(stored)
        if version > self._version:
            raise InvalidStoredValue(
                f"{name} was stored as version {version}, and this program's key has version "
                f"{self._version}. Run the newer program. {_KEPT}"
            )
        data = decode(body)
        if version < self._version:
            data = self._upgraded(data, version, name)
        try:
            return data, self._schema.build(data, name)
        except Misfit as misfit:
            raise InvalidStoredValue(
                f"The stored {name} does not fit its key's type ({misfit}). "
                f"Raise the key's version and convert the data in `upgrade`. {_KEPT}"
            ) from None

    def _upgraded(self, data: Any, version: int, name: str) -> Any:
        if self._upgrade is None:
            problem = f"its key has version {self._version} and no `upgrade`. Give it one"
        else:
            try:
                return self._upgrade(data, version)
            except Exception as error:
                # Its place only: the error itself may quote the data.
                at = traceback.extract_tb(error.__traceback__)[-1]
                problem = f"`upgrade` raised {type(error).__name__} at {at.filename}:{at.lineno}"
        raise InvalidStoredValue(f"{name} was stored as version {version}, and {problem}. {_KEPT}")


def _basis(stored: bytes, value: Any, data: Any, known: Any, encoded: bytes) -> _Basis:
    if split_version(stored)[1] == encoded:
        return _Basis(stored, encoded, None)
    origin = trace(value, data, known)
    return _Basis(stored, encoded, origin if origin.carried else None)


def _lossy(name: str, path: str, how: str) -> UnsupportedValue:
    return UnsupportedValue(
        f"{name}{path} {how}. Give it the type that its class declares; excluded fields, "
        "private attributes and secrets are not stored."
    )
