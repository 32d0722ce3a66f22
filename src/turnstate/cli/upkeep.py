"""`check`, `stats` and `reencrypt`, which go through a whole namespace."""

from dataclasses import asdict

from rich.filesize import decimal
from rich.text import Text

from turnstate import Store
from turnstate.cli import terminal
from turnstate.cli.commands import JsonOption, YesOption, command, keys, where
from turnstate.cli.terminal import Failure, confirm, print_json, safe, say
from turnstate.display.values import count

PANEL = "Maintain"


@command("check", PANEL)
def check(store: Store, as_json: JsonOption = False) -> None:
    """Read every record, and name those that are damaged."""
    damaged = checked = 0
    with terminal.progress("Checking") as report:

        def advance(done: int) -> None:
            nonlocal checked
            report(checked := done)

        for damage in store.sync.check(progress=advance):
            damaged += 1
            if as_json:
                print_json(damage._asdict())
            else:
                print(safe(damage.problem))  # which the bar makes room for
    if damaged:
        raise Failure(f"Found {count(damaged, 'problem')}. Nothing was changed.")
    if not as_json:
        say(f"No damage. Conversations, users and shared scopes read: {checked:,}.")


@command("stats", PANEL)
def stats(store: Store, as_json: JsonOption = False) -> None:
    """Count what a namespace holds, and its size as stored."""
    with terminal.progress("Counting") as report:
        found = store.sync.stats(progress=report)
    if as_json:
        print_json(asdict(found))
        return
    largest = found.largest_conversation
    terminal.show(
        [
            _row("Conversations", f"{found.conversations:,}"),
            _row("  that expire", f"{found.expiring:,}"),
            _row("Versions", f"{found.versions:,}"),
            _row("Messages", f"{found.messages:,}"),
            _row("Users with state", f"{found.users:,}"),
            _row("Shared scopes", f"{found.shared_scopes:,}"),
            _row("Inboxes", f"{found.inboxes:,}"),
            _row("Outboxes", f"{found.outboxes:,}"),
            Text(),
            _row("Stored", decimal(found.total_bytes)),
            _row("  history", decimal(found.history_bytes)),
            _row("  state", decimal(found.state_bytes)),
            _row("  versions", decimal(found.version_bytes)),
            *([_row("  indexes", decimal(found.index_bytes))] if found.index_bytes else []),
            *([_row("  pending work", decimal(found.work_bytes))] if found.work_bytes else []),
            *([] if largest is None else [_row("Largest", decimal(found.largest_bytes), largest)]),
        ]
    )
    if found.unreadable:
        note = f"{found.unreadable:,} could not be counted in full. Run `turnstate check`."
        terminal.complain(note, "note", "yellow")


def _row(label: str, figure: str, id: str = "") -> Text:
    style = "dim" if label.startswith(" ") else ""
    row = Text.assemble((f"{label:17}", style), (f"{figure:>11}", style or "bold"))
    return row.append(f"  {safe(id)}", "cyan") if id else row


@command("reencrypt", PANEL)
def reencrypt(store: Store, yes: YesOption = False) -> None:
    """Rewrite a namespace's records under the first key of TURNSTATE_KEY."""
    if (listed := keys()) is None:
        raise Failure("Set TURNSTATE_KEY to NEW,OLD first; to NEW,plain if nothing is encrypted.")
    if listed[0] is None:
        confirm(f"Decrypt every record in {where(store)}, and store it as plain text?", yes=yes)
    else:
        question = f"Rewrite {where(store)}? A process without the first key cannot read it then."
        confirm(question, yes=yes)
    with terminal.progress("Rewriting") as report:
        rewritten = store.sync.reencrypt(progress=report)
    say(f"Rewrote {count(rewritten, 'record')}.")
