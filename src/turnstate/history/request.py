"""The rules that hold for a request as a whole."""

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any

from turnstate.format.codec import decode_many
from turnstate.history import shortening, tidying
from turnstate.history.formats.format import Format
from turnstate.history.item import Item, remembered
from turnstate.history.tree import DROP

MOST_CACHE_MARKS = 4
_ID, _MARKS, _RAW = map(attrgetter, ("id", "marks", "raw"))


def finished(items: list[Item], dialect: Format) -> list[Item]:
    """None of these rules adds a message, and none but the one on media makes one longer."""
    ids = list(filter(None, map(_ID, items)))
    if len(set(ids)) < len(ids):
        items = _without_repeated_ids(items)
    if (extra := sum(map(_MARKS, items)) - MOST_CACHE_MARKS) > 0:
        items = _without_oldest(items, "marks", extra)
    for what, most in (("images", dialect.most_images), ("documents", dialect.most_documents)):
        if most and (extra := sum(map(attrgetter(what), items)) - most) > 0:
            items = _without_oldest(items, what, extra)
    if dialect.system_after_user:
        items = _with_system_messages_placed(items)
    if dialect.alternates:
        items = _alternating(items, dialect)
    return items


def messages_of(items: list[Item], dialect: Format) -> list[Any]:
    return dialect.finished(decode_many(list(map(_RAW, items))))


def _without_repeated_ids(items: list[Item]) -> list[Item]:
    seen: set[str] = set()
    kept: list[Item] = []
    lost_its_reasoning = False
    for item in items:
        left: Sequence[Item] = [item]
        if item.id and (item.id in seen or (lost_its_reasoning and item.kind == "model")):
            left = tidying.detached([item])
        seen.add(item.id or "")
        lost_its_reasoning = item.kind == "model" and (
            not left if item.thinks else lost_its_reasoning
        )
        for each in left:
            while kept and tidying.is_lone_thinking(kept[-1], each):
                kept.pop()
            kept.append(each)
    while kept and tidying.is_lone_thinking(kept[-1], None):
        kept.pop()
    return kept


def _without_oldest(items: list[Item], what: str, extra: int) -> list[Item]:
    kept: list[Item] = []
    for item in items:
        count = min(extra, getattr(item, what))
        kept += _without_first([item], what, count) if count else [item]
        extra -= count
    return kept


@remembered
def _without_first(items: Sequence[Item], what: str, count: int) -> Sequence[Item]:
    [item] = items
    message, reading = item.open()
    if what == "marks":
        return tidying.with_edits(item, message, [(path, DROP) for path in reading.marks[:count]])
    media = [each for part in reading.parts for each in part.media or (part,)]
    media = [each for each in media if each.medium and f"{each.medium.kind}s" == what]
    return shortening.without_media(item, media[:count], message, reading)


def _with_system_messages_placed(items: list[Item]) -> list[Item]:
    """Each waits for the next place after a user's message and before the model's.

    Plain ones at the very start stay: they are for the caller to pass as the prompt.
    """
    placed: list[Item] = []
    waiting: list[Item] = []
    for item in items:
        if item.kind == "system" and (
            item.in_force or any(e.kind != "system" for e in placed[-1:])
        ):
            waiting.append(item)
            continue
        if waiting and item.kind == "model" and placed and placed[-1].kind in ("user", "results"):
            placed += waiting
            waiting = []
        placed.append(item)
    return placed + waiting


def _alternating(items: list[Item], dialect: Format) -> list[Item]:
    def side(item: Item) -> object:
        if dialect.name not in item.fits or item.kind in ("system", "other"):
            return object()
        return item.kind == "model"

    kept: list[Item] = []
    for _, run in groupby(items, side):
        same = list(run)
        kept += tidying.joined(same, dialect.results_key or "") if len(same) > 1 else same
    return kept
