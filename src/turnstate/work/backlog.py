"""Gauges of the work that is due and not done. They are read when an SDK collects its metrics."""

import threading
import time
import weakref
from collections import Counter
from collections.abc import Iterator
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple

from turnstate.backends.contract import Load, Span
from turnstate.engine.jobs import block
from turnstate.engine.thread import Engine
from turnstate.errors import TurnstateError
from turnstate.format import layout
from turnstate.format.agenda.excerpt import parsed
from turnstate.turn.telemetry import is_metered
from turnstate.work.finding import find

if TYPE_CHECKING:
    from opentelemetry.metrics import CallbackOptions, Observation

MOST_COUNTED = 1000
MOST_NAMESPACES = 16

_ANSWER_SECONDS = 2.0
_QUEUES = {layout.INBOX: "inbox", layout.OUTBOX: "outbox"}


class Backlog(NamedTuple):
    size: int = 0
    age: float = 0.0


def watch(engine: Engine, namespace: bytes) -> None:
    """Report this namespace's backlog, for as long as its store is open."""
    if is_metered():
        _Gauges().watch(engine, namespace)


@cache
class _Gauges:
    def __init__(self) -> None:
        from opentelemetry import metrics

        self._lock = threading.Lock()
        self._watched: dict[tuple[str, bytes], weakref.ref[Engine]] = {}
        self._measured: dict[tuple[bytes, bytes], Backlog] | None = None
        gauge = metrics.get_meter("turnstate").create_observable_gauge
        gauge("turnstate.backlog.size", [self._sizes], "{item}", "Work that is due and not done.")
        gauge("turnstate.backlog.age", [self._ages], "s", "How long its oldest item has been due.")

    def watch(self, engine: Engine, namespace: bytes) -> None:
        with self._lock:
            self._watched.pop(place := (engine.database.backend.location, namespace), None)
            self._watched[place] = weakref.ref(engine)
            if len(self._watched) > MOST_NAMESPACES:
                del self._watched[next(iter(self._watched))]

    def _sizes(self, _: "CallbackOptions") -> Iterator["Observation"]:
        self._measured = self._measure()
        return _observations(self._measured, "size")

    def _ages(self, _: "CallbackOptions") -> Iterator["Observation"]:
        measured, self._measured = self._measured, None  # one reading serves both gauges
        return _observations(self._measure() if measured is None else measured, "age")

    def _measure(self) -> dict[tuple[bytes, bytes], Backlog]:
        """What cannot be read in time is left out, since a zero would be a lie."""
        jobs = [
            ((namespace, kind), job)
            for (_, namespace), reference in self._watched.copy().items()
            if (engine := reference())
            for kind in _QUEUES
            if (
                job := engine.offer(
                    partial(measure, namespace, kind), answer_within=_ANSWER_SECONDS
                )
            )
        ]
        measured: dict[tuple[bytes, bytes], Backlog] = {}
        for place, job in jobs:
            try:
                found: Backlog | None = block(job.wait())
            except TurnstateError:
                continue
            if found is not None:
                other = measured.get(place, Backlog())  # of that name in another database
                measured[place] = Backlog(found.size + other.size, max(found.age, other.age))
        return measured


def _observations(
    measured: dict[tuple[bytes, bytes], Backlog], field: str
) -> Iterator["Observation"]:
    from opentelemetry.metrics import Observation

    for (namespace, kind), backlog in measured.items():
        attributes = {"turnstate.namespace": namespace.decode(), "turnstate.queue": _QUEUES[kind]}
        yield Observation(getattr(backlog, field), attributes)


async def measure(namespace: bytes, kind: bytes, engine: Engine) -> Backlog:
    """It reads a few times `MOST_COUNTED` records at most, and none that lie in the future."""
    now, database = time.time_ns() // 1000, engine.database
    found = await find(engine, namespace, kind, frozenset(), MOST_COUNTED // 2, with_waiting=True)
    names = list(dict.fromkeys(found.names))
    fired = Span(layout.SCHEDULE, layout.numbered_key(layout.SCHEDULE, now + 1))
    lanes = [layout.kind_span(layout.QUEUE), *[fired] * (kind == layout.INBOX)]
    counts, oldest = Counter[bytes](), now
    for lane in lanes:
        unread = dict.fromkeys(names, lane.low)
        while unread:
            limit = max(MOST_COUNTED - counts.total(), 0) // len(unread) + 1
            loads = [Load(name, [Span(low, lane.high, limit)]) for name, low in unread.items()]
            unread = {}
            for agenda in filter(None, await database.read(namespace, loads)):
                if keys := sorted(agenda.cells):
                    envelope = database.envelope(namespace, agenda.name)
                    first = parsed(envelope, keys[0], agenda.cells[keys[0]])
                    oldest = min(oldest, first.time if first.is_queued else first.due)
                    counts[agenda.name] += len(keys)
                if len(keys) == limit:
                    unread[agenda.name] = keys[-1] + b"\0"
            if counts.total() >= MOST_COUNTED:
                break
    return Backlog(min(counts.total(), MOST_COUNTED), (now - oldest) / 1e6)
