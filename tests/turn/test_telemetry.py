"""Spans and metrics, with the real SDK."""

import asyncio
import contextlib
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import turnstate
from tests.support.needs import ROOT
from tests.work.support import until
from turnstate.engine.database import Database
from turnstate.turn import telemetry
from turnstate.work import backlog


class Sdk:
    def __init__(self):
        self.exporter, self.reader = InMemorySpanExporter(), InMemoryMetricReader()
        self.traces = TracerProvider(shutdown_on_exit=False)
        self.traces.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.meters = MeterProvider([self.reader], shutdown_on_exit=False)
        self.span = self.traces.get_tracer("app").start_as_current_span

    def turns(self):
        return [span for span in self.exporter.get_finished_spans() if span.name == "turn"]

    def named(self, name):
        return [span for span in self.exporter.get_finished_spans() if span.name == name]

    def backlog(self, what):
        points = self.points(f"turnstate.backlog.{what}")
        return {point.attributes["turnstate.queue"]: point.value for point in points}

    def outcomes(self):
        ends = [span.attributes for span in self.turns()]
        return [(end["turnstate.outcome"], end.get("error.type")) for end in ends]

    def points(self, name):
        [scope] = self.reader.get_metrics_data().resource_metrics[0].scope_metrics[-1:]
        return [p for m in scope.metrics if m.name == name for p in m.data.data_points]

    def count(self, name):
        return sum(point.value for point in self.points(f"turnstate.{name}"))


@pytest.fixture
def sdk(monkeypatch, caplog):
    """The public setters work once in a process, so only the last test uses them."""
    sdk = Sdk()
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", sdk.traces)
    monkeypatch.setattr(metrics._internal, "_METER_PROVIDER", sdk.meters)
    telemetry._Instruments.cache_clear()
    backlog._Gauges.cache_clear()
    yield sdk
    backlog._Gauges.cache_clear()
    telemetry._Instruments.cache_clear()
    assert [each for each in caplog.get_records("call") if each.name != "turnstate"] == []


@pytest.fixture
def store(open_store):
    return open_store("memory://")


async def test_a_turn_is_a_span_between_the_request_and_the_handlers_spans(sdk, store):
    with sdk.span("request") as request:
        async with store.turn("c", user="u") as turn:
            turn.conversation["n"] = 1
            with sdk.span("chat") as chat:
                pass
        assert trace.get_current_span() is request
    [span] = sdk.turns()
    assert (span.parent, chat.parent) == (request.context, span.context)
    attributes = dict(span.attributes)
    for step in ("wait", "commit"):
        [point] = sdk.points(f"turnstate.{step}.duration")
        assert 0 < attributes.pop(f"turnstate.{step}.duration") == point.sum
    assert attributes == {
        "gen_ai.conversation.id": "c",
        "turnstate.namespace": "default",
        "turnstate.outcome": "committed",
        "turnstate.resumed": False,
        "turnstate.version": 1,
    }


def test_a_blocking_turn_is_a_span_too(sdk, store):
    with store.sync.turn("c"):
        inside = trace.get_current_span()
    assert [span.context for span in sdk.turns()] == [inside.context]
    assert trace.get_current_span() is trace.INVALID_SPAN


async def test_a_wait_that_runs_out_is_measured_and_counted(sdk, store):
    async def second():
        async with store.turn("c", wait=0.05):
            pass

    async with store.turn("c"):
        with pytest.raises(turnstate.TurnBusy):
            await asyncio.create_task(second())
    assert sdk.outcomes() == [("not_started", "TurnBusy"), ("committed", None)]
    assert sdk.turns()[0].attributes["turnstate.wait.duration"] >= 0.04
    assert sdk.count("timeouts") == 1


async def test_a_duplicate_is_no_error_and_counts_once_through_an_outer_turn(sdk, store):
    async with store.turn("c", id="t"):
        pass
    with pytest.raises(turnstate.DuplicateTurn):
        async with store.turn("outer"), store.turn("c", id="t"):
            pass
    assert sdk.outcomes()[1:] == [("duplicate", None), ("rolled_back", "DuplicateTurn")]
    assert [span.status.is_ok for span in sdk.turns()] == [True, True, False]
    assert sdk.count("duplicates") == 1


