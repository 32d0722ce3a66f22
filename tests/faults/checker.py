"""Compares the workers' journals with the lists that the store ends up with."""

import graphlib
import itertools
import json
from collections import Counter, defaultdict
from typing import NamedTuple

from tests.faults.workload import digest

FAILURES = {"Abort", "LeaseLost", "StorageError"}
"""Outcomes that promise that nothing was written."""


class Finding(NamedTuple):
    kind: str
    detail: str


def whole_lines(path):
    return path.read_bytes().split(b"\n")[:-1]


def read_journals(paths):
    """One record for each attempt and each snapshot. A killed attempt has no `outcome`."""
    attempts, snapshots = defaultdict(dict), []
    for path in paths:
        for line in map(json.loads, whole_lines(path)):
            if "value" in line:
                attempts[line["value"]].update(line)
            else:
                snapshots.append(line)
    return [*attempts.values(), *snapshots]


def places(message):
    """The lists that a message's turn appends to."""
    conversation, user, shared = message
    held = [("state", conversation), ("history", conversation), ("user", user)]
    return [*held, ("shared", shared)] if shared else held


def check(records, lists, message_of):
    """All findings. `lists` maps each of `places` to what the store has there."""
    attempts = {record["value"]: record for record in records if "value" in record}
    found_in = defaultdict(list)
    for place, values in lists.items():
        for value in values:
            found_in[value].append(place)
    applied = defaultdict(list)
    for value in found_in:
        if value in attempts:
            applied[attempts[value]["message"]].append(value)
        else:
            yield Finding("invented", f"nobody wrote {value}")
    for number, values in applied.items():
        if len(values) > 1:
            yield Finding("doubled", f"message {number} was applied as {values}")

    for record in records:
        own = places(message_of(record["message"]))
        if record.get("outcome") == "unexpected":
            yield Finding("unexpected error", record["error"])
        if "value" in record:
            yield from _check_attempt(record, own, found_in.get(record["value"], []), applied)
        if "saw" in record:
            yield from _check_reads(record, own, lists, attempts)
    yield from _check_order(lists)


def _check_attempt(attempt, own, found_in, applied):
    value, outcome = attempt["value"], attempt.get("outcome")
    if attempt.get("saved"):
        outcome = "acknowledged"  # However the rest of the turn ended.
    if len(set(found_in)) < len(found_in):
        yield Finding("doubled", f"{value} is in {found_in}")
    if set(found_in) - set(own):
        yield Finding("misplaced", f"{value} is in {found_in}, and belongs in {own}")
    if missing := set(own) - set(found_in):
        if found_in:
            yield Finding("half", f"{value} is in {found_in}, and not in {missing}")
        if outcome == "acknowledged":
            yield Finding("lost", f"{value} was acknowledged, and is not in {missing}")
    if found_in and outcome in FAILURES:
        yield Finding("failed but written", f"{value} ended in {outcome}, and is in {found_in}")
    if outcome in ("DuplicateTurn", "resumed") and (
        found_in or attempt["result"] not in applied.get(attempt["message"], [])
    ):
        yield Finding("false duplicate", f"{value} was turned away for {attempt['result']}")


def _check_reads(record, own, lists, attempts):
    """What anybody saw is a prefix of the end, and a turn's value comes right after it."""
    saw, value = record["saw"], record.get("value")
    reader = value or f"a snapshot at {record['at']}"
    if saw["state"] != saw["history"]:
        yield Finding("half", f"{reader} saw a state and a history that differ")
    seen, unseen = set(), set()
    for place in own[:3]:
        values, (length, _) = lists[place], saw[place[0]]
        if digest(values[:length]) != saw[place[0]]:
            yield Finding("reordered", f"what {reader} saw of {place} is not how it now starts")
        elif value in values and values.index(value) != length:
            yield Finding("reordered", f"{reader} did not see all before it in {place}")
        seen.update(values[:length])
        unseen.update(values[length:])
    if seen & unseen:
        yield Finding("half", f"{reader} saw {seen & unseen} in only some of its lists")
    if value is None:
        for later in unseen:
            if attempts.get(later, {}).get("at", float("inf")) < record["at"]:
                yield Finding("stale", f"{reader} missed {later}, acknowledged before it")


def _check_order(lists):
    """One order of all turns must agree with every list."""
    order = graphlib.TopologicalSorter()
    for values in lists.values():
        for earlier, later in itertools.pairwise(values):
            order.add(later, earlier)
    try:
        order.prepare()
    except graphlib.CycleError as error:
        yield Finding("reordered", f"each of {error.args[1]} comes before the next")


def outcomes(records):
    return Counter(record.get("outcome", "killed in the turn") for record in records)
