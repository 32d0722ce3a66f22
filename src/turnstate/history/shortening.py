"""Makes a block smaller: its results and media give way to markers, or lose their middle."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from turnstate.history import tidying
from turnstate.history.formats.format import Reading
from turnstate.history.item import Item, new_items, remembered
from turnstate.history.part import Part
from turnstate.history.tree import DROP, Edit, edited, found_at

ALL = 2**31
_MARKER = 60  # about its length: to leave out less gains nothing
_SEALED = 500  # tokens. In a larger message, a server tool's result may be more than its text


class Cut(NamedTuple):
    characters: int  # of each result
    media: int  # of each result
    said: int | None = None  # characters of each of a user's texts. If set, other media go too


MASK = Cut(0, 0, ALL)
MASK_RESULTS = Cut(0, 0)


@remembered
def shortened(items: Sequence[Item], cut: Cut) -> Sequence[Item]:
    """A message with signed thinking stays as it is, since the signature covers it."""
    made: list[Item] = []
    for item in items:
        may_shrink = item.output > cut.characters + _MARKER or item.has_media or item.uses_server
        is_fixed = item.signed or item.kind == "system" or not (may_shrink or item.speaks)
        made += [item] if is_fixed else _shortened(item, cut)
    if any(item.server_calls for item in made):
        return _without_lone_calls(items, made)
    return made


def without_middle(text: str, keep: int) -> str:
    if len(text) <= keep + _MARKER:
        return text
    marker = f"[{len(text) - keep:,} characters left out]"
    if keep == 0:
        return marker
    head = keep * 2 // 3
    return f"{text[:head]}\n{marker}\n{text[len(text) - keep + head :]}"


def without_media(item: Item, unwanted: list[Part], message: Any, reading: Reading) -> list[Item]:
    """`unwanted` are parts of this reading of the message, or media of its results."""
    edits: list[Edit] = []
    notes = []
    for part in reading.parts:
        if any(part is each for each in unwanted):
            notes.append(_marker(part))
            edits.append((part.path, item.format.text_piece(notes[-1], reading.role)))
        elif gone := [m for m in part.media if any(m is each for each in unwanted)]:
            edits += _result_edit(reading, message, part, part.text, gone)
    return _applied(item, message, edits, notes)


def _shortened(item: Item, cut: Cut) -> list[Item]:
    message, reading = item.open()
    edits: list[Edit] = []
    notes = []
    for part in reading.parts:
        if part.kind == "tool_result":
            text = without_middle(part.text, cut.characters)
            if part.server and text is part.text and not cut.characters and item.tokens > _SEALED:
                text = "[result left out]"
            edits += _result_edit(reading, message, part, text, part.media[cut.media :])
        elif cut.said is None:
            continue
        elif part.medium:
            notes.append(_marker(part))
            edits.append((part.path, item.format.text_piece(notes[-1], reading.role)))
        elif part.kind == "text" and reading.speaker(part) == "user":
            text = without_middle(part.text, cut.said)
            if text is not part.text:
                is_bare = isinstance(found_at(message, part.path), str)
                edits.append((part.path, text if is_bare else item.format.text_piece(text, "user")))
    if item.uses_server and edits:
        # What they cite is gone, and the provider would look for it.
        cited = [p.path for p in reading.parts if p.citations and item.format.pairs_server_tools]
        edits += [((*path, "citations"), DROP) for path in cited if path[:1] == ("content",)]
    return _applied(item, message, edits, notes)


def _result_edit(
    reading: Reading, message: Any, result: Part, text: str, gone: Sequence[Part]
) -> list[Edit]:
    if text is result.text and not gone:
        return []
    kept = [found_at(message, m.path) for m in result.media if not any(m is each for each in gone)]
    text = "\n".join(filter(None, [text, *map(_marker, gone)]))
    return [(result.path, reading.format.with_output(found_at(message, result.path), text, kept))]


def _applied(item: Item, message: Any, edits: list[Edit], notes: list[str]) -> list[Item]:
    if notes and (noted := item.format.with_note(message, "\n".join(notes))):
        message = edited(noted, [(p, DROP) for p, _ in edits if p[0] == "images"])
        edits = [(path, new) for path, new in edits if path[0] != "images"]
        if not edits:
            return new_items([message])
    return tidying.with_edits(item, message, edits)


def _without_lone_calls(before: Sequence[Item], after: list[Item]) -> list[Item]:
    """A server tool's call goes with its result, where that has given way to text."""
    was_open = {call.id for item in before for call in item.server_calls}
    was_open -= {result.id for item in before for result in item.server_results}
    answered = was_open | {result.id for item in after for result in item.server_results}
    return [
        each
        for item in after
        for each in tidying.without(
            [item], frozenset(call.part for call in item.server_calls if call.id not in answered)
        )
    ]


def _marker(part: Part) -> str:
    words = part.medium and part.medium.text
    return f"[{len(words):,} characters left out]" if words else f"[{part.name} left out]"
