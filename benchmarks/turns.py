"""`make bench`: a turn on each backend, beside the peers and the bare driver. See docs/speed.md."""

import argparse
import asyncio
import gc
import itertools
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import psycopg
import pytest
import redis

from benchmarks import delays, exchanges
from benchmarks.contenders import CONTENDERS, LANGGRAPH, OPENAI, OURS
from benchmarks.exchanges import LAST, Exchange, Turn
from tests.support.postgres import ROLE, PostgresServer
from tests.support.redis import RedisServer

BACKENDS = {"sqlite": "SQLite", "postgres": "PostgreSQL", "redis": "Redis"}
SETTINGS = {"local": "One warm store", "field": "The field"}
"""In the field, turns alternate between two stores, and round trips and syncs take 1 ms more."""
TURNS_A_ROUND = {1: 100, 64: 10}
WARM_UP_TURNS = 20
ROUNDS = 4


@dataclass
class Timings:
    turns: list[float] = field(default_factory=list)
    rounds: list[float] = field(default_factory=list)
    """Each round's seconds a turn: the median for one conversation, else elapsed over turns."""
    processor: list[float] = field(default_factory=list)
    """Each round's processor seconds a turn, in all the client's threads."""


Results = dict[tuple[str, str, int], dict[str, Timings]]
"""By setting, backend and how many at once; then by contender."""


@contextmanager
def places(setting: str, backend: str) -> Iterator[Callable[[], str]]:
    """Gives each contender an empty database on one server."""
    numbers = itertools.count()
    if backend == "sqlite":
        # Not the system's temporary folder, which may be in memory, where a sync costs nothing.
        with tempfile.TemporaryDirectory(prefix=".bench-", dir=".") as folder:
            yield lambda: f"{folder}/{next(numbers)}.db"
        return
    server = RedisServer() if backend == "redis" else PostgresServer()
    reach = delays.far_away if setting == "field" else nullcontext
    with server, reach(server.port) as port:

        def new_database() -> str:
            if isinstance(server, RedisServer):
                url = server.new_url()
            else:
                server.sql(f"create database {(name := f'bench{next(numbers)}')} owner {ROLE}")
                url = server.url(name)
            return str(url).replace(f":{server.port}/", f":{port}/")

        yield new_database


def measured_delays(backend: str, place: str) -> str:
    """What a round trip and the least durable write really take there."""
    if backend == "sqlite":
        with open(place, "wb", buffering=0) as file:
            sync = delays.median_seconds(lambda: (file.write(b"x"), os.fsync(file)))
        return f"a sync takes {sync * 1e3:.2f} ms"
    if backend == "redis":
        with redis.Redis.from_url(place) as client:
            trip = delays.median_seconds(client.ping)
            write = delays.median_seconds(lambda: client.incr("probe"))
    else:
        with psycopg.connect(place, autocommit=True) as db:
            db.execute("create table probe ()")
            trip = delays.median_seconds(lambda: db.execute("select"))
            write = delays.median_seconds(lambda: db.execute("insert into probe default values"))
    return f"a round trip takes {trip * 1e3:.2f} ms, and a sync {(write - trip) * 1e3:.2f} ms more"


async def play(stores: list[Turn], pool: list[Exchange], round: int, at_once: int) -> Timings:
    """New conversations each round, so that one that slows with length is not held to it."""
    timings, count = Timings(), WARM_UP_TURNS + TURNS_A_ROUND[at_once]

    async def converse(who: int, turns: range) -> None:
        for n in turns:
            exchange = pool[((round * at_once + who) * count + n) % len(pool)]
            started = time.perf_counter()
            read = await stores[(who + n) % len(stores)](f"chat-{round}-{who}", n, exchange)
            if n >= WARM_UP_TURNS:
                timings.turns.append(time.perf_counter() - started)
                assert len(read) >= LAST // 3

    await asyncio.gather(*(converse(who, range(WARM_UP_TURNS)) for who in range(at_once)))
    started, used = time.perf_counter(), time.process_time()
    await asyncio.gather(*(converse(who, range(WARM_UP_TURNS, count)) for who in range(at_once)))
    each = (time.perf_counter() - started) / len(timings.turns)
    timings.rounds.append(statistics.median(timings.turns) if at_once == 1 else each)
    timings.processor.append((time.process_time() - used) / len(timings.turns))
    return timings


