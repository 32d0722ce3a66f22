"""`make bench`: a turn on each backend, beside the peers and the bare driver. See docs/speed.md."""

import argparse
import asyncio
import gc
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from benchmarks import exchanges
from benchmarks.contenders import CONTENDERS, LANGGRAPH, OPENAI, OURS
from benchmarks.exchanges import LAST, Exchange, Turn
from tests.support.postgres import ROLE, PostgresServer
from tests.support.redis import RedisServer

BACKENDS = {"sqlite": "SQLite", "postgres": "PostgreSQL", "redis": "Redis"}
TURNS_A_ROUND = {1: 100, 64: 10}
WARM_UP_TURNS = 20
ROUNDS = 9


@dataclass
class Timings:
    turns: list[float] = field(default_factory=list)
    rounds: list[float] = field(default_factory=list)
    """Each round's seconds a turn: the median for one conversation, else elapsed over turns."""


Results = dict[tuple[str, int], dict[str, Timings]]


@contextmanager
def places(backend: str) -> Iterator[Callable[[], str]]:
    """Gives each contender an empty database on one server."""
    numbers = itertools.count()
    if backend == "sqlite":
        # Not the system's temporary folder, which may be in memory, where a sync costs nothing.
        with tempfile.TemporaryDirectory(prefix=".bench-", dir=".") as folder:
            yield lambda: f"{folder}/{next(numbers)}.db"
    elif backend == "redis":
        with RedisServer() as redis:
            yield redis.new_url
    else:
        with PostgresServer() as postgres:

            def new_database() -> str:
                postgres.sql(f"create database {(name := f'bench{next(numbers)}')} owner {ROLE}")
                return str(postgres.url(name))

            yield new_database


async def play(turn: Turn, pool: list[Exchange], round: int, at_once: int) -> Timings:
    """New conversations each round, so that one that slows with length is not held to it."""
    timings, count = Timings(), WARM_UP_TURNS + TURNS_A_ROUND[at_once]

    async def converse(who: int, turns: range) -> None:
        for n in turns:
            exchange = pool[((round * at_once + who) * count + n) % len(pool)]
            started = time.perf_counter()
            read = await turn(f"chat-{round}-{who}", n, exchange)
            if n >= WARM_UP_TURNS:
                timings.turns.append(time.perf_counter() - started)
                assert len(read) >= LAST // 3

    await asyncio.gather(*(converse(who, range(WARM_UP_TURNS)) for who in range(at_once)))
    started = time.perf_counter()
    await asyncio.gather(*(converse(who, range(WARM_UP_TURNS, count)) for who in range(at_once)))
    each = (time.perf_counter() - started) / len(timings.turns)
    timings.rounds.append(statistics.median(timings.turns) if at_once == 1 else each)
    return timings


async def compare(
    backend: str,
    new_place: Callable[[], str],
    pool: list[Exchange],
    at_once: int,
    options: argparse.Namespace,
) -> dict[str, Timings]:
    # LangGraph's Redis saver needs server modules that a plain Redis lacks.
    names = [name for name in options.contenders if (name, backend) != (LANGGRAPH, "redis")]
    results = {name: Timings() for name in names}
    async with AsyncExitStack() as stack:
        turns = {
            name: await stack.enter_async_context(CONTENDERS[name](backend, new_place()))
            for name in names
        }
        for round in range(options.rounds):
            for name in names[round % len(names) :] + names[: round % len(names)]:
                gc.collect()
                gc.freeze()  # or each contender would pay for walking what the others keep
                timings = await play(turns[name], pool, round, at_once)
                results[name].turns += timings.turns
                results[name].rounds += timings.rounds
    return results


def ratios(results: dict[str, Timings], name: str) -> list[float]:
    pairs = zip(results[OPENAI].rounds, results[name].rounds, strict=True)
    return [theirs / ours for theirs, ours in pairs]


def print_rows(backend: str, at_once: int, results: dict[str, Timings]) -> None:
    for name, timings in results.items():
        cuts, speed = statistics.quantiles(timings.turns, n=100), ratios(results, name)
        print(
            f"| {BACKENDS[backend]} | {at_once} | {name} | {cuts[49] * 1e3:.2f} "
            f"| {cuts[98] * 1e3:.2f} | {1 / statistics.median(timings.rounds):,.0f} "
            f"| {statistics.median(speed):.2f} | {min(speed):.2f} to {max(speed):.2f} |",
            flush=True,
        )


def draw(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    colours = dict(zip(CONTENDERS, ["#0b7285", "#868e96", "#c3c8cd", "#f1e3c4"], strict=True))
    for axes, at_once in zip(figure.subplots(1, 2), TURNS_A_ROUND, strict=True):
        backends = [backend for backend, count in results if count == at_once]
        for offset, name in enumerate(CONTENDERS):
            found = {
                n + (offset - 1.5) * 0.21: statistics.median(
                    ratios(results[backend, at_once], name)
                )
                for n, backend in enumerate(backends)
                if name in results[backend, at_once]
            }
            bars = axes.bar(list(found), list(found.values()), 0.2, color=colours[name], label=name)
            weight = "bold" if name == OURS else "normal"
            axes.bar_label(bars, fmt="%.1f", fontsize=8, weight=weight, padding=1)
        axes.set_xticks(range(len(backends)), [BACKENDS[backend] for backend in backends])
        axes.set_title("One conversation" if at_once == 1 else f"{at_once} at once", fontsize=11)
        axes.set_ylabel("times the OpenAI session's speed", fontsize=9)
        axes.spines[["top", "right"]].set_visible(False)
        axes.margins(y=0.1)
    legend = axes.get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backends", nargs="+", choices=BACKENDS, default=list(BACKENDS))
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    parser.add_argument("--plot", type=Path, default=Path("docs/speed.png"))
    options = parser.parse_args()
    options.contenders = list(dict.fromkeys([OURS, OPENAI, *options.contenders]))
    conversations, source = exchanges.conversations()
    pool = [exchange for conversation in conversations for exchange in conversation]

    print(f"{options.rounds} rounds, alternating, of {source}.\n")
    print("| Backend | At once | Contender | Median ms | p99 ms | Turns/s | Speed | Over rounds |")
    print("|---|--:|---|--:|--:|--:|--:|--:|")
    results: Results = {}
    for backend in options.backends:
        try:
            with places(backend) as new_place:
                for at_once in TURNS_A_ROUND:
                    found = asyncio.run(compare(backend, new_place, pool, at_once, options))
                    print_rows(backend, at_once, results.setdefault((backend, at_once), found))
        except pytest.skip.Exception as absent:
            print(f"{BACKENDS[backend]} was left out: {absent}")
    if results:
        draw(results, options.plot)
        print(f"\nSpeed is the OpenAI session's time over the contender's. Plot: {options.plot}")


if __name__ == "__main__":
    main()
