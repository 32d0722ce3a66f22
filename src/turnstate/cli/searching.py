"""`search`, `find` and `index`: what was said, by its words."""

from collections.abc import Iterable, Iterator
from dataclasses import fields
from datetime import datetime
from itertools import islice
from typing import Annotated

import typer
from rich.text import Text

from turnstate import Embedder, Hit, Store
from turnstate.cli import terminal
from turnstate.cli.application import imported
from turnstate.cli.commands import JsonOption, command
from turnstate.cli.terminal import Failure, local_time, print_json, safe, safe_lines, say
from turnstate.display.lookups import namespace_of
from turnstate.display.values import count
from turnstate.memory.indexes import Indexes
from turnstate.turn.memory import HitKind

PANEL = "Search"


def _time(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError):
        raise typer.BadParameter("Write it as 2030-01-31, or 2030-01-31T09:30+01:00.") from None


Since = Annotated[
    datetime | None,
    typer.Option(parser=_time, metavar="TIME", help="Only from this local date or ISO time on."),
]
Until = Annotated[
    datetime | None, typer.Option(parser=_time, metavar="TIME", help="Only before this one.")
]
Embed = Annotated[
    str | None,
    typer.Option(metavar="MODULE:NAME", help="Your turnstate.Embedder, to go by meaning too."),
]


@command("search", PANEL)
def search(
    store: Store,
    query: Annotated[str, typer.Argument(metavar="QUERY", help="A question, or some words.")],
    user: Annotated[str, typer.Option(metavar="ID", help="Whose memory.")],
    limit: Annotated[int, typer.Option(min=0, metavar="N", help="How many hits.")] = 10,
    kind: Annotated[
        HitKind | None,
        typer.Option(
            metavar="note|message", case_sensitive=False, help="Only notes, or only messages."
        ),
    ] = None,
    since: Since = None,
    until: Until = None,
    embed: Embed = None,
    as_json: JsonOption = False,
) -> None:
    """Search a user's notes and messages as their bot would, the best first."""
    hits = _with_embedder(store, embed).sync.search(
        query, user=user, limit=limit, kind=kind, since=since, until=until
    )
    _print(hits, as_json)


@command("find", PANEL)
def find(
    store: Store,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="A phrase, in any letter case.")],
    user: Annotated[str | None, typer.Option(metavar="ID", help="Only in their turns.")] = None,
    limit: Annotated[int | None, typer.Option(min=0, metavar="N", help="Stop after N.")] = None,
    since: Since = None,
    until: Until = None,
    as_json: JsonOption = False,
) -> None:
    """Print the messages that hold a phrase, the latest conversation first."""
    _print(islice(store.sync.find(text, user=user, since=since, until=until), limit), as_json)


@command("index", PANEL)
def index(
    store: Store,
    user: Annotated[str | None, typer.Option(metavar="ID", help="Only this user's.")] = None,
    embed: Embed = None,
) -> None:
    """Bring the indexes up to date now, so that no search has to."""
    with terminal.progress("Indexing") as report:
        done = _with_embedder(store, embed).sync.index(user, progress=report)
    say(f"The index is up to date for {count(done, 'conversation')}.")


def _with_embedder(store: Store, name: str | None) -> Store:
    if name is None:
        return store
    try:
        embedder = imported(name)
    except Failure as error:
        raise Failure(f"--embed cannot load {name!r}. {error}") from None
    if not isinstance(embedder, Embedder):
        raise Failure(f"{name!r} is a {type(embedder).__name__}, not a turnstate.Embedder.")
    return Store(store.documents.connector, namespace_of(store), Indexes(embedder))


def _print(hits: Iterable[Hit], as_json: bool) -> None:
    if as_json:
        for hit in hits:
            print_json({field.name: getattr(hit, field.name) for field in fields(hit)})
    else:
        terminal.show(_lines(hits))


def _lines(hits: Iterable[Hit]) -> Iterator[Text]:
    hit = None
    for hit in hits:
        what = f"note {hit.key}" if hit.kind == "note" else f"#{hit.position} {hit.role}"
        where = "" if hit.conversation is None else f"{safe(hit.conversation)}  "
        yield Text.assemble(
            (where, "cyan"), (safe(what), "bold"), (f"  {local_time(hit.time)}", "dim")
        )
        yield from (Text(f"  {line}") for line in safe_lines(hit.text))
    if hit is None:
        yield Text("Nothing was found.", "dim")
