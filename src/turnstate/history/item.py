"""An encoded message with what windows need to know of it, which is learnt once in a process.

Nothing decoded is kept, so nothing that a caller does to a window can reach a later one.
"""

import json
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any, Literal, TypeVarTuple, cast

from turnstate.format.codec import decode, encode
from turnstate.history import formats
from turnstate.history.formats.format import Format, Reading
from turnstate.history.memo import Memo
from turnstate.history.part import Part
from turnstate.history.tokens import tokens_of
from turnstate.history.tree import string

Options = TypeVarTuple("Options")

# "user" is a user's own message; one that carries tool results is "results".
Kind = Literal["system", "user", "model", "results", "other"]
_KINDS: dict[str, Kind] = {"system": "system", "user": "user", "assistant": "model"}
_LARGE = 64 * 1024


@dataclass(slots=True, unsafe_hash=True)
class Tool:
    """A call or a result."""

    id: str | None
    name: str | None
    part: int  # its index among the message's parts
    runs_on: bool  # the call may stay open after this
    format: Format

    def answers(self, call: "Tool") -> bool:
        if self.id and call.id:
            return self.id == call.id
        same_name = not self.name or self.name == call.name
        is_loose = not (self.format.needs_ids and call.format.needs_ids)
        return same_name and (is_loose or self.id == call.id)


@dataclass(slots=True, eq=False)
class Item:
    kind: Kind
    format: Format
    fits: frozenset[str]
    dialect: Format | None  # its format, if that tells the provider
    id: str | None
    raw: bytes = b""
    key: Hashable = None
    tokens: int = 0
    size: int = 0  # as JSON, with its comma
    calls: Sequence[Tool] = ()
    results: Sequence[Tool] = ()
    pairing: Hashable = None  # equal for calls and results that need nothing more
    shape: Hashable = None  # of an unknown message: equal for those of one sort
    server_calls: Sequence[Tool] = ()  # those whose other half is not in this message
    server_results: Sequence[Tool] = ()
    results_lead: bool = True  # no other piece comes before a result
    has_more: bool = False  # than its results
    speaks: bool = False  # a user says something in it
    thinks: bool = False
    only_thinks: bool = False
    uses_tools: bool = False
    uses_server: bool = False
    follows: bool = False  # it goes on with something that an earlier step began
    signed: bool = False
    untidy: bool = False  # the rules for single messages must look at it
    in_force: str | None = None
    output: int = 0  # the characters of its longest result
    has_media: bool = False
    marks: int = 0
    images: int = 0
    documents: int = 0

    def open(self) -> tuple[Any, Reading]:
        message = decode(self.raw)
        return message, formats.read(message)


def outline(reading: Reading) -> Item:
    """An item without the message or its size."""
    format_, parts = reading.format, reading.parts
    fits = format_.alone if reading.fits is None else reading.fits
    tells = reading.role != "unknown" and (
        len(fits) < 2 or (reading.role != "system" and "anthropic" not in fits)
    )
    kind = _KINDS.get(reading.role, "other")
    item = Item(kind, format_, fits, format_ if tells else None, reading.id)
    item.marks, item.speaks = len(reading.marks), kind == "user"
    said = thoughts = 0
    tools: list[tuple[Part, Tool]] = []
    for n, part in enumerate(parts):
        if part.is_blank:
            continue
        said += 1
        if part.kind == "thinking":
            thoughts += 1
            item.signed |= part.signed
        elif part.kind in ("tool_call", "tool_result"):
            tools.append(
                (part, Tool(part.call_id, part.name, n, part.outcome == "running", format_))
            )
        if part.in_force:
            item.in_force = f"{item.in_force} {part.in_force}" if item.in_force else part.in_force
        for each in part.media or (part,):
            if each.medium:
                item.has_media = True
                item.images += each.medium.kind == "image"
                item.documents += each.medium.kind == "document"
    if thoughts:
        item.thinks, item.only_thinks = True, kind == "model" and thoughts == said
    if tools:
        _note_tools(item, tools, len(parts))
    has_flaws = reading.fixes or reading.blanks or not said or item.only_thinks
    item.untidy = bool(has_flaws and format_.repaired) or bool(
        item.server_calls or item.server_results
    )
    return item


