"""`Framework`: what an adapter's records say of a conversation. By itself, that there are none."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from turnstate.sync import SyncSnapshot

NOT_AS_EXPECTED = (LookupError, TypeError, ValueError, AttributeError)
MESSAGES_HERE = "<in the chat>"
"""Stands in a state for messages that the history has."""


class Framework:
    name = records = scope = ""
    """Its own name, what its records are called, and the scope that tells of it."""
    families: tuple[str, ...] = ()
    """How the names of its further scopes start."""
    saves_steps = False
    """Whether one run makes many versions."""
    has_state = False
    state: Mapping[str, Any] = {}
    """What it keeps in its records, as keys."""
    problem: str | None = None
    """Why its state cannot be shown."""
    shared_scopes: Sequence[str] = ()
    """The namespace's scopes that are part of its state."""

    @classmethod
    def of(cls, snapshot: SyncSnapshot[Any], record: dict[str, Any]) -> Self:
        """`record` is all of its `scope`."""
        return cls()

    def owns(self, per: str, scope: str | None) -> bool:
        """Whether this scope holds its records, which `state` stands for."""
        is_own = scope is not None and (scope == self.scope or scope.startswith(self.families))
        return per == "conversation" and is_own

    def asides(self, messages: Sequence[Any]) -> list[str | None]:
        """For each of these, in the history's order, why it is no part of the chat as it stands."""
        return [None] * len(messages)


def field(value: Any, *path: str) -> Any:
    """A history may also hold the application's own messages, of any shape."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value
