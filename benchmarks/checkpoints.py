"""The size of a LangGraph thread after many real turns, and the time of its turns, on each saver.

    python -m benchmarks.checkpoints [FILE]

The file has a conversation on each line, as {"messages": [...]} in OpenAI's Chat shape. They are
played one after another into one thread: a model node and a tool node give the recorded messages.
"""

import argparse
import asyncio
import json
import statistics
import tempfile
import time
from collections import deque
from contextlib import AsyncExitStack, nullcontext
from pathlib import Path
from typing import NamedTuple

from langchain_core.messages import convert_to_messages
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, MessagesState, StateGraph

import turnstate
from benchmarks.exchanges import AIRLINE
from turnstate.integrations.langgraph import Checkpointer


class Sizes(NamedTuple):
    file: int
    json: int
    """The recorded messages as compact JSON, without the ids and fields that LangChain adds."""
    seconds: list[float]


def recorded_turns(path, count):
    turns = []
    for line in Path(path).read_text(encoding="utf-8-sig").split("\n"):
        for message in json.loads(line)["messages"] if line.strip() else ():
            if message["role"] == "user":
                turns.append([])
            if message["role"] != "system":
                turns[-1].append(message)
    return turns[:count]


def player(checkpointer, coming):
    async def step(state):
        await asyncio.sleep(0)
        return {"messages": convert_to_messages([coming.popleft()])}

    async def route(state):
        return END if not coming else "tools" if coming[0]["role"] == "tool" else "model"

    graph = StateGraph(MessagesState).add_node("model", step).add_node("tools", step)
    for node in (START, "model", "tools"):
        graph.add_conditional_edges(node, route)
    return graph.compile(checkpointer)


async def measure(folder, path, *, turns, own=False, durability=None):
    file, played = Path(folder, "thread.db"), recorded_turns(path, turns)
    config, coming, seconds = {"configurable": {"thread_id": "chat"}}, deque(), []
    async with AsyncExitStack() as stack:
        if own:
            saver = await stack.enter_async_context(AsyncSqliteSaver.from_conn_string(str(file)))
        else:
            saver = Checkpointer(store := await stack.enter_async_context(turnstate.open(file)))
        graph = player(saver, coming)
        for n, (question, *rest) in enumerate(played):
            coming.extend(rest)
            start = time.perf_counter()
            async with nullcontext() if own else store.turn("chat", user="ann", id=n, resume=True):
                state = await graph.ainvoke({"messages": [question]}, config, durability=durability)
            seconds.append(time.perf_counter() - start)
    messages = [message for turn in played for message in turn]
    assert [m.content for m in state["messages"]] == [m["content"] or "" for m in messages]
    text = json.dumps(messages, ensure_ascii=False, separators=(",", ":"))
    files = [file for file in Path(folder).iterdir() if not file.name.endswith("-lock")]
    return Sizes(sum(file.stat().st_size for file in files), len(text.encode()), seconds)


async def main(path, turns, durability):
    print(
        "| Saver | File | Times the JSON | First 20 turns | Last 20 turns |",
        "| --- " * 5 + "|",
        sep="\n",
    )
    for name, own in (("AsyncSqliteSaver", True), ("turnstate", False)):
        with tempfile.TemporaryDirectory() as folder:
            sizes = await measure(folder, path, turns=turns, own=own, durability=durability)
        first, last = (
            statistics.median(s) * 1000 for s in (sizes.seconds[:20], sizes.seconds[-20:])
        )
        size = f"{sizes.file / 1e6:.2f} MB | {sizes.file / sizes.json:.2f}"
        print(f"| {name} | {size} | {first:.0f} ms | {last:.0f} ms |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("path", nargs="?", default=AIRLINE)
    parser.add_argument("--turns", type=int, default=300)
    parser.add_argument("--durability", choices=["async", "sync", "exit"])
    asyncio.run(main(**vars(parser.parse_args())))
