"""`import`: picks the reader for a file, and says what became of its conversations."""

import contextlib
import sys
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import Annotated, BinaryIO

import typer

from turnstate import Restored, Store
from turnstate.cli import terminal
from turnstate.cli.commands import command
from turnstate.cli.importing import agent_framework, json_lines, openai_agents
from turnstate.cli.importing.loading import Tally, load
from turnstate.cli.terminal import Failure
from turnstate.display.values import count


class Source(StrEnum):
    OPENAI_AGENTS = "openai-agents"
    AGENT_FRAMEWORK = "agent-framework"


_READERS = {Source.OPENAI_AGENTS: openai_agents.read, Source.AGENT_FRAMEWORK: agent_framework.read}


@command("import", "Move", create=True)
def import_(
    store: Store,
    file: Annotated[str, typer.Argument(metavar="FILE", help="What to read; - is standard input.")],
    source: Annotated[
        Source | None, typer.Option("--from", help="Read this framework's own files.")
    ] = None,
) -> None:
    """Add conversations from JSON Lines, an export or another library.

    Each line is {"id": ..., "messages": [...]}, and may have a "user". It is safe to run again.
    """
    tally: Tally | Restored
    if source is not None:
        if file == "-":
            raise Failure(f"--from {source} reads files, not standard input. Give it a path.")
        with terminal.progress("Importing") as report:
            tally = load(store, _READERS[source](Path(file), report))
    else:
        with _opened(file) as stream, terminal.progress("Importing", in_bytes=True) as report:
            is_export, lines = json_lines.peek(json_lines.lines_of(stream, report))
            tally = store.sync.restore(lines) if is_export else load(store, json_lines.read(lines))
    if isinstance(tally, Restored):
        terminal.say(_restored(tally))
        return
    terminal.say(_summary(tally))
    if tally.refused:
        raise Failure(f"{tally.refused:,} could not be imported, as named above.")


@contextlib.contextmanager
def _opened(file: str) -> Iterator[BinaryIO]:
    if file == "-":
        yield sys.stdin.buffer
    else:
        with open(file, "rb") as stream:
            yield stream


def _restored(done: Restored) -> str:
    summary = (
        f"Restored {count(done.conversations, 'conversation')}, {count(done.users, 'user')} "
        f"and {count(done.shared_scopes, 'shared scope')}."
    )
    if done.inboxes:
        summary += f" With pending work: {count(done.inboxes, 'conversation')}."
    if done.outboxes:
        summary += f" With replies, now parked: {count(done.outboxes, 'conversation')}."
    if done.unchanged:
        summary += f" Already there: {done.unchanged:,}."
    if done.expired:
        summary += f" Expired, and left out: {done.expired:,}."
    return summary


def _summary(tally: Tally) -> str:
    summary = f"Imported {count(tally.new, 'conversation')}"
    if tally.extended:
        summary += f" and added to {tally.extended:,}"
    summary += f": {count(tally.turns, 'turn')}, {count(tally.messages, 'message')}."
    if tally.there:
        summary += f" Already there: {tally.there:,}."
    if tally.ahead:
        summary += f" Already there, with later messages too: {tally.ahead:,}."
    return summary
