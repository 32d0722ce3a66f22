"""Knows what the caller holds already, to refuse a wait that could never end."""

import asyncio
import threading
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from turnstate.engine.jobs import is_blocking
from turnstate.engine.leases import Hold
from turnstate.engine.thread import Connector, Engine
from turnstate.errors import AlreadyHeld
from turnstate.format.layout import describe
from turnstate.turn import frames

SECOND_TURN_SECONDS = 10.0


class _Claim(NamedTuple):
    location: str
    hold: Hold
    engine: Engine
    thread: int
    is_inherited: bool = False
    """Held by the code that forked this branch, and that waits for it."""

    def stands(self) -> bool:
        return not (self.hold.ticket.leaving or self.engine.inherited)


Claims = Sequence[_Claim]


class _ThreadClaims(threading.local):
    def __init__(self) -> None:
        self.of_task: WeakKeyDictionary[asyncio.Task[Any], list[_Claim]] = WeakKeyDictionary()


_thread = _ThreadClaims()
# By context, not by thread: a pool's thread may enter a turn and go on to another request.
_outside_tasks: ContextVar[Sequence[_Claim]] = ContextVar("turnstate.claims", default=())


def _task() -> asyncio.Task[Any] | None:
    loop = asyncio._get_running_loop()
    return None if loop is None else asyncio.current_task(loop)


def new_hold(
    connector: Connector, namespace: bytes, names: Sequence[bytes], wait: float | None
) -> Hold:
    """A hold for the caller. Pass it to `claim` once it is asked for."""
    own = stuck = standing()
    if is_blocking() and _thread.of_task:
        stuck = standing(blocking=True)
    for location, hold, _, _, _ in stuck:
        if location == connector.location and hold.lease.namespace == namespace:
            for name in set(names).intersection(hold.lease.names):
                raise AlreadyHeld(
                    f"{describe(name)} is held by a turn that cannot end while this call waits. "
                    "Use that turn (turnstate.current()), or leave it first."
                )
    settings = connector.settings
    if wait is None:
        # Branches may well queue for one conversation, each for longer than a second turn would.
        is_second = stuck and not all(claim.is_inherited for claim in stuck)
        wait = min(settings.wait, SECOND_TURN_SECONDS) if is_second else settings.wait
    return Hold(namespace, names, settings.lease, wait, senior=bool(own or frames.turns()))


def claim(connector: Connector, engine: Engine, hold: Hold) -> None:
    if not hold.lease.names:
        return
    new = _Claim(connector.location, hold, engine, threading.get_ident())
    if (task := _task()) is None:
        _outside_tasks.set([*filter(_Claim.stands, _outside_tasks.get()), new])
    else:
        claims = _thread.of_task.setdefault(task, [])
        claims[:] = *filter(_Claim.stands, claims), new


def standing(*, blocking: bool = False) -> Claims:
    """What stays held for as long as the caller waits. `blocking` stops its whole thread."""
    found = []
    for claim in _outside_tasks.get():
        if claim.thread == threading.get_ident():
            found.append(claim)
    if blocking:
        found += [claim for claims in _thread.of_task.values() for claim in claims]
    elif (task := _task()) is not None:
        found += _thread.of_task.get(task, ())
    return list(filter(_Claim.stands, found))


def inherit(claims: Claims) -> None:
    """Call this first in a task or thread that the holder of these claims waits for."""
    if not claims:
        return
    ours = [claim._replace(thread=threading.get_ident(), is_inherited=True) for claim in claims]
    if (task := _task()) is None:
        _outside_tasks.set(ours)
    else:
        _thread.of_task[task] = ours
