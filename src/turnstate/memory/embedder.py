"""`Embedder`: the application's function from texts to vectors."""

import asyncio
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from turnstate.engine.jobs import is_blocking, settle


@dataclass(frozen=True)
class Embedder:
    name: str
    """Stored with the vectors. Those of another name are made anew."""
    fn: Callable[[list[str]], Any]
    """Gives a sequence of numbers for each text, or what to await for those."""

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name and callable(self.fn)):
            raise TypeError("An Embedder takes a name, and a function from texts to vectors.")

    async def call(self, texts: list[str]) -> Any:
        if is_blocking() or inspect.iscoroutinefunction(self.fn):
            return await settle(self.fn(texts))
        return await settle(await asyncio.to_thread(self.fn, texts))
