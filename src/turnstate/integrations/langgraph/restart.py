"""Sets a thread up so that going on from its latest checkpoint means the failed turn's own run."""

from collections.abc import Callable, Collection
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, cast

from langchain_core.messages import AIMessage
from langgraph.checkpoint.base.id import uuid6
from langgraph.checkpoint.serde.types import _DeltaSnapshot

from turnstate import Store, Turn, UnfinishedTurn
from turnstate.integrations.langgraph.changes import changed_state
from turnstate.integrations.langgraph.log import ROOT, Entry, Log
from turnstate.integrations.langgraph.thread import Thread

_INPUT = "__start__"
_TRIGGERS = (_INPUT, "__pregel_tasks", "branch:to:", "join:")
_COUNTERS = "counters_since_delta_snapshot"


async def start_of_run(store: Store, thread: Thread, log: Log, latest: Entry) -> Entry:
    """A failed turn goes on with its own run, and any other is spared its open tool calls."""
    turn, key = cast(Turn[Any], thread.view), thread.turn_key

    def is_own(entry: Entry) -> bool:
        return any(record.get("turn") == key for record in (entry.record, *entry.writes))

    if turn.resumed:
        ids = None if await _restart(thread, log, is_own) else await _checkpoints_of(store, turn)
        if ids is not None and not await _restart(thread, log, lambda entry: entry.id in ids):
            raise _refused("its checkpoints have been removed")
        return cast(Entry, await log.latest())
    safe = latest if is_own(latest) else await _before_open_calls(thread, log, latest)
    if safe is latest or any(channel == "__error__" for _, channel, _ in latest.pending()):
        return safe
    async for version in store.log(turn.conversation_id or ""):
        if any(change.scope == ROOT for change in version.changes):
            return latest if version.finished else safe
    return latest


async def _checkpoints_of(store: Store, turn: Turn[Any]) -> set[str] | None:
    """For records that do not name their turn, the log does. `None` if it ran no graph, or was
    the last to."""
    overtaken = False
    async for version in store.log(turn.conversation_id or ""):
        records = [c.after for c in version.changes if c.scope == ROOT and c.key.isdigit()]
        if records and (version.user, version.turn_id) == (turn.user_id, turn.id):
            return {r["id"] for r in records if type(r) is dict} if overtaken else None
        overtaken = overtaken or bool(records)
    return None


def _refused(reason: str) -> UnfinishedTurn:
    return UnfinishedTurn(
        f"This turn failed, another has run the graph since, and {reason}, so it cannot go on. "
        "Send its message again, under a new id."
    )


def _input_version(entry: Entry) -> Any:
    """That of its run's input. With `durability="exit"`, nothing else tells two runs apart."""
    record, checkpoint = entry.record, entry.record["checkpoint"]
    if _INPUT in record["values"] or _INPUT in record["unchanged"]:
        return checkpoint["channel_versions"].get(_INPUT)
    return checkpoint["versions_seen"].get(_INPUT, {}).get(_INPUT)


def next_version(current: Any) -> Any:
    """A thread that was copied from another saver may count in text."""
    if isinstance(current, str):
        return f"{int(current.partition('.')[0]) + 1:032}.0"
    return (current or 0) + 1


def _goes_on(entry: Entry, earlier: Entry | None) -> bool:
    """Whether both are of one run."""
    return (
        earlier is not None
        and entry.record["parent"] == earlier.id
        and entry.metadata.get("source") != "input"
        and _input_version(entry) == _input_version(earlier)
    )


def _is_call(message: Any) -> bool:
    return isinstance(message, AIMessage) and bool(message.tool_calls)


async def _before_open_calls(thread: Thread, log: Log, entry: Entry) -> Entry:
    """Step back until no tool call lacks its result, which a provider would refuse.

    A new input discards the steps in between. With none, their stored writes are applied again.
    """
    while any(map(_is_call, await thread.last_messages(log, entry))):
        if not _goes_on(entry, parent := await log.parent(entry)) or parent is None:
            break
        entry = parent
    return entry


async def _restart(thread: Thread, log: Log, is_own: Callable[[Entry], bool]) -> bool:
    """If another run has come since the one that `is_own` finds, take what that one did out of the
    newest state, and put its input there again. False if it finds none."""
    newest = following = None
    run: list[Entry] = []
    found = False
    async for entry in log.entries():
        newest = newest or entry
        if run and not _goes_on(run[-1], entry):
            if found:
                break
            following, run = run[-1], []
        run.append(entry)
        found = found or is_own(entry)
        if found and following is None:
            return True
    if found and newest and following:
        # The next run may have begun before this one's last steps.
        ids, parent = [entry.id for entry in run], following.record["parent"]
        del run[: ids.index(parent) if parent in ids else 0]
        # What others did with `update_state` since is not this run's to take out.
        edits = [n for n, e in enumerate(run[:-1]) if e.metadata.get("source") == "update"]
        del run[: max((n for n in edits if not is_own(run[n])), default=-1) + 1]
        await _put_again(thread, log, run, newest)
        await _undo_in_subgraphs(thread, ids)
    return found


