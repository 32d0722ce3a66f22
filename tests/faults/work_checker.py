"""Holds the bots' journals and the store's lists against the three promises of durable work."""

import itertools
import json
from collections import Counter, defaultdict

from tests.faults.checker import Finding, whole_lines
from tests.faults.work_load import follow_up


def read_journals(paths):
    """Each event's lines, in the order of their times."""
    events = defaultdict(list)
    lines = [json.loads(line) for path in paths for line in whole_lines(path)]
    for line in sorted(lines, key=lambda line: line["at"]):
        events[line["event"]].append(line)
    return events


def check(events, lists, left):
    yield from (Finding("unexpected error", line["error"]) for line in events["unexpected"])
    yield from (Finding("early timer", line["name"]) for line in events["early"])
    yield from (Finding("left over", repr(each)) for each in left)
    yield from _check_messages(events, lists)
    yield from _check_replies(events, lists)
    yield from _check_steps(events)


def _check_messages(events, lists):
    posts = {line["name"]: line for line in events["posting"]}
    accepted = _first_times(events["accepted"])
    homes, owed = {name: line["conversation"] for name, line in posts.items()}, set(accepted)
    committed = Counter()
    for conversation, turns in lists.items():
        latest = float("-inf")
        for name in (name for turn in turns for name in turn["names"]):
            committed[name] += 1
            if homes.get(name) != conversation:
                yield Finding("invented", f"nobody posted {name} to {conversation}")
            if timer := follow_up(name):
                homes[timer] = conversation
                owed.add(timer)
            if name in posts and not posts[name]["is_timer"]:
                if accepted.get(name, latest) < latest:
                    yield Finding("message reordered", f"{name} is behind one posted after it")
                latest = max(latest, posts[name]["at"])
    yield from (Finding("message lost", name) for name in owed - committed.keys())
    yield from (Finding("message doubled", name) for name, n in committed.items() if n > 1)


def _check_replies(events, lists):
    begun, sent, homes = _first_times(events["sending"]), _first_times(events["sent"]), {}
    for conversation, turns in lists.items():
        replies = [name for turn in turns for name in turn["replies"]]
        homes.update(dict.fromkeys(replies, conversation))
        yield from (Finding("reply lost", name) for name in replies if name not in sent)
        for earlier, later in itertools.pairwise(replies):
            if earlier in sent and later in begun and begun[later] < sent[earlier]:
                yield Finding("reply reordered", f"{later} began before {earlier} was sent")
    ids, names = {}, {}
    for line in events["sending"]:
        name, id = line["name"], line["id"]
        if homes.get(name) != line["conversation"]:
            yield Finding("reply not committed", name)
        if ids.setdefault(name, id) != id or names.setdefault(id, name) != name:
            yield Finding("reply id", f"{name} went out as {id}")


def _check_steps(events):
    returns, receipts = events["recorded"] + events["replayed"], {}
    recorded = _first_times(returns)
    for line in events["effect"]:
        # Not when the effect ran: a process can be frozen between its lease's check and that.
        if recorded.get(line["name"], line["called"]) < line["called"]:
            yield Finding("step repeated", f"{line['name']} ran after it was recorded")
    for line in returns:
        if receipts.setdefault(line["name"], line["receipt"]) != line["receipt"]:
            yield Finding("step repeated", f"{line['name']} gave two results")


def _first_times(lines):
    return {line["name"]: line["at"] for line in sorted(lines, key=lambda line: -line["at"])}


def outcomes(events, lists):
    def again(event):
        return len(events[event]) - len(_first_times(events[event]))

    turns = [turn for some in lists.values() for turn in some]
    timers = {line["name"] for line in events["posting"] if line["is_timer"]}
    names = [name for turn in turns for name in turn["names"]]
    return Counter(
        {
            "posts accepted": len(events["accepted"]),
            "posts redelivered": len(events["redelivered"]),
            "turns committed": len(turns),
            "turns with merged messages": sum(len(turn["names"]) > 1 for turn in turns),
            "timers fired": sum(name in timers or name.startswith("after") for name in names),
            "steps recorded": len(events["recorded"]),
            "steps replayed": len(events["replayed"]),
            "effects repeated for want of a record": again("effect"),
            "replies sent": len(_first_times(events["sent"])),
            "replies sent again": again("sent"),
        }
    )
