"""Keeps what was worked out lately, within a bound on its bytes."""

from collections.abc import Hashable, Sequence
from typing import Generic, TypeVar

T = TypeVar("T")

_PER_ENTRY = 600


class Memo(Generic[T]):
    """Two generations: an entry that is not asked for while the younger one fills up is dropped.

    Threads may share one. The worst that a race does is to have something worked out twice.
    """

    def __init__(self, most_bytes: int) -> None:
        self._generation = most_bytes // 2
        self._young: dict[Hashable, T] = {}
        self._old: dict[Hashable, T] = {}
        self._weight = 0

    def recent(self, keys: Sequence[Hashable]) -> list[T | None]:
        return list(map(self._young.get, keys))

    def get(self, key: Hashable) -> tuple[T | None, bool]:
        """The entry, and whether it must be put again to stay."""
        if (found := self._young.get(key)) is not None:
            return found, False
        return self._old.get(key), True

    def put(self, key: Hashable, value: T, weight: int) -> None:
        if weight > self._generation:
            return
        if self._weight + weight > self._generation:
            self._young, self._old, self._weight = {}, self._young, 0
        self._young[key] = value
        self._weight += weight + _PER_ENTRY
