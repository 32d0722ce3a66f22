"""Summaries."""

import asyncio

import pytest

from tests.history.judge import FORMATS, faults
from tests.history.shapes import BEDROCK, SYSTEM, calls, chat, results, says, user
from turnstate.history import notes


class Summarizer:
    def __init__(self, text="the gist"):
        self.text, self.seen = text, []
        self.began, self.may_end = asyncio.Event(), asyncio.Event()

    def __call__(self, messages):
        self.seen.append(messages)
        return self.text

    async def slowly(self, messages):
        self.began.set()
        await self.may_end.wait()
        return self(messages)


async def test_windows_show_the_summary_in_the_users_role_and_the_originals_stay(store):
    summarize = Summarizer()
    async with store.turn("c") as turn:
        turn.history.extend([SYSTEM, *chat(5)])
    async with store.turn("c") as turn:
        assert await turn.history.compact(summarize, keep=3)
    history = (await store.read("c")).history
    system, summary, *kept = await history.window()
    assert (system, summary["role"], kept) == (SYSTEM, "user", chat(5)[-4:])
    assert summary["content"].startswith("[Summary")
    assert summary["content"].endswith("the gist")
    assert summarize.seen == [chat(3)]
    assert await history.messages() == [SYSTEM, *chat(5)]


@pytest.mark.parametrize("f", FORMATS)
async def test_every_cut_is_legal_and_keeps_enough(history_of, f):
    exchange = [user("go", f), *calls(f, "a", "b"), *results(f, "a", "b"), says("done", f)]
    for keep in range(3 * len(exchange) + 1):
        summarize = Summarizer()
        async with history_of(exchange * 4) as history:
            await history.compact(summarize, keep=keep)
            window = await history.window()
        assert faults(f, window) == faults(f, summarize.seen[0]) == []
        if f == BEDROCK:  # where the summary joins the user's message
            window[1:1] = [user(window[0]["content"][1:])]
        assert summarize.seen[0] + window[1:] == exchange * 4
        assert keep <= len(window) - 1 <= keep + len(exchange)


async def test_the_next_summary_gets_the_last_one_and_what_follows_it(history_of):
    summarize = Summarizer()
    async with history_of(chat(3)) as history:
        await history.compact(summarize, keep=2)
        before = await history.window()
        history.extend(chat(1, first=3))
        await history.compact(summarize, keep=2)
    assert summarize.seen[1] == before


async def test_the_summary_counts_towards_the_budget_and_outlasts_a_trim(history_of):
    async with history_of(chat(3)) as history:
        await history.compact(Summarizer(), keep=2)
        for n in range(10):
            history.extend(chat(1, first=n))
            window = await history.window(max_messages=6)
            assert len(window) <= 6
            assert "the gist" in window[0]["content"]


@pytest.mark.parametrize("messages", [[], [SYSTEM], chat(10), [user(), *[says()] * 30]])
async def test_with_nothing_to_cut_nothing_is_done(history_of, messages):
    summarize = Summarizer()
    async with history_of(messages) as history:
        assert not await history.compact(summarize)
    assert summarize.seen == []


@pytest.mark.parametrize(
    ("summarize", "error"),
    [
        (lambda messages: 1 / 0, ZeroDivisionError),
        (lambda messages: None, ValueError),
        (lambda messages: " \n", ValueError),
        (lambda messages: says(), TypeError),
    ],
)
async def test_a_summariser_that_fails_or_returns_nothing_changes_nothing(
    history_of, summarize, error
):
    async with history_of(chat(20)) as history:
        with pytest.raises(error):
            await history.compact(summarize)
        assert await history.window() == chat(20)


async def test_a_summary_goes_with_any_message_that_it_covers(history_of):
    async with history_of(chat(3)) as history:
        await history.compact(Summarizer(), keep=2)
        for _ in range(2):
            await history.pop()
            assert "the gist" in str(await history.window())
        await history.pop()
        assert await history.window() == chat(3)[:3]
        await history.compact(Summarizer(), keep=1)
        await history.clear()
        history.extend(chat(5))
        assert await history.window() == chat(5)


async def test_what_is_appended_during_a_slow_summary_is_kept_and_not_covered(history_of):
    summarize = Summarizer()
    async with history_of(chat(3)) as history:
        compacting = asyncio.create_task(history.compact(summarize.slowly, keep=2))
        await summarize.began.wait()
        history.extend(chat(2, first=3))
        summarize.may_end.set()
        assert await compacting
        assert (await history.window())[1:] == chat(3, first=2)


async def test_a_slow_summary_of_messages_that_were_cleared_is_dropped(history_of):
    summarize = Summarizer()
    async with history_of(chat(3)) as history:
        compacting = asyncio.create_task(history.compact(summarize.slowly, keep=2))
        await summarize.began.wait()
        await history.clear()
        history.extend(chat(5, first=10))
        summarize.may_end.set()
        assert not await compacting
        assert await history.window() == chat(5, first=10)


async def test_a_slow_summary_does_not_replace_one_that_got_further(history_of):
    slow = Summarizer("slow")
    async with history_of(chat(5)) as history:
        compacting = asyncio.create_task(history.compact(slow.slowly, keep=6))
        await slow.began.wait()
        await history.compact(Summarizer("quick"), keep=2)
        slow.may_end.set()
        assert not await compacting
        assert "quick" in (await history.window())[0]["content"]


def test_a_change_in_the_middle_takes_only_the_summary_that_covers_it():
    earlier = notes.Summary("early words", covers=4, made_at=8)
    before = {notes.SUMMARY: notes.Summary("late words", 10, 14, True, earlier).dump(), "x": b"y"}
    left = {first: notes.after_removal(before, first, 12) for first in (3, 4, 10)}
    assert b"late words" in left[10][notes.SUMMARY]
    assert left[4][notes.SUMMARY] == earlier.dump()
    assert b"words" not in b"".join(left[3].values())
    assert left[3]["x"] == b"y"
    assert notes.Starts.load(left[10][notes.STARTS]).stale == 12
