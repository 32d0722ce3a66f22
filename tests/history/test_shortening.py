"""A budget that holds, and what must stay all the same."""

import json

import pytest

from tests.history.judge import FORMATS, Signer, faults
from tests.history.shapes import (
    ANTHROPIC,
    BEDROCK,
    CHAT,
    GEMINI,
    RESPONSES,
    SYSTEM,
    calls,
    chat,
    photo,
    results,
    says,
    step,
    user,
)
from turnstate import ChatHistoryProvider, InvokedContext, InvokingContext
from turnstate.format.codec import encode
from turnstate.history import notes
from turnstate.history.timeline import Timeline
from turnstate.history.tokens import estimate_tokens

each_format = pytest.mark.parametrize("f", FORMATS)
HUGE = "BEGIN " + "one more row, " * 150_000 + "END"
CONFIGURED = {"type": "configuration_update", "reasoning": {"effort": "high"}}


def tokens(window):
    return sum(map(estimate_tokens, window))


@each_format
async def test_a_huge_result_loses_its_middle_and_the_next_answer_keeps_its_question(history_of, f):
    async with history_of([*chat(3, f), user("go", f), *step(f, text=HUGE)]) as history:
        first = await history.window(max_tokens=8000)
        assert 5000 < tokens(first) <= 6000
        assert all(word in str(first[-1]) for word in ("BEGIN", "characters left out]", "END"))
        history.extend([says("Shall I book it?", f), user("yes", f)])
        assert await history.window(max_tokens=8000) == first + await history.messages(2)
        other = await history.window(max_tokens=7000)
        assert other[0] == user("go", f)
        assert other[-2:] == [says("Shall I book it?", f), user("yes", f)]
        assert f"[{len(HUGE):,} characters left out]" in str(other)
        assert faults(f, first) == faults(f, other) == []
        assert HUGE in str(await history.messages())


@each_format
async def test_earlier_results_give_way_before_whole_steps_do(window_of, f):
    steps = [m for n in range(60) for m in step(f, f"c{n}", "a row, " * 200)]
    masked = await window_of([user("go", f), *steps], max_tokens=8000)
    assert len(masked) == 121
    assert "characters left out" in str(masked[2])
    dropped = await window_of([user("go", f), *steps], max_tokens=2000)
    assert len(dropped) < 60
    for window, most in ((masked, 8000), (dropped, 2000)):
        assert [window[0], *window[-2:]] == [user("go", f), *steps[-2:]]
        assert tokens(window) <= most * 0.75
    assert await window_of([user("go", f), *steps], max_messages=20) == [
        user("go", f),
        *steps[-14:],
    ]


@pytest.mark.parametrize("opening", [[], [user("watch the price")]])
async def test_a_bot_that_talks_alone_is_cut_between_its_messages(history_of, opening):
    alerts = [says(f"alert {n}") for n in range(10_000)]
    async with history_of(opening + alerts) as history:
        window = await history.window(max_messages=20)
        assert window == opening + alerts[-15 + len(opening) :]
        history.append(user("stop"))
        assert await history.window(max_messages=20) == [*window, user("stop")]


@pytest.mark.parametrize("f", [CHAT, RESPONSES, ANTHROPIC])
async def test_calls_on_end_that_nothing_answers_are_cut_too(window_of, f):
    window = await window_of(
        [user(), *[m for n in range(99) for m in calls(f, f"c{n}")]], max_messages=20
    )
    assert len(window) <= 20
    assert faults(f, window) == []


async def test_ten_large_photos_stay_under_what_every_provider_takes(window_of):
    photos = [photo(ANTHROPIC, f"QUJ{n}" * 1_000_000) for n in range(10)]
    history = [message for each in photos for message in (each, says())][:-1]
    window = await window_of(history)
    assert len(json.dumps(window)) <= 18_000_000
    assert window == history[-5:]
    assert await window_of(history, max_bytes=None) == history


@each_format
async def test_a_question_stays_though_the_words_or_picture_before_it_are_too_large(window_of, f):
    asked = [says("Which size?", f), user("Large", f), user("please", f)]
    window = await window_of([photo(f, "QUJD" * 100, "so " * 9000), *asked], max_tokens=900)
    assert all(words in str(window) for words in ("Which size?", "Large", "left out]"))
    assert "QUJD" not in str(window)
    assert tokens(window) <= 900
    assert faults(f, window) == []


