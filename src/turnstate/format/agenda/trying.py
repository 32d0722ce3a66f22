"""The edits of a worker's try, and of any turn that records steps or saves."""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from turnstate.errors import TurnstateError
from turnstate.format import layout
from turnstate.format.agenda.accepting import settle
from turnstate.format.agenda.agenda import Agenda
from turnstate.format.item import Body, Item, StepRecord, identity

MOST_MERGED = 1000
MOST_INTERRUPTIONS = 4
DIED = "WorkerDied"

_LONGEST_BACKOFF = 300
_LONGEST_PAUSES = 4
_FIRED_AT_ONCE = 64
_USUALLY_MERGED = 16


class Withdrawn(TurnstateError):
    """The work was dropped while it was under way, so its turn must not commit."""


class Policy(NamedTuple):
    """A worker's options. Times are seconds."""

    merge: float | None
    interrupt: bool
    attempts: int
    backoff: float
    lease: float


class Next(NamedTuple):
    """What is first in the queue."""

    items: list[Item]
    ready_at: int

    @property
    def waits_to_merge(self) -> bool:
        """Whether `ready_at` is the end of a merge's pause, which is not stored."""
        return self.ready_at != self.items[0].due

    @property
    def deaths(self) -> int:
        return self.items[0].deaths + bool(self.items[0].claim)

    def is_suspect(self, policy: Policy) -> bool:
        """Whether it may be what kills workers, so that no other survivor may run beside it."""
        is_last_try = self.items[0].attempts + 1 >= policy.attempts
        return self.deaths > 1 or (self.deaths == 1 and is_last_try)


class Claimed(NamedTuple):
    items: list[Item]
    bodies: list[Body]
    was_pinned: bool


def look(policy: Policy, agenda: Agenda) -> Next | None:
    """Queue what has come due, and say what is next."""
    if (first := agenda.first(layout.SCHEDULE)) and first[0].due <= agenda.now:
        _fire(agenda)
    if not (queued := agenda.first(layout.QUEUE)):
        return None
    [lead] = queued
    if lead.batch is not None:
        return Next([lead, *_members(lead, agenda)], lead.due)
    if policy.merge is None or lead.kind != "message":
        return Next(queued, lead.due)
    queued = agenda.first(layout.QUEUE, _USUALLY_MERGED)
    if len(queued) == _USUALLY_MERGED and all(_merges(lead, each) for each in queued[1:]):
        queued = agenda.first(layout.QUEUE, MOST_MERGED)
    run = [lead, *takewhile(lambda each: _merges(lead, each), queued[1:])]
    pause = int(policy.merge * 1e6)
    # A run that cannot grow does not wait, and neither does one from a clock that is far ahead.
    if len(run) < len(queued) or len(run) == MOST_MERGED or run[-1].time > agenda.now + pause:
        return Next(run, lead.due)
    return Next(run, max(lead.due, min(run[-1].time + pause, lead.time + _LONGEST_PAUSES * pause)))


def _fire(agenda: Agenda) -> None:
    due = [each for each in agenda.first(layout.SCHEDULE, _FIRED_AT_ONCE) if each.due <= agenda.now]
    questions = [each for each in due if each.kind == "question"]
    agenda.need(  # all that `settle` will look at
        [layout.BY_ID + identity(each.user, each.id) for each in questions],
        [layout.turn_id_key(each.user, each.id) for each in questions],
    )
    agenda.bodies(questions)
    for each in due:
        if each.kind == "question":
            settle(each, agenda, Item("timeout", each.id, each.user, each.due, trace=each.trace))
        else:
            agenda.change(each, is_queued=True, time=each.due, due=0, number=agenda.next_number())


def _merges(lead: Item, later: Item) -> bool:
    is_fresh = later.batch is None and not later.steps
    return later.kind == "message" and later.user == lead.user and is_fresh


def _members(lead: Item, agenda: Agenda) -> list[Item]:
    agenda.need(cells := [lead._replace(number=number).cell for number in lead.batch or ()])
    return list(filter(None, map(agenda.get, cells)))


