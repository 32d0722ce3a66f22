"""A span and metrics for each turn, once the application has set up an OpenTelemetry SDK.

Ids, times and the names of error classes go out. Values, messages, keys and error texts never do.
"""

from collections.abc import Sequence
from contextvars import ContextVar
from functools import cache
from time import perf_counter, time_ns
from typing import TYPE_CHECKING, Any

from turnstate.errors import ConflictError, DuplicateTurn, LeaseLost, TurnBusy
from turnstate.format.item import Item
from turnstate.format.layout import Address
from turnstate.turn import tracing
from turnstate.turn.orders import Incoming
from turnstate.turn.progress import GivenBack
from turnstate.turn.transaction import Transaction

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.trace import Span

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 300)
_HISTOGRAMS = {
    "wait": "Time to get and load the conversation and the user.",
    "commit": "Time to commit a turn.",
    "turn": "Time from asking for a turn to its end.",
}
_COUNTERS: dict[type[Exception], tuple[str, str]] = {
    ConflictError: ("conflicts", "Turns that ended in a conflict."),
    DuplicateTurn: ("duplicates", "Turns whose id had committed before."),
    LeaseLost: ("lost_leases", "Turns that had lost their lease."),
    TurnBusy: ("timeouts", "Turns whose wait ran out."),
}


def is_metered() -> bool:
    return tracing.has_provider("opentelemetry.metrics._internal", "_METER_PROVIDER")


def watched(transaction: Transaction, *, is_workers: bool = False) -> "Transaction | Watched":
    """The transaction itself, unless a provider has been set."""
    return Watched(transaction, is_workers) if tracing.is_traced() or is_metered() else transaction


def count_parked(item: Item) -> None:
    if is_metered():
        attributes = {"turnstate.work.kind": item.kind, "error.type": item.error or ""}
        _Instruments().parked.add(1, attributes)


@cache
class _Instruments:
    """Made once: the API passes them on to a provider that is set later."""

    def __init__(self) -> None:
        from opentelemetry import metrics, trace

        self.tracer, meter = trace.get_tracer("turnstate"), metrics.get_meter("turnstate")
        self.histograms = {
            name: meter.create_histogram(
                f"turnstate.{name}.duration",
                "s",
                text,
                explicit_bucket_boundaries_advisory=_SECONDS,
            )
            for name, text in _HISTOGRAMS.items()
        }
        self.counters = {
            kind: meter.create_counter(f"turnstate.{name}", "{turn}", text)
            for kind, (name, text) in _COUNTERS.items()
        }
        self.parked = meter.create_counter("turnstate.parked", "{item}", "Work that was parked.")


class Watched:
    """A transaction's steps, measured.

    A worker's counts only once it is served: to find the work taken or gone is no turn.
    """

    _span: "Span"

    def __init__(self, transaction: Transaction, is_workers: bool) -> None:
        self._transaction, self._instruments = transaction, _Instruments()
        self._is_workers = is_workers
        self._current: _Current | None = None
        self._committed: float | None = None

    async def begin(self, scopes: Sequence[Address], owner: object, **options: Any) -> None:
        self._started, self._start_time = perf_counter(), time_ns()
        try:
            await self._transaction.begin(scopes, owner, **options)
        except BaseException as error:
            if not self._is_workers:
                self._start_span()
                self._end("duplicate" if isinstance(error, DuplicateTurn) else "not_started", error)
            raise
        if not self._is_workers:
            self._enter()

    def serve(self, tried: Sequence[Item], incoming: tuple[Incoming, ...]) -> None:
        self._transaction.serve(tried, incoming)
        self._enter(tried)

    def _start_span(self, tried: Sequence[Item] = ()) -> None:
        transaction = self._transaction
        about = transaction.namespace, transaction.conversation or "", tried
        self._span = self._instruments.tracer.start_span(
            "turn", start_time=self._start_time, **tracing.span_options(*about)
        )
        self._record("wait", perf_counter() - self._started)

    def _enter(self, tried: Sequence[Item] = ()) -> None:
        self._start_span(tried)
        self._span.set_attribute("turnstate.resumed", self._transaction.resumed)
        self._transaction.work().callbacks.append(self._note_commit)  # ahead of the user's
        self._current = _Current(self._span)

    def _note_commit(self) -> None:
        self._committed = perf_counter()

    async def commit(self) -> None:
        started, failure = perf_counter(), None
        try:
            await self._transaction.commit()
        except BaseException as error:
            failure = error
            raise
        finally:
            self._record("commit", (self._committed or perf_counter()) - started)
            self._end("committed" if self._committed else "commit_failed", failure)
            del failure  # or it would keep this frame, which keeps it

    async def roll_back(self, cause: BaseException | None) -> None:
        try:
            await self._transaction.roll_back(cause)
        finally:
            if self._current is not None:
                self._end("rolled_back", cause.__cause__ if isinstance(cause, GivenBack) else cause)

    def _record(self, step: str, seconds: float) -> None:
        self._span.set_attribute(f"turnstate.{step}.duration", seconds)
        self._instruments.histograms[step].record(seconds)

    def _end(self, outcome: str, error: BaseException | None) -> None:
        from opentelemetry.trace import StatusCode

        attributes = {"turnstate.outcome": outcome}
        if isinstance(error, Exception):  # a cancellation is no fault
            self._count(error)
            if outcome != "duplicate":
                attributes["error.type"] = type(error).__qualname__
                self._span.set_status(StatusCode.ERROR)
        self._instruments.histograms["turn"].record(perf_counter() - self._started, attributes)
        self._span.set_attributes(attributes)
        if self._current is not None:
            self._span.set_attribute("turnstate.version", self._transaction.version)
            self._current.leave()
        self._span.end()

    def _count(self, error: Exception) -> None:
        counter = self._instruments.counters.get(type(error))
        if counter is not None and not hasattr(error, "_counted"):
            vars(error)["_counted"] = True  # it may go on to end the turns around this one
            counter.add(1)


_innermost: "ContextVar[_Current | None]" = ContextVar("turnstate.span", default=None)


class _Current:
    """Makes a span the current one until `leave`, which any task or thread may call."""

    def __init__(self, span: "Span") -> None:
        from opentelemetry import context, trace

        self.span, self.parent = span, trace.get_current_span()
        outer = _innermost.get()
        while outer is not None and outer.span is not self.parent:
            outer = outer.outer
        self.outer: _Current | None = outer
        """The turn whose span is the parent."""
        self._context = trace.set_span_in_context(span)
        self.stranded: list[Context] = []
        """Contexts that show this span, and that other tasks cannot be made to detach."""
        self.left = False
        self._attached, self._token = context.attach(self._context), _innermost.set(self)

    def leave(self) -> None:
        from opentelemetry import context, trace

        self.left = True
        if context.get_current() is self._context and self._reset():
            context.detach(self._attached)
        else:
            self.stranded.append(self._context)
        del self._attached, self._token
        while self.outer is not None and self.outer.left:
            self.parent, self.outer = self.outer.parent, self.outer.outer
        # Only the task that attached a context can detach it, so these are changed in place.
        for stranded in self.stranded:
            dict.update(stranded, trace.set_span_in_context(self.parent, stranded))
        if self.outer is not None:
            self.outer.stranded += self.stranded

    def _reset(self) -> bool:
        try:
            _innermost.reset(self._token)
        except ValueError:  # another task or thread
            return False
        return True
