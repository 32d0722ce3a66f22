"""Removes checkpoints for good, and follows a `DeltaChannel` back through those that are left."""

from collections.abc import Callable, Collection
from typing import Any

from turnstate import Store, Turn
from turnstate.integrations.langgraph.log import Entry, Log, Record
from turnstate.integrations.langgraph.messages import number_of
from turnstate.integrations.langgraph.thread import Thread
from turnstate.integrations.langgraph.values import references
from turnstate.integrations.langgraph.words import remove_all_but

Keep = Callable[[list[Entry]], list[Entry]]
"""Picks from one namespace's checkpoints, which come the latest first."""


async def delta_history(
    thread: Thread, log: Log, entry: Entry | None, channels: Collection[str]
) -> dict[str, dict[str, Any]]:
    """For each channel, its last whole value before `entry` and the writes since, as trees."""
    found: dict[str, dict[str, Any]] = {channel: {"writes": []} for channel in channels}
    open_, seen, undone = set(channels), set(), set()
    while entry is not None and open_ and entry.id not in seen:
        seen.add(entry.id)
        for channel, earlier in entry.record.get("inherited", {}).items():
            if channel in open_:
                writes = found[channel]["writes"] + earlier["writes"][::-1]
                found[channel] = earlier | {"writes": writes}
                open_.remove(channel)
        undone.update(entry.record.get("undone", ()))
        is_discarded = undone and entry.metadata.get("source") == "input"
        if (entry := await log.parent(entry)) is None:
            break
        if entry.id in undone or is_discarded:
            undone.discard(entry.id)
            continue
        for write in reversed(entry.pending()):
            if write[1] in open_:
                found[write[1]]["writes"].append(list(write))
        # Until the last of the undone steps is passed, a whole value may have their writes in it.
        values = {} if undone else await thread.values(log, entry)
        for channel in open_ & values.keys():
            found[channel]["seed"] = values[channel]
        open_ -= values.keys()
    for history in found.values():
        history["writes"].reverse()
    return found


async def prune(store: Store, turn: Turn[Any], thread: Thread, keep: Keep) -> None:
    """Write the thread anew with the checkpoints to keep, and only the messages that they hold."""
    kept = {
        namespace: await _standing_alone(thread, log, keep([e async for e in log.entries()]))
        for namespace, log in (await thread.logs()).items()
    }
    held, words = references(kept)
    numbers = enumerate(map(number_of, await turn.history.messages()))
    unheld = [position for position, number in numbers if number is not None and number not in held]
    await thread.clear(for_good=not any(kept.values()))
    await remove_all_but(store, turn, thread.root, words)
    for namespace, records in reversed(kept.items()):
        log = await thread.log(namespace)
        for record in records:
            thread.append(log, record)
            await log.turn_page_if_full()
    await turn.forget(unheld)


async def _standing_alone(thread: Thread, log: Log, entries: list[Entry]) -> list[Record]:
    """Their records, the oldest first, with all that they took from other checkpoints."""
    ids = {entry.id for entry in entries}
    heirs: dict[tuple[str, str], str] = {}
    records = []
    for entry in reversed(entries):
        record = {key: item for key, item in entry.record.items() if key not in ("again", "older")}
        record["values"], record["unchanged"] = dict(record["values"]), {}
        values = await thread.values(log, entry)
        for channel, holder in entry.record["unchanged"].items():
            if holder not in ids:
                holder = heirs.setdefault((channel, holder), entry.id)
            if holder == entry.id:
                record["values"][channel] = values[channel]
            else:
                record["unchanged"][channel] = holder
        if record["parent"] not in ids:
            deltas = record["metadata"].get("counters_since_delta_snapshot", {}).keys() - values
            record["inherited"] = await delta_history(thread, log, entry, deltas)
        records += [record, *entry.writes]
    return records
