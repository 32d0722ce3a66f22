"""Windows of real conversations, and of requests that the providers really answered."""

import pytest

from tests.history.judge import faults
from tests.history.shapes import ANTHROPIC, BEDROCK, CHAT, GEMINI, NAMES, RESPONSES
from tests.support.needs import data_rows
from turnstate.history.tokens import estimate_tokens

RECORDED = {f: f for f in (CHAT, RESPONSES, ANTHROPIC, GEMINI, BEDROCK)} | {"compatible_chat": CHAT}


async def windows(memory, name, messages, budgets):
    """Each from a snapshot of its own, so that no budget's start affects another."""
    async with memory.turn(name) as turn:
        turn.history.extend(messages)
    for budget in budgets:
        yield budget, await (await memory.read(name)).history.window(**budget)


async def test_every_window_of_every_airline_conversation_is_valid(memory):
    for n, row in enumerate(data_rows("airline.jsonl")):
        messages = row["messages"]
        budgets = [{"max_messages": limit} for limit in range(1, len(messages) + 1)]
        async for budget, window in windows(memory, n, messages, budgets):
            assert faults(CHAT, window) == []
            assert len(window) <= max(budget["max_messages"], 4)  # the prompt, a user and a step
            assert window[-1] == messages[-1]
        assert window == messages


@pytest.mark.parametrize(("file", "format_"), RECORDED.items())
async def test_recorded_requests_are_valid_at_every_budget_and_unchanged_if_they_fit(
    memory, file, format_
):
    for n, row in enumerate(data_rows(f"{file}.jsonl")):
        messages = row["messages"]
        may_open = messages[0]["role"] == "assistant"
        assert faults(format_, messages, may_open=may_open) == [], (
            "the judge must accept what the provider did"
        )
        sizes = list(map(estimate_tokens, messages))
        edges = {sum(sizes[at:]) - less for at in range(len(sizes)) for less in (0, 1)}
        budgets = [{"max_messages": limit} for limit in range(len(messages) + 1)]
        budgets += [{"max_tokens": limit} for limit in edges]
        unchanged = [{"max_messages": len(messages)}, {"max_tokens": sum(sizes)}]
        unchanged.append({"format": NAMES[format_]})
        async for budget, window in windows(memory, n, messages, [*budgets, unchanged[-1]]):
            assert window
            assert faults(format_, window, may_open=may_open) == []
            if budget in unchanged:
                assert window == messages


async def test_the_request_that_was_rejected_is_repaired(window_of):
    [row] = data_rows("openai_responses_rejected.jsonl")
    question, _, *rest = row["messages"]
    assert faults(RESPONSES, row["messages"])
    assert await window_of(row["messages"]) == [question, *rest]


async def test_chained_airline_windows_repeat_their_prefix_and_fill_their_budget(memory):
    messages = [message for row in data_rows("airline.jsonl") for message in row["messages"]]
    turns = [messages[:1]]  # one conversation has one system prompt
    for message in messages:
        if message["role"] == "system":
            continue
        if message["role"] == "user":
            turns.append([])
        turns[-1].append(message)

    sizes, previous, previous_sizes = [], [], []
    repeated = 0
    for exchange in turns:
        async with memory.turn("chained") as turn:
            for message in exchange:
                if message["role"] == "assistant":  # the model is called for each of these
                    window = await turn.history.window(max_tokens=8000)
                    same = 0
                    while same < min(len(window), len(previous)) and window[same] == previous[same]:
                        same += 1
                    counts = previous_sizes[:same] + list(map(estimate_tokens, window[same:]))
                    assert sum(counts) <= 8000
                    repeated += sum(counts[:same])
                    sizes.append(sum(counts))
                    previous, previous_sizes = window, counts
                turn.history.append(message)

    repeats, fills = repeated / sum(sizes), sum(sizes) / len(sizes) / 8000
    print(f"{len(sizes)} requests: {repeats:.1%} repeated, {fills:.1%} of the budget used")
    assert repeats >= 0.90
    assert fills >= 0.70
