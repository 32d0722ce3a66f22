"""Every feature through each interface, on each backend, at a usual size and ten times that.

Each figure is the least elapsed time of some tries, after one to warm up. See docs/speed.md.
"""

import argparse
import asyncio
import logging
import os
import re
import subprocess
import sys
import time
from contextlib import AsyncExitStack, ExitStack
from functools import partial

import httpx
import pytest

import turnstate
from benchmarks import features
from benchmarks.features import FEATURES, LINEAR, WORD
from benchmarks.turns import BACKENDS, places
from turnstate.ui import running

SIZES = 1, 10
TRIES, SECONDS = 9, 0.5
"""At most so many tries, and no further one after so long."""

# Each with whether its job grows with the store.
COMMANDS = {
    "ls --limit 20": False,
    "show long --last 20": True,  # it prints every key
    "log long --limit 20": False,
    f"search {WORD} --user talker": True,
    "find nowhere": True,
    "pending --limit 20": False,
    "export": True,
    "check": True,
}
PAGES = {
    "": False,
    "find?q=user+7": False,
    "user?user=user+7": False,
    "conversation?id=long": False,
    "jump?id=long&message=100": False,
    "pending": False,
    "find?q=nowhere&all": True,
}


async def least(prepare):
    """`prepare` gives the coroutine to time."""
    taken = []
    while len(taken) < 2 or (len(taken) <= TRIES and sum(taken[1:]) < SECONDS):
        timed = await prepare()
        started = time.perf_counter()
        await timed
        taken.append(time.perf_counter() - started)
    return min(taken[1:])


def in_thread(function, *arguments, **options):
    async def prepare():
        return asyncio.to_thread(function, *arguments, **options)

    return prepare


def command(url, line):
    options = {"env": os.environ | {"TURNSTATE_STORE": url}, "stdout": subprocess.DEVNULL}
    arguments = [sys.executable, "-m", "turnstate", *line.split()]
    return in_thread(subprocess.run, arguments, check=True, stderr=subprocess.PIPE, **options)


def page(client, address):
    return in_thread(lambda: client.get(address).raise_for_status())


def cases(urls, stores, clients):
    """Interface, name, whether it is linear, and what to time at each size."""
    for line, linear in COMMANDS.items():
        yield "command line", line, linear, [command(url, line) for url in urls]
    for address, linear in PAGES.items():
        yield "inspector", f"/{address}", linear, [page(client, address) for client in clients]
    for name, prepare in FEATURES.items():
        yield "async", name, name in LINEAR, [partial(prepare, each) for each in stores]
        yield "blocking", name, name in LINEAR, [partial(prepare, each.sync) for each in stores]


async def measure(backend, new_place, wanted):
    urls = [new_place() for _ in SIZES]
    async with AsyncExitStack() as opened:
        stores = [await opened.enter_async_context(turnstate.open(url)) for url in urls]
        for store, size in zip(stores, SIZES, strict=True):
            await features.fill(store, size)
        with ExitStack() as serving:
            options = {"trust_env": False, "follow_redirects": True, "timeout": None}
            homes = [serving.enter_context(running(store.sync)) for store in stores]
            clients = [serving.enter_context(httpx.Client(base_url=x, **options)) for x in homes]
            for interface, name, linear, at_sizes in cases(urls, stores, clients):
                if re.search(wanted, f"{interface} {name}"):
                    small, large = [await least(prepare) for prepare in at_sizes]
                    job = SIZES[1] // SIZES[0] if linear else 1
                    print(
                        f"| {BACKENDS[backend]} | {interface} | {name} | {small * 1e3:,.2f} "
                        f"| {large * 1e3:,.2f} | {large / small:.1f} | {job} |",
                        flush=True,
                    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backends", nargs="+", choices=BACKENDS, default=list(BACKENDS))
    parser.add_argument("--only", default="", help="a pattern for the interface and the name")
    options = parser.parse_args()
    logging.disable(logging.WARNING)  # Redis wipes deleted bytes later, and says so
    print("| Backend | Interface | What | Usual, ms | Ten times, ms | Growth | Job's growth |")
    print("|---|---|---|--:|--:|--:|--:|")
    for backend in options.backends:
        try:
            with places("local", backend) as new_place:
                asyncio.run(measure(backend, new_place, options.only))
        except pytest.skip.Exception as absent:
            print(f"{BACKENDS[backend]} was left out: {absent}")
    if re.search(options.only, "adapters"):
        print(
            "\nA run on our adapter, as a share of one on the framework's own store:\n", flush=True
        )
        subprocess.run([sys.executable, "-m", "benchmarks.frameworks", "--times"], check=True)


if __name__ == "__main__":
    main()
