"""Fits a framework's ids and values to a store: ids within its limits, values shared with none."""

from hashlib import sha256
from typing import TypeVar, cast

from turnstate import TurnState
from turnstate.format.codec import decode, encode

T = TypeVar("T")

_DIGEST = "sha256:"


def fitted(text: str) -> str:
    """`text` itself if it can be an id, and otherwise its digest."""
    raw = text.encode("utf-8", "surrogatepass")
    if len(raw) <= 1024 and raw == text.encode("utf-8", "ignore") and not text.startswith(_DIGEST):
        return str.__str__(text)
    return _DIGEST + sha256(raw).hexdigest()


def put(scope: TurnState, key: str, value: object) -> None:
    """Store `value` as it is now. After `=`, each save would encode it again to find changes."""
    scope.modify(key, lambda _: value)


def same(one: object, other: object) -> bool:
    """Whether they would be stored alike. To `==`, 1 is `True`, and NaN is not itself."""
    return encode(one, "value") == encode(other, "value")


def copied(value: T) -> T:
    """A deep copy, or `UnsupportedValue`. Without one, changes made in place would be saved."""
    return cast(T, decode(encode(value, "value")))
