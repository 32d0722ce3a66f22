"""The edits that put work on an agenda, and that take it off from outside."""

from turnstate.backends.contract import Span
from turnstate.format import layout
from turnstate.format.agenda.agenda import Agenda
from turnstate.format.item import Body, Item, identity, key_entry, key_prefix

_ALL = 10**9  # as a count


def accept(item: Item, body: Body, agenda: Agenda) -> bool:
    """Add a message, timer, question or reply, unless its id has come before."""
    entries = [] if item.key is None else [key_entry(item.user, item.key)]
    if item.has_own_id or agenda.is_second:
        agenda.need([*entries, item.entries()[0]], [layout.turn_id_key(item.user, item.id)])
        earlier = agenda.find(item.identity)
        was_posted = earlier is not None and (earlier.kind != "turn" or earlier.has_own_id)
        if was_posted or agenda.has_committed(item.user, item.id):
            return False
        if earlier is not None:
            agenda.remove(earlier, keep_steps=True)
            item = item._replace(steps=earlier.steps)
    for entry in entries:
        if (replaced := agenda.follow(entry)) is not None:
            withdraw(replaced, agenda)
    if item.kind in ("message", "reply"):
        item = item._replace(is_queued=True)
        agenda.wakes_workers |= any(each.is_interruptible for each in agenda.first(layout.QUEUE))
    elif not item.due:
        item = item._replace(expires=agenda.expiry)
    agenda.add(item, body)
    return True


def withdraw(item: Item, agenda: Agenda) -> None:
    agenda.remove(item)
    if item.has_own_id:  # so that a redelivery does not bring it back
        expires = agenda.expiry or item.expires  # the command line knows no `ttl`
        agenda.add(Item("gone", item.id, item.user, item.time, has_own_id=True, expires=expires))


def cancel(user: str | None, key: str, agenda: Agenda) -> None:
    """Withdraw a user's timer or question; with no user, everyone's."""
    if user is None:
        prefix = key_prefix(key)
        cells = agenda.scan(Span(prefix, prefix + b"\xff" * 17), _ALL)
    else:
        cells = list(filter(None, [agenda.get(key_entry(user, key))]))
    agenda.need(cells)
    for cell in cells:
        withdraw(agenda.required(cell), agenda)


def answer(question_id: str, value: bytes, by: str, trace: str | None, agenda: Agenda) -> bool:
    question = agenda.find(identity(None, question_id, "question"))
    if question is None or by not in question.who or 0 < question.due <= agenda.now:
        return False
    outcome = Item("answer", question.id, question.user, agenda.now, by=by, trace=trace)
    return settle(question, agenda, outcome, value)


def settle(question: Item, agenda: Agenda, outcome: Item, value: bytes | None = None) -> bool:
    """Close a question, and queue its answer or timeout.

    That turn has the question's id. So it is refused if its asker has used that id for another.
    """
    is_taken = agenda.has_committed(outcome.user, outcome.id) or agenda.find(outcome.identity)
    [asked] = agenda.bodies([question])
    agenda.remove(question)
    if not is_taken:
        agenda.add(outcome._replace(key=question.key, is_queued=True), Body(value, asked.payload))
    return not is_taken


def retry(wanted: bytes, agenda: Agenda) -> bool:
    """Let an item be tried again at once, from its first attempt and in its old place."""
    item = agenda.find(wanted)
    if item is None or item.claim or not (item.is_parked or (item.is_queued and item.due)):
        return False
    group = [item]
    if item.is_parked and item.lead:
        lead = agenda.get(item._replace(number=item.lead).cell) or item
        cells = [lead._replace(number=n).cell for n in (lead.number, *(lead.batch or ()))]
        agenda.need(cells)
        group = list(filter(None, map(agenda.get, cells)))
    for each in group:
        fresh = {"due": 0, "expires": 0, "attempts": 0, "deaths": 0, "error": None, "lead": 0}
        agenda.change(each, is_queued=True, is_parked=False, has_begun=True, **fresh)
    return True


def drop(wanted: bytes, agenda: Agenda) -> bool:
    if (item := agenda.find(wanted)) is None or item.kind == "gone":
        return False
    withdraw(item, agenda)
    return True


def erase(user: str, cells: list[bytes], agenda: Agenda) -> None:
    """Take a user out of the items in these cells."""
    agenda.need(cells)
    for item in filter(None, map(agenda.get, cells)):
        if item.user == user:
            agenda.remove(item)
        elif user in item.people():
            who = [name for name in item.who if name != user]
            agenda.change(item, who=who, by=None if item.by == user else item.by)
