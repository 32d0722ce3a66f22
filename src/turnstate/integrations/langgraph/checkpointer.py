"""LangGraph's checkpointer interface. Each blocking call runs its async twin."""

import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, cast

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

from turnstate import Store, Turn
from turnstate.integrations.joining import (
    again_if_deleted,
    reading,
    require_store,
    speaker,
    writing,
)
from turnstate.integrations.langgraph import pruning, runs
from turnstate.integrations.langgraph.log import Entry, Log
from turnstate.integrations.langgraph.saves import Saves
from turnstate.integrations.langgraph.thread import Thread
from turnstate.sync import block, iterate

_OVERTAKEN_SECONDS = 0.5


class Checkpointer(BaseCheckpointSaver[int]):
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
        super().__init__(serde=JsonPlusSerializer(allowed_msgpack_modules=allowed))

    @again_if_deleted
    async def _thread(self, thread_id: str) -> Thread:
        return await Thread.of(await reading(self._store, thread_id), self.serde)

    def _writing(self, config: RunnableConfig) -> AbstractAsyncContextManager[Turn[Any]]:
        thread_id = _place(config)[0]
        user = speaker(self._store, thread_id, config["configurable"].get("user_id") or None)
        return writing(self._store, thread_id, user=user, durable=True)

    async def _find(self, config: RunnableConfig) -> tuple[Thread, Log, Entry | None]:
        thread_id, namespace = _place(config)
        thread = await self._thread(thread_id)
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
        runs.remember(config, self._store.current(_place(config)[0]) or self._store.current())
        thread, log, entry = await self._find(config)
        return None if entry is None else await _as_tuple(thread, _place(config)[1], log, entry)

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
            thread = await self._thread(thread_id)
            logs = await thread.logs() if only is None else {only: await thread.log(only)}
            for namespace, log in logs.items():
                async for entry in log.select(asked.get("checkpoint_id"), cursor):
                    if limit is not None and limit <= 0:
                        return
                    metadata = thread.codec.unpack(entry.record["metadata"])
                    if all(metadata.get(key) == value for key, value in (filter or {}).items()):
                        limit = limit and limit - 1
                        yield await _as_tuple(thread, namespace, log, entry)

    @again_if_deleted
    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        thread, log, entry = await self._find(config)
        found = await thread.unpack(await pruning.delta_history(thread, log, entry, channels))
        return {
            channel: history | {"writes": _as_writes(history["writes"])}
            for channel, history in found.items()
        }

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
            async with self._writing(config) as turn:
                thread, parent = await Thread.of(turn, self.serde), get_checkpoint_id(config)
                await thread.put_checkpoint(namespace, parent, checkpoint, metadata, new_versions)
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
        with runs.rejoin(config):
            joined = self._store.current(thread_id) is not None
            async with self._writing(config) as turn:
                thread = await Thread.of(turn, self.serde)
                await thread.put_writes(namespace, checkpoint_id, task_id, task_path, writes)
                if on_a_loop and joined:
                    await self._saves.let_next_checkpoint_join(thread_id)

    async def adelete_thread(self, thread_id: str) -> None:
        """Delete the conversation. Inside a turn on it, delete what the graph has stored."""
        if self._store.current(thread_id, writing=True) is None:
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
        async with writing(self._store, thread_id) as turn:
            await pruning.prune(turn, await Thread.of(turn, self.serde), keep)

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
        with runs.rejoin(config):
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


def _as_writes(writes: list[list[Any]]) -> list[tuple[str, str, Any]]:
    """A write of one message that has been erased becomes a write of none."""
    return [(task, channel, value[0] if value else []) for task, channel, *value in writes]


async def _as_tuple(thread: Thread, namespace: str, log: Log, entry: Entry) -> CheckpointTuple:
    record, thread_id = entry.record, thread.view.conversation_id
    values, writes = await thread.values(log, entry), [*map(list, entry.pending())]
    rest, metadata, values, writes = await thread.unpack(
        [record["checkpoint"], record["metadata"], values, writes]
    )
    return CheckpointTuple(
        _config(thread_id, namespace, entry.id),
        cast(Checkpoint, rest | {"id": entry.id, "channel_values": values}),
        metadata,
        record["parent"] and _config(thread_id, namespace, record["parent"]),
        _as_writes(writes),
    )
