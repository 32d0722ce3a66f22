"""`show`: what one conversation holds."""

import sys
from itertools import islice
from typing import Annotated, Any

import typer
from rich.text import Text

from turnstate import Entry, Store
from turnstate.cli import terminal, transcript
from turnstate.cli.commands import ConversationArgument, JsonOption, command, no_such_conversation
from turnstate.cli.terminal import print_json
from turnstate.display.frameworks import framework_of
from turnstate.display.lookups import further_scopes, notes_of
from turnstate.display.values import count

_MOST_PENDING = 20


@command("show", "Look")
def show(
    store: Store,
    conversation: ConversationArgument,
    at: Annotated[
        int | None, typer.Option(min=0, metavar="VERSION", help="As it was at this version.")
    ] = None,
    user: Annotated[
        str | None, typer.Option(metavar="ID", help="Also this user's state, as it is now.")
    ] = None,
    start: Annotated[
        int,
        typer.Option("--from", min=0, metavar="N", help="From message #N on, as `find` counts."),
    ] = 0,
    first: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Only the first N messages.")
    ] = None,
    last: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Only the last N messages.")
    ] = None,
    full: Annotated[
        bool,
        typer.Option("--full", help="Shorten nothing, with all times and a framework's records."),
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Print a conversation's messages, state and pending work."""
    if last is not None and (start or first is not None):
        raise typer.BadParameter("It does not go with --from or --first", param_hint="--last")
    snapshot = store.sync.read(conversation, user=user)
    pending = list(islice(store.sync.pending(conversation), _MOST_PENDING + 1))
    if not (snapshot.version or pending):
        raise no_such_conversation(conversation)
    if at is not None:
        snapshot, pending = store.sync.read(conversation, user=user, at=at), []
    length, framework = len(snapshot.history), framework_of(snapshot)
    start = start if last is None else max(length - last, 0)
    entries = snapshot.history.entries(start, None if first is None else start + first)
    asides = framework.asides([entry.message for entry in entries])
    names = further_scopes(store, conversation, user, at, None if full or as_json else framework)
    names += [("namespace", name) for name in framework.shared_scopes]
    scopes = [
        (per, name, found)
        for per, name in names
        if (found := snapshot.scope(name, per=per).to_dict())
    ]
    state, meta = snapshot.conversation.to_dict(), snapshot.meta.to_dict()
    notes = {} if user is None else notes_of(store, user)
    own = {} if snapshot.user is None else snapshot.user.to_dict()
    if as_json:
        whole = {"id": conversation, "version": snapshot.version, "state": state}
        if user is not None:
            whole |= {"user": user, "user_state": own}
        some = {"meta": meta, "notes": notes, "framework_state": dict(framework.state)}
        whole |= {name: held for name, held in some.items() if held}
        whole["scopes"] = [{"per": per, "name": name, "state": held} for per, name, held in scopes]
        whole["entries"] = list(map(_about, entries, asides))
        print_json({**whole, "messages": [entry.message for entry in entries]})
        return

    detail = f"version {snapshot.version}, {count(length, 'message')}"
    if len(entries) < length:
        which = "the last" if last is not None else f"from #{start} on," if start else "the first"
        detail += f", {which} {len(entries):,} shown"
    fold = sys.stdout.isatty() and not full
    terminal.show([transcript.heading(conversation, detail)])
    terminal.show(transcript.entry_lines(entries, asides, fold=fold, stamp_all=full))
    sections = [("Meta", meta), (f"{framework.name}'s state", framework.state), ("State", state)]
    sections += [(f"State of user {user}", own), (f"Notes of user {user}", notes)]
    sections += [(f"Scope {name}, per {per}", held) for per, name, held in scopes]
    for title, held in [each for each in sections if each[1]] or [("State", state)]:
        terminal.show(transcript.state_lines(title, held, fold=fold))
    terminal.show(transcript.pending_lines(pending[:_MOST_PENDING], "Pending"))
    if pending[_MOST_PENDING:]:
        terminal.show([Text("There is more: see `turnstate pending`.", "dim")])
    if framework.problem:
        terminal.show([Text(), Text(framework.problem, "yellow")])
    if framework.records and not full:
        terminal.show([Text(), transcript.heading(framework.records, "shown with --full")])


def _about(entry: Entry, aside: str | None) -> dict[str, Any]:
    known = {name: value for name, value in entry._asdict().items() if name != "message"}
    return known if aside is None else known | {"aside": aside}