async def test_a_conflict_is_counted_and_no_content_goes_out(sdk, store):
    with pytest.raises(turnstate.ConflictError, match="secret"):
        async with store.turn("c", user="secret", id="secret", hold_user=False) as turn:
            turn.history.append({"role": "user", "content": "secret"})
            turn.user["secret"] = turn.user.get("secret", "") + "secret"
            async with store.scope(per="user", user="secret") as user:
                user["secret"] = "other"
    assert sdk.outcomes() == [("commit_failed", "ConflictError")]
    assert sdk.count("conflicts") == 1
    assert "secret" not in sdk.turns()[0].to_json() + sdk.reader.get_metrics_data().to_json()


async def test_a_lost_lease_is_counted(sdk, open_store):
    store = open_store("memory://", lease=0.05, max_hold=0.05)

    async def take_over():
        async with store.turn("c", wait=60) as turn:
            turn.conversation["n"] = 2

    with pytest.raises(turnstate.LeaseLost):
        async with store.turn("c") as turn:
            turn.conversation["n"] = 1
            await asyncio.create_task(take_over())
    assert sdk.outcomes()[-1] == ("commit_failed", "LeaseLost")
    assert sdk.count("lost_leases") == 1


async def test_a_callback_that_fails_leaves_the_turn_committed(sdk, store):
    with pytest.raises(ZeroDivisionError):
        async with store.turn("c") as turn:
            turn.after_commit(lambda: 1 / 0)
    assert sdk.outcomes() == [("committed", "ZeroDivisionError")]


async def test_a_cancellation_is_no_error(sdk, store):
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(None) as limit, store.turn("c"):
            limit.reschedule(0)
            await asyncio.Event().wait()
    assert sdk.outcomes() == [("rolled_back", None)]


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
@pytest.mark.parametrize("elsewhere", [(), (0,), (1,), (0, 1)])
async def test_turns_left_by_any_task_in_any_order_leave_no_span_current(
    sdk, store, order, elsewhere
):
    with sdk.span("request") as request:
        stacks = [contextlib.AsyncExitStack() for _ in order]
        for name, stack in zip("ab", stacks, strict=True):
            await stack.enter_async_context(store.turn(name))
        for index in order:
            leaving = stacks[index].aclose()
            await (asyncio.create_task(leaving) if index in elsewhere else leaving)
        assert trace.get_current_span() is request
    assert sdk.outcomes() == [("committed", None)] * 2


def links(span):
    return [link.context.span_id for link in span.links]


@pytest.mark.parametrize("is_async", [True, False])
async def test_one_trace_leads_from_the_posts_to_their_turn_and_its_reply(sdk, store, is_async):
    def handle(turn):
        with sdk.span("chat"):
            pass
        turn.send("secret reply")

    def deliver(reply):
        with sdk.span("http"):
            pass

    def awaited(fn):
        async def call(given):
            fn(given)

        return call if is_async else fn

    for text in ("secret one", "secret two"):
        with sdk.span("webhook"):
            await store.post("c", text, user="secret user", id=text)
    with sdk.span("lifespan"):
        await store.worker(awaited(handle), send=awaited(deliver), merge=0).drain()
    first, second = sdk.named("post")
    chain = [sdk.named(name)[0] for name in ("webhook", "post", "turn", "send", "http")]
    assert [each.parent.span_id for each in chain[1:]] == [s.context.span_id for s in chain[:-1]]
    [turn], [chat] = sdk.turns(), sdk.named("chat")
    assert links(turn) == [first.context.span_id, second.context.span_id]
    assert chat.parent == turn.context
    assert "secret" not in "".join(span.to_json() for span in sdk.exporter.get_finished_spans())


async def test_an_answer_is_its_turns_parent_and_a_timer_only_links(sdk, store):
    async with store.turn("c", user="ann") as turn:
        question = turn.ask("Sure?")
        turn.post("later", after=0)
    await store.answer("c", question, True, by="ann")
    await store.worker(lambda turn: None).drain()
    asking, *served = sdk.turns()
    kinds = {span.attributes["turnstate.work.kind"]: span for span in served}
    assert kinds["answer"].parent.span_id == sdk.named("answer")[0].context.span_id
    assert (kinds["timer"].parent, links(kinds["timer"])) == (None, [asking.context.span_id])


