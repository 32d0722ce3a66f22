"""Budgets, a start that stays put, and signed thinking."""

import asyncio
import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.history.judge import Signer, faults
from tests.history.shapes import ANTHROPIC, SYSTEM, calls, chat, results, says, user
from turnstate.history.timeline import Timeline
from turnstate.history.tokens import estimate_tokens


def thinks(then=({"type": "text", "text": "so"},)):
    return says([{"type": "thinking", "thinking": "", "signature": "s"}, *then])


def open_loop():
    return [user("go"), thinks(calls(ANTHROPIC, "a")[0]["content"]), *results(ANTHROPIC, "a")]


async def test_leading_system_messages_stay_and_count_towards_the_budget(window_of):
    lead = [SYSTEM, {"role": "developer", "content": "Use metric units."}, SYSTEM]
    assert await window_of([*lead, *chat(50)], max_messages=12) == [*lead, *chat(50)[-6:]]


async def test_the_users_last_message_and_the_newest_step_stay_even_over_the_budget(window_of):
    newest = [user(), *[says("word " * 50)] * 80]
    assert await window_of([*chat(3), *newest], max_tokens=10) == newest[:2]


async def test_both_limits_hold_and_the_users_counter_is_used(window_of):
    ten_each = {"count_tokens": lambda message: 10}
    assert len(await window_of(chat(50), max_messages=40, max_tokens=80, **ten_each)) == 6
    assert len(await window_of(chat(50), max_messages=8, max_tokens=400, **ten_each)) == 6


async def test_the_start_stays_while_it_fits_then_leaves_a_quarter_free(memory):
    lengths = []
    for n in range(15):
        async with memory.turn("c") as turn:
            turn.history.extend(chat(1, first=n))
            lengths.append(len(await turn.history.window(max_messages=16)))
    assert lengths == [2, 4, 6, 8, 10, 12, 14, 16, 12, 14, 16, 12, 14, 16, 12]


async def test_each_of_a_few_budgets_keeps_its_own_start(history_of):
    async with history_of(chat(100)) as history:
        before = [await history.window(max_messages=limit) for limit in (16, 24, 32, 40)]
        history.append(user())
        after = [await history.window(max_messages=limit) for limit in (16, 24, 32, 40)]
    assert after == [[*window, user()] for window in before]


async def test_a_window_is_no_change_by_itself(memory):
    async with memory.turn("c") as turn:
        turn.history.extend(chat(20))
    async with memory.turn("c") as turn:
        await turn.history.window(max_messages=4)
    assert (await memory.read("c")).version == 1


async def test_a_history_that_fits_again_after_a_pop_is_whole_again(history_of):
    async with history_of([*chat(4), user()]) as history:
        assert len(await history.window(max_messages=8)) < 8
        await history.pop()
        assert await history.window(max_messages=8) == chat(4)


TAKES_TURNS = """
import json, sys, turnstate
store = turnstate.open(sys.argv[1])
for line in sys.stdin:
    with store.sync.turn("c") as turn:
        turn.history.extend(json.loads(line))
        window = turn.history.window(max_tokens=200)
    print(json.dumps(window), flush=True)
"""


def test_two_processes_that_take_turns_choose_the_same_start(memory, sqlite_url):
    command = [sys.executable, "-c", TAKES_TURNS, sqlite_url]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    starts = set()
    with subprocess.Popen(command, **pipes) as one, subprocess.Popen(command, **pipes) as other:
        for n in range(30):
            with memory.sync.turn("c") as turn:
                turn.history.extend(chat(1, first=n))
                alone = turn.history.window(max_tokens=200)
            process = (one, other)[n % 2]
            print(json.dumps(chat(1, first=n)), file=process.stdin, flush=True)
            assert json.loads(process.stdout.readline()) == alone
            starts.add(alone[0]["content"])
    assert 2 < len(starts) < 12


