"""`log`: what each turn of a conversation changed."""

import sys
from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Any

import typer
from rich.text import Text

from turnstate import Change, Marker, Store
from turnstate.cli import terminal, transcript
from turnstate.cli.commands import ConversationArgument, JsonOption, command, require_conversation
from turnstate.cli.terminal import glyph, local_time, print_json, safe
from turnstate.display.values import change_as_json, count, first_difference, readable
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
    require_conversation(store, conversation)
    screenful = limit is None and sys.stdout.isatty() and not as_json
    version = None
    for version in islice(
        store.sync.log(conversation, before=before), _SCREENFUL if screenful else limit
    ):
        if as_json:
            print_json(_as_json(version))
        else:
            terminal.show(_lines(version))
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


def _lines(version: SyncVersion) -> Iterator[Text]:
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
    yield from transcript.beside("history", "red", map(Text, history))
    yield from map(transcript.gist, version.messages())
    yield from transcript.beside("state", "blue", map(_change, version.changes))
    if (result := version.result) is not None:
        yield from transcript.beside("result", "magenta", [Text(_short(result))])
    yield Text()


def _change(change: Change) -> Text:
    owner = [] if change.per == "conversation" else [f"{change.per}: "]
    scope = [] if change.scope is None else [f"{safe(change.scope)}/"]
    key = Text.assemble(*((text, "dim") for text in owner + scope), (safe(change.key), "blue"))
    before, after = change.before, change.after
    if after is Marker.UNKNOWN:
        return Text.assemble(key, (" changed", "dim"))
    if before is Marker.ABSENT:
        return Text.assemble(key, " = ", (_short(after), "green"))
    if after is Marker.ABSENT:
        return Text.assemble(key, (" deleted, was ", "dim"), (_short(before), "red"))
    old, new = _from_first_difference(readable(before), readable(after))
    return Text.assemble(key, " ", (old, "red"), f" {glyph('→', '->')} ", (new, "green"))


def _from_first_difference(old: str, new: str) -> tuple[str, str]:
    """Or two long values that start alike would be cut to the same text."""
    alike = first_difference(old, new)
    if alike > _LONGEST_VALUE * 2 // 3 and max(len(old), len(new)) > _LONGEST_VALUE:
        old, new = (glyph("…", "...") + text[alike - _LONGEST_VALUE // 3 :] for text in (old, new))
    return _cut(old), _cut(new)


def _short(value: Any) -> str:
    return _cut(readable(value))


def _cut(text: str) -> str:
    return safe(text if len(text) <= _LONGEST_VALUE else text[:_LONGEST_VALUE] + glyph("…", "..."))
