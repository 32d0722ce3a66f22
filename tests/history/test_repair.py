"""Histories that a provider would reject give windows that it accepts."""

import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.history.judge import FORMATS, faults, is_users_own
from tests.history.shapes import (
    ANTHROPIC,
    BEDROCK,
    CHAT,
    GEMINI,
    OLLAMA,
    RESPONSES,
    SYSTEM,
    calls,
    chat,
    results,
    says,
    step,
    user,
)

each_format = pytest.mark.parametrize("f", FORMATS)


def reasoning(id_):
    return {"type": "reasoning", "id": id_, "summary": []}


@each_format
async def test_a_limit_keeps_both_a_call_and_its_result_or_neither(window_of, f):
    exchange = [user("go", f), *calls(f, "a", "b"), *results(f, "a", "b"), says("done", f)]
    for limit in range(len(exchange) * 4):
        window = await window_of(exchange * 4, max_messages=limit)
        assert faults(f, window) == []
        assert (window[0], window[-1]) == (exchange[0], exchange[-1])
        assert len(window) <= max(limit, 2)
        assert window[-len(exchange) :] == exchange or limit < len(exchange)


@each_format
async def test_after_a_save_and_a_crash_between_call_and_result_the_window_is_valid(memory, f):
    with pytest.raises(RuntimeError):
        async with memory.turn("c") as turn:
            turn.history.extend([user("go", f), *calls(f, "a", "b"), *results(f, "b")])
            await turn.save()
            raise RuntimeError
    async with memory.turn("c") as turn:
        turn.history.append(user("well?", f))
        window = await turn.history.window(max_messages=1)
        assert faults(f, window) == []
        assert str(window).count("interrupted, outcome unknown") == str(window).count("found") == 1
        assert "interrupted" not in str(await turn.history.messages())


@each_format
async def test_a_result_without_a_call_is_left_out(window_of, f):
    assert await window_of([*chat(1, f), *results(f, "a"), *chat(1, f)]) == chat(1, f) * 2


@each_format
async def test_a_user_who_speaks_while_a_tool_runs_starts_no_exchange(window_of, f):
    asked, answer, aside = [user("go", f), *calls(f, "a")], results(f, "a"), user("hurry", f)
    window = await window_of([*chat(2, f), *asked, aside, *answer], max_messages=1)
    if f not in (GEMINI, BEDROCK):
        assert window == [*asked, *answer, aside]
    assert window[:2] == asked
    assert faults(f, window) == []


@each_format
@pytest.mark.parametrize("limit", [None, 20])
async def test_a_result_that_comes_exchanges_later_is_where_it_arrived_with_its_call(
    history_of, f, limit
):
    async with history_of(
        [user("go", f), *calls(f, "a"), *chat(12, f), user("well?", f)]
    ) as history:
        before = await history.window(max_messages=limit)
        history.extend(results(f, "a", text="refunded"))
        window = await history.window(max_messages=limit)
    assert window[:-2] == before
    assert window[-1:] == results(f, "a", text="refunded")
    assert faults(f, window) == []


@each_format
async def test_calls_that_never_get_results_do_not_hold_the_window_open(window_of, f):
    window = await window_of([user("go", f), *calls(f, "a")] * 100, max_messages=12)
    assert len(window) <= 12
    assert faults(f, window) == []


@each_format
async def test_a_repeated_call_id_is_answered_where_it_was_last_used(window_of, f):
    asked = [user("go", f), *calls(f, "a")]
    window = await window_of([*asked, *asked, *results(f, "a")])
    assert window[-2:] == [asked[-1], *results(f, "a")]
    assert window[3] == asked[0] or f == BEDROCK  # where it joins the message before it
    assert "interrupted" in str(window[2])


@each_format
async def test_an_empty_tool_result_is_kept(window_of, f):
    history = [user("go", f), *calls(f, "a"), *results(f, "a", text="")]
    filled = [*history[:2], *results(f, "a", text="[no output]")]
    assert await window_of(history) == (filled if f == BEDROCK else history)


@each_format
async def test_a_model_that_spoke_first_stays_except_for_gemini(window_of, f):
    history = [says("Which size?", f), user("Large", f)]
    assert await window_of(history) == (history[1:] if f == GEMINI else history)


async def test_an_agent_that_only_a_system_prompt_set_to_work_keeps_its_steps(window_of):
    history = [SYSTEM, *calls(CHAT, "a"), *results(CHAT, "a")]
    assert await window_of(history, max_messages=2) == history