async def _undo_in_subgraphs(thread: Thread, steps: Collection[str]) -> None:
    """One that was compiled with `checkpointer=True` has one namespace for all its runs."""
    for namespace, log in (await thread.logs()).items():
        entries = [e async for e in log.entries()] if namespace and ":" not in namespace else []
        if run := [e for e in entries if e.metadata.get("parents", {}).get("") in steps]:
            await _put_again(thread, log, run, entries[0])


async def _put_again(thread: Thread, log: Log, run: list[Entry], newest: Entry) -> None:
    """Without its input, as with `durability="exit"`, a run goes on from its first checkpoint.
    A subgraph's is only undone: its parent will call it."""
    first, parent = run[-1], await log.parent(run[-1])
    start, now = await thread.state(log, first), await thread.state(log, newest)
    after = await thread.state(log, run[0], lend=False)
    has_input = _INPUT in start
    if not has_input and (
        _COUNTERS in newest.metadata or _DeltaSnapshot in map(type, now.values())
    ):
        raise _refused('with durability="exit" its part of a DeltaChannel cannot be told apart')
    before = start if has_input else await thread.state(log, parent, lend=False) if parent else {}
    triggers = {name: value for name, value in start.items() if name.startswith(_TRIGGERS)}
    before, start, after, now = map(_without_triggers, (before, start, after, now))
    undone = changed_state(after, before, now, objects=thread.objects, adding=False)
    for name, value in now.items():
        old, new = before.get(name, 0), after.get(name, 0)
        if _are_numbers(old, new, value) and old != new and await _is_sum(thread, log, name, first):
            undone[name] = value - (new - old)
    redone = changed_state(before, start, undone, objects=thread.objects, adding=True) | triggers

    checkpoint = thread.codec.unpack(newest.record["checkpoint"])
    versions, seen = checkpoint["channel_versions"], checkpoint["versions_seen"]
    metadata, step = await thread.metadata(first), newest.metadata.get("step", -1)
    metadata.pop(_COUNTERS, None)
    if _COUNTERS in newest.metadata:
        metadata[_COUNTERS] = (await thread.metadata(newest))[_COUNTERS]
    marks = {"undone": [newest.id, *(entry.id for entry in run)], "turn": None}
    parent_id = newest.id
    for values, source in [(undone, "update"), (redone, "input")][: 1 if log.namespace else 2]:
        step, version = step + 1, next_version(max(versions.values(), default=None))
        fresh = dict.fromkeys(values, version)
        versions = versions | fresh
        if source == "input" and not has_input:
            seen = seen | {_INPUT: {_INPUT: version}}
            versions[_INPUT] = version
        checkpoint = checkpoint | {
            "id": str(uuid6(clock_seq=step)),
            "ts": datetime.now(UTC).isoformat(),
            "channel_values": values,
            "channel_versions": versions,
            "versions_seen": seen,
            "updated_channels": sorted(triggers.keys() & values.keys()),
        }
        about = metadata | {"source": source, "step": step}
        await thread.put_checkpoint(log, parent_id, checkpoint, about, fresh, marks)
        parent_id, marks = checkpoint["id"], {}


def _are_numbers(*values: Any) -> bool:
    return all(type(value) in (int, float, Decimal) for value in values)


async def _is_sum(thread: Thread, log: Log, channel: str, first: Entry) -> bool:
    """Whether a step since `first` shows that the channel adds up what is written to it."""
    async for entry in log.entries():
        if entry.id == first.id or (parent := await log.parent(entry)) is None:
            break
        writes = [write for write in parent.pending() if write[1] == channel]
        written = [value for *_, value in await thread.writes(writes, lend=False)]
        values = [(await thread.values(log, each)).get(channel) for each in (parent, entry)]
        if written and len(values := await thread.unpack(values)) == 2:
            old, new = values
            if old and _are_numbers(old, *written) and new == sum(written, old) != old:
                return True
    return False


def _without_triggers(values: dict[str, Any]) -> dict[str, Any]:
    """A `DeltaChannel` is left to be rebuilt from the writes that are not undone."""
    return {
        name: value
        for name, value in values.items()
        if not (name.startswith(_TRIGGERS) or type(value) is _DeltaSnapshot)
    }
