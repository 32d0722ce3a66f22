"""One LangGraph thread, as a turn or a snapshot of its conversation sees it.

Several tasks and threads use one turn at once. So each change first awaits what it needs, and is
then made under a lock, in an order that is valid wherever another thread's save cuts it.
"""

import threading
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from hashlib import blake2b
from secrets import token_hex
from typing import Any, cast
from weakref import WeakKeyDictionary

from langgraph.checkpoint.base import WRITES_IDX_MAP, Checkpoint
from langgraph.types import Overwrite

from turnstate import History, Turn, TurnState
from turnstate.integrations.langgraph.log import (
    Contents,
    Entry,
    Log,
    Record,
    View,
    scope_name,
)
from turnstate.integrations.langgraph.messages import Messages
from turnstate.integrations.langgraph.objects import Objects
from turnstate.integrations.langgraph.outlines import Outlines, has_words
from turnstate.integrations.langgraph.values import (
    GONE,
    Codec,
    Tree,
    kind_of,
    mark,
    marked,
    references,
)
from turnstate.integrations.langgraph.words import Page
from turnstate.integrations.plain import put

_SMALL = 200  # an unchanged value up to this size is repeated; a larger one is pointed to
_RECENT = 32
_BOOKKEEPING = frozenset({"source", "step", "parents", "run_id", "counters_since_delta_snapshot"})
_COUNTERS = ("messages", "said")


