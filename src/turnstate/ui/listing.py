"""`Listing`: one page of what a store lists, with the error that cut it short, if any."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Generic, Self, TypeVar

from turnstate import TurnstateError

T = TypeVar("T")


@dataclass
class Listing(Generic[T]):
    rows: list[T] = field(default_factory=list)
    has_more: bool = False
    problem: str | None = None

    def __bool__(self) -> bool:
        return bool(self.rows or self.problem)

    def take(self, found: Iterator[T], most: int) -> Self:
        try:
            self.rows += islice(found, most)
            self.has_more |= next(found, None) is not None
        except TurnstateError as error:
            self.problem = str(error)
        return self
