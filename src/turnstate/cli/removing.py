"""The commands that take something away. Each asks first."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Annotated

import typer

from turnstate import Store
from turnstate.cli import terminal
from turnstate.cli.commands import (
    ConversationArgument,
    JsonOption,
    YesOption,
    command,
    no_such_conversation,
    require_conversation,
    where,
)
from turnstate.cli.terminal import confirm, print_json, say
from turnstate.display.lookups import location_of
from turnstate.display.values import count

PANEL = "Remove"

_BYTES_REMAIN = (
    "Erased bytes remain in the database's files for now, as beside a long reader or until Redis "
    "has rewritten its log. Run `turnstate sweep` in a minute, or once the reader has let go."
)


@command("rewind", PANEL)
def rewind(
    store: Store,
    conversation: ConversationArgument,
    to: Annotated[int, typer.Option(min=0, metavar="VERSION", help="The version to restore.")],
    yes: YesOption = False,
) -> None:
    """Restore a conversation's earlier state and history, as a new version."""
    now = require_conversation(store, conversation).version
    store.sync.read(conversation, at=to)  # a version that is not kept fails before the question
    confirm(f"Rewind {conversation!r} from version {now} to {to}, in {where(store)}?", yes=yes)
    version = store.sync.rewind(conversation, to=to)
    say(f"Rewound {conversation!r}: version {version} is as version {to} was.")


@command("delete", PANEL)
def delete(store: Store, conversation: ConversationArgument, yes: YesOption = False) -> None:
    """Remove a conversation, with all its versions, for good."""
    confirm(f"Delete {conversation!r} for good, from {where(store)}?", yes=yes)
    if not store.sync.delete(conversation):
        raise no_such_conversation(conversation)
    say(f"Deleted {conversation!r}.")


@command("erase-user", PANEL)
def erase_user(
    store: Store,
    user: Annotated[str, typer.Argument(metavar="USER", help="The user's id.")],
    yes: YesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Remove a user's state, their conversations, and their turns in shared ones."""
    confirm(f"Erase user {user!r} for good, from {where(store)}?", yes=yes)
    with terminal.progress("Erasing", counted=False):
        erased = store.sync.erase_user(user)
    if as_json:
        print_json(asdict(erased))
    elif not (erased.user_state or erased.deleted or erased.redacted or erased.pending):
        say(f"Nothing is stored for user {user!r}.")
    else:
        state = " and their state" if erased.user_state else ""
        say(f"Erased user {user!r}: {count(erased.messages, 'message')}{state}.")
        if erased.pending:
            say(f"Removed {count(erased.pending, 'item')} of their pending work.")
        _listed("Deleted conversations", list(map(repr, erased.deleted)))
        _listed("Conversations that stay, without their turns", list(map(repr, erased.redacted)))
        stays = [f"shared scope {name!r}" for name in erased.shared_scopes] + [
            f"state of {conversation!r}" if name is None else f"scope {name!r} of {conversation!r}"
            for conversation, name in erased.conversation_scopes
        ]
        _listed("Their turns wrote here, and the values stay", stays)
        unknown = list(map(repr, erased.unattributed))
        _listed("Words of nobody known stay here, and may be theirs", unknown)
    if erased.bytes_remain and not as_json:
        say(_BYTES_REMAIN)


def _listed(title: str, items: Sequence[str]) -> None:
    if items:
        say(f"{title}:")
        for item in items:
            say(f"  {item}")


@command("drop-namespace", PANEL)
def drop_namespace(
    store: Store,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The tenant or bot.")],
    yes: YesOption = False,
) -> None:
    """Remove all of a namespace, for good."""
    confirm(f"Drop all of namespace {name!r} for good, from {location_of(store)}?", yes=yes)
    with terminal.progress("Dropping") as report:
        held_any = store.sync.drop_namespace(name, progress=report)
    if not held_any:
        raise terminal.Failure(f"There is no namespace {name!r} in this store.")
    say(f"Dropped namespace {name!r}.")


@command("sweep", PANEL)
def sweep(store: Store, yes: YesOption = False) -> None:
    """Delete the expired conversations of every namespace now."""
    location = location_of(store)
    confirm(f"Delete the expired conversations of every namespace in {location}?", yes=yes)
    with terminal.progress("Sweeping", counted=False):
        swept = store.sync.sweep()
    say(f"Deleted {count(swept, 'expired conversation')}.")
