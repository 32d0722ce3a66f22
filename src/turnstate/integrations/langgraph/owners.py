"""`Owners`: says whose the items in a LangGraph namespace are, so that erasure finds them."""

from collections.abc import Sequence

USER = "{user}"
SHARED = "langgraph:shared"
"""The user under whom nobody's items are kept."""

Namespace = tuple[str, ...]


class Owners:
    def __init__(self, patterns: Sequence[Namespace]) -> None:
        self._patterns = list(patterns)
        if not self._patterns or not all(map(_is_pattern, self._patterns)):
            raise ValueError(
                'owners must be a list of tuples, such as [("memories", "{user}"), ("docs",)], '
                'each with "{user}" at most once.'
            )

    def of(self, namespace: Namespace) -> str | None:
        """By the first pattern that it starts with, if there is one."""
        for pattern in self._patterns:
            if len(pattern) <= len(namespace) and _agree(pattern, namespace):
                return namespace[pattern.index(USER)] if USER in pattern else SHARED
        return None

    def under(self, prefix: Namespace) -> set[str] | None:
        """Those who may have items under this prefix, or `None` if any user may."""
        found = set()
        for pattern in self._patterns:
            if _agree(pattern, prefix):
                if USER in pattern[len(prefix) :]:
                    return None
                found.add(prefix[pattern.index(USER)] if USER in pattern else SHARED)
        return found


def _is_pattern(pattern: object) -> bool:
    is_labels = isinstance(pattern, tuple) and all(isinstance(label, str) for label in pattern)
    return is_labels and isinstance(pattern, tuple) and pattern.count(USER) <= 1


def _agree(pattern: Namespace, labels: Namespace) -> bool:
    return all(wanted in (USER, "*", label) for wanted, label in zip(pattern, labels, strict=False))
