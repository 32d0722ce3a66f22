"""What windows cost, how they use a prompt cache, and how they compare with other trimmers.

    python -m benchmarks.window [cost | trade | others]

`others` needs langchain-core and litellm.
"""

import argparse
import asyncio
import itertools
import os
import statistics
import tempfile
from functools import partial
from pathlib import Path
from time import perf_counter, process_time

import turnstate
from benchmarks.exchanges import recorded
from tests.history.judge import faults
from turnstate.history import fitting
from turnstate.history.tokens import estimate_tokens
from turnstate.history.transcript import split_exchanges

RUNS = itertools.count()
BUDGETS = [{"max_messages": 40}, {"max_tokens": 8000}, {"max_tokens": 32000}]


def chained():
    """The airline conversations as one, under one system prompt."""
    messages = [message for conversation in recorded() for message in conversation]
    return messages[:1] + [message for message in messages if message["role"] != "system"]


def unseen(messages, run):
    """With other bytes than in any earlier run, since a process reads each message only once."""
    tag = " " * run

    def tagged(message):
        if message.get("content"):
            return {**message, "content": message["content"] + tag}
        calls = [
            {**c, "function": {**c["function"], "arguments": c["function"]["arguments"] + tag}}
            for c in message.get("tool_calls", ())
        ]
        return {**message, "tool_calls": calls} if calls else message

    return list(map(tagged, messages))


def tool_loop(steps, most_characters=None):
    """The airline's system prompt, one user's message, and the first of its real tool steps."""
    messages = chained()
    made = [n for n, message in enumerate(messages) if message.get("tool_calls")]
    loop = messages[:2]
    for call, result in (messages[n : n + 2] for n in made[:steps]):
        loop += [call, {**result, "content": result["content"][:most_characters]}]
    return loop


async def our_windows(messages, spent=None, **budget):
    """A window before each of the model's messages."""
    async with turnstate.open("memory://") as store, store.turn("chat") as turn:
        for message in messages:
            if message["role"] == "assistant":
                began = process_time()
                window = await turn.history.window(**budget)
                if spent is not None:
                    spent.append(process_time() - began)
                yield window
            turn.history.append(message)


class Tally:
    def __init__(self, max_tokens):
        self.max_tokens, self.last, self.sizes = max_tokens, [], []
        self.windows = self.valid = self.fit = self.sent = self.repeated = 0

    def add(self, window, size_of=estimate_tokens):
        pairs = enumerate(zip(window, self.last, strict=False))
        same = next((n for n, (a, b) in pairs if a != b), min(len(window), len(self.last)))
        self.last, self.sizes = window, self.sizes[:same] + list(map(size_of, window[same:]))
        self.windows += 1
        self.valid += not faults("openai_chat", window) and window[-1]["role"] in ("user", "tool")
        self.fit += sum(self.sizes) <= self.max_tokens
        self.sent += sum(self.sizes)
        self.repeated += sum(self.sizes[:same])

    def __str__(self):
        fill = self.sent / self.windows / self.max_tokens
        return f"{self.repeated / self.sent:.1%} | {fill:.0%}"