def claim(
    policy: Policy, wanted: bytes | None, token: bytes, is_alone: bool, agenda: Agenda
) -> Claimed | Item | None:
    """Count a try of what is next, if that is still `wanted`. The caller has its lease.

    An `Item` is one that was parked instead, since too many of its tries have died.
    """
    found = look(policy, agenda)
    if found is None or wanted not in (None, (lead := found.items[0]).identity):
        return None
    rest = found.items[1:]
    if lead.claim == token:  # the answer to this very edit was lost
        return Claimed(found.items, agenda.bodies(found.items), True)
    if found.ready_at > agenda.now or (found.is_suspect(policy) and not is_alone):
        return None
    if lead.claim and lead.is_alone and lead.attempts >= policy.attempts:
        return _park(lead, rest, DIED, agenda)
    if lead.batch is None and rest:
        agenda.need(ids=[layout.turn_id_key(each.user, each.id) for each in rest])
        for each in [each for each in rest if agenda.has_committed(each.user, each.id)]:
            agenda.remove(each)
            rest.remove(each)
    bodies = agenda.bodies([lead, *rest])
    can_grow = lead.batch is None and len(found.items) < MOST_MERGED
    may_start_over = can_grow and lead.interruptions < MOST_INTERRUPTIONS
    # The batch is fixed until the try ends in good order: after a kill, nobody knows what it began.
    claimed = agenda.change(
        lead,
        claim=token,
        has_begun=True,
        attempts=lead.attempts + 1,
        due=agenda.now + int(policy.lease * 1e6),
        deaths=found.deaths,
        overtaken=lead.claim or lead.overtaken,
        error=DIED if lead.claim else lead.error,
        is_alone=is_alone,
        is_interruptible=policy.interrupt and lead.kind == "message" and may_start_over,
        batch=[each.number for each in rest],
    )
    return Claimed([claimed, *rest], bodies, lead.batch is not None)


class Ending(NamedTuple):
    """Of a try that did not succeed."""

    error: str | None = None
    """`None` if it does not count."""
    is_final: bool = False
    is_pinned: bool = False
    was_interrupted: bool = False


def end(policy: Policy, tried: Item, ending: Ending, agenda: Agenda) -> Item | None:
    """Give an item back, to be tried again or parked. Returns it as it is then."""
    lead = agenda.find(tried.identity)
    if lead is None or not lead.is_queued:
        return None
    if lead.claim != tried.claim:
        if tried.claim and lead.deaths and lead.overtaken == tried.claim:
            # It did not die: another worker was only quicker to reach the database again.
            attempts = max(lead.attempts - (ending.error is None), 0)
            agenda.change(lead, overtaken=b"", deaths=lead.deaths - 1, attempts=attempts)
        return None
    rest, attempts = _members(lead, agenda), lead.attempts + (not tried.claim)
    batch = lead.batch if ending.is_pinned else None
    lead = agenda.change(lead, claim=b"", is_interruptible=False, batch=batch, attempts=attempts)
    if ending.error is None:
        interruptions = lead.interruptions + ending.was_interrupted
        return agenda.change(lead, due=0, attempts=attempts - 1, interruptions=interruptions)
    if ending.is_final or attempts >= policy.attempts:
        return _park(lead, rest, ending.error, agenda)
    pause = min(policy.backoff * 2 ** min(attempts - 1, 64), max(_LONGEST_BACKOFF, policy.backoff))
    return agenda.change(lead, due=agenda.now + int(pause * 1e6), error=ending.error)


def _park(lead: Item, rest: Sequence[Item], error: str, agenda: Agenda) -> Item:
    shared = {"error": error, "attempts": lead.attempts, "lead": lead.number if lead.batch else 0}
    for each in rest:
        agenda.park(each, **shared)
    return agenda.park(lead, is_interruptible=False, **shared)


def is_followed(claimed: Claimed, agenda: Agenda) -> bool:
    """Whether its user has sent a message since, which would be merged with it."""
    after = layout.kind_span(layout.QUEUE)._replace(low=claimed.items[-1].cell + b"\0")
    return any(_merges(claimed.items[0], later) for later in agenda.scan(after, 1))


def finish(tried: Sequence[Item], agenda: Agenda) -> None:
    """A worker's turn commits, or its reply has been sent."""
    agenda.need(cells := [each.cell for each in tried])
    found = list(map(agenda.get, cells))
    if not all(now and now.id == then.id for now, then in zip(found, tried, strict=True)):
        raise Withdrawn
    for item in found:
        agenda.remove(item)


def discard(user: str | None, turn_id: str, agenda: Agenda) -> None:
    """This turn id has committed, so nothing is left to do for it."""
    if (item := agenda.find(identity(user, turn_id))) is not None:
        agenda.remove(item)


def note_turn(user: str | None, turn_id: str, grace: float, agenda: Agenda) -> Item:
    """The item that stands for an unfinished turn: its message, if it has one.

    It expires `grace` seconds after a conversation would.
    """
    expires = agenda.expiry and agenda.expiry + int(grace * 1e6)
    item = agenda.find(identity(user, turn_id))
    if item is None:
        return agenda.add(Item("turn", turn_id, user, agenda.now, expires=expires))
    if item.kind in ("turn", "gone"):
        return agenda.change(item, kind="turn", expires=expires)
    return item


def record_step(user: str | None, turn_id: str, step: StepRecord, agenda: Agenda) -> None:
    agenda.add_step(note_turn(user, turn_id, 0, agenda), step)


def recorded_steps(user: str | None, turn_id: str, agenda: Agenda) -> list[StepRecord]:
    item = agenda.find(identity(user, turn_id))
    return [] if item is None else agenda.steps(item)
