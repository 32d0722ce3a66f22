"""A LangGraph thread: the channels of its latest checkpoint, and which messages those hold."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, Self

from turnstate.display.frameworks.framework import MESSAGES_HERE, Framework, field
from turnstate.format.ranges import Ranges
from turnstate.sync import SyncSnapshot, block


class LangGraph(Framework):
    name, records, scope = "LangGraph", "LangGraph's checkpoints", "langgraph"
    families = "langgraph/", "langgraph#"
    saves_steps = has_state = True
    held: Ranges | None = None
    """The numbers of the messages in its state, where that can be told."""

    @classmethod
    def of(cls, snapshot: SyncSnapshot[Any], record: dict[str, Any]) -> Self:
        thread, root = cls(), snapshot.scope(cls.scope, per="conversation")
        try:
            from turnstate.integrations.langgraph.overview import overview
        except ModuleNotFoundError:
            thread.problem = "To see this thread's state, install turnstate[langgraph]."
            return thread
        state, numbers = block(overview(snapshot.asynchronous, root, MESSAGES_HERE))
        thread.state = {channel: _joined(value) for channel, value in state.items()}
        thread.held = None if numbers is None else Ranges(numbers)
        return thread

    def asides(self, messages: Sequence[Any]) -> list[str | None]:
        asides: list[str | None] = []
        later = set[str]()
        for message in reversed(messages):
            number, id = field(message, "number"), field(message, "data", "id")
            aside = self._aside(number, isinstance(id, str) and id in later)
            if aside is None and isinstance(id, str):
                later.add(id)
            asides.append(aside)
        return asides[::-1]

    def _aside(self, number: object, comes_again: bool) -> str | None:
        if type(number) is not int or (self.held and self.held.covers(number, number + 1)):
            return None
        if comes_again:
            return "replaced"
        return None if self.held is None else "not in the graph's state"


def _joined(value: Any) -> Any:
    """Each edit of a list of messages splits it into further stretches."""
    if type(value) is not list:
        return value
    runs = groupby(value, lambda item: item is MESSAGES_HERE)
    return [item for is_run, run in runs for item in ([MESSAGES_HERE] if is_run else run)]
