"""`make bench`: durable work beside DBOS and LangGraph, idle, crowded and shared out.

See docs/speed.md. Memory and the server's processor time are read from /proc, so it needs Linux.
"""

import argparse
import gc
import json
import os
import random
import time
from contextlib import ExitStack, nullcontext
from pathlib import Path
from statistics import median

import psycopg
import pytest
import redis

import turnstate
from benchmarks.turns import BACKENDS, places
from benchmarks.work_contenders import CONTENDERS, PATIENCE
from benchmarks.worker_process import PROBE, WorkerProcess

PROBES, IDLE_SECONDS = 25, 6


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def compare(job, backend, new_place, options):
    names = [name for name in CONTENDERS if job == "steps" or name != "LangGraph"]
    elapsed, processor = ({name: [] for name in names} for _ in range(2))
    with ExitStack() as stack:
        opened = {n: stack.enter_context(CONTENDERS[n](backend, new_place())) for n in names}
        for contender in opened.values():
            contender.steps()  # to warm up
        for round in range(options.rounds):
            for name in names[round % len(names) :] + names[: round % len(names)]:
                with opened[name].queue() if (name, job) == ("DBOS", "messages") else nullcontext():
                    gc.collect()
                    gc.freeze()
                    used = time.process_time()
                    elapsed[name].append(getattr(opened[name], job)())
                    processor[name].append(time.process_time() - used)
    for name in names:
        slower, dearer = (
            [theirs / ours for theirs, ours in zip(each[name], each["turnstate"], strict=True)]
            for each in (elapsed, processor)
        )
        spread = f"{median(slower):.1f} ({min(slower):.1f} to {max(slower):.1f})"
        milliseconds = f"{median(elapsed[name]) * 1e3:.2f}"
        row(BACKENDS[backend], name, milliseconds, spread, f"{median(dearer):.1f}")


def steps(*arguments):
    compare("steps", *arguments)


def messages(*arguments):
    compare("messages", *arguments)


def fill(url, chats, each, kind):
    """By restoring an export, which is much quicker than posting."""
    now = time.time_ns() // 1000

    def lines():
        yield {"turnstate": 1}
        for chat in range(chats):
            yield {"type": "inbox", "id": f"chat-{chat}"}
            for number in range(1, each + 1):
                item = {"kind": kind, "id": f"m{number}", "user": f"user-{chat}", "payload": "Hi"}
                due = now + 86_400 * 10**6 + chat * each + number
                item |= {"due": due} if kind == "timer" else {"is_queued": True}
                item |= {"number": number, "time": now}
                yield {"type": "work", "key": f"{number:012}", "value": item}
            yield {"type": "done", "lines": each + 1}
        yield {"type": "end", "count": chats}

    with turnstate.open(url).sync as store:
        assert store.restore(map(json.dumps, lines())).inboxes == chats


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while True:
        time.sleep(0.05)
        if condition():
            return
        assert time.monotonic() < deadline


def wait_for_replies(crew, count):
    until(lambda: sum(worker.report().sent for worker in crew) >= count)


def waiting(backend, new_place, options):
    """A backlog is worked on meanwhile, with a model that takes 50 ms."""
    timers, backlog = (1_000_000, 100_000) if options.million else (10_000, 10_000)
    for title, *contents in [
        ("nothing", 0, 0, "timer"),
        (f"{timers:,} timers", timers // 10, 10, "timer"),
        ("a backlog of 500", 1, 500, "message"),
        (f"a backlog of {backlog:,}", 1, backlog, "message"),
    ]:
        fill(url := new_place(), *contents)
        with turnstate.open(url).sync as store, WorkerProcess(url, 0.05) as worker:
            store.read(PROBE)
            worker.wait_until_connected()
            worker.report()
            posts = []
            for count in range(1, PROBES + 1):
                time.sleep(random.uniform(0.1, 0.2))
                store.post(PROBE, started := time.time())
                posts.append(time.time() - started)
                until(lambda count=count: len(worker.report().waits) == count)
            before = worker.report()
            time.sleep(IDLE_SECONDS)
            after = worker.report()
        share = (after.processor - before.processor) / IDLE_SECONDS
        times = (f"{median(each) * 1e3:.1f}" for each in (posts, after.waits))
        row(BACKENDS[backend], title, *times, f"{share:.1%}", f"{after.memory:.0f}")


def server_seconds(backend, url):
    if backend == "redis":
        with redis.Redis.from_url(url) as client:
            used = client.info("cpu")
        return used["used_cpu_sys"] + used["used_cpu_user"]
    with psycopg.connect(url) as db:
        others = "select pid from pg_stat_activity where datname = current_database()"
        stats = [Path(f"/proc/{pid}/stat").read_text() for (pid,) in db.execute(others)]
    ticks = sum(int(field) for stat in stats for field in stat.rpartition(")")[2].split()[11:13])
    return ticks / os.sysconf("SC_CLK_TCK")


def workers(backend, new_place, options):
    """A backlog of two messages in each of many conversations, from the workers' start."""
    for model_seconds, limit in [(0, 100), (1, 10)]:
        for count in (1, 2, 4):
            total = 6 * limit * count if model_seconds else 1000
            fill(url := new_place(), total // 2, 2, "message")
            with ExitStack() as stack:
                crew = [
                    stack.enter_context(WorkerProcess(url, model_seconds, limit))
                    for _ in range(count)
                ]
                for worker in crew:
                    worker.wait_until_connected()
                server, started = server_seconds(backend, url), time.perf_counter()
                used = sum(worker.report().processor for worker in crew)
                wait_for_replies(crew, total)
                rate = total / (time.perf_counter() - started)
                used = sum(worker.report().processor for worker in crew) - used
                server = server_seconds(backend, url) - server
            costs = (f"{seconds / total * 1e3:.1f}" for seconds in (used, server))
            row(
                BACKENDS[backend], f"{model_seconds * 1e3:.0f}", limit, count, f"{rate:.0f}", *costs
            )


COMPARED = ["Contender", "ms each", "Times our time", "Times our CPU"]
PARTS = {
    "steps": (steps, ["sqlite", "postgres"], COMPARED),
    "messages": (messages, ["sqlite", "postgres"], COMPARED),
    "waiting": (
        waiting,
        list(BACKENDS),
        ["Also in the store", "Post ms", "Post to handler ms", "CPU meanwhile", "Peak MiB"],
    ),
    "workers": (
        workers,
        ["postgres", "redis"],
        ["Model ms", "Limit", "Workers", "Messages/s", "Workers' CPU ms", "Server's CPU ms"],
    ),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--backends", nargs="+", choices=BACKENDS, default=list(BACKENDS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--million", action="store_true", help="a million timers, and a backlog of 100,000"
    )
    options = parser.parse_args()
    for name in options.parts:
        measure, backends, columns = PARTS[name]
        print(f"\n{name.capitalize()}:\n")
        row("Backend", *columns)
        print("|---" * (len(columns) + 1) + "|")
        for backend in (each for each in backends if each in options.backends):
            try:
                with places("local", backend) as new_place:
                    measure(backend, new_place, options)
            except pytest.skip.Exception as absent:
                print(f"{BACKENDS[backend]} was left out: {absent}")


if __name__ == "__main__":
    main()
