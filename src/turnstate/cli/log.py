"""`log`: what each turn of a conversation changed."""

import sys
from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Any

import typer
from rich.text import Text

from turnstate import Marker, Store
from turnstate.cli import terminal, transcript
from turnstate.cli.commands import ConversationArgument, JsonOption, command, require_conversation
from turnstate.cli.terminal import glyph, local_time, print_json, safe
from turnstate.display.changes import AnyChange, Changes
from turnstate.display.differences import differences
from turnstate.display.frameworks import Framework, framework_of
from turnstate.display.lookups import FORGOTTEN
from turnstate.display.values import change_as_json, count, readable
from turnstate.sync import SyncVersion

_SCREENFUL = 20
_LONGEST_VALUE = 60


@command("log", "Look")
def log(
    store: Store,
    conversation: ConversationArgument,
    limit: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="Only the latest N. On a terminal, 20 unless given."),
    ] = None,
    before: Annotated[
        int | None, typer.Option(min=0, metavar="VERSION", help="Only versions below this one.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Print what each turn changed, the latest first."""
    framework = framework_of(require_conversation(store, conversation))
    changes = Changes(store.sync, conversation, framework)
    screenful = limit is None and sys.stdout.isatty() and not as_json
    version = None
    for version in islice(
        store.sync.log(conversation, before=before), _SCREENFUL if screenful else limit
    ):
        if as_json:
            print_json(_as_json(version))
        else:
            terminal.show(_lines(version, changes.of([version]), framework))
    if screenful and version and version.version > 1:
        terminal.out.print(f"See earlier ones with --before {version.version}.", style="dim")


def _as_json(version: SyncVersion) -> dict[str, Any]:
    fields = "version", "time", "user", "turn_id", "finished", "removed", "erased", "rewound_to"
    return {
        **{field: getattr(version, field) for field in fields},
        "result": version.result,
        "changes": list(map(change_as_json, version.changes)),
        "messages": version.messages(),
    }


def _lines(version: SyncVersion, changes: list[AnyChange], framework: Framework) -> Iterator[Text]:
    title = Text.assemble(
        (f"version {version.version}", "bold"), (f"  {local_time(version.time)}", "dim")
    )
    for label, id in (("user", version.user), ("turn", version.turn_id)):
        if id is not None:
            title.append_text(Text.assemble((f"  {label} ", "dim"), (safe(id), "cyan")))
    if not version.finished:
        title.append("  saved mid-turn", "yellow")
    yield title

    history = []
    if version.rewound_to is not None:
        history.append(f"rewound to version {version.rewound_to}")
    if version.removed:
        history.append(f"{count(version.removed, 'message')} removed")
    if version.erased:
        history.append(f"{count(version.erased, 'message')} erased")
    messages = [each for each in version.messages() if each != FORGOTTEN]
    if forgotten := version.message_count - len(messages):
        history.append(f"{count(forgotten, 'message')} forgotten")
    yield from transcript.beside("history", "red", map(Text, history))
    yield from map(transcript.gist, messages)
    lines = [line for change in changes for line in _change(change)]
    if version.changes and not changes:
        lines = [Text(f"{framework.records} changed", "dim")]
    yield from transcript.beside("state", "blue", lines)
    if (result := version.result) is not None:
        yield from transcript.beside("result", "magenta", [Text(_short(result))])
    yield Text()


def _change(change: AnyChange) -> Iterator[Text]:
    owner = [] if change.per == "conversation" else [f"{change.per}: "]
    scope = [] if change.scope is None else [f"{safe(change.scope)}/"]
    key = Text.assemble(*((text, "dim") for text in owner + scope), (safe(change.key), "blue"))
    before, after = change.before, change.after
    if after is Marker.UNKNOWN:
        yield Text.assemble(key, (" changed", "dim"))
    elif before is Marker.ABSENT:
        yield Text.assemble(key, " = ", (_short(after), "green"))
    elif after is Marker.ABSENT:
        yield Text.assemble(key, (" deleted, was ", "dim"), (_short(before), "red"))
    else:
        for old, new in differences(readable(before), readable(after), glyph("…", "...")):
            arrow = f" {glyph('→', '->')} "
            yield Text.assemble(key, " ", (safe(old), "red"), arrow, (safe(new), "green"))


def _short(value: Any) -> str:
    text = readable(value)
    return safe(text if len(text) <= _LONGEST_VALUE else text[:_LONGEST_VALUE] + glyph("…", "..."))
