"""Knows what the caller holds already, to refuse a wait that could never end."""

import asyncio
import gc
import threading
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from turnstate.engine.jobs import is_blocking, running_loop
from turnstate.engine.leases import Hold
from turnstate.engine.thread import Engine
from turnstate.errors import AlreadyHeld
from turnstate.format.kinds import describe

SECOND_TURN_SECONDS = 10.0

_CLOSING = "async_generator_athrow"  # the type of what `aclose` returns, which `types` lacks


class _Claim(NamedTuple):
    location: str
    hold: Hold
    engine: Engine
    thread: int
    is_inherited: bool = False
    """Held by the code that forked this branch, and that waits for it."""

    def stands(self) -> bool:
        return not (self.hold.leaving or self.engine.inherited or self.hold.is_abandoned())


Claims = Sequence[_Claim]


class _ThreadClaims(threading.local):
    def __init__(self) -> None:
        self.of_task: WeakKeyDictionary[asyncio.Task[Any], list[_Claim]] = WeakKeyDictionary()


_thread = _ThreadClaims()
# By context, not by thread: a pool's thread may enter a turn and go on to another request.
_outside_tasks: ContextVar[Claims] = ContextVar("turnstate.claims", default=())


def _task() -> asyncio.Task[Any] | None:
    loop = running_loop()
    return None if loop is None else asyncio.current_task(loop)


def claim(location: str, engine: Engine, hold: Hold) -> None:
    new = _Claim(location, hold, engine, threading.get_ident())
    if (task := _task()) is None:
        _outside_tasks.set([*filter(_Claim.stands, _outside_tasks.get()), new])
    else:
        claims = _thread.of_task.setdefault(task, [])
        claims[:] = *filter(_Claim.stands, claims), new


def standing(*, blocking: bool = False) -> Claims:
    """What stays held for as long as the caller waits. `blocking` stops its whole thread."""
    found = [claim for claim in _outside_tasks.get() if claim.thread == threading.get_ident()]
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


async def refuse_own(
    stuck: Claims, location: str, namespace: bytes, names: Sequence[bytes]
) -> None:
    """Raise `AlreadyHeld` if one of these claims is on one of the names, and will not end."""
    for claim in stuck:
        if claim.location == location and claim.hold.lease.namespace == namespace:
            for name in set(names).intersection(claim.hold.lease.names):
                await _let_dropped_generators_end(claim)
                if claim.stands():
                    raise AlreadyHeld(
                        f"{describe(name)} is held by a turn that cannot end while this call "
                        "waits. Use that turn (turnstate.current()), or leave it first."
                    )


async def _let_dropped_generators_end(claim: _Claim) -> None:
    """After a `break`, the loop closes an async generator in a task that has yet to start."""
    if claim.hold.is_in_generator:
        gc.collect()
    while claim.hold.is_in_generator and claim.stands() and not is_blocking():
        await asyncio.sleep(0)
        others = asyncio.all_tasks() - {asyncio.current_task()}
        closing = [task for task in others if type(task.get_coro()).__name__ == _CLOSING]
        if not closing or not (await asyncio.wait(closing, timeout=SECOND_TURN_SECONDS))[0]:
            return
