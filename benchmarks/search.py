"""Times `search` beside its peers, and `find` beside reading every conversation.

    python -m benchmarks.search LOCOMO_FILE [--messages N] [--only NAME ...] [--store URL]

One user has LoCoMo's chats of about 22 messages, over and over. Times are this process's processor
time unless the store is a server, and medians over different questions. The embedder costs nothing.
"""

import argparse
import asyncio
import itertools
import tempfile
import time
import zlib
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

import turnstate
from benchmarks import memories, recall_data
from benchmarks.memories import USER

clock = time.process_time
_VECTORS = np.random.default_rng(0).standard_normal((1000, 384)).tolist()


def embed(texts):
    return [_VECTORS[zlib.crc32(text.encode()) % 1000] for text in texts]


PEERS = {
    "adk": memories.adk,
    "bm25": memories.bm25,
    "langgraph": partial(memories.langgraph, embed=embed),
}


async def report(title, call, arguments, before=None):
    times = []
    for argument in arguments:
        if before is not None:
            await before()
        started = clock()
        await call(argument)
        times.append(clock() - started)
    print(f"{title:48}{median(times) * 1000:10.1f} ms", flush=True)


async def ours(url, chats, questions, with_vectors):
    async with turnstate.open(url) as store:
        await memories.fill(store, chats)
        await report("turnstate: making the index", lambda _: store.index(), [None])

    async def searches(title, embedder):
        async with turnstate.open(url, embed=embedder) as store:
            await store.index()

            async def talk():
                async with store.turn("today", user=USER) as turn:
                    turn.history.append({"role": "user", "content": "One more thing."})

            ask = memories.asking(store)
            await report(f"{title}: first search", ask, questions[:1])
            await report(f"{title}: repeated", ask, questions)
            await report(f"{title}: after a turn", ask, questions, talk)

    await searches("turnstate", None)
    if with_vectors:
        await searches("turnstate, with vectors", turnstate.Embedder("free", embed))
    await finding(url)
    async with turnstate.open(url) as store:
        for number in range(2000):
            await memories.fill(store, [chats[0][:2]], f"other {number}")
    await searches("turnstate, beside 2,000 users", None)


async def finding(url):
    async def find(phrase):
        async with turnstate.open(url) as store:
            return sum([1 async for _ in store.find(phrase)])

    async def read_all(with_entries, phrase):
        count = 0
        async with turnstate.open(url) as store:
            async for info in store.conversations():
                history = (await store.read(info.id)).history
                if with_entries:
                    messages = [entry.message for entry in await history.entries()]
                else:
                    messages = await history.messages()
                count += sum(phrase in message["content"].casefold() for message in messages)
        return count

    phrases = ["support group", "pottery class", "no such words"]
    await report("find", find, phrases)
    await report(
        "reading all entries, which have times and users", partial(read_all, True), phrases
    )
    await report("reading all messages", partial(read_all, False), phrases)


async def main():
    global clock
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("locomo")
    parser.add_argument("--messages", type=int, default=10_000)
    names = ["ours", "vectors", *PEERS]
    parser.add_argument("--only", nargs="+", default=names, choices=names)
    parser.add_argument("--store", help="an empty store, in place of a SQLite file")
    options = parser.parse_args()
    clock = time.perf_counter if options.store else clock
    people = list(recall_data.locomo(options.locomo))
    questions = [question for person in people for question, _ in person.questions][::19]
    chats, left, every = [], options.messages, itertools.cycle(c for p in people for c in p.chats)
    while left:
        chats.append(next(every)[:left])
        left -= len(chats[-1])
    print(f"{options.messages:,} messages in {len(chats):,} conversations")
    with tempfile.TemporaryDirectory() as folder:
        if "ours" in options.only:
            url = options.store or Path(folder, "ours.db")
            await ours(url, chats, questions, "vectors" in options.only)
        for name in filter(PEERS.__contains__, options.only):
            async with PEERS[name](Path(folder), chats) as ask:
                await report(name, ask, questions[:: 8 if name == "langgraph" else 1])


if __name__ == "__main__":
    asyncio.run(main())
