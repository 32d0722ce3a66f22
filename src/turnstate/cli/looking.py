"""`ls` and `namespaces`: what a store holds."""

import sys
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Annotated

import typer
from rich.cells import cell_len
from rich.text import Text

from turnstate import Store
from turnstate.cli import terminal
from turnstate.cli.commands import (
    JsonOption,
    command,
)
from turnstate.cli.terminal import local_time, padded, print_json, safe
from turnstate.display.matching import matches, title_of, users_like
from turnstate.operate.listing import ConversationInfo

PANEL = "Look"
_SCREENFUL = 50
_WIDEST_ID = 48


@command("ls", PANEL)
def ls(
    store: Store,
    user: Annotated[
        str | None, typer.Option(metavar="ID", help="Only those that this user had a turn in.")
    ] = None,
    match: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="Only those with this in their id, title or user's id."),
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
    if match is None:
        every = store.sync.conversations(user=user, limit=limit and limit + is_read, after=after)
    else:
        every = _matching(store, match, store.sync.conversations(user=user, after=after))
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


def _matching(
    store: Store, text: str, every: Iterator[ConversationInfo]
) -> Iterator[ConversationInfo]:
    users = users_like(store, text)
    theirs = {row.id for user in users for row in store.sync.conversations(user=user)}
    return (row for row in every if row.id in theirs or matches(text, row))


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
    return f"  {safe(title)}" if (title := title_of(row.meta)) else ""


@command("namespaces", PANEL)
def namespaces(store: Store, as_json: JsonOption = False) -> None:
    """List the namespaces that hold anything."""
    for name in store.sync.namespaces():
        if as_json:
            print_json({"name": name})
        else:
            terminal.say(name)
