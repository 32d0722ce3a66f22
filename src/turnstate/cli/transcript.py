"""Lays out messages and state as lines for people to read."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import groupby
from typing import Any

from rich.cells import cell_len
from rich.text import Text

from turnstate import Entry, Pending
from turnstate.cli.terminal import glyph, local_time, out, padded, safe, safe_lines
from turnstate.display.pending import status
from turnstate.display.values import count, readable
from turnstate.history.transcript import Part, describe

_COLOURS = {
    "user": "cyan",
    "assistant": "green",
    "system": "magenta",
    "tool": "yellow",
    "unknown": "default",
}
_FOLD_AT = 300
_PAUSE = timedelta(minutes=10)
_WIDEST = 110
_WIDEST_KEY = 24


def heading(title: str, detail: str = "") -> Text:
    return Text.assemble((safe(title), "bold"), (f"  {safe(detail)}" if detail else "", "dim"))


def state_lines(title: str, state: Mapping[str, Any], *, fold: bool) -> Iterator[Text]:
    yield Text()
    yield heading(title, "" if state else "empty")
    width = min(max((cell_len(safe(key)) for key in state), default=0), _WIDEST_KEY)
    for key, value in state.items():
        label = Text.assemble((f"  {padded(safe(key), width)}  ", "blue"))
        text = _folded(readable(value)) if fold else readable(value)
        yield from _hanging(label, Text(" " * (width + 4)), [Text(safe(text))])


def entry_lines(
    entries: Sequence[Entry], asides: Sequence[str | None], *, fold: bool, stamp_all: bool
) -> Iterator[Text]:
    """As in a chat app, the time is given after a pause, and the user where that changes."""
    time, user = datetime.now(UTC), None
    is_group = len({each.user for each in entries}) > 1
    for number, (entry, aside) in enumerate(zip(entries, asides, strict=True)):
        said = describe(entry.message)
        if number == 0 or said.role == "user":
            yield Text()
        if stamp_all or abs(entry.time - time) >= _PAUSE or (is_group and entry.user != user):
            whose = "" if entry.user is None else f"  user {safe(entry.user)}"
            yield Text(f"{f'#{entry.position}':>9}   {local_time(entry.time)}{whose}", "dim")
        time, user = entry.time, entry.user
        yield from message_lines([entry.message], fold=fold, aside=aside)


def message_lines(
    messages: Iterable[Any], *, fold: bool, aside: str | None = None
) -> Iterator[Text]:
    """`aside` says why they are no part of the chat as it stands."""
    for said in map(describe, messages):
        spoken = [
            (role, [line for part in parts for line in _part_lines(part, fold)])
            for role, parts in groupby(said.parts, lambda part: part.role or "unknown")
        ]
        for role, lines in spoken or [(said.role, [Text("(empty)", "dim")])]:
            if aside is not None:
                lines = [Text(f"({aside}) {line.plain}", "dim italic") for line in lines]
            yield from beside(role, _COLOURS[role] if aside is None else "dim", lines)


def gist(message: Any) -> Text:
    """A message in one line."""
    said = describe(message)
    own = [part for part in said.parts if part.role == said.role] or said.parts
    starts = [replace(p, text=" ".join(p.text[:_FOLD_AT].split()), citations=()) for p in own]
    line = Text(" ").join(line for part in starts for line in _part_lines(part, fold=False))
    role = own[0].role or said.role if own else said.role
    return _one_line(Text.assemble(_gutter(role, _COLOURS[role]), line))


def pending_lines(items: Iterable[Pending], title: str | None = None) -> Iterator[Text]:
    """Under each conversation's id, or else under `title`."""
    conversation = None
    for item in items:
        if item.conversation != conversation:
            yield from [Text()] * (conversation is not None or title is not None)
            yield heading(title or item.conversation)
        conversation, (word, why) = item.conversation, status(item, local_time)
        about = Text.assemble((f"{item.kind} ", "bold"), (safe(item.id), "cyan"))
        for label, value in (("user", item.user), ("key", item.key)):
            if value is not None:
                about.append_text(Text.assemble((f"  {label} ", "dim"), safe(value)))
        colour = {"parked": "red", "failing": "yellow"}.get(word, "blue")
        yield Text.assemble(_gutter(word, colour), about)
        yield from beside("", colour, [Text(safe(why))])
        if item.kind != "turn":
            payload = safe(readable(item.payload)[:_FOLD_AT])
            yield _one_line(Text.assemble(_gutter("", colour), (payload, "dim")))
    if conversation is None and title is None:
        yield Text("Nothing is pending.", "dim")


def _one_line(whole: Text) -> Text:
    if whole.cell_len > (width := _width() if out.is_terminal else _WIDEST):
        more = glyph("…", "...")
        whole.truncate(width - len(more))
        whole.append(more, "dim")
    return whole


def beside(label: str, colour: str, lines: Iterable[Text]) -> Iterator[Text]:
    """Every line has a gutter, so that no stored text can pass for another speaker's."""
    return _hanging(_gutter(label, colour), _gutter("", colour), lines)


def _gutter(label: str, colour: str) -> Text:
    return Text.assemble((f"{label:>9} ", f"bold {colour}"), (glyph("│ ", "| "), colour))


def _width() -> int:
    return max(min(out.width, _WIDEST), 30)


def _hanging(first: Text, rest: Text, lines: Iterable[Text]) -> Iterator[Text]:
    """Lines behind a margin. Only for a terminal are they wrapped, so that `grep` works."""
    margin, width = first, out.is_terminal and max(_width() - first.cell_len, 15)
    for line in lines:
        for piece in line.wrap(out, width) if width else [line]:
            piece.rstrip()
            yield Text.assemble(margin, piece)
            margin = rest


def _part_lines(part: Part, fold: bool) -> list[Text]:
    if part.kind == "text":
        sources = [Text(f"(source) {safe(str(cited))}", "dim") for cited in part.citations]
        return [*map(Text, safe_lines(part.text)), *sources]
    name = safe(part.name or "")
    label = {
        "tool_call": f"{glyph('→', '->')} {name}",
        "tool_result": f"{glyph('←', '<-')} {name}".rstrip(),
        "thinking": "(thinking)",
    }.get(part.kind, f"({name or part.kind})")
    if part.kind == "tool_result" and part.outcome != "ok":
        label += f" ({part.outcome})"
    label += "".join(f" ({safe(medium.name or '')})" for medium in part.media)
    opening, *others = safe_lines(_folded(part.text) if fold else part.text)
    lines = [Text(line, "dim") for line in others]
    return [Text.assemble((label, "yellow"), " ", (opening, "dim")), *lines]


def _folded(text: str) -> str:
    if len(text) <= _FOLD_AT * 3 // 2:
        return text
    more = count(len(text) - _FOLD_AT, "more character")
    return f"{text[:_FOLD_AT]}{glyph('…', '...')} ({more}: --full)"