async def test_a_question_stays_beside_the_search_results_that_it_came_with(window_of):
    found = [{"type": "web_search_result", "url": "u", "encrypted_content": "x" * 90_000}]
    blocks = [
        {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}},
        {"type": "web_search_tool_result", "tool_use_id": "s", "content": found},
        {"type": "text", "text": "Book it?", "citations": [{"url": "u", "encrypted_index": "i"}]},
    ]
    window = await window_of([user(), says(blocks), user("yes")], max_tokens=500)
    texts = [{"type": "text", "text": text} for text in ("[result left out]", "Book it?")]
    assert window == [user(), says(texts), user("yes")]


async def test_a_question_stays_through_the_tool_loop_that_its_answer_starts(history_of):
    asked = [user("go"), says("Shall I book it?"), user("yes")]
    async with history_of([*chat(5), *asked]) as history:
        for n in range(40):
            history.extend(step(CHAT, f"c{n}", "a row, " * 90))
            window = await history.window(max_tokens=2000)
            assert all(message in window for message in asked)


@each_format
async def test_requests_repeat_their_prefix_through_a_loop_of_200_steps(history_of, f):
    sent = repeated = 0
    last, sizes = [], []
    async with history_of([user("go", f)]) as history:
        for n in range(200):
            history.extend(step(f, f"c{n}", f"{n} is a row, " * 40))
            window = await history.window(max_tokens=8000)
            same = next((n for n, message in enumerate(last) if window[n] != message), len(last))
            last, sizes = window, sizes[:same] + list(map(estimate_tokens, window[same:]))
            assert sum(sizes) <= 8000
            sent, repeated = sent + sum(sizes), repeated + sum(sizes[:same])
    assert repeated / sent >= 0.9


async def test_a_window_at_the_thousandth_step_reads_what_it_returns(history_of, monkeypatch):
    read, counts = Timeline.read, []

    def counted(timeline, start, stop):
        counts.append(stop - start)
        return read(timeline, start, stop)

    monkeypatch.setattr(Timeline, "read", counted)
    async with history_of([user("go")]) as history:
        for n in range(1000):
            history.extend(step(CHAT, f"c{n}"))
            counts.clear()
            window = await history.window(max_messages=20)
            assert sum(counts) <= (30 if n > 20 else 60)  # once, it looks for what is in force
        assert len(window) > 10


async def test_in_a_loop_under_signed_thinking_only_the_newest_result_is_cut(history_of):
    signer = Signer()
    async with history_of([*chat(3), user("go")]) as history:
        window = await history.window(max_tokens=2000)
        for _ in range(3):
            reply = says([signer.think(window), *calls(ANTHROPIC, "a")[0]["content"]])
            history.extend([reply, *results(ANTHROPIC, "a", text=HUGE)])
            before, window = window, await history.window(max_tokens=2000)
            assert window[:-1] == [*before, reply]
            assert tokens(window) <= max(tokens(before), 1000) + 700
        history.extend([says([signer.think(window), {"type": "text", "text": "so"}]), user()])
        window = await history.window(max_tokens=2000)
        assert signer.broken(window) == []
        assert tokens(window) <= 2000


IN_FORCE = {
    "a Responses compaction": (RESPONSES, {"type": "compaction", "encrypted_content": "x"}),
    "a configuration": (RESPONSES, CONFIGURED),
    "more tools": (RESPONSES, {"type": "additional_tools", "role": "developer", "tools": [{}]}),
    "an Anthropic compaction": (ANTHROPIC, says([{"type": "compaction", "content": "so far"}])),
    "an Anthropic tool": (
        ANTHROPIC,
        {**SYSTEM, "content": [{"type": "tool_addition", "tool": {}}]},
    ),
}


@pytest.mark.parametrize(("f", "held"), IN_FORCE.values(), ids=list(IN_FORCE))
@pytest.mark.parametrize("exchanges", [10, 300])
async def test_what_is_in_force_stays_when_the_start_has_passed_it(memory, f, held, exchanges):
    async with memory.turn("c") as turn:
        turn.history.extend([*chat(1), user(), held, says()])
    async with memory.turn("c") as turn:
        turn.history.extend([*chat(exchanges), user()])
    window = await (await memory.read("c")).history.window(max_messages=9)
    assert held in window[:2]
    assert len(window) <= 9
    assert faults(f, window) == []