@each_format
async def test_an_empty_message_is_left_out_only_where_its_provider_rejects_it(window_of, f):
    history = [user("go", f), *calls(f, "a"), *results(f, "a"), says("", f), user("and?", f)]
    accepted = f in (CHAT, RESPONSES, OLLAMA)
    if f == BEDROCK:
        joined = history[2]["content"] + history[4]["content"]
        assert await window_of(history) == [*history[:2], user(joined)]
        return
    assert await window_of(history) == [m for m in history if accepted or m != says("", f)]


async def test_a_blank_text_block_is_left_out_for_anthropic(window_of):
    [call] = calls(ANTHROPIC, "a")
    padded = {**call, "content": [{"type": "text", "text": "\n"}, *call["content"]]}
    answer = results(ANTHROPIC, "a")
    assert await window_of([user(), padded, *answer]) == [user(), call, *answer]


async def test_an_empty_list_of_tool_calls_is_left_out(window_of):
    history = [user(), {**says(), "tool_calls": []}, {**says(None), "tool_calls": None}]
    assert await window_of(history) == [user(), says()]


async def test_anthropic_results_are_put_before_the_users_words(window_of):
    [answer], words = results(ANTHROPIC, "a"), {"type": "text", "text": "hurry"}
    asked = [user(), *calls(ANTHROPIC, "a")]
    window = await window_of([*asked, user([words, *answer["content"]])])
    assert window == [*asked, answer, user([words])]


async def test_a_server_tool_that_was_broken_off_is_left_out_once_the_user_speaks(window_of):
    words = {"type": "text", "text": "Searching."}
    paused = [user(), says([words, {"type": "server_tool_use", "id": "s", "input": {}}])]
    assert await window_of(paused) == paused
    assert await window_of([*paused, user()]) == [user(), says([words]), user()]


async def test_a_gemini_signature_stays_on_its_empty_text_part(window_of):
    signed = {"role": "model", "parts": [{"text": "", "thoughtSignature": "abc"}]}
    history = [user("go", GEMINI), signed, user("and?", GEMINI)]
    assert await window_of(history) == history


async def test_a_gemini_stand_in_has_the_calls_id_name_and_spelling(window_of):
    call = {"role": "model", "parts": [{"function_call": {"id": "7", "name": "look"}}]}
    [part] = (await window_of([user("go", GEMINI), call]))[-1]["parts"]
    response = {"error": "interrupted, outcome unknown"}
    assert part == {"function_response": {"id": "7", "name": "look", "response": response}}


@pytest.mark.parametrize(
    "tool", ["function", "custom_tool", "computer", "local_shell", "shell", "apply_patch"]
)
async def test_each_client_tool_of_responses_gets_a_stand_in_of_its_own_type(window_of, tool):
    window = await window_of([user(), {"type": f"{tool}_call", "call_id": "a"}])
    assert (window[-1]["type"], window[-1]["call_id"]) == (f"{tool}_call_output", "a")


async def test_an_item_id_is_sent_once_though_it_repeats_in_a_later_turn(history_of):
    reply = {"type": "message", **says()}
    made = [reasoning("r"), {**reply, "id": "m"}]
    async with history_of([user(), *made, user()]) as history:
        await history.window()
        history.extend(made)
        assert await history.window() == [user(), *made, user(), reply]


@each_format
async def test_a_history_that_ends_on_an_empty_user_message_still_ends_on_the_user(history_of, f):
    async with history_of([*chat(1, f), user("", f)]) as history:
        window = await history.window()
        assert is_users_own(window[-1])
        assert faults(f, window) == []
        history.extend([says("Yes?", f), user("hi", f)])
        assert (await history.window())[:3] == window


@pytest.mark.parametrize("f", [ANTHROPIC, GEMINI, BEDROCK])
async def test_a_history_that_ends_on_a_result_without_a_call_still_ends_on_the_user(window_of, f):
    assert is_users_own((await window_of([*chat(1, f), *results(f, "a")]))[-1])


def with_function(**fields):
    [message] = calls(CHAT, "a")
    message["tool_calls"][0]["function"] |= fields
    return message


