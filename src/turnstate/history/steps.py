"""Divides messages where a window may be cut: at a user's message, and between steps."""

from collections.abc import Sequence
from itertools import pairwise

from turnstate.history.item import Item, Tool

# How many other messages may stand between a call and its result, or the step is over.
REACH = 16


def divide(items: Sequence[Item], is_newest: bool) -> list[tuple[int, int, bool]]:
    """Each run's start and stop, and whether its calls and results are plainly in order.

    With `is_newest`, nothing follows these items, so their last calls may still be running.
    """
    runs = []
    at, length = 0, len(items)
    while at < length:
        item, stop = items[at], at + 1
        if item.kind != "model":
            orderly = not item.results
        elif item.calls:
            orderly = _is_answered_at_once(items, at)
            stop = stop + 1 if orderly else _end_of_step(items, at, is_newest)
        else:
            if stop < length and items[stop].kind == "model":
                stop = _end_of_step(items, at, is_newest)
            orderly = stop == at + 1
        if stop - at > REACH and _are_unanswered_calls(items[at:stop]):
            cuts = [at, *(n for n in range(at + 1, stop) if not items[n - 1].only_thinks), stop]
            runs += [(start, end, False) for start, end in pairwise(cuts)]
        else:
            runs.append((at, stop, orderly))
        at = stop
    return runs


def _are_unanswered_calls(run: Sequence[Item]) -> bool:
    """Such a run may be of any length, so it must not be one step."""
    is_the_models = all(item.kind == "model" and not item.server_calls for item in run)
    return is_the_models and any(item.calls for item in run)


def _is_answered_at_once(items: Sequence[Item], at: int) -> bool:
    """By the next message, and by no other."""
    if at + 1 == len(items) or not items[at + 1].results or items[at].pairing is None:
        return False
    is_the_last = at + 2 == len(items) or not items[at + 2].results
    return is_the_last and items[at + 1].pairing == items[at].pairing


def take(waiting: list[tuple[int, Tool]], result: Tool) -> tuple[int, Tool] | None:
    for n, (_, call) in enumerate(waiting):
        if result.answers(call):
            return waiting.pop(n)
    return None


def _end_of_step(items: Sequence[Item], start: int, is_newest: bool) -> int:
    stop = _end_of_reply(items, start)
    calls = [(n, call) for n in range(start, stop) for call in items[n].calls]
    waiting = [each for each in calls if not each[1].runs_on]
    probe, user_spoke, model_spoke = stop, False, False
    while waiting and waiting[0][0] < stop and probe - stop <= REACH:
        if probe == len(items):
            # A call may be running until the model goes on without it.
            return probe if is_newest and not model_spoke else stop
        item = items[probe]
        if item.kind == "model":
            if user_spoke or waiting[0][1].format.results_adjacent:
                break
            waiting += [(probe, call) for call in item.calls if not call.runs_on]
            model_spoke = not item.follows
            stop = probe + 1 if item.follows else stop
        user_spoke |= item.kind == "user"
        for result in item.results:
            if (answered := take(waiting, result)) and answered[0] < stop:
                stop, model_spoke = probe + 1, False
        probe += 1
    most = min(len(items), stop + len(calls) + REACH) if calls else stop
    while stop < most and items[stop].results:
        stop += 1
    return stop


def _end_of_reply(items: Sequence[Item], start: int) -> int:
    """Past the model's messages that belong together: thinking, what it led to, and calls."""
    stop, called = start + 1, start if items[start].calls else None
    while stop < len(items) and (item := items[stop]).kind == "model":
        if called is None:
            leads = items[stop - 1].only_thinks or items[stop - 1].server_calls
            if not leads and (item.thinks or not item.uses_tools):
                break
        else:
            format_ = items[called].format
            is_foreign = item.calls and item.format is not format_
            if is_foreign or not format_.joins_neighbours or stop - called > REACH:
                break
        if item.calls:
            called = stop
        stop += 1
    return stop