async def test_only_the_latest_of_a_setting_stays_and_a_summary_does_not_hide_it(history_of):
    lower = {**CONFIGURED, "reasoning": {"effort": "low"}}
    async with history_of([*chat(1), lower, *chat(1), CONFIGURED, *chat(40)]) as history:
        await history.compact(lambda messages: "the gist", keep=2)
        window = await history.window()
    assert (window[0], len(window)) == (CONFIGURED, 4)


async def test_what_is_in_force_is_found_again_after_earlier_messages_are_forgotten(memory):
    async with memory.turn("c", user="ann") as turn:
        turn.history.extend(chat(2))
    async with memory.turn("c", user="bob") as turn:
        turn.history.extend([*chat(1), CONFIGURED, *chat(300)])
    await memory.erase_user("ann")
    assert (await (await memory.read("c")).history.window(max_messages=6))[0] == CONFIGURED


async def test_a_frameworks_system_prompt_stays_and_its_results_are_shortened(window_of):
    def request(*parts):
        return {"kind": "request", "parts": list(parts)}

    prompt = {"part_kind": "system-prompt", "content": "Be brief."}
    asks = {"part_kind": "user-prompt", "content": "go"}
    tool = {"tool_name": "look", "tool_call_id": "a"}
    call = {"kind": "response", "parts": [{"part_kind": "tool-call", **tool}]}
    answer = request({"part_kind": "tool-return", "content": HUGE, **tool})
    said = {"kind": "response", "parts": [{"part_kind": "text", "content": "so"}]}
    history = [request(prompt, asks), said, request(asks), said, request(asks), call, answer]
    window = await window_of(history, max_tokens=1000)
    assert window[:-1] == [request(prompt), *history[2:-1]]
    assert tokens(window) <= 1000


@pytest.mark.parametrize("limit", [None, 8])
async def test_a_call_that_may_run_on_is_not_interrupted_and_its_result_is_kept(history_of, limit):
    [running] = results(ANTHROPIC, "a", text="started")
    running["content"][0]["status"] = "running"
    cases = {
        ANTHROPIC: [*calls(ANTHROPIC, "a"), running],
        RESPONSES: [{**calls(RESPONSES, "a")[0], "async": True}],
    }
    for f, asked in cases.items():
        messages = [user("go"), *asked, says(), *chat(6)]
        async with history_of(messages) as history:
            assert "interrupted" not in str(await history.window(max_messages=limit))
            history.extend(real := results(f, "a", text="done"))
            window = await history.window(max_messages=limit)
            assert window == messages + real if limit is None else window[-2:] == [asked[0], *real]
            assert faults(f, window) == []
            assert faults(GEMINI, other := await history.window(format="gemini")) == []
            assert "interrupted" not in str(other)
            assert "done" in str(other[-1])


async def test_a_later_result_of_an_answered_call_is_kept_unless_it_is_the_same(window_of):
    history = [user("go"), *step(CHAT, text="pending"), says(), user()]
    assert await window_of(history + results(CHAT, "a", text="pending")) == history
    assert await window_of(history + results(CHAT, "a")) == history + step(CHAT)


async def test_a_providers_limit_on_pictures_holds_for_the_whole_request(window_of):
    one = photo(BEDROCK, "QUJD")
    for history in ([one, says("so", BEDROCK)] * 30 + [one], [user(one["content"] * 30)]):
        window = await window_of(history)
        assert faults(BEDROCK, window) == []
        assert window[-1]["content"][-1] == one["content"][-1]


@pytest.mark.parametrize("options", [{}, {"provide_filter": list}], ids=["plain", "filtered"])
async def test_a_provider_stores_the_request_whole_however_the_window_showed_it(memory, options):
    provider = ChatHistoryProvider(max_tokens=1000, format="gemini", **options)
    async with memory.turn("c") as turn:
        turn.history.extend(asked := [*chat(60), user("go"), *calls(CHAT, "a")])
        window = await provider.invoking(
            InvokingContext(turn, request := results(CHAT, "a", text=HUGE))
        )
        assert tokens(window) <= 1000
        assert faults(GEMINI, window) == []
        await provider.invoked(InvokedContext(turn, window, [says()]))
        assert await turn.history.messages() == [*asked, *request, says()]


@pytest.mark.parametrize("options", [{}, {"provide_filter": list}], ids=["plain", "filtered"])
async def test_a_late_result_in_a_providers_request_comes_with_its_call(memory, options):
    provider = ChatHistoryProvider(max_messages=10, **options)
    async with memory.turn("c") as turn:
        turn.history.extend([user("go"), *calls(CHAT, "a"), *chat(12)])
        window = await provider.invoking(InvokingContext(turn, results(CHAT, "a")))
    assert window[-2:] == step(CHAT)


