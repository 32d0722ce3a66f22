"""A thread's latest checkpoint for people to read, with neither its graph nor its classes."""

from typing import Any, NamedTuple

from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from turnstate import Snapshot, TurnState
from turnstate.format.ranges import Range
from turnstate.integrations.langgraph.log import Entry, Log
from turnstate.integrations.langgraph.objects import Objects
from turnstate.integrations.langgraph.thread import Thread
from turnstate.integrations.langgraph.values import Tree, marked

_PLUMBING = ("__", "branch:", "join:", "start:")
_STOPS = ("__interrupt__", "__error__")
_DELTAS = "<a DeltaChannel, which only its graph can rebuild>"


class Overview(NamedTuple):
    state: dict[str, Any]
    """The channels, and the interrupts or errors at which the graph stopped."""
    messages: list[Range] | None
    """The numbers of those in the state, where that can be told."""


async def overview(snapshot: Snapshot[Any], root: TurnState, stand_in: str) -> Overview:
    """No message is read: `stand_in` takes the place of each stretch of them."""
    thread = _WithoutMessages(snapshot, root, stand_in)
    log = await thread.log("")
    if (latest := await log.latest()) is None:
        return Overview({}, None)
    channels = await thread.state(log, latest, lend=False)
    state = {name: channels[name] for name in sorted(channels) if not name.startswith(_PLUMBING)}
    stops = [write for write in thread.pending(latest) if write[1] in _STOPS]
    for _, channel, value in await thread.writes(stops, lend=False):
        state.setdefault(channel, []).extend(value if type(value) in (list, tuple) else [value])
    await thread.visit_subgraphs_of(latest)
    deltas = latest.metadata.get("counters_since_delta_snapshot", ())
    return Overview(state | dict.fromkeys(deltas, _DELTAS), None if deltas else thread.numbers)


class _WithoutMessages(Thread):
    def __init__(self, snapshot: Snapshot[Any], root: TurnState, stand_in: str) -> None:
        serde = JsonPlusSerializer(allowed_msgpack_modules=[])
        super().__init__(snapshot, root, _AsFields(serde, {}), None)
        self.numbers: list[Range] = []
        """Of the messages in what has been read."""
        self._stand_in = stand_in

    async def values(self, log: Log, entry: Entry) -> dict[str, Tree]:
        trees = await super().values(log, entry)
        return {channel: self._hidden(tree) for channel, tree in trees.items()}

    def pending(self, entry: Entry) -> list[tuple[str, str, Tree]]:
        return [(task, channel, self._hidden(tree)) for task, channel, tree in entry.pending()]

    async def visit_subgraphs_of(self, latest: Entry) -> None:
        """One that is under way has not handed its messages over."""
        namespace = self.root.get("subgraph")
        while namespace is not None:
            log = await self.log(namespace)
            last = await log.latest()
            if not last or last.metadata.get("parents", {}).get("") != latest.id:
                return
            await self.values(log, last)
            self.pending(last)
            namespace = log.scope.get("previous")

    def _hidden(self, tree: Tree) -> Tree:
        match marked(tree):
            case "range", start, stop:
                self.numbers.append((start, stop))
                return self._stand_in
            case "message", number:
                self.numbers.append((number, number + 1))
                return self._stand_in
            case "fields", message, *_:
                return self._hidden(message)
        if type(tree) is dict:
            return {key: self._hidden(item) for key, item in tree.items()}
        return [*map(self._hidden, tree)] if type(tree) is list else tree


class _Fields(dict[str, Any]):
    """An object's. The object may have been a key, or in a set."""

    __hash__ = object.__hash__  # type: ignore[assignment]


class _AsFields(Objects):
    def assemble(self, name: str, unset: list[str], fields: dict[str, Any]) -> Any:
        return _Fields(fields)

    def load(self, data: bytes) -> Any:
        return self._load(data)[0]
