"""How much a window may hold."""

from collections.abc import Callable, Hashable, Sequence
from operator import attrgetter, truediv
from typing import Any, Literal

from turnstate.arguments import require_count
from turnstate.format.codec import decode
from turnstate.history import formats
from turnstate.history.formats.format import Format
from turnstate.history.item import Item

CountTokens = Callable[[Any], int]
FormatName = Literal[
    "openai-chat",
    "openai-responses",
    "anthropic",
    "gemini",
    "gemini-interactions",
    "bedrock",
    "ollama",
]
Size = Sequence[float]
"""Messages, and then each other thing that a scale limits."""

MAX_BYTES = 18_000_000  # with room for tools and a prompt, under the lowest limit: Gemini's 20 MB


class Budget:
    __slots__ = ("count_tokens", "max_bytes", "max_messages", "max_tokens", "name", "target")

    def __init__(
        self,
        max_messages: int | None = None,
        max_tokens: int | None = None,
        max_bytes: int | None = MAX_BYTES,
        count_tokens: CountTokens | None = None,
        format: str | None = None,
    ) -> None:
        if max_messages is not None:
            require_count("max_messages", max_messages, 0)
        if max_tokens is not None:
            require_count("max_tokens", max_tokens, 0)
        if max_bytes is not None:
            require_count("max_bytes", max_bytes, 0)
        if count_tokens is not None and not callable(count_tokens):
            raise TypeError("count_tokens must be a function from a message to an int.")
        if format is not None and not (isinstance(format, str) and format in formats.PROVIDERS):
            names = ", ".join(map(repr, formats.PROVIDERS))
            raise ValueError(f"format must be one of {names}, not {format!r}.")
        self.max_messages, self.max_tokens, self.max_bytes = max_messages, max_tokens, max_bytes
        self.count_tokens = None if max_tokens is None else count_tokens
        self.target = None if format is None else formats.PROVIDERS[format]
        # What its start is stored under: the same in every process.
        self.name = f"{max_messages}/{max_tokens}"
        if self.count_tokens:
            self.name += "/" + getattr(count_tokens, "__name__", type(count_tokens).__name__)
        if format or max_bytes != MAX_BYTES:
            self.name += f"/{max_bytes}/{format}"


class Scale:
    """Weighs messages against a budget and a provider's own limits, for one window."""

    def __init__(self, budget: Budget, dialect: Format, counts: dict[Hashable, int]) -> None:
        """`counts` keeps what the user's counter said, which may differ in the next window."""
        self._count_tokens, self._counts = budget.count_tokens, counts
        self._limits = [float("inf") if budget.max_messages is None else budget.max_messages or 0.5]
        self._measures: list[Callable[[Item], int]] = []
        for limit, measure in (
            (budget.max_tokens, self._counted if budget.count_tokens else _TOKENS),
            (budget.max_bytes, _SIZE),
            (dialect.most_images, _IMAGES),
            (dialect.most_documents, _DOCUMENTS),
        ):
            if limit is not None:
                self._limits.append(limit or 0.5)
                self._measures.append(measure)

    def size(self, items: Sequence[Item]) -> Size:
        size: list[float] = [len(items)]
        for measure in self._measures:
            size.append(sum(map(measure, items)))
        return size

    def shares(self, size: Size) -> list[float]:
        return list(map(truediv, size, self._limits))

    def share(self, items: Sequence[Item]) -> float:
        """How much of the budget they take: over 1 does not fit."""
        return max(self.shares(self.size(items)))

    def _counted(self, item: Item) -> int:
        if item.key not in self._counts:
            assert self._count_tokens
            count = self._count_tokens(decode(item.raw))
            if not hasattr(count, "__index__") and not isinstance(count, float):
                raise TypeError(f"count_tokens must return an int, not {type(count).__name__}.")
            if not count >= 0:
                raise ValueError(f"count_tokens must return 0 or more, not {count}.")
            self._counts[item.key] = count
        return self._counts[item.key]


_TOKENS, _SIZE, _IMAGES, _DOCUMENTS = map(attrgetter, ("tokens", "size", "images", "documents"))
