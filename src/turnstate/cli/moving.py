"""`export`, `copy` and `annotate`."""

import json
import sys
from typing import Annotated

import typer

from turnstate import Store
from turnstate.cli import terminal
from turnstate.cli.commands import (
    ConversationArgument,
    command,
    no_such_conversation,
    require_conversation,
)
from turnstate.cli.terminal import print_json


@command("export", "Move")
def export(
    store: Store,
    user: Annotated[str | None, typer.Option(metavar="ID", help="Only this user's data.")] = None,
) -> None:
    """Write a namespace to standard output, without loss."""
    if sys.stdout.isatty():  # as ASCII, since a terminal may not be one for UTF-8
        for line in store.sync.export(user=user):
            print_json(json.loads(line))
        return
    with terminal.progress("Exporting") as report:
        sys.stdout.buffer.writelines(store.sync.export(user=user, progress=report))


@command("copy", "Move")
def copy(
    store: Store,
    conversation: ConversationArgument,
    new: Annotated[str, typer.Argument(metavar="NEW", help="An id that is not in use.")],
    at: Annotated[
        int | None, typer.Option(min=1, metavar="VERSION", help="As it was at this version.")
    ] = None,
    messages: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="Only its first N messages, and no state."),
    ] = None,
) -> None:
    """Copy a conversation, with its kept versions."""
    require_conversation(store, conversation)
    version = store.sync.copy(conversation, new, at=at, messages=messages)
    terminal.say(f"Copied {conversation!r} at version {version} to {new!r}.")


@command("annotate", "Move")
def annotate(
    store: Store,
    conversation: ConversationArgument,
    pairs: Annotated[
        list[str], typer.Argument(metavar="KEY=TEXT...", help="With no text, the key is removed.")
    ],
) -> None:
    """Set a conversation's title, or other meta."""
    split = [pair.partition("=") for pair in pairs]
    if not all(key and equals for key, equals, _ in split):
        raise terminal.Failure("Write each as KEY=TEXT, or as KEY= to remove it.")
    meta = {key: text or None for key, _, text in split}
    if reserved := meta.keys() & {"self", "conversation"}:
        raise terminal.Failure(f"The key {min(reserved)!r} can be set only in a turn.")
    if not store.sync.annotate(conversation, **meta):
        raise no_such_conversation(conversation)
    terminal.say(f"Annotated {conversation!r}.")
