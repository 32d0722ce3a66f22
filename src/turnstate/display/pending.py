"""Says of pending work what it waits for, or why it is parked."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from turnstate import Pending

_CAUSES = {
    "GiveUp": "its function gave up",
    "WorkerDied": "its worker died",
}


class Status(NamedTuple):
    word: Literal["parked", "failing", "begun", "waiting", "scheduled", "open"]
    why: str


def status(item: Pending, clock: Callable[[datetime], str]) -> Status:
    due = "" if item.due is None else clock(item.due)
    is_ahead = item.due is not None and item.due > datetime.now(UTC)
    cause = _CAUSES.get(item.error or "", item.error)
    if item.parked and item.error == "Restored":
        return Status("parked", "restored from an export, so it may have been sent already")
    if item.parked:
        return Status("parked", f"after try {item.attempts}: {cause}")
    if item.kind == "turn":
        return Status("open", "it has saved or recorded a step, and runs or waits for a redelivery")
    if item.kind == "question" and (is_ahead or not due):
        return Status("open", f"waits for an answer{due and f' until {due}'}")
    if item.error and is_ahead:
        return Status("failing", f"try {item.attempts}: {cause}; the next is at {due}")
    if item.error:
        return Status("failing", f"at try {item.attempts}, under way or due again; before: {cause}")
    if item.attempts:
        return Status("begun", "a worker has taken it")
    if is_ahead and item.kind == "timer":
        return Status("scheduled", f"for {due}")
    return Status("waiting", f"since {due}, for a worker or for the work ahead of it")
