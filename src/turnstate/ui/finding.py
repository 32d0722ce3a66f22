"""The list of conversations, and the search."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain, islice
from typing import TypeVar

from turnstate import ConversationInfo, Hit, TurnstateError
from turnstate.arguments import MAX_ID_BYTES
from turnstate.display import matching
from turnstate.history.transcript import describe
from turnstate.sync import SyncStore
from turnstate.ui import state
from turnstate.ui.listing import Listing

T = TypeVar("T")

PAGE = 25
SEARCHED = 1000
"""Past this many conversations, a search that has found a whole id does not read them all."""
_LAST_MESSAGES = 4


@dataclass
class Row:
    id: str
    version: int = 0
    updated_at: datetime | None = None
    title: str | None = None
    messages: int = 0
    last_words: str = ""
    problem: str | None = None


@dataclass
class Results:
    query: str
    exact: Listing[Row] = field(default_factory=Listing)
    theirs: Listing[Row] | None = None
    """The conversations of the user with this id, if there is one."""
    alike: Listing[Row] = field(default_factory=Listing)
    users: Listing[str] = field(default_factory=Listing)
    hits: Listing[Hit] = field(default_factory=Listing)
    is_whole: bool = True


def is_id(text: str) -> bool:
    return 0 < len(text.encode()) <= MAX_ID_BYTES


def latest(store: SyncStore, user: str | None, skip: int = 0) -> Listing[Row]:
    return _listing(
        _row(store, info) for info in islice(store.conversations(user=user), skip, None)
    )


def search(store: SyncStore, typed: str, *, in_full: bool) -> Results:
    for query in dict.fromkeys([typed, typed.strip() or typed]):  # pasted with a space
        found = _by_whole_id(store, query) if is_id(query) else Results(query)
        if is_known := bool(found.exact or found.theirs is not None):
            break
    recent = _listing(store.conversations(limit=SEARCHED + 1), SEARCHED)
    found.is_whole = in_full or not (is_known and recent.has_more)
    infos = store.conversations() if found.is_whole else iter(recent.rows)
    alike = (
        _row(store, each) for each in infos if matching.matches(query, each) and each.id != query
    )
    if not found.is_whole:
        found.alike = _listing(alike)
        return found
    found.alike = _listing(chain(alike, _without_turns(store, query)))
    found.users = _listing(
        each for each in matching.users_like(store.asynchronous, query) if each != query
    )
    if query.strip():
        found.hits = hits(store, query)
    return found


def hits(store: SyncStore, phrase: str, skip: int = 0) -> Listing[Hit]:
    return _listing(islice(store.find(phrase), skip, None))


def _by_whole_id(store: SyncStore, id: str) -> Results:
    row, theirs, user = _filled(store, Row(id)), latest(store, id), state.of_user(store, id)
    exists = row.version or row.problem or _listing(store.pending(id), 1)
    is_user = theirs or user.notes or any(scope.values for scope in user.scopes)
    return Results(id, Listing([row] if exists else []), theirs if is_user else None)


def _without_turns(store: SyncStore, text: str) -> Iterator[Row]:
    for id in matching.waiting_like(store.asynchronous, text):
        if id != text and not (row := _filled(store, Row(id))).version:
            yield row


def _listing(found: Iterator[T], most: int = PAGE) -> Listing[T]:
    return Listing[T]().take(found, most)


def _row(store: SyncStore, info: ConversationInfo) -> Row:
    return _filled(store, Row(*info))


def _filled(store: SyncStore, row: Row) -> Row:
    try:
        snapshot = store.read(row.id)
        row.version, row.messages = snapshot.version, len(snapshot.history)
        row.title = matching.title_of(snapshot.meta.to_dict())
        if row.updated_at is None and (newest := next(store.log(row.id), None)):
            row.updated_at = newest.time
        said = map(describe, reversed(snapshot.history.messages(_LAST_MESSAGES)))
        row.last_words = next((each.text for each in said if each.text), "")
    except TurnstateError as error:
        row.problem = str(error)
    return row