async def cost():
    """Twin conversations, so that neither call reads what the other has just loaded."""
    print("| Budget | Ratio of medians | Ratio of totals | Median window, µs |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        async with turnstate.open(Path(folder, "store.db")) as store:
            for budget in BUDGETS:
                windows, plain = [], []
                for exchange in split_exchanges(unseen(chained()[1:], next(RUNS)))[:600]:
                    async with store.turn(f"window {budget}") as turn:
                        turn.history.append(exchange[0])
                        began = perf_counter()
                        length = len(await turn.history.window(**budget))
                        windows.append(perf_counter() - began)
                        turn.history.extend(exchange[1:])
                    async with store.turn(f"messages {budget}") as turn:
                        turn.history.append(exchange[0])
                        began = perf_counter()
                        await turn.history.messages(length)
                        plain.append(perf_counter() - began)
                        turn.history.extend(exchange[1:])
                median, totals = statistics.median(windows), sum(windows) / sum(plain)
                ratio = median / statistics.median(plain)
                print(f"| {budget} | {ratio:.2f} | {totals:.2f} | {median * 1e6:.0f} |")
    spent = []
    async for _ in our_windows(unseen(tool_loop(1000), next(RUNS)), spent, max_tokens=8000):
        pass
    means = [f"{statistics.mean(each) * 1e6:.0f} µs" for each in (spent[100:200], spent[-100:])]
    print(f"\nOne turn of {len(spent)} steps: {sum(spent):.2f} s. Early and late windows: {means}")


async def trade():
    print(
        "| Fill | Chat: repeated | full | Loop: repeated | full | Short results: repeated | full |"
    )
    default = fitting.FILL, fitting.FILL_IN_A_LOOP
    for fill in (0.9, 0.75, 0.4):
        row = [str(fill)]
        for messages, fills in (
            (chained(), (fill, min(fill, default[1]))),
            (tool_loop(200), (max(fill, default[0]), fill)),
            (tool_loop(200, most_characters=500), (max(fill, default[0]), fill)),
        ):
            fitting.FILL, fitting.FILL_IN_A_LOOP = fills
            tally = Tally(8000)
            async for window in our_windows(messages, max_tokens=8000):
                tally.add(window)
            row.append(str(tally))
        print("|", " | ".join(row), "|")


async def others():
    """Each is judged by its own count of tokens."""
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    import litellm
    from langchain_core import messages as lc
    from langchain_core.messages.utils import count_tokens_approximately

    def langchain(messages, max_tokens, convert=list):
        given = convert([{"content": "", **m, "id": str(n)} for n, m in enumerate(messages)])
        options = {"strategy": "last", "include_system": True, "start_on": "human"}
        options |= {"end_on": ("human", "tool"), "token_counter": count_tokens_approximately}
        return lambda n: lc.trim_messages(given[:n], max_tokens=max_tokens, **options)

    def lite(messages, max_tokens):
        return lambda n: litellm.utils.trim_messages(messages[:n], "gpt-4o", max_tokens=max_tokens)

    def lite_size(message):
        return litellm.token_counter("gpt-4o", messages=[message]) - 3  # which it adds for a reply

    def langchain_size(message):
        return count_tokens_approximately([message])

    print("| Histories | Budget | Trimmer | Valid | Fit | Repeated | Full | µs a window |")
    workloads = [
        ("40 airline chats", recorded()[:40], 4000),
        ("One chat of 300 messages", [chained()[:300]], 8000),
        ("A loop of 60 steps", [tool_loop(60)], 8000),
    ]
    for title, stored, max_tokens in workloads:
        run = next(RUNS)
        histories = [unseen(history, run) for history in stored]
        for name, make, size_of in (
            ("turnstate", None, estimate_tokens),
            ("LangChain", langchain, langchain_size),
            (
                "LangChain, its objects",
                partial(langchain, convert=lc.convert_to_messages),
                langchain_size,
            ),
            ("LiteLLM", lite, lite_size),
        ):
            tally, spent = Tally(max_tokens), []
            for messages in histories:
                tally.last = []
                if make is None:
                    async for window in our_windows(messages, spent, max_tokens=max_tokens):
                        tally.add(window)
                    continue
                trim = make(messages, max_tokens)
                trim(2)  # which may import or load something
                for n in [n for n, m in enumerate(messages) if m["role"] == "assistant"]:
                    began = process_time()
                    window = trim(n)
                    spent.append(process_time() - began)
                    tally.add(
                        [m if isinstance(m, dict) else messages[int(m.id)] for m in window], size_of
                    )
            shares = f"{tally.valid / tally.windows:.0%} | {tally.fit / tally.windows:.0%}"
            time = f"{statistics.mean(spent) * 1e6:,.0f}"
            print(f"| {title} | {max_tokens} | {name} | {shares} | {tally} | {time} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parts = {part.__name__: part for part in (cost, trade, others)}
    parser.add_argument("part", nargs="?", choices=parts, default="cost")
    asyncio.run(parts[parser.parse_args().part]())
