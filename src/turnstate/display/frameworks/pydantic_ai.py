"""A Pydantic AI conversation: a record, and a tree of messages in which one path is current."""

from collections.abc import Sequence
from typing import Any, Self

from turnstate.display.frameworks.framework import Framework, field
from turnstate.sync import SyncSnapshot

_WORDS = "pydantic_ai.words"
_SHOWN = ("title", "metadata", "deferred_tool_requests", "scope", "forked_from", "usage")


class PydanticAI(Framework):
    name, records, scope = "Pydantic AI", "Pydantic AI's records", "pydantic_ai"
    families = (_WORDS,)
    has_state = True
    reach: dict[str, int]
    """How far the current path goes along each line of the tree."""

    @classmethod
    def of(cls, snapshot: SyncSnapshot[Any], record: dict[str, Any]) -> Self:
        data, tickets = record["record"], record.get("tickets", {})
        words = snapshot.scope(_WORDS, per="conversation").to_dict() if tickets else {}
        for label, ticket in tickets.items():
            if ticket in words and label.startswith("metadata/"):
                data["metadata"] |= words[ticket]
            elif ticket in words:
                data[label] = words[ticket]
        for name in ("usage", "deferred_tool_requests"):
            data[name] = {key: value for key, value in (data.get(name) or {}).items() if value}
        found = cls()
        found.state, found.reach = {name: data[name] for name in _SHOWN if data.get(name)}, {}
        place = record["places"].get(data["head_id"])
        while place is not None and place[0] not in found.reach:
            found.reach[place[0]] = place[1]
            place = record.get("forks", {}).get(place[0])
        return found

    def asides(self, messages: Sequence[Any]) -> list[str | None]:
        return [self._aside(field(message, "entry", "place")) for message in messages]

    def _aside(self, place: Any) -> str | None:
        match place:
            case [str(line), int(depth)] if depth > self.reach.get(line, -1):
                return "on another branch"
        return None