async def compare(
    setting: str,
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
        stores: dict[str, list[Turn]] = {name: [] for name in names}
        for name in names:
            for place in [new_place()] * (2 if setting == "field" else 1):
                contender = CONTENDERS[name](backend, place)
                stores[name].append(await stack.enter_async_context(contender))
        for round in range(options.rounds):
            for name in names[round % len(names) :] + names[: round % len(names)]:
                gc.collect()
                gc.freeze()  # or each contender would pay for walking what the others keep
                timings = await play(stores[name], pool, round, at_once)
                results[name].turns += timings.turns
                results[name].rounds += timings.rounds
                results[name].processor += timings.processor
    return results


def ratios(results: dict[str, Timings], name: str) -> list[float]:
    pairs = zip(results[OPENAI].rounds, results[name].rounds, strict=True)
    return [theirs / ours for theirs, ours in pairs]


def print_rows(backend: str, at_once: int, results: dict[str, Timings]) -> None:
    for name, timings in results.items():
        cuts, speed = statistics.quantiles(timings.turns, n=100), ratios(results, name)
        print(
            f"| {BACKENDS[backend]} | {at_once} | {name} | {cuts[49] * 1e3:.2f} "
            f"| {cuts[98] * 1e3:.2f} | {statistics.median(timings.processor) * 1e3:.2f} "
            f"| {1 / statistics.median(timings.rounds):,.0f} "
            f"| {statistics.median(speed):.2f} | {min(speed):.2f} to {max(speed):.2f} |",
            flush=True,
        )


def measure(setting: str, pool: list[Exchange], options: argparse.Namespace) -> Results:
    results: Results = {}
    notes = []
    print(f"\n{SETTINGS[setting]}:\n")
    print("| Backend | At once | Contender | Median ms | p99 ms | CPU ms | Turns/s ", end="")
    print("| Speed | Over rounds |\n|---|--:|---|--:|--:|--:|--:|--:|--:|", flush=True)
    for backend in options.backends:
        try:
            with places(setting, backend) as new_place:
                notes.append(f"On {BACKENDS[backend]}, {measured_delays(backend, new_place())}.")
                for at_once in options.at_once:
                    found = asyncio.run(
                        compare(setting, backend, new_place, pool, at_once, options)
                    )
                    results[setting, backend, at_once] = found
                    print_rows(backend, at_once, found)
        except pytest.skip.Exception as absent:
            notes.append(f"{BACKENDS[backend]} was left out: {absent}")
    print("", *notes, sep="\n", flush=True)
    return results


def draw(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure

    settings, backends, crowds = (list(dict.fromkeys(part)) for part in zip(*results, strict=True))
    figure = Figure(figsize=(9, 0.4 + 3 * len(settings)), layout="constrained")
    colours = dict(zip(CONTENDERS, ["#0b7285", "#868e96", "#c3c8cd", "#f1e3c4"], strict=True))
    panels = figure.subplots(len(settings), len(crowds), squeeze=False).flat
    for axes, (setting, at_once) in zip(panels, itertools.product(settings, crowds), strict=True):
        for offset, name in enumerate(CONTENDERS):
            found = {
                n + (offset - 1.5) * 0.21: statistics.median(ratios(timings, name))
                for n, backend in enumerate(backends)
                if name in (timings := results[setting, backend, at_once])
            }
            bars = axes.bar(list(found), list(found.values()), 0.2, color=colours[name], label=name)
            weight = "bold" if name == OURS else "normal"
            axes.bar_label(bars, fmt="%.1f", fontsize=8, weight=weight, padding=1)
        axes.set_xticks(range(len(backends)), [BACKENDS[backend] for backend in backends])
        crowd = "one conversation" if at_once == 1 else f"{at_once} at once"
        axes.set_title(f"{SETTINGS[setting]}: {crowd}", fontsize=11)
        axes.set_ylabel("times the OpenAI session's speed", fontsize=9)
        axes.spines[["top", "right"]].set_visible(False)
        axes.margins(y=0.1)
    legend = axes.get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    parser.add_argument("--backends", nargs="+", choices=BACKENDS, default=list(BACKENDS))
    parser.add_argument(
        "--at-once", nargs="+", type=int, choices=TURNS_A_ROUND, default=list(TURNS_A_ROUND)
    )
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    parser.add_argument("--plot", type=Path, default=Path("docs/speed.png"))
    parser.add_argument("--no-plot", dest="plot", action="store_const", const=None)
    options = parser.parse_args()
    options.contenders = list(dict.fromkeys([OURS, OPENAI, *options.contenders]))
    conversations, source = exchanges.conversations()
    pool = [exchange for conversation in conversations for exchange in conversation]

    print(f"{options.rounds} rounds, alternating, of {source}.", flush=True)
    results: Results = {}
    for setting in options.settings:
        work = partial(measure, setting, pool, options)
        results |= delays.with_slow_syncs(work) if setting == "field" else work()
    print("\nSpeed is the OpenAI session's time over the contender's. CPU is the client's, a turn.")
    if results and options.plot:
        draw(results, options.plot)
        print(f"Plot: {options.plot}")


if __name__ == "__main__":
    main()
