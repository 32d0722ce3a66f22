"""One LangGraph thread, as a turn or a snapshot of its conversation sees it.

Several tasks and threads use one turn at once. So each change first awaits what it needs, and is
then made under a lock, in an order that is valid wherever another thread's save cuts it.
"""

import threading
from collections.abc import Mapping, Sequence
from hashlib import blake2b
from typing import Any, Self
from weakref import WeakKeyDictionary

from langgraph.checkpoint.base import WRITES_IDX_MAP, Checkpoint
from langgraph.checkpoint.serde.base import SerializerProtocol

from turnstate import History, TurnState
from turnstate.integrations.langgraph.log import Contents, Entry, Log, Record, View
from turnstate.integrations.langgraph.messages import Messages
from turnstate.integrations.langgraph.values import Codec, Tree, numbers_in
from turnstate.integrations.plain import put

ROOT = "langgraph"
"""The root namespace's scope. It also counts the "messages", and names the last "subgraph"."""

_SMALL = 200  # an unchanged value up to this size is repeated; a larger one is pointed to
_RECENT = 32


class _Kept:
    """What is kept for as long as one turn lives."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.logs: dict[str, Contents] = {}
        self.messages: Messages | None = None


_kept: WeakKeyDictionary[History, _Kept] = WeakKeyDictionary()


class Thread:
    def __init__(self, view: View, root: TurnState, serde: SerializerProtocol) -> None:
        self.view, self.root = view, root
        self._kept = kept = _kept.get(view.history) or _kept.setdefault(view.history, _Kept())
        with kept.lock:
            count, length = root.get("messages", 0), len(view.history)
            known = kept.messages
            if known is None or (known.count, known.shift) != (count, length - count):
                known = kept.messages = Messages(count, length)
        self._messages = known
        self.codec = Codec(serde, known)

    @classmethod
    async def of(cls, view: View, serde: SerializerProtocol) -> Self:
        return cls(view, await view.scope(ROOT, per="conversation"), serde)

    async def log(self, namespace: str) -> Log:
        name, scope, kept = ROOT, self.root, self._kept
        if namespace:
            digest = blake2b(namespace.encode(errors="surrogatepass"), digest_size=12).hexdigest()
            name = f"{ROOT}/{digest}"
            scope = await self.view.scope(name, per="conversation")
        with kept.lock:
            if namespace not in kept.logs:
                kept.logs[namespace] = Contents.of(scope)
            return Log(self.view, name, scope, kept.logs[namespace], kept.lock)

    async def logs(self) -> dict[str, Log]:
        """Every call of a subgraph has a namespace, so each just names the one before it."""
        found, namespace = {"": await self.log("")}, self.root.get("subgraph")
        while namespace is not None and namespace not in found:
            log = found[namespace] = await self.log(namespace)
            namespace = log.scope.get("previous")
        return found

    async def values(self, log: Log, entry: Entry) -> dict[str, Tree]:
        values: dict[str, Tree] = dict(entry.record["values"])
        for channel, holder_id in entry.record["unchanged"].items():
            holder = await log.find(holder_id)
            assert holder is not None  # whatever removes a checkpoint moves its values first
            values[channel] = holder.record["values"][channel]
        return values

    async def unpack(self, tree: Tree) -> Any:
        await self._messages.load(self.view.history, numbers_in(tree))
        return self.codec.unpack(tree)

    async def put_checkpoint(
        self,
        namespace: str,
        parent_id: str | None,
        checkpoint: Checkpoint,
        metadata: Mapping[str, Any],
        changed: Mapping[str, object],
    ) -> None:
        log = await self.log(namespace)
        parent = await log.find(parent_id) if parent_id else None
        await self._recall_messages(log, parent_id)
        again = await log.find(checkpoint["id"]) is not None
        rest = {
            key: item for key, item in checkpoint.items() if key not in ("id", "channel_values")
        }
        record: Record = {
            "id": checkpoint["id"],
            "parent": parent_id,
            "checkpoint": self.codec.in_place.pack(rest),
            "metadata": self.codec.in_place.pack(metadata),
            "values": {},
            "unchanged": {},
            **({"again": True} if again else {}),
        }
        fresh = {}
        for channel, value in checkpoint["channel_values"].items():
            if again or channel in changed or not (parent and _carry(channel, parent, record)):
                fresh[channel] = value
        await self._add(namespace, log, record, "values", fresh)

    async def put_writes(
        self,
        namespace: str,
        checkpoint_id: str,
        task: str,
        path: str,
        writes: Sequence[tuple[str, Any]],
    ) -> None:
        log = await self.log(namespace)
        await self._recall_messages(log, checkpoint_id)
        numbered = [
            [WRITES_IDX_MAP.get(channel, index), channel, value]
            for index, (channel, value) in enumerate(writes)
        ]
        record = {"id": checkpoint_id, "task": task, "path": path}
        await self._add(namespace, log, record, "writes", numbered)

    async def _recall_messages(self, log: Log, checkpoint_id: str | None) -> None:
        """Read the messages that a step from this checkpoint may bring again, to know them."""
        if self._messages.are_all_read:
            return
        # A step's writes can arrive before the checkpoint that they were made on.
        entry = (await log.find(checkpoint_id) or await log.latest()) if checkpoint_id else None
        count = self._messages.count
        numbers = set(range(max(count - _RECENT, 0), count))
        root = await self.log("")
        if entry is None and (entry := await root.latest()):
            log = root  # a subgraph starts with what its parent has
        if entry is not None:
            numbers.update(numbers_in([await self.values(log, entry), entry.writes]))
        await self._messages.load(self.view.history, numbers)

    async def _add(self, namespace: str, log: Log, record: Record, key: str, values: Any) -> None:
        with self._kept.lock:
            messages = self._messages
            messages.count = self.root.get("messages", 0)  # a newer `Messages` may have counted on
            try:
                if key == "values":  # one by one: together they might look like a message
                    record[key] |= {name: self.codec.pack(item) for name, item in values.items()}
                else:
                    record[key] = self.codec.pack(values)
                if messages.added:
                    put(self.root, "messages", messages.count)
                    self.view.history.extend(messages.added)
                    messages.added.clear()
            except BaseException:
                messages.drop_added()
                raise
            self.append(namespace, log, record)
        await log.turn_page_if_full()

    def append(self, namespace: str, log: Log, record: Record) -> None:
        with self._kept.lock:
            if namespace and "previous" not in log.scope:
                put(log.scope, "previous", self.root.get("subgraph"))
                put(self.root, "subgraph", namespace)
            log.append(record)

    async def clear(self) -> None:
        """Remove every record. Messages stay, and their numbers are not used again."""
        scopes = [scope for log in (await self.logs()).values() for scope in await log.scopes()]
        with self._kept.lock:
            for scope in scopes:
                scope.clear()
            if self._messages.count:
                put(self.root, "messages", self._messages.count)
            self._kept.logs.clear()
            self._kept.messages = None


def _carry(channel: str, parent: Entry, record: Record) -> bool:
    """Give `record` its parent's value of the channel, if it has the same version of it."""
    before = parent.record
    version = record["checkpoint"]["channel_versions"].get(channel)
    if version is None or version != before["checkpoint"]["channel_versions"].get(channel):
        return False
    if channel in before["unchanged"]:
        record["unchanged"][channel] = before["unchanged"][channel]
    elif channel not in before["values"]:
        return False
    elif len(repr(before["values"][channel])) > _SMALL:
        record["unchanged"][channel] = parent.id
    else:
        record["values"][channel] = before["values"][channel]
    return True