async def test_each_try_is_a_span_with_the_class_of_its_own_error(sdk, store):
    def fail(_):
        raise KeyError("secret")

    await store.post("c", "hi")
    async with store.turn("c") as turn:
        turn.send("ho")
    await store.worker(fail, send=fail, attempts=2, backoff=0).drain()
    for tries in (sdk.turns()[1:], sdk.named("send")):
        found = [
            (s.attributes["turnstate.work.attempt"], s.attributes["error.type"]) for s in tries
        ]
        assert found == [(1, "KeyError"), (2, "KeyError")]
        assert not any(span.status.is_ok or "secret" in span.to_json() for span in tries)
    assert sdk.count("parked") == 2
    assert sdk.backlog("size") == {"inbox": 0, "outbox": 0}


async def test_a_worker_that_finds_the_conversation_busy_counts_no_timeout(sdk, store, monkeypatch):
    in_line = asyncio.Event()
    monkeypatch.setattr("turnstate.work.dispatcher._Place.in_line", lambda _: in_line.set())
    await store.post("c", "hi")
    async with store.turn("c"):
        draining = asyncio.create_task(store.worker(lambda turn: None).drain())
        await in_line.wait()
    await draining
    assert (sdk.outcomes(), sdk.count("timeouts")) == ([("committed", None)] * 2, 0)


async def test_the_backlog_is_what_is_due_and_its_age_that_of_the_oldest(sdk, url, open_store):
    store = open_store(url)
    await store.post("future", "later", after=3600)
    assert sdk.backlog("size") == sdk.backlog("age") == {"inbox": 0, "outbox": 0}
    await store.post("late", "overdue", at=datetime.now(UTC) - timedelta(hours=1))
    for conversation in "aab":
        await store.post(conversation, "hi")
    async with store.turn("a", user="ann") as turn:
        turn.send(turn.ask("Sure?"))
    assert sdk.backlog("size") == {"inbox": 4, "outbox": 1}
    ages = sdk.backlog("age")
    assert 0 < ages["outbox"] < 3600 < ages["inbox"] < 7200


async def test_work_that_waits_for_a_retry_is_backlog_until_the_store_closes(sdk, store):
    await store.post("c", "hi")
    async with store.worker(lambda turn: 1 / 0, backoff=3600):
        await until(sdk.turns)
        assert sdk.backlog("size")["inbox"] == 1
    await store.close()
    assert sdk.backlog("size") == {}


async def test_a_large_backlog_costs_a_bounded_read(sdk, store, monkeypatch):
    monkeypatch.setattr(backlog, "MOST_COUNTED", 20)
    for conversation in ["flood"] * 300 + [f"c{n}" for n in range(300)]:
        await store.post(conversation, "hi")
    read, records = Database.read, []

    async def counted(database, namespace, loads):
        documents = await read(database, namespace, loads)
        records.extend([*loads, *(key for each in documents for key in each.cells)])
        return documents

    monkeypatch.setattr(Database, "read", counted)
    assert sdk.backlog("size")["inbox"] == 20
    assert len(records) < 300


def test_nothing_is_imported_until_an_sdk_is_set_up_which_may_be_late():
    program = """
import sys, turnstate
store = turnstate.open("memory://").sync
def turn():
    with store.turn("c"): pass
turn()
store.post("c", "hi")
store.worker(lambda turn: turn.send("ho"), send=print).drain()
assert not [name for name in sys.modules if name.startswith("opentelemetry")]
from tests.turn.test_telemetry import Sdk, metrics, telemetry, trace
sdk = Sdk()
turn()
assert telemetry._Instruments.cache_info().currsize == 0
metrics.set_meter_provider(sdk.meters)
turn()
trace.set_tracer_provider(sdk.traces)
turn()
assert (len(sdk.turns()), sdk.points("turnstate.turn.duration")[0].count) == (1, 2)
"""
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)
