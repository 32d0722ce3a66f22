"""Generated histories, damaged ones among them: every window is valid, and fits."""

import json
import os
import random

import pytest

from tests.history.judge import FORMATS, Signer, faults, is_users_own
from tests.history.shapes import (
    ANTHROPIC,
    NAMES,
    RESPONSES,
    calls,
    photo,
    results,
    says,
    step,
    user,
)
from tests.history.test_recorded import RECORDED
from tests.history.test_repair import FRAMEWORKS
from tests.support.needs import data_rows
from turnstate.history.memo import Memo
from turnstate.history.tokens import estimate_tokens
from turnstate.history.transcript import describe

SEEDS = int(os.environ.get("TURNSTATE_TEST_SEEDS", "6"))


def generated(chance, f, damage):
    history = []
    for n in range(chance.randint(1, 9)):
        words = f"question {n} " + "and so on " * chance.choice([0, 0, 0, 200])
        exchange = [photo(f, "QUJD" * 200, words) if chance.random() < 0.15 else user(words, f)]
        for k in range(chance.choice([0, 0, 1, 2, 9])):
            ids = chance.sample("abcd", chance.choice([1, 1, 2, 3]))
            made = calls(f, *ids)
            if f == RESPONSES and chance.random() < 0.5:
                made.insert(0, {"type": "reasoning", "id": f"rs_{n}_{k}", "summary": []})
            text = f"row {n} {k} " * chance.choice([1, 1, 20, 900])
            exchange += made + results(f, *chance.sample(ids, len(ids)), text=text)
        alerts = [says(f"answer {n} {k}", f) for k in range(chance.choice([1, 1, 1, 1, 25]))]
        history += exchange + alerts
    del history[len(history) - chance.randint(0, 1) :]
    for _ in range(damage):
        at = chance.randrange(len(history))
        match chance.randrange(6):
            case 0 if at:
                del history[at]
            case 1:
                history.insert(at + 1, chance.choice(history))
            case 2 if at:
                history.insert(chance.randint(at, len(history)), history.pop(at))
            case 3:
                history.insert(at + 1, chance.choice([user("", f), says("", f), says(" ", f)]))
            case 4:
                history[at + 1 : at + 1] = calls(f, "a", "a") + results(f, "a", "a")
            case _:
                history.insert(at + 1, user("hurry", f))
    return history


def a_budget(chance):
    return chance.choice(
        [
            {"max_messages": chance.randint(1, 40)},
            {"max_tokens": chance.choice([50, 300, 1000, 2500, 8000]) + chance.randrange(50)},
            {"max_bytes": chance.randint(500, 20_000)},
            {"max_messages": chance.randint(5, 30), "max_tokens": chance.randint(500, 4000)},
        ]
    )