def _note_tools(item: Item, tools: list[tuple[Part, Tool]], parts: int) -> None:
    calls: tuple[list[Tool], list[Tool]] = [], []  # the client's, and the server's
    results: tuple[list[Tool], list[Tool]] = [], []
    item.uses_tools, seen, lead = True, 0, True
    for part, tool in tools:
        item.uses_server |= part.server
        item.follows |= part.nested
        waiting = calls[part.server]
        if part.kind == "tool_call":
            waiting.append(tool)
            continue
        item.output = max(item.output, len(part.text))
        lead &= part.path[-1:] in ((), (seen,))
        seen += 1
        if waiting and (own := next(filter(tool.answers, waiting), None)):
            waiting.remove(own)
        else:
            results[part.server].append(tool)
    item.follows |= bool(results[True])
    if item.format.pairs_server_tools:
        item.server_calls, item.server_results = calls[True], results[True]
    if item.kind == "model":
        item.calls = calls[False]
    elif results[False]:
        item.kind, item.results, item.results_lead = "results", results[False], lead
        item.has_more = parts > len(item.results)
    if (paired := item.calls or item.results) and item.results_lead and not item.has_more:
        names = [tool.id or tool.name for tool in paired if not tool.runs_on]
        if len(set(names)) == len(paired):
            item.pairing = item.format.name, *names


_items: Memo[Item] = Memo(24 * 1024 * 1024)
_derived: Memo[tuple[Item, ...]] = Memo(24 * 1024 * 1024)


def items_of(raws: Sequence[bytes]) -> list[Item]:
    found, at = _items.recent(raws), -1
    for _ in range(found.count(None)):
        at = found.index(None, at + 1)
        found[at] = _item(raws[at])
    return cast("list[Item]", found)


def _item(raw: bytes) -> Item:
    # A large message is known by its length and keyed hash, so that the memo does not hold it.
    is_large = len(raw) > _LARGE
    key = (len(raw), hash(raw)) if is_large else raw
    item, is_fading = _items.get(key)
    if item is None:
        message = decode(raw)
        reading = formats.read(message)
        item = outline(reading)
        item.raw, item.key = b"" if is_large else raw, key
        if item.kind == "other" and isinstance(message, dict):
            item.shape = frozenset(message), *map(string, map(message.get, ("role", "type")))
        item.tokens, item.size = tokens_of(message, reading), _json_size(message, len(raw))
    if is_fading:
        _items.put(key, item, len(item.raw))
    return replace(item, raw=raw) if is_large else item


def new_items(messages: Iterable[Any]) -> list[Item]:
    return items_of([encode(message, "message") for message in messages])


def remembered(
    derive: Callable[[Sequence[Item], *Options], Sequence[Item]],
) -> Callable[[Sequence[Item], *Options], Sequence[Item]]:
    """For a function that makes items out of others, and depends on nothing but its arguments."""

    @wraps(derive)
    def recall(items: Sequence[Item], *options: *Options) -> Sequence[Item]:
        key = derive, options, *[item.key for item in items]
        made, is_fading = _derived.get(key)
        if made is None:
            made = tuple(derive(items, *options))
        if is_fading:
            held = [item.raw for item in items if len(item.raw) <= _LARGE]
            _derived.put(key, made, sum(map(len, held)) + sum([len(item.raw) for item in made]))
        return made

    return recall


def _json_size(message: Any, encoded: int) -> int:
    """With spaces and escapes, so that no client's way of writing it is longer."""
    try:
        return len(_JSON.encode(message)) + 2
    except (TypeError, ValueError):  # not JSON, so this can only be a guess
        return 2 * encoded


def _as_json(value: object) -> str:
    return "=" * (-(-len(value) // 3) * 4) if isinstance(value, bytes) else str(value)


_JSON = json.JSONEncoder(default=_as_json, check_circular=False)