@each_format
async def test_compact_cuts_between_the_steps_of_a_long_exchange(history_of, f):
    seen = []
    steps = [m for n in range(60) for m in step(f, f"c{n}")]
    async with history_of([user("the task", f), *steps]) as history:
        for _ in range(2):
            assert await history.compact(lambda messages: seen.append(messages) or "gist", keep=10)
            window = await history.window()
            assert window[-10:] == steps[-10:]
            assert len(window) <= 12
            assert "gist" in str(window[0])
            assert "the task" in str(window[:2])
            assert faults(f, window) == faults(f, seen[-1]) == []
            history.extend(steps)


@each_format
async def test_compact_gives_its_summariser_no_more_than_max_tokens_at_a_time(history_of, f):
    seen = []

    def summarize(messages):
        seen.append(messages)
        return f"gist {len(seen)}"

    large = [user("so " * 9000, f), *step(f, text=HUGE), says("so " * 9000, f)]
    async with history_of([*chat(60, f), *large, *chat(2, f, first=60)]) as history:
        assert await history.compact(summarize, keep=2, max_tokens=400)
        assert f"gist {len(seen)}" in str((await history.window())[0])
    assert all(tokens(portion) <= 400 and not faults(f, portion) for portion in seen)
    assert all(f"gist {n}" in str(portion[0]) for n, portion in enumerate(seen[1:], 1))
    assert all(f"answer {n}'" in str(seen) for n in range(61))


async def test_compact_says_so_if_its_summary_leaves_no_room(history_of):
    async with history_of(chat(40)) as history:
        with pytest.raises(ValueError, match="no room"):
            await history.compact(lambda messages: "word " * 200, keep=2, max_tokens=100)
        assert await history.window() == chat(40)


async def test_notes_of_the_first_release_load_and_so_do_notes_with_added_fields(memory):
    start = ["8/None", 12, 4, 18, 0, 0, 16, 0, False]
    summary = ["the gist", 4, 10, False, None]
    async with memory.turn("c") as turn:
        history, timeline = turn.history, turn.transaction.timeline()
        history.extend(chat(9))
        timeline.set_note(notes.SUMMARY, encode(summary))
        timeline.set_note(notes.STARTS, encode([[start], 18, 0]))
        window = await history.window(max_messages=8)
        assert window[1:] == chat(3, first=6)
        start, rest = notes.Start.of(start).fields(), [18, 0]
        timeline.set_note(notes.SUMMARY, encode([*summary, None, "new"]))
        timeline.set_note(notes.STARTS, encode([[[*start, "new"]], *rest, "new"]))
        assert await history.window(max_messages=8) == window


async def test_what_a_caller_does_to_a_window_reaches_no_later_one(history_of):
    async with history_of([user("go"), *step(CHAT, text=HUGE)]) as history:
        window = await history.window(max_tokens=500, format="anthropic")
        before = json.dumps(window)
        window[-1]["content"].clear()
        assert json.dumps(await history.window(max_tokens=500, format="anthropic")) == before


UNKNOWN_RUNS = {
    "one shape": lambda n: [{"speaker": "sensor", "reading": n}],
    "a role": lambda n: [{"role": "critic", "content": f"remark {n}"}],
    "pairs": lambda n: [{"ask": n}, {"reply": n, "ok": True}],
    "all different": lambda n: [{f"field {n}": n}],
}


@pytest.mark.parametrize("budget", [{"max_messages": 20}, {"max_tokens": 400}], ids=str)
@pytest.mark.parametrize("opening", [[], [user()], [user(), *step(CHAT)]], ids=len)
@pytest.mark.parametrize("run", UNKNOWN_RUNS.values(), ids=UNKNOWN_RUNS)
async def test_a_long_run_of_unknown_shapes_is_cut_where_it_repeats(
    history_of, run, opening, budget
):
    async with history_of(opening) as history:
        for n in range(90):
            history.extend(run(n))
            if n > 50:
                window = await history.window(**budget)
                assert len(window) <= budget.get("max_messages", 99)
                assert tokens(window) <= budget.get("max_tokens", 9999)
                assert window[-len(run(n)) :] == run(n)
                assert window[: len(opening[:1])] == opening[:1]
                assert sum("ask" in m for m in window) == sum("reply" in m for m in window)
