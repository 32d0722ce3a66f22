"""`ls` and `show`: which conversations there are, and what one holds."""

import re
import sys
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Annotated

import typer
from rich.cells import cell_len
from rich.text import Text

from turnstate import Store
from turnstate.cli import terminal, transcript
from turnstate.cli.commands import (
    ConversationArgument,
    JsonOption,
    command,
    require_conversation,
)
from turnstate.cli.terminal import local_time, padded, print_json, safe
from turnstate.display.lookups import further_scopes, notes_of
from turnstate.display.values import count
from turnstate.operate.listing import ConversationInfo

PANEL = "Look"
_SCREENFUL = 50
_WIDEST_ID = 48
_CHECKPOINTS = re.compile(r"langgraph(/[0-9a-f]{24}|/said)?(#\d+)?")


@command("ls", PANEL)
def ls(
    store: Store,
    user: Annotated[
        str | None, typer.Option(metavar="ID", help="Only those that this user had a turn in.")
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="Only the latest N. On a terminal, 50 unless given."),
    ] = None,
    after: Annotated[
        str | None, typer.Option(metavar="CURSOR", help="The page that follows this cursor.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """List conversations with their titles, the latest first."""
    is_read = sys.stdout.isatty() and not as_json
    if limit is None and is_read:
        limit = _SCREENFUL
    every = store.sync.conversations(user=user, limit=limit and limit + is_read, after=after)
    listed = islice(every, limit)
    if as_json:
        for row in listed:
            more = {"created_at": row.created_at, "meta": row.meta, "cursor": row.cursor}
            print_json(row._asdict() | more)
        return
    first = list(islice(listed, limit or _SCREENFUL))
    terminal.show(_table(first, listed))
    if is_read and next(every, None):
        hint = f"See more with --limit, or the next page with --after {first[-1].cursor}"
        terminal.out.print(hint, style="dim")


def _table(first: Sequence[ConversationInfo], rest: Iterator[ConversationInfo]) -> Iterator[Text]:
    """Sized by its first rows, so that it streams. A long id is never cut."""
    if not first:
        yield Text("No conversations.", "dim")
        return
    width = min(max(2, *(cell_len(safe(row.id)) for row in first)), _WIDEST_ID)
    titled = f"{'UPDATED':19}  TITLE" if any(map(_title, first)) else "UPDATED"
    yield Text(f"{'ID':{width}}  VERSION  {titled}", "bold")
    for rows in (first, rest):
        for row in rows:
            yield Text.assemble(
                (padded(safe(row.id), width), "cyan"),
                f"  {row.version:>7}  ",
                (local_time(row.updated_at), "dim"),
                _title(row),
            )


def _title(row: ConversationInfo) -> str:
    title = row.meta.get("title")
    return f"  {safe(title)}" if isinstance(title, str) else ""


@command("namespaces", PANEL)
def namespaces(store: Store, as_json: JsonOption = False) -> None:
    """List the namespaces that hold anything."""
    for name in store.sync.namespaces():
        if as_json:
            print_json({"name": name})
        else:
            terminal.say(name)


@command("show", PANEL)
def show(
    store: Store,
    conversation: ConversationArgument,
    at: Annotated[
        int | None, typer.Option(min=0, metavar="VERSION", help="As it was at this version.")
    ] = None,
    user: Annotated[
        str | None, typer.Option(metavar="ID", help="Also this user's state, as it is now.")
    ] = None,
    last: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Only the last N messages.")
    ] = None,
    full: Annotated[
        bool, typer.Option("--full", help="Shorten nothing, and print LangGraph's checkpoints.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Print a conversation's messages and state."""
    snapshot = require_conversation(store, conversation, user)
    if at is not None:
        snapshot = store.sync.read(conversation, user=user, at=at)
    messages, state = snapshot.history.messages(last), snapshot.conversation.to_dict()
    names = further_scopes(store, conversation, user, at)
    left_out = set() if full or as_json else set(filter(_holds_checkpoints, names))
    scopes = [
        (per, name, found)
        for per, name in names
        if (per, name) not in left_out and (found := snapshot.scope(name, per=per).to_dict())
    ]
    notes = {} if user is None else notes_of(store, user)
    if as_json:
        whole = {"id": conversation, "version": snapshot.version, "state": state}
        if user is not None:
            whole |= {"user": user, "user_state": snapshot.user.to_dict()}
        whole |= {"meta": snapshot.meta.to_dict()} if snapshot.meta else {}
        whole |= {"notes": notes} if notes else {}
        whole["scopes"] = [{"per": per, "name": name, "state": held} for per, name, held in scopes]
        print_json({**whole, "messages": messages})
        return

    detail = f"version {snapshot.version}, {count(len(snapshot.history), 'message')}"
    if len(messages) < len(snapshot.history):
        detail += f", the last {len(messages):,} shown"
    fold = sys.stdout.isatty() and not full
    terminal.show([transcript.heading(conversation, detail)])
    terminal.show(transcript.message_lines(messages, fold=fold))
    if snapshot.meta:
        terminal.show(transcript.state_lines("Meta", snapshot.meta.to_dict(), fold=fold))
    terminal.show(transcript.state_lines("State", state, fold=fold))
    if user is not None:
        own = snapshot.user.to_dict()
        terminal.show(transcript.state_lines(f"State of user {user}", own, fold=fold))
    if notes:
        terminal.show(transcript.state_lines(f"Notes of user {user}", notes, fold=fold))
    for per, name, held in scopes:
        terminal.show(transcript.state_lines(f"Scope {name}, per {per}", held, fold=fold))
    if left_out:
        detail = f"{count(len(left_out), 'scope')}, shown with --full"
        terminal.show([Text(), transcript.heading("LangGraph's checkpoints", detail)])


def _holds_checkpoints(scope: tuple[str, str]) -> bool:
    per, name = scope
    return per == "conversation" and _CHECKPOINTS.fullmatch(name) is not None