WORDS_BLOCK = {"type": "text", "text": "so"}
USE = calls(ANTHROPIC, "a")[0]["content"][0]
HALF_MADE = {
    "unsigned thinking": (ANTHROPIC, [says([{"type": "thinking", "thinking": "hm"}])], []),
    "an empty signature": (
        ANTHROPIC,
        [says([{"type": "thinking", "thinking": "hm", "signature": ""}, WORDS_BLOCK])],
        [says([WORDS_BLOCK])],
    ),
    "only reasoning": (CHAT, [{**says(""), "reasoning_content": "hm"}], []),
    "half of the arguments": (
        CHAT,
        [with_function(arguments='{"sku": "A'), *results(CHAT, "a")],
        step(CHAT),
    ),
    "no name": (
        CHAT,
        [with_function(name=""), *results(CHAT, "a")],
        [with_function(name="unnamed_tool"), *results(CHAT, "a")],
    ),
    "no id": (ANTHROPIC, [says([WORDS_BLOCK, {**USE, "id": None}])], [says([WORDS_BLOCK])]),
    "input as text": (
        ANTHROPIC,
        [says([{**USE, "input": '{"sku'}]), *results(ANTHROPIC, "a")],
        step(ANTHROPIC),
    ),
    "a blank in a result": (
        ANTHROPIC,
        step(ANTHROPIC, text=[{"type": "text", "text": " "}, WORDS_BLOCK]),
        step(ANTHROPIC, text=[WORDS_BLOCK]),
    ),
    "one id twice": (
        ANTHROPIC,
        [*calls(ANTHROPIC, "a", "a"), *results(ANTHROPIC, "a", "a")],
        step(ANTHROPIC),
    ),
    "one id for two calls": (
        CHAT,
        [*calls(CHAT, "a", "a"), *results(CHAT, "a"), *results(CHAT, "a", text="other")],
        step(CHAT) + step(CHAT, text="other"),
    ),
    "responses in two contents": (
        GEMINI,
        [*calls(GEMINI, "a", "b"), *results(GEMINI, "a"), *results(GEMINI, "b")],
        [*calls(GEMINI, "a", "b"), *results(GEMINI, "a", "b")],
    ),
    "a result in another format": (CHAT, [*calls(CHAT, "a"), *results(ANTHROPIC, "a")], step(CHAT)),
}


@pytest.mark.parametrize(("f", "stored", "sent"), HALF_MADE.values(), ids=list(HALF_MADE))
async def test_what_is_half_made_is_mended_or_left_out(window_of, f, stored, sent):
    assert await window_of([user("go", f), *stored]) == [user("go", f), *sent]


async def test_only_the_last_four_cache_marks_are_sent_at_any_depth(window_of):
    marked = [{**WORDS_BLOCK, "cache_control": {"type": "ephemeral"}}]
    later = [says(marked), user(marked)] * 2
    window = await window_of([user(marked), *step(ANTHROPIC, text=marked), *later])
    assert window == [user([WORDS_BLOCK]), *step(ANTHROPIC, text=[WORDS_BLOCK]), *later]


@pytest.mark.parametrize(
    ("f", "call"),
    [
        (RESPONSES, {"type": "mcp_approval_request", "id": "a", "name": "pay", "arguments": "{}"}),
        (RESPONSES, {"type": "program", "id": "p", "call_id": "a", "code": "pay()"}),
        (CHAT, {**says(None), "function_call": {"name": "pay", "arguments": "{}"}}),
    ],
)
async def test_approvals_programs_and_legacy_calls_are_answered_too(window_of, f, call):
    window = await window_of([user(), call, user()])
    assert "interrupted" in str(window[2])
    assert faults(f, window) == []
    assert await window_of(window) == window


async def test_a_program_that_waits_for_its_tools_result_is_not_interrupted(window_of):
    [call] = calls(RESPONSES, "a")
    program = {"type": "program", "id": "p", "call_id": "q", "code": "look()"}
    nested = {**call, "caller": {"type": "program", "caller_id": "q"}}
    history = [user(), program, *[nested, *results(RESPONSES, "a")] * 2]
    assert await window_of(history, max_messages=4) == history


async def test_ollamas_results_pair_by_order_where_they_have_no_name(window_of):
    history = [user(), *calls(OLLAMA, "a", "b"), *[{"role": "tool", "content": "found"}] * 2]
    assert await window_of(history) == history


async def test_mistral_gets_no_user_message_directly_after_a_result(window_of):
    history = [user(), {**calls(CHAT, "a")[0], "prefix": False}, *results(CHAT, "a"), user()]
    roles = [message["role"] for message in await window_of(history)]
    assert roles == ["user", "assistant", "tool", "assistant", "user"]


FRAMEWORKS = {
    "LangChain": [
        {"type": "human", "data": {"content": "go"}},
        {"type": "ai", "data": {"content": "", "tool_calls": [{"id": "a"}]}},
    ],
    "Pydantic AI": [
        {"kind": "request", "parts": [{"part_kind": "user-prompt", "content": "go"}]},
        {"kind": "response", "parts": []},
        {"kind": "request", "parts": [{"part_kind": "tool-return", "content": ""}]},
    ],
    "Agent Framework": [
        {"type": "message", "role": "user", "contents": [{"type": "text", "text": "go"}]},
        {"type": "message", "role": "tool", "contents": [{"call_id": "a"}]},
    ],
    "ADK": [
        {"author": "user", "id": "1", "content": user("go", GEMINI)},
        {"author": "bot", "id": "1", "content": calls(GEMINI, "a")[0]},
    ],
}


