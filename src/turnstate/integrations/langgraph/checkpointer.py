"""LangGraph's checkpointer interface. Each blocking call runs its async twin."""

import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, cast
from weakref import WeakSet

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    get_checkpoint_id,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from turnstate import Store, Turn, VersionUnavailable
from turnstate.integrations.joining import (
    again_if_deleted,
    reading,
    require_store,
    speaker,
    writing,
)
from turnstate.integrations.langgraph import pruning, restart
from turnstate.integrations.langgraph.log import Entry, Log, View
from turnstate.integrations.langgraph.objects import Objects, with_their_parts
from turnstate.integrations.langgraph.runs import Run, rejoin
from turnstate.integrations.langgraph.saves import Saves
from turnstate.integrations.langgraph.thread import ROOT, Thread
from turnstate.sync import block, iterate

_OVERTAKEN_SECONDS = 0.5


class Checkpointer(BaseCheckpointSaver[Any]):
    """Pass it to `compile`. Run the graph inside `store.turn(thread_id, resume=True)`, or alone.

    Every checkpoint is on disk once it is put, also inside a turn. `types` are the classes of
    your own that the graph's state holds: no other is ever imported or called for stored data.
    """

    def __init__(self, store: Store, *, types: Iterable[type] = ()) -> None:
        self._store = require_store(store)
        self._saves = Saves()
        allowed = [*types]
        if not all(isinstance(cls, type) for cls in allowed):
            raise TypeError("types takes classes, such as types=[Cart].")
        self._classes = with_their_parts(allowed)
        self._runs: WeakSet[Run] = WeakSet()
        super().__init__(serde=JsonPlusSerializer(allowed_msgpack_modules=self._classes.values()))

    def get_next_version(self, current: Any, channel: None = None) -> Any:
        """A thread that was copied from another saver may count in text."""
        if isinstance(current, str):
            return f"{int(current.partition('.')[0]) + 1:032}.0"
        return (current or 0) + 1

    async def _open(self, view: View, run: Run | None = None) -> Thread:
        objects = Objects(self.serde, self._classes)
        return await Thread.of(view, objects, None if run is None else run.outlines)

    def _run_alone(self, config: RunnableConfig) -> Run | None:
        """The run that makes this call, unless it has a turn on its thread."""
        return None if self._store.current(_place(config)[0]) else Run.of(config, self._store)

    @again_if_deleted
    async def _thread(self, thread_id: str, run: Run | None = None) -> Thread:
        return await self._open(await reading(self._store, thread_id), run)

    @asynccontextmanager
    async def _writing(self, config: RunnableConfig) -> AsyncIterator[Thread | None]:
        """`None` if the thread was deleted under a run with no turn, which then stores no more."""
        store, thread_id = self._store, _place(config)[0]
        user = speaker(store, thread_id, config["configurable"].get("user_id") or None)
        run = self._run_alone(config)
        async with writing(store, thread_id, user=user, durable=True) as turn:
            thread = await self._open(turn, run)
            is_gone = run and (run.is_deleted or run.born not in (None, thread.root.get("born")))
            yield None if is_gone else thread
            if run and not is_gone:
                run.born = thread.root["born"]

    async def _find(self, config: RunnableConfig) -> tuple[Thread, Log, Entry | None]:
        thread_id, namespace = _place(config)
        thread = await self._thread(thread_id, self._run_alone(config))
        log, wanted = await thread.log(namespace), get_checkpoint_id(config)
        return thread, log, await (log.find(wanted) if wanted else log.latest())

    @again_if_deleted
    async def _exists(self, config: RunnableConfig) -> bool:
        return (await self._find(config))[2] is not None

    @again_if_deleted
    async def _would_prune(self, thread_id: str, stays: Callable[[Entry], bool]) -> bool:
        logs = (await (await self._thread(thread_id)).logs()).values()
        return not all([stays(entry) for log in logs async for entry in log.entries()])

    async def _thread_ids(self) -> Sequence[str]:
        return [conversation.id async for conversation in self._store.conversations()]

    @again_if_deleted
    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        namespace, run = _place(config)[1], Run.begin(config, self._store)
        thread, log, entry = await self._find(config)
        if run is not None:
            run.born = run.born or thread.root.get("born")
            self._runs.add(run)
        if entry is None:
            thread.outlines.has_lent |= not namespace  # there is nothing to carry on
            return None
        if run and thread.turn_key and not (namespace or get_checkpoint_id(config)):
            entry = await self._start_of_run(thread, log, entry)
        return await _as_tuple(thread, namespace, log, entry)

    async def _start_of_run(self, thread: Thread, log: Log, latest: Entry) -> Entry:
        """A failed turn goes on with its own run, and any other is spared its open tool calls."""
        turn, key = cast(Turn[Any], thread.view), thread.turn_key

        def is_own(entry: Entry) -> bool:
            return any(record.get("turn") == key for record in (entry.record, *entry.writes))

        if turn.resumed:
            again = partial(restart.restart, thread, log, self.get_next_version)
            ids = None if await again(is_own) else await self._checkpoints_of(turn)
            if ids is not None and not await again(lambda entry: entry.id in ids):
                raise restart.refused("its checkpoints have been removed")
            return cast(Entry, await log.latest())
        safe = latest if is_own(latest) else await restart.before_open_calls(thread, log, latest)
        if safe is latest:
            return latest
        if any(channel == "__error__" for _, channel, _ in latest.pending()):
            return safe
        async for version in self._store.log(turn.conversation_id or ""):
            if any(change.scope == ROOT for change in version.changes):
                return latest if version.finished else safe
        return latest

    async def _checkpoints_of(self, turn: Turn[Any]) -> set[str] | None:
        """For records that do not name their turn, the log does. `None` if it ran no graph, or was
        the last to."""
        overtaken = False
        async for version in self._store.log(turn.conversation_id or ""):
            records = [c.after for c in version.changes if c.scope == ROOT and c.key.isdigit()]
            if records and (version.user, version.turn_id) == (turn.user_id, turn.id):
                return {r["id"] for r in records if type(r) is dict} if overtaken else None
            overtaken = overtaken or bool(records)
        return None

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        """Each namespace's checkpoints, the latest first. Without a thread it reads every one."""
        asked = (config or {}).get("configurable", {})
        only, cursor = asked.get("checkpoint_ns"), get_checkpoint_id(before) if before else None
        thread_ids = [asked["thread_id"]] if "thread_id" in asked else await self._thread_ids()
        for thread_id in thread_ids:
            listed: defaultdict[str, set[str]] = defaultdict(set)
            while True:
                with suppress(VersionUnavailable):  # deleted or pruned meanwhile: list what is left
                    thread = await self._thread(thread_id)
                    logs = await thread.logs() if only is None else {only: await thread.log(only)}
                    for namespace, log in logs.items():
                        seen = listed[namespace]
                        async for entry in log.select(asked.get("checkpoint_id"), cursor):
                            if limit is not None and limit <= 0:
                                return
                            if entry.id not in seen and await _has(thread, entry, filter):
                                found = await _as_tuple(thread, namespace, log, entry, lend=False)
                                seen.add(entry.id)
                                limit = limit and limit - 1
                                yield found
                    break

    @again_if_deleted
    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        thread, log, entry = await self._find(config)
        found: dict[str, DeltaChannelHistory] = {}
        for channel, history in (await pruning.delta_history(thread, log, entry, channels)).items():
            found[channel] = {"writes": await thread.writes(history["writes"])}
            if "seed" in history:
                for *_, seed in await thread.writes([("", channel, history["seed"])]):
                    found[channel]["seed"] = seed
        return found

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        thread_id, namespace = _place(config)
        metadata = get_checkpoint_metadata(config, metadata)
        with self._saves.of_checkpoint(thread_id):
            async with self._writing(config) as thread:
                if thread is not None:
                    place = namespace, get_checkpoint_id(config)
                    await thread.put_checkpoint(*place, checkpoint, metadata, new_versions)
        return _config(thread_id, namespace, checkpoint["id"])

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        await self._put_writes(config, writes, task_id, task_path, on_a_loop=True)

    async def _put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str,
        *,
        on_a_loop: bool,
    ) -> None:
        thread_id, namespace = _place(config)
        checkpoint_id = config["configurable"]["checkpoint_id"]
        with rejoin(config):
            joined = self._store.current(thread_id) is not None
            async with self._writing(config) as thread:
                if thread is not None:
                    await thread.put_writes(namespace, checkpoint_id, task_id, task_path, writes)
                if on_a_loop and joined:
                    await self._saves.let_next_checkpoint_join(thread_id)

    async def adelete_thread(self, thread_id: str) -> None:
        """Delete the conversation. Inside a turn on it, delete what the graph has stored."""
        if self._store.current(thread_id, writing=True) is None:
            for run in [*self._runs]:  # which may not have stored anything yet
                run.is_deleted |= run.thread_id == thread_id
            await self._store.delete(thread_id)
        else:
            await self._prune(thread_id, lambda entries: [])

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        """It looks through every conversation, since nothing says where a run was."""
        doomed = set(map(str, _several(run_ids, "run_ids")))

        def stays(entry: Entry) -> bool:
            run = entry.record["metadata"].get("run_id")
            return run is None or str(run) not in doomed

        for thread_id in await self._thread_ids() if doomed else ():
            if await self._would_prune(thread_id, stays):
                await self._prune(thread_id, lambda entries: [*filter(stays, entries)])

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Copy the conversation. The target must not exist."""
        if (await self._store.read(source_thread_id)).version:
            await self._store.copy(source_thread_id, target_thread_id)

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        if strategy not in ("keep_latest", "delete"):
            raise ValueError("strategy must be 'keep_latest' or 'delete'.")
        for thread_id in _several(thread_ids, "thread_ids"):
            if strategy == "delete":
                await self.adelete_thread(thread_id)
            elif (await self._thread(thread_id)).root:
                await self._prune(thread_id, lambda entries: entries[:1])

    async def _prune(self, thread_id: str, keep: pruning.Keep) -> None:
        async with writing(self._store, thread_id, words=False) as turn:
            await pruning.prune(turn, await self._open(turn), keep)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return block(self.aget_tuple(config))

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        return iterate(self.alist(config, filter=filter, before=before, limit=limit))

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return block(self.aget_delta_channel_history(config=config, channels=channels))

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return block(self.aput(config, checkpoint, metadata, new_versions))

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        # A fast step's thread can overtake the one with its checkpoint, and its messages would
        # then come too early in the history. Nothing else depends on the order.
        deadline = time.monotonic() + _OVERTAKEN_SECONDS
        with rejoin(config):
            while not block(self._exists(config)) and time.monotonic() < deadline:
                time.sleep(0.001)
        block(self._put_writes(config, writes, task_id, task_path, on_a_loop=False))

    def delete_thread(self, thread_id: str) -> None:
        block(self.adelete_thread(thread_id))

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        block(self.adelete_for_runs(run_ids))

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        block(self.acopy_thread(source_thread_id, target_thread_id))

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        block(self.aprune(thread_ids, strategy=strategy))


def _place(config: RunnableConfig) -> tuple[str, str]:
    asked = config.get("configurable", {})
    if "thread_id" not in asked:
        raise ValueError("Name the conversation: config={'configurable': {'thread_id': ...}}.")
    return asked["thread_id"], asked.get("checkpoint_ns") or ""


def _several(ids: Sequence[str], name: str) -> Sequence[str]:
    if isinstance(ids, str):  # or each of its letters would be deleted
        raise TypeError(f"{name} takes a list of ids, not one id.")
    return ids


def _config(thread_id: str | None, namespace: str, checkpoint_id: str) -> RunnableConfig:
    place = {"thread_id": thread_id, "checkpoint_ns": namespace, "checkpoint_id": checkpoint_id}
    return {"configurable": place}


async def _has(thread: Thread, entry: Entry, wanted: dict[str, Any] | None) -> bool:
    metadata = await thread.metadata(entry) if wanted else {}
    return all(metadata.get(key) == value for key, value in (wanted or {}).items())


async def _as_tuple(
    thread: Thread, namespace: str, log: Log, entry: Entry, *, lend: bool = True
) -> CheckpointTuple:
    record, thread_id = entry.record, thread.view.conversation_id
    writes = await thread.writes(entry.pending(), lend=lend)
    values = await thread.state(log, entry, lend=lend)
    checkpoint = thread.codec.unpack(record["checkpoint"])
    return CheckpointTuple(
        _config(thread_id, namespace, entry.id),
        cast(Checkpoint, checkpoint | {"id": entry.id, "channel_values": values}),
        cast(CheckpointMetadata, await thread.metadata(entry)),
        record["parent"] and _config(thread_id, namespace, record["parent"]),
        writes,
    )