class _Kept:
    """What is kept for as long as one turn lives."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.logs: dict[str, Contents] = {}
        self.messages: Messages | None = None
        self.outlines = Outlines()
        self.page: Page | None = None
        self.said: dict[str, list[int]] = {}
        """Where the words are that this turn has stored."""


_kept: WeakKeyDictionary[History, _Kept] = WeakKeyDictionary()


class Thread:
    def __init__(
        self, view: View, root: TurnState, objects: Objects, outlines: Outlines | None
    ) -> None:
        """`outlines` are those of a run that has no turn around it."""
        self.view, self.root, self.objects = view, root, objects
        self._kept = kept = _kept.get(view.history) or _kept.setdefault(view.history, _Kept())
        with kept.lock:
            count, length = root.get("messages", 0), len(view.history)
            known = kept.messages
            if known is None or (known.count, known.shift) != (count, length - count):
                known = kept.messages = Messages(count, length)
        self._messages = known
        self.outlines = outlines or kept.outlines
        self.codec = Codec(objects, known, self.outlines.words.tree)

    @property
    def turn_key(self) -> str | None:
        """Marks the records of a turn that has an id, so that its redelivery finds them."""
        if not isinstance(self.view, Turn) or self.view.id is None:
            return None
        return blake2b(ascii([self.view.user_id, self.view.id]).encode(), digest_size=8).hexdigest()

    async def log(self, namespace: str) -> Log:
        view, kept, name = self.view, self._kept, scope_name(namespace)
        scope = await view.scope(name, per="conversation") if namespace else self.root
        with kept.lock:
            if namespace not in kept.logs:
                kept.logs[namespace] = Contents.of(scope)
            return Log(namespace, scope, view, kept.logs[namespace], kept.lock)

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

    async def load(self, tree: Tree) -> None:
        numbers, words = references(tree)
        await self._messages.load(self.view.history, numbers)
        await self.outlines.words.load(self.view, words)

    async def unpack(self, tree: Tree) -> Any:
        await self.load(tree)
        return self.codec.unpack(tree)

    async def state(self, log: Log, entry: Entry, *, lend: bool = True) -> dict[str, Any]:
        """A channel whose value was erased has the last one before that is left."""
        outlines = await self.values(log, entry)
        await self.load([*outlines.values()])
        for channel in [name for name in outlines if self._is_erased(outlines[name])]:
            if not channel.startswith("__"):  # such as the input, which is for one run
                outlines[channel] = await self._last_left(log, entry, channel)
        if lend:
            self.outlines.states[log.namespace] = outlines
            self.outlines.lend(outlines.items())
        values = {channel: self.codec.unpack(outline) for channel, outline in outlines.items()}
        return {channel: value for channel, value in values.items() if value is not GONE}

    async def last_messages(self, log: Log, entry: Entry) -> list[Any]:
        """Of each channel that is a list of them."""
        outlines = (await self.values(log, entry)).values()
        ends = [marked(each[-1]) for each in outlines if type(each) is list and each]
        last = [mark("message", end[2] - 1) for end in ends if end and end[0] == "range"]
        return cast(list[Any], await self.unpack(last))

    async def _last_left(self, log: Log, entry: Entry, channel: str) -> Tree:
        while parent := await log.parent(entry):
            entry, outline = parent, (await self.values(log, parent)).get(channel, GONE)
            await self.load(outline)
            if not self._is_erased(outline):
                return outline
        return GONE

    def _is_erased(self, outline: Tree) -> bool:
        return kind_of(outline) == "said" and self.outlines.words.tree(marked(outline)) is GONE

    async def metadata(self, entry: Entry) -> dict[str, Any]:
        own = await self.unpack(about) if (about := entry.record.get("about")) else GONE
        if own is not GONE and (found := marked(about)) and found[::3] == ["said", 1]:
            # The same user's next run is likely to have the same.
            words = self.outlines.words
            self._kept.said[repr([words.author(found), words.tree(found)])] = found[1:3]
        return {**self.codec.unpack(entry.metadata), **({} if own is GONE else own)}

    async def writes(self, writes: Sequence[Sequence[Any]], *, lend: bool = True) -> list[Any]:
        """Each task, channel and value, but for the writes that were erased."""
        await self.load([outline for _, _, outline in writes])
        if lend:
            self.outlines.lend((channel, outline) for _, channel, outline in writes)
        values = ((task, channel, self.codec.unpack(tree)) for task, channel, tree in writes)
        return [write for write in values if write[2] is not GONE]

    async def put_checkpoint(
        self,
        log: Log,
        parent_id: str | None,
        checkpoint: Checkpoint,
        metadata: Mapping[str, Any],
        changed: Mapping[str, object],
        marks: Mapping[str, Any] = {},
    ) -> None:
        values = checkpoint["channel_values"]
        parent_id = None if parent_id == checkpoint["id"] else parent_id
        parent = await log.find(parent_id) if parent_id else None
        await self._recall(log, parent_id)
        again = await log.find(checkpoint["id"]) is not None
        rest = {
            key: item for key, item in checkpoint.items() if key not in ("id", "channel_values")
        }
        own = {key: item for key, item in metadata.items() if key not in _BOOKKEEPING}
        bookkeeping = {key: item for key, item in metadata.items() if key in _BOOKKEEPING}
        record: Record = {
            "id": checkpoint["id"],
            "parent": parent_id,
            "checkpoint": self.codec.in_place.pack(rest),
            "metadata": self.codec.in_place.pack(bookkeeping),
            "values": {},
            "unchanged": {},
            **({"again": True} if again else {}),
            **marks,
        }
        if not again and await self._is_older(log, record, parent):
            record["older"] = True
        earlier = await self.values(log, parent) if parent and not again else {}
        same = [name for name in values if name in earlier and name not in changed]
        await self.outlines.words.load(self.view, references([earlier[name] for name in same])[1])
        fresh = dict(values)
        for channel in same:
            if parent and not self._is_erased(earlier[channel]) and _carry(channel, parent, record):
                del fresh[channel]
        async with self._adding(log, record):
            writes = self.outlines.written.pop(parent_id, ())
            for channel, value in fresh.items():
                written = [each for name, each in writes if name == channel]
                record["values"][channel] = self._outline(log, channel, value, written)
            if own:
                record["about"] = self._outline(log, "", own)
            if parent_id and not parent:
                put(log.scope, "awaited", [*log.scope.get("awaited", ()), parent_id][-_RECENT:])

    async def _is_older(self, log: Log, record: Record, parent: Entry | None) -> bool:
        """Whether it comes after its descendants, as when a thread is copied the newest first."""
        awaited = log.scope.get("awaited", ())
        if record["id"] in awaited:
            return True
        if (parent and not awaited) or not (latest := await log.latest()):
            return False
        if record["id"] > latest.id or record["parent"] == latest.id:
            return False
        steps = [each["metadata"].get("step", 0) for each in (record, latest.record)]
        return bool(record["parent"] or steps[0] < steps[1])

    async def put_writes(
        self, log: Log, checkpoint_id: str, task: str, path: str, writes: Sequence[tuple[str, Any]]
    ) -> None:
        self.outlines.wrote(checkpoint_id, writes)
        await self._recall(log, checkpoint_id)
        record: Record = {"id": checkpoint_id, "task": task, "path": path, "writes": []}
        async with self._adding(log, record):
            for index, (channel, value) in enumerate(writes):
                # LangGraph keeps a node's error as its repr, by design.
                is_error = channel == "__error__" and isinstance(value, BaseException)
                tree = self._outline(log, channel, repr(value) if is_error else value)
                record["writes"].append([WRITES_IDX_MAP.get(channel, index), channel, tree])

    async def _recall(self, log: Log, checkpoint_id: str | None) -> None:
        """Read the messages and words that a step from this checkpoint may bring again."""
        if self._messages.are_all_read and self.outlines.states:
            return
        # A step's writes can arrive before the checkpoint that they were made on.
        entry = (await log.find(checkpoint_id) or await log.latest()) if checkpoint_id else None
        count = self._messages.count
        numbers = set(range(max(count - _RECENT, 0), count))
        root = await self.log("")
        if entry is None and (entry := await root.latest()):
            log = root  # a subgraph starts with what its parent has
        if entry is not None:
            numbers.update(references([await self.values(log, entry), entry.writes])[0])
            if not self.outlines.states:
                await self.state(log, entry)
                self.outlines.is_blind = True
        await self._messages.load(self.view.history, numbers)

    @asynccontextmanager
    async def _adding(self, log: Log, record: Record) -> AsyncIterator[None]:
        """Store `record` with its new messages once the block, which awaits nothing, fills it."""
        turn, kept, messages = cast(Turn[Any], self.view), self._kept, self._messages
        if turn.user_id is not None and (kept.page is None or kept.page.is_full):
            kept.page = await Page.of(turn, self.root)
        with kept.lock:
            messages.count = self.root.get("messages", 0)  # a newer `Messages` may have counted on
            try:
                yield
                if messages.added:
                    self.root["messages"] = messages.count
                    turn.history.extend(messages.added)
                    messages.added.clear()
            except BaseException:
                messages.drop_added()
                raise
            if "born" not in self.root:
                self.root["born"] = token_hex(4)
            if not log.namespace and (key := self.turn_key):
                record.setdefault("turn", key)
            self.append(log, record)
        await log.turn_page_if_full()

    def _outline(self, log: Log, channel: str, value: Any, written: Sequence[Any] = ()) -> Tree:
        """Stores the user's words in `value`. Those of a turn with no user stay in place."""
        tree = (self.codec if channel else self.codec.in_place).pack(value)
        if not has_words(tree):
            return tree
        page, pointers = self._kept.page, []
        cell: list[Any] = [self.view.user_id]

        def keep(part: Tree) -> Tree:
            if page is None:
                return part
            pointers.append(mark("said", None, None, len(cell)))
            cell.append(part)
            return pointers[-1]

        is_set = any(value is (each.value if type(each) is Overwrite else each) for each in written)
        reduced = [] if is_set else [*map(self.codec.pack, written)]
        outline = self.outlines.of(tree, (log.namespace, channel), cell[0], keep, reduced)
        if page and pointers:
            if (text := repr(cell)) not in self._kept.said:
                self._kept.said[text] = page.add(cell, len(text))
            for pointer in pointers:
                marked(pointer)[1:3] = self._kept.said[text]
        return outline

    def append(self, log: Log, record: Record) -> None:
        with self._kept.lock:
            if log.namespace and "previous" not in log.scope:
                put(log.scope, "previous", self.root.get("subgraph"))
                put(self.root, "subgraph", log.namespace)
            log.append(record)

    async def clear(self, *, for_good: bool) -> None:
        """Remove every record. Messages and words stay, and their numbers are not used again."""
        scopes = [scope for log in (await self.logs()).values() for scope in await log.scopes()]
        with self._kept.lock:
            staying = _COUNTERS if for_good else (*_COUNTERS, "born")
            counters = {key: self.root[key] for key in staying if key in self.root}
            for scope in scopes:
                scope.clear()
            self.root.update(counters)
            self._kept.logs.clear()
            self._kept.said.clear()
            self._kept.messages = None


def _carry(channel: str, parent: Entry, record: Record) -> bool:
    """Give `record` its parent's value of the channel, if it has the same version of it."""
    before = parent.record
    version = record["checkpoint"]["channel_versions"].get(channel)
    if version is None or version != before["checkpoint"]["channel_versions"].get(channel):
        return False
    if channel in before["unchanged"]:
        record["unchanged"][channel] = before["unchanged"][channel]
    elif len(repr(before["values"][channel])) > _SMALL:
        record["unchanged"][channel] = parent.id
    else:
        record["values"][channel] = before["values"][channel]
    return True