@pytest.mark.parametrize("exchange", FRAMEWORKS.values(), ids=list(FRAMEWORKS))
async def test_a_frameworks_messages_are_cut_at_its_user_and_never_edited(window_of, exchange):
    assert await window_of(exchange * 3) == exchange * 3
    assert await window_of(exchange * 3, max_messages=1) == exchange


async def test_unknown_shapes_pass_through(window_of):
    unknown = [{}, {"type": "new_item", "content": ""}, {"role": "critic", "content": ""}]
    assert await window_of(unknown, max_tokens=1) == unknown
    assert await window_of([*unknown, user(), *unknown]) == [*unknown, user(), *unknown]


@st.composite
def broken_histories(draw, f):
    """Exchanges that break off anywhere, with strays from other exchanges among them."""
    history = []
    for n in range(draw(st.integers(1, 6))):
        exchange = [user(f"question {n}", f)]
        for _ in range(draw(st.integers(0, 2))):
            ids = draw(st.lists(st.sampled_from("abc"), min_size=1, max_size=3))
            thought = [reasoning(draw(st.sampled_from("rstuvw")))] if f == RESPONSES else []
            exchange += [*thought, *calls(f, *ids), *results(f, *draw(st.permutations(ids)))]
        exchange.append(says(draw(st.sampled_from(["done", ""])), f))
        history += exchange[: draw(st.none() | st.integers(1, len(exchange)))]
    for stray in draw(st.lists(st.sampled_from(history), max_size=3)):
        history.insert(draw(st.integers(0, len(history))), stray)
    return history[draw(st.integers(0, 2)) :]


@each_format
def test_a_history_broken_off_at_any_point_gives_a_valid_window(history_of, f):
    async def check(messages, limit):
        may_open = bool(messages) and not is_users_own(messages[0])
        async with history_of() as growing:
            for length, message in enumerate(messages, 1):
                growing.append(message)
                window = await growing.window(max_messages=limit)
                assert faults(f, window, may_open=may_open) == []
                if length <= limit and not faults(f, messages[:length]) and f != GEMINI:
                    assert window == messages[:length] or says("") in messages
            while await growing.pop():
                assert faults(f, await growing.window(max_messages=limit), may_open=may_open) == []

    @settings(max_examples=20)
    @given(broken_histories(f), st.integers(1, 30))
    def holds(messages, limit):
        asyncio.run(check(messages, limit))

    holds()


WORDS = ["role", "type", "content", "parts", "id", "call_id", "tool_calls", "tool_call_id", "text"]
WORDS += ["user", "assistant", "model", "tool", "tool_use", "tool_result", "tool_use_id", "kind"]
WORDS += ["function_call", "functionResponse", "reasoning", "thinking", "contents", "author", ""]
word = st.sampled_from(WORDS)
odd_value = st.recursive(
    word | st.none() | st.integers(0, 1) | st.just(b"x"),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(word, inner, max_size=3),
    max_leaves=5,
)
odd_messages = st.lists(
    st.fixed_dictionaries(
        {},
        optional={"role": st.sampled_from(["user", "assistant", "model", "tool", []])}
        | dict.fromkeys(["type", "content", "parts", "id", "call_id", "tool_calls"], odd_value),
    ),
    max_size=5,
)


def test_no_shape_of_message_makes_a_window_fail(window_of):
    @settings(max_examples=80)
    @given(odd_messages)
    def holds(messages):
        assert asyncio.run(window_of([*messages, user("last")], max_tokens=60))[-1] == user("last")
        window = asyncio.run(window_of([*messages, user("last")], format="anthropic"))
        assert user("last") in window

    holds()


@pytest.mark.parametrize("f", [CHAT, ANTHROPIC, GEMINI])
@pytest.mark.parametrize("options", [{}, {"max_messages": 3}, {"format": "bedrock"}])
async def test_the_letter_case_of_a_role_changes_nothing(window_of, f, options):
    history = [user("a", f), says("b", f), user("c", f), *step(f), says("d", f), user("e", f)]
    titled = [{**message, "role": message["role"].title()} for message in history]
    assert await window_of(titled, **options) == await window_of(history, **options)
