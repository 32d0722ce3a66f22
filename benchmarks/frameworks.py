"""Each framework with its own store and with ours: under faults, and the time of a run.

Run `python -m benchmarks.frameworks [--times] [NAME ...]` in the repository. It prints Markdown.
docs/frameworks/README.md has the method; the bots are those of the tests.
"""

import argparse
import asyncio
import logging
import statistics
import tempfile
import time
from contextlib import suppress
from importlib.metadata import version

from tests.frameworks import bots, processes
from tests.frameworks.bots import Message, Script, transcript
from tests.frameworks.processes import child, opened

AT_ONCE = 50
LENGTHS = (5, 30), (1, 300)  # conversations, and the turns of each


def said(text, conversation="chat"):
    return Message(conversation, f"user-{conversation}", f"id-{text}", text)


async def at_once(name, folder, own):
    messages = [said(f"m{n}") for n in range(AT_ONCE)]
    async with opened(name, folder, Script(), own=own) as bot:
        await bot.say(said("first"))
        replies = await asyncio.gather(*map(bot.say, messages), return_exceptions=True)
        memory = await bot.recall("chat", "user-chat")
    heard = [text for kind, text in memory.lines if kind == "user"]
    kept = min(len(found) for found in (heard, memory.notes) if found is not None) - 1
    errors = sum(isinstance(reply, Exception) for reply in replies)
    if errors:
        return f"{errors} errors"
    if kept < AT_ONCE:
        return f"{AT_ONCE - kept} lost"
    return "all in turn" if memory.lines == transcript(heard) else "interleaved"


async def what_is_left(name, bot):
    memory = await bot.recall("chat", "user-chat")
    states = [notes for notes in (memory.notes, memory.user_notes) if notes is not None]
    if memory.lines == transcript(["one"]) and all(notes == ["one"] for notes in states):
        return "nothing left"
    return "steps kept" if bots.load(name).ABOUT.resumes else "half a turn"


async def fails(name, folder, own):
    script = Script()
    script.failing.add("two")
    async with opened(name, folder, script, own=own) as bot:
        await bot.say(said("one"))
        with suppress(Exception):
            await bot.say(said("two"))
        return await what_is_left(name, bot)


async def cancelled(name, folder, own):
    script = Script()
    script.stalling.add("two")
    async with opened(name, folder, script, own=own) as bot:
        await bot.say(said("one"))
        run = asyncio.create_task(bot.say(said("two")))
        await script.stalled.wait()
        run.cancel()
        await asyncio.wait([run])
        return await what_is_left(name, bot)


async def killed(name, folder, own):
    if own and not bots.load(name).ABOUT.own_is_durable:
        return "not durable"
    async with child(name, folder, own=own) as doomed:
        await doomed.say(said("one"))
        await doomed.die_during(said("two"))
    async with opened(name, folder, Script(), own=own) as bot:
        return await what_is_left(name, bot)


async def redelivered(name, folder, own):
    script = Script()
    async with opened(name, folder, script, own=own) as bot:
        await bot.say(said("one"))
        await bot.say(said("one"))
        memory = await bot.recall("chat", "user-chat")
    once = memory.lines == transcript(["one"]) and memory.notes in (None, ["one"])
    return "once" if once and len(script.asked) == 1 else "runs twice"


FAULTS = {
    f"{AT_ONCE} messages at once": at_once,
    "The model fails": fails,
    "Cancelled": cancelled,
    "Killed": killed,
    "Delivered twice": redelivered,
}


async def run_times(name, conversations, turns):
    """A run's median seconds and CPU seconds, on their store and on ours, which take turns."""
    times = [], []
    with tempfile.TemporaryDirectory() as folder:
        async with (
            opened(name, folder, Script(), own=True) as theirs,
            opened(name, folder, Script()) as ours,
        ):
            for conversation in range(conversations):
                for turn in range(turns):
                    message = said(f"{turn} " + "word " * 20, f"chat{conversation}")
                    for bot, taken in zip((theirs, ours), times, strict=True):
                        start, used = time.perf_counter(), time.process_time()
                        await bot.say(message)
                        taken.append((time.perf_counter() - start, time.process_time() - used))
    return [[*map(statistics.median, zip(*taken, strict=True))] for taken in times]


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


async def print_times(names):
    heads = [f"{turns} turns{unit}" for _, turns in LENGTHS for unit in ("", ", CPU")]
    row("Framework", *heads)
    row(*["---"] * (len(heads) + 1))
    for name in names:
        cells = []
        for length in LENGTHS:
            pairs = zip(*await run_times(name, *length), strict=True)
            cells += [f"{ours / theirs:.2f} of {theirs * 1000:.1f} ms" for theirs, ours in pairs]
        row(bots.load(name).ABOUT.title, *cells)


async def print_faults(names):
    row("Framework", "Store", *FAULTS)
    row(*["---"] * (len(FAULTS) + 2))
    for name in names:
        for own in (True, False):
            verdicts = []
            for fault in FAULTS.values():
                with tempfile.TemporaryDirectory() as folder:
                    verdicts.append(await fault(name, folder, own))
            row(bots.load(name).ABOUT.title, "its own" if own else "turnstate", *verdicts)
    print()
    for about in (bots.load(name).ABOUT for name in names):
        versions = ", ".join(f"{package} {version(package)}" for package in about.packages)
        print(f"- **{about.title}** ({versions}): {about.own}. {about.remedies}".rstrip())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(bots.NAMES))
    parser.add_argument("--times", action="store_true", help="time runs, in place of the faults")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(bots.NAMES):
        parser.error(f"There is no bot named {', '.join(sorted(unknown))}.")
    chosen = arguments.names or bots.NAMES
    processes.preload(chosen)
    logging.disable(logging.CRITICAL)  # the frameworks log each fault that is made on purpose
    asyncio.run((print_times if arguments.times else print_faults)(chosen))