def fits(window, max_messages=10**9, max_tokens=10**9, max_bytes=10**9, format=None):
    size = len(json.dumps(window, default=lambda data: "=" * (len(data) * 4 // 3)))
    tokens = sum(map(estimate_tokens, window))
    return len(window) <= max_messages and tokens <= max_tokens and size <= max_bytes


def is_the_least(window, budget):
    """One user's message and one step, with its results cut short unless only messages count."""
    shown = json.dumps(window, default=str)
    by_weight = {name: limit for name, limit in budget.items() if name != "max_messages"}
    is_cut = fits(window, **by_weight) or shown.count("row ") <= 60
    return is_cut and shown.count("question") <= 1 and shown.count("answer") <= 1


@pytest.mark.parametrize("translated", [False, True], ids=["as stored", "translated"])
@pytest.mark.parametrize("damage", [0, 4])
@pytest.mark.parametrize("f", FORMATS)
async def test_each_window_of_a_growing_history_is_valid_and_fits(
    history_of, f, damage, translated
):
    for seed in range(SEEDS):
        chance = random.Random(f"{seed} {f} {damage} {translated}")
        messages, budget = generated(chance, f, damage), a_budget(chance)
        target = chance.choice(FORMATS) if translated else f
        budget["format"] = NAMES[target] if translated else None
        async with history_of() as history:
            while len(history) < len(messages):
                history.extend(messages[len(history) :][: chance.choice([1, 1, 2, 5, 60])])
                window = await history.window(**budget)
                assert faults(target, window) == [], seed
                assert fits(window, **budget) or damage or is_the_least(window, budget), seed
                assert fits(window, **budget) or sum(map(is_users_own, window)) <= 4, seed
                assert await history.window(**budget) == window, seed
            assert await history.messages() == messages


@pytest.mark.parametrize("f", FORMATS)
async def test_every_budget_gives_a_valid_window_that_ends_as_the_history_does(memory, f):
    history = [user("question", f), *step(f), says("answer", f)] * 3
    history += [user("question", f), *step(f, text="row " * 300) * 3]
    async with memory.turn("c") as turn:
        turn.history.extend(history)
    budgets = [{"max_messages": limit} for limit in range(len(history) + 1)]
    budgets += [{"max_tokens": limit} for limit in range(0, 1500, 11)]
    for budget in budgets:
        window = await (await memory.read("c")).history.window(**budget)
        assert faults(f, window) == []
        assert fits(window, **budget) or (len(window) == 3 and is_the_least(window, budget))
        assert window[-2] == history[-2]


def mangled(chance, value):
    """With something at some depth missing, or of the wrong kind."""
    if not isinstance(value, dict | list) or not value or chance.random() < 0.15:
        return chance.choice(
            [None, "", " ", [], {}, 7, b"x", "x" * 900, [None], [{}], ("a",), True]
        )
    copy = value.copy()
    key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if chance.random() < 0.3:
        del copy[key]
    else:
        copy[key] = mangled(chance, value[key])
    return copy


async def test_no_damage_to_a_real_request_makes_a_window_or_a_reading_fail(history_of):
    requests = [row["messages"] for file in RECORDED for row in data_rows(f"{file}.jsonl")]
    requests += [*FRAMEWORKS.values(), *([photo(f, "QUJD"), *step(f)] for f in FORMATS)] * 8
    for seed in range(SEEDS * 25):
        chance = random.Random(seed)
        messages = [m for _ in range(chance.randint(1, 2)) for m in chance.choice(requests)]
        for _ in range(4):
            messages = mangled(chance, messages) if chance.random() < 0.9 else messages
            messages = (
                [m for m in messages if isinstance(m, dict)] if isinstance(messages, list) else []
            )
        assert all(isinstance(part.text, str) for m in messages for part in describe(m).parts)
        target = chance.choice(FORMATS)
        async with history_of([user("first"), *messages]) as history:
            for budget in (a_budget(chance), {**a_budget(chance), "format": NAMES[target]}):
                assert await history.window(**budget) == await history.window(**budget) != [], seed


@pytest.mark.parametrize("budget", [{"max_messages": 9}, {"max_tokens": 700}], ids=str)
async def test_no_shortening_leaves_thinking_whose_signature_is_broken(history_of, budget):
    for seed in range(SEEDS):
        chance, signer = random.Random(seed), Signer()
        async with history_of([user()]) as history:
            for n in range(40):
                if chance.random() < 0.05:
                    await history.compact(lambda messages, n=n: f"summary {n}", keep=2)
                window = await history.window(**budget)
                assert faults(ANTHROPIC, window) == signer.broken(window) == [], seed
                thought = [signer.think(window)] * (chance.random() < 0.5)
                if chance.random() < 0.7:
                    text = "row " * chance.choice([1, 60, 2000])
                    asked, answered = step(ANTHROPIC, text=text)
                    history.extend([says(thought + asked["content"]), answered])
                else:
                    history.append(says([*thought, {"type": "text", "text": "so"}]))
                    history.extend([user(f"question {n}")] * (chance.random() < 0.8))


@pytest.mark.parametrize("f", FORMATS)
async def test_a_process_that_remembers_nothing_makes_the_same_windows(history_of, monkeypatch, f):
    async def windows(messages, budget):
        async with history_of() as history:
            return [history.append(m) or await history.window(**budget) for m in messages]

    for seed in range(SEEDS // 2):
        chance = random.Random(f"{seed} {f}")
        messages, budget = generated(chance, f, seed % 3)[:50], a_budget(chance)
        remembering = await windows(messages, budget)
        with monkeypatch.context() as patched:
            patched.setattr("turnstate.history.repair._settled", Memo(0))
            assert await windows(messages, budget) == remembering, seed
