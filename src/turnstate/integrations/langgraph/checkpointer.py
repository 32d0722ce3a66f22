"""LangGraph's checkpointer interface. Each blocking call runs its async twin."""

import asyncio
import time
from collections import defaultdict
from collections.abc import (
    AsyncIterator,
    Callable,
    Coroutine,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import asynccontextmanager, suppress
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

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

from turnstate import Store, VersionUnavailable
from turnstate.engine.jobs import is_blocking
from turnstate.integrations.joining import (
    again_if_deleted,
    reading,
    require_store,
    speaker,
    writing,
)
from turnstate.integrations.langgraph import pruning, restart
from turnstate.integrations.langgraph.deletions import Deletions
from turnstate.integrations.langgraph.log import ROOT, Entry, Log, View
from turnstate.integrations.langgraph.objects import Objects, with_their_parts
from turnstate.integrations.langgraph.runs import Run, rejoin
from turnstate.integrations.langgraph.thread import Thread
from turnstate.sync import block, iterate

P = ParamSpec("P")
T = TypeVar("T")

_OVERTAKEN_SECONDS = 0.5


def _blocking(
    twin: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    def call(self: Any, /, *arguments: P.args, **options: P.kwargs) -> Any:
        return block(getattr(self, twin.__name__)(*arguments, **options))  # a subclass's, if any

    return call


class Checkpointer(BaseCheckpointSaver[Any]):
    """Pass it to `compile`. Run the graph inside `store.turn(thread_id, resume=True)`, or alone.

    Checkpoints reach the disk as the run's `durability` says, also inside a turn. `types` are your
    own classes that the graph's state holds: no other is ever imported or called for stored data.
    """

    def __init__(self, store: Store, *, types: Iterable[type] = ()) -> None:
        self._store = require_store(store)
        self._deletions = Deletions()
        allowed = [*types]
        if not all(isinstance(cls, type) for cls in allowed):
            raise TypeError("types takes classes, such as types=[Cart].")
        self._classes = with_their_parts(allowed)
        super().__init__(serde=JsonPlusSerializer(allowed_msgpack_modules=self._classes.values()))

    def get_next_version(self, current: Any, channel: None = None) -> Any:
        return restart.next_version(current)

    async def _open(self, view: View, run: Run | None = None) -> Thread:
        root = await view.scope(ROOT, per="conversation")
        return Thread(view, root, Objects(self.serde, self._classes), run.outlines if run else None)

    @again_if_deleted
    async def _thread(self, thread_id: str, run: Run | None = None) -> Thread:
        return await self._open(await reading(self._store, thread_id), run)

    @asynccontextmanager
    async def _writing(
        self, config: RunnableConfig, new_id: str | None = None
    ) -> AsyncIterator[tuple[Thread, Log] | None]:
        """`None` if the call goes on from a thread that has been deleted, which stays so."""
        store, (thread_id, namespace) = self._store, _place(config)
        user = speaker(store, thread_id, config["configurable"].get("user_id") or None)
        run = Run.of(config, store)
        is_joined = store.current(thread_id) is not None
        async with writing(store, thread_id, user=user) as turn:
            thread = await self._open(turn, run)
            with self._deletions.guard(thread, run, get_checkpoint_id(config), new_id) as is_stale:
                yield None if is_stale else (thread, await thread.log(namespace))
        if not is_joined:
            return
        if run is None or is_blocking():
            await turn.save()
        else:
            may_lag = config["configurable"].get("__pregel_durability") != "sync"
            saves = run.saves[asyncio.get_running_loop()]
            await saves.share(turn, has_writes=new_id is None, may_lag=may_lag)

    async def _find(self, config: RunnableConfig) -> tuple[Thread, Log, Entry | None]:
        thread_id, namespace = _place(config)
        thread = await self._thread(thread_id, Run.of(config, self._store))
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
        run = Run.begin(config, self._store)
        thread, log, entry = await self._find(config)
        if run is not None:
            run.outlines = thread.outlines
            self._deletions.watch(run, thread)
        if entry is None:
            if not log.namespace:
                thread.outlines.states[""] = {}
            return None
        if run and thread.turn_key and not (log.namespace or get_checkpoint_id(config)):
            entry = await restart.start_of_run(self._store, thread, log, entry)
        if log.namespace and "undone" in entry.record:  # nothing of it is left to resume
            config["configurable"].pop("__pregel_resuming", None)
        return await self._as_tuple(thread, log, entry)

    async def _as_tuple(
        self, thread: Thread, log: Log, entry: Entry, *, lend: bool = True
    ) -> CheckpointTuple:
        record, place = entry.record, (thread.view.conversation_id, log.namespace)
        self._deletions.saw(thread, entry.id)
        writes = await thread.writes(entry.pending(), lend=lend)
        values = await thread.state(log, entry, lend=lend)
        checkpoint = thread.codec.unpack(record["checkpoint"])
        return CheckpointTuple(
            _config(*place, entry.id),
            cast(Checkpoint, checkpoint | {"id": entry.id, "channel_values": values}),
            cast(CheckpointMetadata, await thread.metadata(entry)),
            record["parent"] and _config(*place, record["parent"]),
            writes,
        )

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
                                found = await self._as_tuple(thread, log, entry, lend=False)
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
        async with self._writing(config, checkpoint["id"]) as found:
            if found is None:
                return config
            (thread, log), parent = found, get_checkpoint_id(config)
            await thread.put_checkpoint(log, parent, checkpoint, metadata, new_versions)
        return _config(thread_id, namespace, checkpoint["id"])

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        with rejoin(config):
            async with self._writing(config) as found:
                if found:
                    (thread, log), checkpoint_id = found, config["configurable"]["checkpoint_id"]
                    await thread.put_writes(log, checkpoint_id, task_id, task_path, writes)

    async def adelete_thread(self, thread_id: str) -> None:
        """Delete the conversation. Inside a turn on it, delete what the graph has stored."""
        if self._store.current(thread_id, writing=True) is None:
            self._deletions.stop_runs(thread_id)
            await self._store.delete(thread_id)
        else:
            await self._prune(thread_id, lambda entries: [])

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        """It looks through every conversation, since nothing says where a run was."""
        doomed = set(map(str, _several(run_ids, "run_ids")))

        def stays(entry: Entry) -> bool:
            run = entry.metadata.get("run_id")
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
            await pruning.prune(self._store, turn, await self._open(turn), keep)

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        # A fast step's thread can overtake the one with its checkpoint, and its messages would
        # then come too early in the history. Nothing else depends on the order.
        if (run := Run.of(config, self._store)) and run.outlines:  # before the next one is put
            run.outlines.wrote(get_checkpoint_id(config), writes)
        deadline = time.monotonic() + _OVERTAKEN_SECONDS
        with rejoin(config):
            while not block(self._exists(config)) and time.monotonic() < deadline:
                time.sleep(0.001)
        block(self.aput_writes(config, writes, task_id, task_path))

    def list(self, config: RunnableConfig | None, **options: Any) -> Iterator[CheckpointTuple]:
        return iterate(self.alist(config, **options))

    put = _blocking(aput)
    get_tuple = _blocking(aget_tuple)
    get_delta_channel_history = _blocking(aget_delta_channel_history)
    delete_thread = _blocking(adelete_thread)
    delete_for_runs = _blocking(adelete_for_runs)
    copy_thread = _blocking(acopy_thread)
    prune = _blocking(aprune)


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
