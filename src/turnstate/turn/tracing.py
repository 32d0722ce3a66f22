"""Carries a trace through stored work: from a post to its turn, and on to the send of its reply.

Ids of conversations and the names of error classes go out. Payloads and error texts never do.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

from turnstate.format.item import Item

if TYPE_CHECKING:
    from opentelemetry.trace import Span

_CAUSED = ("message", "answer", "reply")
"""These go on with the trace that made them. A timer, which may come days later, only links."""
_UNTRACED = nullcontext(None)


def has_provider(module: str, variable: str) -> bool:
    # The public getters need an import, and search the environment at each call. Should these
    # names ever move, all is watched, which is slower but still right.
    return module in sys.modules and getattr(sys.modules[module], variable, True) is not None


def is_traced() -> bool:
    return has_provider("opentelemetry.trace", "_TRACER_PROVIDER")


def traceparent() -> str | None:
    """Of the current span. Baggage, which may be about a person, is not stored."""
    if not is_traced():
        return None
    carrier: dict[str, str] = {}
    _propagator().inject(carrier)
    return carrier.get("traceparent")


def _propagator() -> Any:
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    return TraceContextTextMapPropagator()


def span_options(namespace: bytes, conversation: str, items: Sequence[Item] = ()) -> dict[str, Any]:
    """For a span about a conversation; with `items`, for a worker's try of them."""
    from opentelemetry import trace

    attributes: dict[str, str | int] = {
        "gen_ai.conversation.id": conversation,
        "turnstate.namespace": namespace.decode(),
    }
    if not items:
        return {"attributes": attributes}
    lead = items[0]
    attributes |= {"turnstate.work.kind": lead.kind, "turnstate.work.attempt": lead.attempts}
    makers = [_propagator().extract({"traceparent": each.trace or ""}) for each in items]
    spans = [trace.get_current_span(each).get_span_context() for each in makers]
    return {
        "attributes": attributes,
        "kind": trace.SpanKind.CONSUMER,
        "context": makers[0] if lead.kind in _CAUSED else _propagator().extract({}),
        "links": [trace.Link(each) for each in spans if each.is_valid],
    }


def span(
    name: str, namespace: bytes, conversation: str, items: Sequence[Item] = ()
) -> AbstractContextManager["Span | None"]:
    """The current span for a block that accepts work, or that tries these `items`."""
    return _span(name, span_options(namespace, conversation, items)) if is_traced() else _UNTRACED


@contextmanager
def _span(name: str, options: dict[str, Any]) -> Iterator["Span"]:
    from opentelemetry import trace

    options.setdefault("kind", trace.SpanKind.PRODUCER)
    with trace.get_tracer("turnstate").start_as_current_span(
        name, record_exception=False, set_status_on_exception=False, **options
    ) as current:
        try:
            yield current
        except Exception as error:
            note_failure(current, error)
            raise


def note_failure(failed: "Span | None", error: BaseException | None) -> None:
    if failed is not None and error is not None:
        from opentelemetry.trace import StatusCode

        failed.set_attribute("error.type", type(error).__qualname__)
        failed.set_status(StatusCode.ERROR)
