"""`import`: picks the reader for a source, and says what became of its conversations."""

import contextlib
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from enum import StrEnum
from itertools import chain, starmap
from pathlib import Path
from typing import Annotated

import typer

import turnstate
from turnstate import Restored, Store, StoreNotFound
from turnstate.cli import terminal
from turnstate.cli.commands import command
from turnstate.cli.importing import agent_framework, files, openai_agents
from turnstate.cli.importing.entries import Entry, Owners, checked
from turnstate.cli.importing.loading import Tally, load
from turnstate.cli.importing.target import Target
from turnstate.cli.importing.unpacking import unpacked
from turnstate.cli.terminal import Failure, Report
from turnstate.display.values import count
from turnstate.engine.jobs import block
from turnstate.extras import needing
from turnstate.format import kinds
from turnstate.operate.backfill import Refused, Terms
from turnstate.operate.export_reader import Reader
from turnstate.turn.documents import Changed

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


class Source(StrEnum):
    OPENAI_AGENTS = "openai-agents"
    LANGGRAPH = "langgraph"
    ADK = "adk"
    AGENT_FRAMEWORK = "agent-framework"


def _duration(text: str) -> timedelta:
    if not (found := re.fullmatch(r"([1-9]\d{0,4}|[1-9]\d{5,8}(?=s))([smhd])", text)):
        raise typer.BadParameter("Write a number and s, m, h or d, as in 30d")
    return timedelta(**{_UNITS[found[2]]: int(found[1])})


def _owners(user: str | None, in_id: str | None) -> Owners:
    try:
        pattern = None if in_id is None else re.compile(in_id)
        return Owners(None if user is None else checked("user", user), pattern)
    except Refused as refusal:
        raise typer.BadParameter(str(refusal), param_hint="--user") from None
    except re.error as error:
        raise typer.BadParameter(str(error), param_hint="--user-in-id") from None


@command("import", "Move", create=True)
def import_(
    store: Store,
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="A file, - for standard input, or a URL.")
    ],
    source: Annotated[
        Source | None,
        typer.Option("--from", metavar="NAME", help=f"Whose store it is: {', '.join(Source)}."),
    ] = None,
    user: Annotated[
        str | None, typer.Option(metavar="ID", help="The owner, where the source names none.")
    ] = None,
    user_in_id: Annotated[
        str | None, typer.Option(metavar="REGEX", help="Find that owner in the conversation's id.")
    ] = None,
    ttl: Annotated[
        timedelta | None,
        typer.Option(
            metavar="TIME", parser=_duration, help="Expire this long after the last message: 30d."
        ),
    ] = None,
    types: Annotated[
        list[str] | None,
        typer.Option("--type", metavar="MODULE:CLASS", help="A class that LangGraph state holds."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would come, and change nothing.")
    ] = False,
) -> None:
    """Add conversations from a file or from another library's store.

    It reads JSON Lines or an array of {"messages": ...}, also gzipped; ShareGPT;
    ChatGPT's export; and our own. It is safe to run again.
    """
    owners, terms = _owners(user, user_in_id), Terms(ttl, dry_run)
    if types and source is not Source.LANGGRAPH:
        raise typer.BadParameter("It goes with --from langgraph", param_hint="--type")
    with contextlib.ExitStack() as stack:
        if dry_run and not _exists(store):
            store = stack.enter_context(turnstate.open("memory://").sync).asynchronous
        report = stack.enter_context(terminal.progress("Importing", in_bytes=source is None))
        if source is None:
            if "://" in file:
                raise Failure("This is a URL. Say whose store it is, with --from.")
            found = starmap(files.File, stack.enter_context(unpacked(file, report)))
            if (first := next(found)).is_export():
                summary = _restore(store, first.lines(), owners, terms)
                stack.close()
                terminal.say(summary)
                return
            entries = files.read(chain([first], found), owners)
        else:
            entries = _read(source, file, types or (), owners, Target(store, terms), report)
        tally = load(store, entries, terms)
    unit = "checkpoint" if source is Source.LANGGRAPH else "turn"
    terminal.say(_summary(tally, unit, dry_run))
    if tally.refused:
        raise Failure(f"{tally.refused:,} could not be imported, as named above.")


def _exists(store: Store) -> bool:
    try:
        block(store.documents.require_key())
    except StoreNotFound:
        return False
    return True


def _read(
    source: Source, place: str, types: Sequence[str], owners: Owners, target: Target, report: Report
) -> Iterator[Entry]:
    if place == "-":
        raise Failure(f"--from {source} does not read standard input. Give it a path.")
    if source is Source.AGENT_FRAMEWORK:
        yield from agent_framework.read(Path(place), owners, report)
    elif source is Source.OPENAI_AGENTS:
        yield from openai_agents.read(place, owners, report)
    elif source is Source.ADK:
        with needing("adk,importing"):
            from turnstate.cli.importing import adk
        yield from adk.read(place, target, report)
    else:
        with needing("langgraph,importing"):
            from turnstate.cli.importing import langgraph
        # Its warning of a class that it did not load would come before our advice.
        logging.getLogger("langgraph").addHandler(logging.NullHandler())
        yield from langgraph.read(place, types, owners, target, report)


def _restore(store: Store, lines: Iterable[bytes], owners: Owners, terms: Terms) -> str:
    if any(owners) or terms.ttl:
        raise Failure("An export has its own owners and expiry. Leave out --user and --ttl.")
    if not terms.dry_run:
        return f"Restored {_restored(store.sync.restore(lines))}"
    return f"Would restore up to {_restored(block(_counted(Reader(lines))))}"


async def _counted(export: Reader) -> Restored:
    counts = Counter[str]()
    while (opening := await export.opening()) is not None:
        with contextlib.suppress(Changed):  # withdrawn by the export
            async for _ in export.parts(opening):
                pass
            counts[kinds.DOCUMENTS[opening.name[:1]].counted_as] += 1
    return Restored(*(counts[name] for name in ("conversations", "users", "shared_scopes")))


def _restored(done: Restored) -> str:
    summary = (
        f"{count(done.conversations, 'conversation')}, {count(done.users, 'user')} "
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


def _summary(tally: Tally, unit: str, dry_run: bool) -> str:
    summary = f"{'Would import' if dry_run else 'Imported'} {count(tally.new, 'conversation')}"
    if tally.extended:
        summary += f" and {'add' if dry_run else 'added'} to {tally.extended:,}"
    summary += f": {count(tally.turns, unit)}, {count(tally.messages, 'message')}."
    if tally.there:
        summary += f" Already there: {tally.there:,}."
    if tally.ahead:
        summary += f" Already there, with later messages too: {tally.ahead:,}."
    if tally.expired:
        summary += f" Expired, and left out: {tally.expired:,}."
    return summary
