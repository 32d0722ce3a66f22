"""Checks what is posted, sent and asked, and makes the edits that store it."""

import math
import time
from collections.abc import Iterable
from datetime import datetime
from functools import partial
from typing import Any, Literal, NamedTuple

from turnstate.arguments import Id, Seconds, checked_id, checked_seconds, optional_id
from turnstate.format import layout
from turnstate.format.agenda import accepting
from turnstate.format.agenda.agenda import Edit
from turnstate.format.codec import encode
from turnstate.format.item import Body, Item, new_id
from turnstate.format.records import microseconds
from turnstate.turn.tracing import traceparent

MOST_WHO = 1000


class Incoming(NamedTuple):
    """What a worker's turn is for."""

    kind: Literal["message", "timer", "answer", "timeout"]
    id: str
    payload: Any
    time: datetime
    """When it was accepted, or came due."""
    key: str | None = None
    question: Any = None
    by: str | None = None


class Order(NamedTuple):
    """An edit, and the name of the agenda that it is for."""

    name: bytes
    edit: Edit


def _now() -> int:
    return time.time_ns() // 1000


def _later(seconds: Seconds, what: str) -> int:
    return _now() + int(checked_seconds(seconds, what, zero=True) * 1e6) + 1


def _accept(name: bytes, item: Item, payload: Any, what: str) -> Order:
    if trace := traceparent():
        item = item._replace(trace=trace)
    return Order(name, partial(accepting.accept, item, Body(encode(payload, what))))


def post(
    conversation: Id,
    payload: Any,
    user: str | None,
    id: Id | None,
    after: Seconds | None,
    at: datetime | None,
    key: Id | None,
) -> Order:
    due = 0 if after is None else _later(after, "after")
    if at is not None:
        if after is not None:
            raise ValueError("A timer takes after= or at=, not both.")
        if not isinstance(at, datetime):
            raise TypeError(f"at must be a datetime, not {type(at).__name__}.")
        if at.utcoffset() is None:
            raise ValueError("at needs a time zone, as in datetime.now(UTC). This one is naive.")
        # As with `after`, a century at most: `datetime.max` has no local time to be listed at.
        due = min(max(microseconds(at), 1), _later(math.inf, "at"))
    item = Item(
        "timer" if due else "message",
        optional_id(id, "message id") or new_id(),
        user,
        _now(),
        due=due,
        key=optional_id(key, "key"),
        has_own_id=id is not None,
    )
    return _accept(
        layout.inbox_name(checked_id(conversation, "conversation id")), item, payload, "payload"
    )


def send(conversation: str, payload: Any, user: str | None) -> Order:
    item = Item("reply", new_id(), user, _now())
    return _accept(layout.outbox_name(conversation), item, payload, "payload")


def ask(
    conversation: str,
    question: Any,
    user: str | None,
    who: Id | Iterable[Id] | None,
    key: Id | None,
    timeout: Seconds | None,
) -> tuple[str, Order]:
    listed: Iterable[Any] = (
        who
        if isinstance(who, Iterable) and not isinstance(who, str | bytes)
        else [user if who is None else who]
    )
    names = sorted({checked_id(name, "name in who") for name in listed if name is not None})
    if not 0 < len(names) <= MOST_WHO:
        raise ValueError(f"who must name 1 to {MOST_WHO:,} users. Only a turn's user goes unsaid.")
    due = 0 if timeout is None else _later(timeout, "timeout")
    item = Item("question", new_id(), user, _now(), due=due, key=optional_id(key, "key"), who=names)
    return item.id, _accept(layout.inbox_name(conversation), item, question, "question")


def cancel(conversation: str, user: str | None, key: Id) -> Order:
    edit = partial(accepting.cancel, user, checked_id(key, "key"))
    return Order(layout.inbox_name(conversation), edit)
