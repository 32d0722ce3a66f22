"""The list of conversations, and the search."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice

from turnstate import ConversationInfo, TurnstateError
from turnstate.arguments import MAX_ID_BYTES
from turnstate.history.transcript import describe
from turnstate.sync import SyncStore

PAGE = 25
SEARCHED = 1000
"""How many of the latest conversations are searched for a part of an id."""
_LAST_MESSAGES = 4


@dataclass
class Row:
    id: str
    version: int = 0
    updated_at: datetime | None = None
    messages: int = 0
    last_words: str = ""
    problem: str | None = None


@dataclass
class Listing:
    rows: list[Row] = field(default_factory=list)
    has_more: bool = False
    problem: str | None = None


def is_id(text: str) -> bool:
    return 0 < len(text.encode()) <= MAX_ID_BYTES


def latest(store: SyncStore, user: str | None, skip: int = 0) -> Listing:
    return _listing(store, islice(store.conversations(user=user), skip, None))


def containing(store: SyncStore, text: str) -> Listing:
    recent, wanted = islice(store.conversations(), SEARCHED), text.casefold()
    return _listing(store, (c for c in recent if wanted in c.id.casefold() and c.id != text))


def exactly(store: SyncStore, conversation: str) -> Listing:
    row = _filled(store, Row(conversation))
    return Listing([row] if row.version or row.problem else [])


def _listing(store: SyncStore, found: Iterator[ConversationInfo]) -> Listing:
    listing = Listing()
    try:
        for info in islice(found, PAGE):
            listing.rows.append(_filled(store, Row(*info)))
        listing.has_more = next(found, None) is not None
    except TurnstateError as error:
        listing.problem = str(error)
    return listing


def _filled(store: SyncStore, row: Row) -> Row:
    try:
        snapshot = store.read(row.id)
        row.version, row.messages = snapshot.version, len(snapshot.history)
        if row.updated_at is None and (newest := next(store.log(row.id), None)):
            row.updated_at = newest.time
        said = map(describe, reversed(snapshot.history.messages(_LAST_MESSAGES)))
        row.last_words = next((each.text for each in said if each.text), "")
    except TurnstateError as error:
        row.problem = str(error)
    return row
