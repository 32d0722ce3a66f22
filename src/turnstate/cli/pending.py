"""`pending`, `retry` and `drop`: work that is not done yet."""

import sys
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Annotated, NamedTuple

import typer

from turnstate import Pending, Store
from turnstate.cli import terminal, transcript
from turnstate.cli.commands import JsonOption, YesOption, command, where
from turnstate.cli.terminal import Failure, confirm, local_time, print_json, say
from turnstate.display.pending import status
from turnstate.display.values import count
from turnstate.work.pending import PendingKind

PANEL = "Work"
_SCREENFUL = 50

Conversation = Annotated[
    str | None, typer.Argument(metavar="[ID]", help="Only in this conversation.")
]
ItemId = Annotated[
    str | None, typer.Argument(metavar="[ITEM]", help="Only this item, by its id in `pending`.")
]
Kind = Annotated[
    PendingKind | None,
    typer.Option(
        metavar="KIND",
        case_sensitive=False,
        help="Only each message, timer, question, answer, timeout, reply or turn.",
    ),
]
Parked = Annotated[bool, typer.Option("--parked", help="Only what is parked.")]
User = Annotated[str | None, typer.Option(metavar="ID", help="Only this user's.")]
Error = Annotated[
    str | None, typer.Option(metavar="CLASS", help="Only what last failed with this exception.")
]
All = Annotated[bool, typer.Option("--all", help="All that match, and not just one.")]


class _Wanted(NamedTuple):
    conversation: str | None
    id: str | None
    kind: PendingKind | None
    parked: bool
    user: str | None
    error: str | None

    def items(self, store: Store) -> Iterator[Pending]:
        listed = store.sync.pending(self.conversation, kind=self.kind, parked=self.parked or None)
        for each in listed:
            errors = self.error and self.error.lower(), each.error and each.error.lower()
            pairs = (self.id, each.id), (self.user, each.user), errors
            if all(wanted in (None, found) for wanted, found in pairs):
                yield each

    def chosen(self, store: Store, every: bool) -> list[Pending]:
        """Listed first, so that what fails again meanwhile is not met twice."""
        if self.conversation is None and not every:
            raise typer.BadParameter("Name a conversation and an item in it, or pass --all")
        found = [each._replace(payload=None) for each in self.items(store)]
        if not (found or every):
            raise Failure(
                f"Nothing pending matches in the conversation {self.conversation!r}. "
                "See `turnstate pending`."
            )
        if len(found) > 1 and not every:
            narrow = "Name one by its id" if self.id is None else "Add --user or --kind"
            raise Failure(f"{len(found):,} items match. {narrow}, or pass --all.")
        return found


@command("pending", PANEL)
def pending(
    store: Store,
    conversation: Conversation = None,
    kind: Kind = None,
    parked: Parked = False,
    user: User = None,
    error: Error = None,
    limit: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="Only the first N. On a terminal, 50 unless given."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """List the work that waits or is parked, and why."""
    every = _Wanted(conversation, None, kind, parked, user, error).items(store)
    is_read = sys.stdout.isatty() and not as_json
    listed = islice(every, _SCREENFUL if limit is None and is_read else limit)
    if as_json:
        for item in listed:
            print_json(item._asdict())
        return
    terminal.show(transcript.pending_lines(listed))
    if is_read and next(every, None):
        terminal.out.print("See more with --limit, or only some, as with --parked.", style="dim")


@command("retry", PANEL)
def retry(
    store: Store,
    conversation: Conversation = None,
    id: ItemId = None,
    kind: Kind = None,
    parked: Parked = False,
    user: User = None,
    error: Error = None,
    every: All = False,
) -> None:
    """Have parked or failing work tried again now, from its first attempt."""
    chosen = _Wanted(conversation, id, kind, parked, user, error).chosen(store, every)
    retried = []
    with terminal.progress("Retrying") as report:
        for done, item in enumerate(failed := [each for each in chosen if each.error], 1):
            # A parked one that is refused came back with the message that it was merged with.
            if store.sync.retry(item) or item.parked:
                retried.append(item)
            report(done, len(failed))
    if not (retried or every):
        word, why = status(chosen[0], local_time)
        raise Failure(f"It is not parked, and waits for no retry. It is {word}: {why}.")
    say(f"To be tried again: {_counted(retried)}.")


@command("drop", PANEL)
def drop(
    store: Store,
    conversation: Conversation = None,
    id: ItemId = None,
    kind: Kind = None,
    parked: Parked = False,
    user: User = None,
    error: Error = None,
    every: All = False,
    yes: YesOption = False,
) -> None:
    """Remove pending work for good, so that it is never handled or sent."""
    dropped = []
    if chosen := _Wanted(conversation, id, kind, parked, user, error).chosen(store, every):
        confirm(f"Drop {_counted(chosen)} for good, from {where(store)}?", yes=yes)
    with terminal.progress("Dropping") as report:
        for done, item in enumerate(chosen, 1):
            if store.sync.drop(item):
                dropped.append(item)
            report(done, len(chosen))
    say(f"Dropped {_counted(dropped)}.")


def _counted(items: list[Pending]) -> str:
    kinds = Counter(item.kind for item in items)
    return ", ".join(count(number, kind) for kind, number in kinds.items()) or "nothing"
