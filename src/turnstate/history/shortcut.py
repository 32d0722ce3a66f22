"""The usual window: the budget's last one and what came since, with only the new part examined.

It gives what `choose_window` would, or `None` where that must decide.
"""

from collections.abc import Iterator
from typing import Any

from turnstate.format.codec import decode_many
from turnstate.history import formats
from turnstate.history.budget import Budget, first_with_room
from turnstate.history.formats import anthropic
from turnstate.history.formats.item import plain_text
from turnstate.history.notes import STARTS, SUMMARY, Summary, UsedStart
from turnstate.history.reader import Reader
from turnstate.history.repair import repair


async def extend_last_window(reader: Reader, budget: Budget) -> list[Any] | None:
    used = UsedStart(reader.note(STARTS), budget.name)
    last = used.last
    if last is None or last.checked is None or last.stale > last.checked:
        return None
    summary = Summary.load(raw) if (raw := reader.note(SUMMARY)) else None
    if last.checked >= reader.length or last.covered != (summary.covers if summary else 0):
        return None

    body = decode_many(await reader.raws(last.position, reader.length))
    known = last.checked - last.position
    examined = _examine_plain(body, known) or _examine(body, known)
    if examined is None:
        return None
    checked, signed = last.position + examined[0], last.signed or examined[1]
    front = decode_many(await reader.raws(0, last.lead)) if last.lead else []
    if summary:
        front.append(formats.summary_message(summary.text, formats.read(body[0])))

    # As indexes from the end, since leaving thinking out can shorten the body.
    new, newest = last.checked - reader.length, checked - reader.length
    if last.stale > last.position:
        stale = last.stale - last.position
        body[:stale] = [m for m in map(anthropic.without_thinking, body[:stale]) if m is not None]
    tokens = newest_tokens = 0
    if budget.max_tokens is not None:
        if budget.count_tokens:  # it may differ from call to call, so its counts are never stored
            tokens = budget.tokens(front + body[:newest])
        else:
            tokens = last.tokens + budget.tokens(body[new:newest])
        newest_tokens = budget.tokens(body[newest:])

    position, moved_at = last.position, last.moved_at
    if budget.share(len(front) + len(body), tokens + newest_tokens) > 1:
        if signed or len(body) == -newest:
            return None
        cuts = _cuts(budget, body, len(front), tokens + newest_tokens)
        dropped, tokens = first_with_room(cuts)
        del body[:dropped]
        position, tokens, moved_at = position + dropped, tokens - newest_tokens, reader.length

    tokens = 0 if budget.count_tokens else tokens
    reader.set_note(STARTS, used.dump(position, moved_at, checked, tokens, signed), quiet=True)
    return front + body if front else body


def _examine(body: list[Any], known: int) -> tuple[int, bool] | None:
    """Where the newest exchange starts, and whether what follows `known` holds signed thinking.

    `None` unless that is whole exchanges which need no repair.
    """
    new = formats.read_all(body[known:], known)
    exchanges, intact = repair(new, [])
    if not intact or exchanges[0]:
        return None
    signed = False
    for item in new:
        signed |= item.signed
        if item.untidy and "id" in item.message and _has_id(body[:known], item.message["id"]):
            return None
    return exchanges[-1][0].position, signed


def _examine_plain(body: list[Any], known: int) -> tuple[int, bool] | None:
    """`_examine` for plain talk, which every provider takes as it is. `None` for all else."""
    newest = None
    for index in range(known, len(body)):
        text = plain_text(body[index])
        if not text or text.isspace():
            return None
        if body[index]["role"] == "user":
            newest = index
        elif newest is None:
            return None
    return None if newest is None else (newest, False)


def _has_id(messages: list[Any], id_: object) -> bool:
    return any(isinstance(message, dict) and message.get("id") == id_ for message in messages)


def _cuts(
    budget: Budget, body: list[Any], front: int, tokens: int
) -> Iterator[tuple[float, tuple[int, int]]]:
    """For each later start: the share of the budget, messages dropped, and tokens left."""
    dropped = 0
    for index in range(1, len(body)):
        if formats.read(body[index]).kind == "user":  # no call is open in a valid history
            tokens -= budget.tokens(body[dropped:index])
            dropped = index
            yield budget.share(front + len(body) - dropped, tokens), (dropped, tokens)
