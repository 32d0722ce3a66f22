"""Edits single messages, and takes out of them what is empty or half made."""

from collections.abc import Iterable, Sequence

from turnstate.history import formats
from turnstate.history.formats.format import Format, ProviderFormat
from turnstate.history.item import Item, new_items, remembered
from turnstate.history.part import Part
from turnstate.history.tree import DROP, Edit, Path, edited, pieces

NOTHING_SAID = "[empty message]"


def with_edits(item: Item, message: object, edits: list[Edit]) -> list[Item]:
    """Tidy again, since an edit may leave something empty. So this is one item, or none."""
    if not edits:
        return [item]
    changed = edited(message, edits)
    if changed is DROP:
        return []
    [made] = new_items([changed])
    if not made.untidy and (made.format.repaired or made.open()[1].parts):
        return [made]
    # What made the message its provider's may be gone, and the provider's rules still hold.
    return list(tidied([made], item.format.takes_blanks))


@remembered
def tidied(items: Sequence[Item], takes_blanks: bool) -> Sequence[Item]:
    [item] = items
    message, reading = item.open()
    if not item.format.repaired:
        return items if reading.parts else []
    takes_blanks = item.dialect.takes_blanks if item.dialect else takes_blanks
    edits = reading.fixes + ([] if takes_blanks else [(path, DROP) for path in reading.blanks])
    if edits:
        changed = edited(message, edits)
        return [] if changed is DROP else tidied(new_items([changed]), takes_blanks)
    is_empty = not reading.parts or (not takes_blanks and all(p.is_blank for p in reading.parts))
    # Where each message is a whole reply, thinking alone is a reply that broke off.
    return [] if is_empty or (item.only_thinks and not item.format.joins_neighbours) else items


@remembered
def without(items: Sequence[Item], parts: frozenset[int]) -> Sequence[Item]:
    [item] = items
    message, reading = item.open()
    return with_edits(item, message, [(reading.parts[n].path, DROP) for n in parts])


@remembered
def only(items: Sequence[Item], parts: frozenset[int]) -> Sequence[Item]:
    [item] = items
    message, reading = item.open()
    kept = {_piece_of(reading.parts[n].path) for n in parts}
    others = [*{_piece_of(part.path) for part in reading.parts} - kept, *reading.marks]
    if all(path == () for path in kept):
        return items
    edits: list[Edit] = [(path, DROP) for path in others if path]
    return with_edits(item, message, edits)


def _piece_of(path: Path) -> Path:
    """The path of the piece, in the message's own list, that holds this."""
    return next((path[: n + 1] for n, key in enumerate(path) if isinstance(key, int)), path)


@remembered
def what_is_in_force(items: Sequence[Item]) -> Sequence[Item]:
    parts = items[0].open()[1].parts
    return only(items, frozenset(n for n, part in enumerate(parts) if part.in_force))


@remembered
def without_thinking(items: Sequence[Item]) -> Sequence[Item]:
    kept: list[Item] = []
    for item in items:
        parts = item.open()[1].parts if item.signed else []
        signed = frozenset(n for n, part in enumerate(parts) if part.signed)
        kept += without([item], signed) if signed else [item]
    return kept


@remembered
def joined(items: Sequence[Item], key: str) -> Sequence[Item]:
    """One message with the pieces of all, which are under `key`."""
    messages = [item.open()[0] for item in items]
    all_pieces = [piece for message in messages for piece, _ in pieces(message.get(key), ())]
    return new_items([{**messages[0], key: all_pieces}]) if len(items) > 1 else items


@remembered
def detached(items: Sequence[Item]) -> Sequence[Item]:
    message = items[0].format.detached(items[0].open()[0])
    return [] if message is None else new_items([message])


@remembered
def _user_message(_: Sequence[Item], text: str, format_: Format) -> Sequence[Item]:
    """Plain talk wherever that will do, so that it stays the same once the provider is known."""
    needs_own = isinstance(format_, ProviderFormat) and format_ is not formats.ANTHROPIC
    writer = formats.PROVIDERS[format_.name] if needs_own else formats.CHAT
    return new_items(writer.write("user", [Part("text", text)]))


def user_message(text: str, format_: Format) -> Sequence[Item]:
    return _user_message((), text, format_)


def tidy(
    items: list[Item], positions: Iterable[int], dialect: Format
) -> tuple[list[Item], list[int]]:
    """A run of messages without what is empty, half made, or half of a server tool's pair."""
    kept: list[tuple[Item, int]] = []
    for n, (item, position) in enumerate(zip(items, positions, strict=True)):
        left = tidied([item], dialect.takes_blanks) if item.untidy else [item]
        if not left and item.kind == "user":
            after = items[n + 1].kind if n + 1 < len(items) else None
            if after != "user" and not (kept and kept[-1][0].kind in ("user", "results")):
                # Else the model would be asked to go on with its own last words.
                left = user_message(NOTHING_SAID, item.dialect or dialect)
        kept += [(each, position) for each in left]
    for n, parts in _lone_server_parts([item for item, _ in kept]):
        kept[n : n + 1] = [(each, kept[n][1]) for each in without([kept[n][0]], parts)]
    following = None
    for n in reversed(range(len(kept))):
        if is_lone_thinking(kept[n][0], following):
            del kept[n]
        else:
            following = kept[n][0]
    return [item for item, _ in kept], [position for _, position in kept]


def is_lone_thinking(item: Item, following: Item | None) -> bool:
    if not item.only_thinks or item.format.takes_lone_thinking or not item.format.repaired:
        return False
    if following is None or following.kind not in ("model", "other"):
        return True
    # Without its id, a message is not the one that the model made after this.
    is_message = following.kind == "model" and not (following.uses_tools or following.thinks)
    return item.id is not None and is_message and following.id is None


def _lone_server_parts(items: list[Item]) -> list[tuple[int, frozenset[int]]]:
    """By index, the last first. Only the provider could make their other halves."""
    lone: dict[int, set[int]] = {}
    running: dict[str | None, tuple[int, int]] = {}
    for n, item in enumerate(items):
        if item.kind == "user":
            for at, part in running.values():
                lone.setdefault(at, set()).add(part)
            running.clear()
        for result in item.server_results:
            if not running.pop(result.id, None):
                lone.setdefault(n, set()).add(result.part)
        for call in item.server_calls:
            running[call.id] = n, call.part
    return [(n, frozenset(lone[n])) for n in sorted(lone, reverse=True)]