async def test_a_window_over_100_000_messages_reads_about_as_much_as_it_returns(
    open_store, sqlite_url, monkeypatch
):
    store = open_store(sqlite_url)
    for first in range(0, 50_000, 5_000):
        async with store.turn("c") as turn:
            turn.history.extend([SYSTEM] * (first == 0) + chat(5_000, first=first))
    positions, read = set(), Timeline.read

    def counted(timeline, start, stop):
        positions.update(range(start, stop))
        return read(timeline, start, stop)

    monkeypatch.setattr(Timeline, "read", counted)
    for most in (2.1, 1.01):  # it looks for a start, and then has one
        positions.clear()
        async with store.turn("c") as turn:
            turn.history.append(user())
            window = await turn.history.window(max_tokens=4000)
        assert 200 < len(window) <= len(positions) <= most * len(window)


async def test_thinking_signed_before_the_start_moved_is_left_out_for_good(history_of):
    plain = says([{"type": "text", "text": "so"}])
    async with history_of([user(), thinks()] * 9 + [user()]) as history:
        moved = await history.window(max_messages=16)
        assert moved == [user(), plain] * (len(moved) // 2) + [user()]
        history.extend([thinks(), user()])
        assert await history.window(max_messages=16) == [*moved, thinks(), user()]


async def test_the_start_stays_over_the_budget_while_a_tool_loop_has_thinking(history_of):
    async with history_of([*chat(10), user("go")]) as history:
        start = await history.window(max_messages=4)
        history.extend(open_loop()[1:])
        assert await history.window(max_messages=4) == start + open_loop()[1:]
        assert await history.window(max_messages=3) == start + open_loop()[1:]
        history.extend([says(), user()])
        assert await history.window(max_messages=4) == [user("go"), says(), user()]


async def test_a_summary_waits_for_a_tool_loop_that_has_thinking(history_of):
    async with history_of(chat(10)) as history:
        await history.compact(lambda messages: "first", keep=10)
        history.extend(open_loop())
        before = await history.window()
        await history.compact(lambda messages: "second", keep=5)
        assert await history.window() == before
        history.extend([thinks(), user()])
        after = str(await history.window())
        assert "second" in after
        assert "thinking" not in after


async def test_a_larger_budget_leaves_out_thinking_signed_under_a_trimmed_window(history_of):
    async with history_of([*chat(10), user()]) as history:
        await history.window(max_messages=4)
        history.extend([thinks(), user()])
        assert "thinking" not in str(await history.window(max_messages=100))


STEPS = st.lists(st.sampled_from(["answer", "answer", "call", "call", "compact"]), max_size=40)


@pytest.mark.parametrize("budget", [{"max_messages": 9}, {"max_tokens": 250}, {}], ids=str)
def test_no_window_holds_thinking_whose_signature_is_broken(history_of, budget):
    async def converse(steps):
        signer, loop = Signer(), []
        async with history_of([user()]) as history:
            for n, step in enumerate(steps):
                if step == "compact":
                    await history.compact(lambda messages, n=n: f"summary {n}", keep=3)
                    continue
                window = await history.window(**budget)
                assert faults(ANTHROPIC, window) == signer.broken(window) == []
                assert all(message in window for message in loop)
                if not loop and len(window) > 2:
                    assert len(window) <= budget.get("max_messages", 999)
                    assert sum(map(estimate_tokens, window)) <= budget.get("max_tokens", 9999)
                if step == "call":
                    loop.append(says([signer.think(window), *calls(ANTHROPIC, "a")[0]["content"]]))
                    history.extend([loop[-1], *results(ANTHROPIC, "a")])
                else:
                    reply = says([signer.think(window), {"type": "text", "text": "so"}])
                    history.extend([reply, user(f"question {n}")])
                    loop = []

    @settings(max_examples=40)
    @given(STEPS)
    def holds(steps):
        asyncio.run(converse(steps))

    holds()
