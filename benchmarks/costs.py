"""What a turn's cost does not depend on, and what else it costs. On SQLite; see docs/speed.md."""

import argparse
import asyncio
import gc
import itertools
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Coroutine
from multiprocessing.connection import Connection
from pathlib import Path

import turnstate
from benchmarks import exchanges
from benchmarks.exchanges import LAST, our_turn

CONVERSATIONS, SOURCE = exchanges.conversations()
POOL = [exchange for conversation in CONVERSATIONS for exchange in conversation]
_numbers = itertools.count()

Step = Callable[[], Awaitable[object]]


def step_on(store: turnstate.Store, conversation: str) -> Step:
    """Each step goes through the same exchanges, so that two can be compared."""
    turn, exchanges = our_turn(store), itertools.cycle(POOL)
    return lambda: turn(conversation, next(_numbers), next(exchanges))


async def ratio(step: Step, baseline: Step, turns: int = 200) -> str:
    times: dict[Step, list[float]] = {step: [], baseline: []}
    for _ in range(turns // 10):
        for one, taken in times.items():
            for _ in range(10):
                started = time.perf_counter()
                await one()
                taken.append(time.perf_counter() - started)
    return f"{statistics.median(times[step]) / statistics.median(times[baseline]):.2f} times"


async def long_conversation(folder: Path) -> str:
    async with turnstate.open(folder / "long.db") as store:
        grow = step_on(store, "long")
        while len((await store.read("long")).history) < 12_000:
            await grow()
        return await ratio(step_on(store, "long"), step_on(store, "short"))


async def many_keys(folder: Path) -> str:
    async with turnstate.open(folder / "keys.db") as store:
        async with store.turn("many") as turn:
            turn.conversation.update({str(n): os.urandom(500).hex() for n in range(1000)})
        return await ratio(step_on(store, "many"), step_on(store, "few"))


async def blocking_turn(folder: Path) -> str:
    async with turnstate.open(folder / "sync.db") as store:
        exchanges = itertools.cycle(POOL)

        async def blocking() -> None:
            with store.sync.turn("blocking", user="blocking", id=(n := next(_numbers))) as turn:
                turn.history.messages(last=LAST)
                turn.history.extend(next(exchanges))
                turn.conversation["turns"] = turn.conversation.get("turns", 0) + 1
                turn.user["last turn"] = n

        return await ratio(blocking, step_on(store, "async"))


async def file_size(folder: Path) -> str:
    async with turnstate.open(folder / "size.db") as store:
        turn = our_turn(store)

        async def replay(who: int) -> None:
            for n, exchange in enumerate(CONVERSATIONS[who]):
                await turn(f"chat-{who}", n, exchange)

        await asyncio.gather(*map(replay, range(len(CONVERSATIONS))))
    messages = [message for exchange in POOL for message in exchange]
    compact = len(json.dumps(messages, separators=(",", ":"), ensure_ascii=False).encode())
    return f"{(folder / 'size.db').stat().st_size / compact:.2f} of it"


def resident() -> int:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


async def open_turns(folder: Path, count: int = 10_000) -> str:
    everyone = asyncio.Barrier(count + 1)
    async with turnstate.open(folder / "open.db") as store:
        await step_on(store, "first")()

        async def hold(n: int) -> None:
            async with store.turn(n, user=n, id=n) as turn:
                turn.history.extend(POOL[n % len(POOL)])
                turn.conversation["n"] = turn.user["n"] = n
                await everyone.wait()

        before = resident()
        turns = asyncio.gather(*map(hold, range(count)))
        while everyone.n_waiting < count and not turns.done():
            await asyncio.sleep(0.01)
        each = (resident() - before) / count
        await asyncio.gather(everyone.wait(), turns)
    return f"{each / 1000:.1f} KB each"


def take_over(path: Path, pipe: Connection) -> None:
    with turnstate.open(path).sync as store:
        while pipe.recv():
            with store.turn("contended"):
                entered = time.monotonic()
            pipe.send(entered)


async def handover(folder: Path) -> str:
    path, (ours, theirs), gaps = folder / "handover.db", multiprocessing.Pipe(), []
    other = multiprocessing.get_context("spawn").Process(target=take_over, args=(path, theirs))
    other.start()
    async with turnstate.open(path) as store:
        for n in range(60):
            async with store.turn("contended") as turn:
                turn.conversation["n"] = n
                ours.send(True)
                await asyncio.sleep(0.05 + n / 1000)
                left = time.monotonic()
            gaps.append(ours.recv() - left)
    ours.send(False)
    other.join()
    return f"{statistics.median(gaps) * 1e3:.1f} ms"


async def import_time(folder: Path) -> str:
    def seconds(module: str) -> float:
        code = f"from time import perf_counter as t; s = t(); import {module}; print(t() - s)"
        cached = [sys.executable, "-E", "-X", f"pycache_prefix={folder / 'bytecode'}"]
        return float(subprocess.check_output([*cached, "-c", code]))

    seconds("turnstate")  # compiles it, as installing does
    pairs = [seconds("turnstate") / seconds("asyncio") for _ in range(15)]
    return f"{statistics.median(pairs):.2f} times"


async def million_turns(folder: Path) -> str:
    async with turnstate.open(folder / "big.db") as big, turnstate.open(folder / "new.db") as new:
        turn, memory = our_turn(big), []

        async def converse(who: int) -> None:
            for n in range(100):
                await turn(f"chat-{who}", next(_numbers), POOL[(who * 100 + n) % len(POOL)])

        for start in range(0, 10_000, 100):
            await asyncio.gather(*map(converse, range(start, start + 100)))
            memory.append(resident() / 1e6)
        cost = await ratio(step_on(big, "chat-5000"), step_on(new, "chat"))
    return f"{cost}; {memory[9]:.0f} MB after 100,000 turns, {memory[-1]:.0f} MB at the end"


MEASURES: dict[str, Callable[[Path], Coroutine[None, None, str]]] = {
    "10,000 turns open at once": open_turns,
    "A turn at 12,000 messages, against a few hundred": long_conversation,
    "A turn with 1,000 untouched keys of 1 KB, against none": many_keys,
    "A `store.sync` turn, against an async one": blocking_turn,
    "A closed file, against the messages' compact JSON": file_size,
    "From leaving a turn to its waiter in another process being in": handover,
    "`import turnstate`, against `import asyncio`": import_time,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--million", action="store_true", help="measure only a million turns")
    measures = MEASURES
    if parser.parse_args().million:
        measures = {"A turn in a store of a million, against a new store": million_turns}
    print(f"On SQLite, with {SOURCE}.\n\n| What | Measured |\n|---|---|")
    with tempfile.TemporaryDirectory(prefix=".bench-", dir=".") as folder:
        for what, measure in measures.items():
            print(f"| {what} | {asyncio.run(measure(Path(folder)))} |", flush=True)


if __name__ == "__main__":
    main()
