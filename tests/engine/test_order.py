"""Order of arrival, within a process and between them; renewals; and clocks that were wrong."""

import asyncio
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.turns import Holder, until_waiting
from turnstate.backends.memory import MemoryBackend
from turnstate.engine.arrivals import Arrivals, Ticket


@pytest.mark.parametrize("second", [("c", "u"), ("c", "v"), ("d", "u")])
@pytest.mark.parametrize("writes", [True, False])
async def test_a_waiter_behind_its_own_process_goes_before_a_later_one_elsewhere(
    durable_url, open_store, second, writes
):
    here, there, order = open_store(durable_url), open_store(durable_url), []

    async def message(store, number):
        async with store.turn(second[0], user=second[1]):
            order.append(number)

    async def has_asked(engine):
        return any(hold.asked for hold in engine.leases.open)

    await there.read("c")
    async with Holder(here, "c", user="u") as first:
        if writes:
            first.turn.conversation["n"] = 1
        waiting = [asyncio.create_task(message(here, 2))]
        await until_waiting(here, 2)
        await asyncio.sleep(0.3)  # arrivals are compared by how long they have waited
        waiting.append(asyncio.create_task(message(there, 3)))
        while not await there._connector.submit(has_asked).wait():
            await asyncio.sleep(0)
        await there.read("c")
    await asyncio.gather(*waiting)
    assert order == [2, 3]


NAMES = st.sampled_from([[c, *u] for c in (b"c", b"d") for u in ([], [b"u"], [b"v"])] + [[b"u"]])


@given(st.lists(st.tuples(NAMES, st.booleans()) | st.integers(0, 9), max_size=40))
def test_arrivals_exclude_each_other_keep_their_lanes_order_and_all_get_in(moves):
    async def play():
        arrivals, present = Arrivals(), []
        for move in [*moves, *[0] * len(moves)]:
            if isinstance(move, tuple):
                present.append(Ticket(b"", *move))
                arrivals.enter(present[-1])
            elif present:
                arrivals.leave(present.pop(move % len(present)))
            inside = [ticket for ticket in present if ticket.called is None]
            held = [key for ticket in inside for key in ticket.keys]
            assert len(held) == len(set(held)) and bool(inside) == bool(present)
            for number, ticket in enumerate(present):
                if ticket in inside:
                    assert all(other.keys != ticket.keys for other in present[:number])
                else:  # what it waits for is held, or kept for one who came earlier
                    earlier = [key for other in present[:number] for key in other.keys]
                    assert set(ticket.keys) & {*held, *earlier}
        assert not any(vars(arrivals).values())

    asyncio.run(play())


@pytest.mark.parametrize("busy_users", ["one", "each their own"])
async def test_a_hand_over_looks_at_few_waiters_however_many_have_a_busy_user(busy_users):
    class Counting(Arrivals):
        looks = 0

        def _pass_or_park(self, ticket):
            self.looks += 1
            return super()._pass_or_park(ticket)

    arrivals, free = Counting(), []
    for n in range(2000):
        busy = b"busy" if busy_users == "one" else b"busy %d" % n
        arrivals.enter(Ticket(b"", [b"private %d" % n, busy], False))
        free.append(Ticket(b"", [b"group", b"free %d" % n], False))
        arrivals.enter(free[-1])
        arrivals.enter(Ticket(b"", [b"group", busy], False))
    for ticket in free:
        assert ticket.called is None
        arrivals.leave(ticket)
    assert arrivals.looks < 3 * 6000


async def test_renewal_is_logged_and_goes_on_after_any_error(open_store, caplog):
    class FailsOnce(MemoryBackend):
        calls, again = 0, threading.Event()

        async def renew(self, leases):
            self.calls += 1
            if self.calls == 1:
                raise KeyError
            self.again.set()

    async with open_store(FailsOnce, lease=0.04).turn("c"):
        assert await asyncio.to_thread(FailsOnce.again.wait, 30)
    assert [record.exc_info[0] for record in caplog.records] == [KeyError]


@pytest.mark.parametrize("call", ["rewind", "copy"])
@pytest.mark.parametrize("ahead_in", ["chat", "another"])
async def test_a_clock_that_was_ahead_leaves_later_commits_their_date_and_their_ttl(
    sqlite_url, open_store, monkeypatch, call, ahead_in
):
    store, operator, real = open_store(sqlite_url, ttl=3600), open_store(sqlite_url), time.time_ns
    with monkeypatch.context() as patch:
        patch.setattr(time, "time_ns", lambda: real() + 7200 * 10**9)
        async with store.turn(ahead_in, id="ahead"):
            pass
    for number in range(2):
        async with store.turn("chat") as turn:
            turn.conversation["n"] = number
    if call == "rewind":
        await operator.rewind("chat", to=turn.version - 1)
    else:
        await operator.copy("chat", "copy", at=turn.version - 1)
    assert (await store.read("copy" if call == "copy" else "chat")).conversation == {"n": 0}
    dates = [version.time async for version in store.log("chat") if version.turn_id is None]
    assert all(abs(date - datetime.now(UTC)) < timedelta(minutes=5) for date in dates)
