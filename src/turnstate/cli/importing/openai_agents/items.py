"""Makes a conversation of a session's items, wherever they were kept."""

from collections.abc import Iterable
from typing import Any

from turnstate.cli.importing.entries import (
    Entry,
    Owners,
    Problem,
    conversation,
    parse_json,
    time_of,
)
from turnstate.operate.backfill import Refused


def entry(session: str, items: Iterable[tuple[Any, Any]], owners: Owners, table: str = "") -> Entry:
    """Each item is its JSON, and its time or `None`."""
    place, messages, times = place_of(session, table), [], []
    for number, (item, time) in enumerate(items, 1):
        try:
            messages.append(parse_json(item if isinstance(item, bytes) else str(item).encode()))
        except Refused as refusal:
            return Problem(f"{place}, item {number}", str(refusal))
        times.append(time_of(time.decode(errors="replace") if isinstance(time, bytes) else time))
    try:
        return conversation(place, session, messages, owners.of(session), times)
    except Refused as refusal:
        return Problem(place, str(refusal))


def between(items: list[Any], created: Any, updated: Any) -> Iterable[tuple[Any, Any]]:
    """Where only the session has dates."""
    return ((item, updated if n == len(items) else created) for n, item in enumerate(items, 1))


def place_of(session: str, table: str) -> str:
    return f"session {session!r}" + (f" in {table}" if table else "")
