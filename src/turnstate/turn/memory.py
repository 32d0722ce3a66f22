"""`turn.memory`: a user's notes, which commit with the turn, and search over all they said."""

import builtins
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, NamedTuple, Protocol

from turnstate.arguments import Id, Seconds, checked_id, checked_seconds
from turnstate.engine.jobs import block
from turnstate.errors import TurnStateSealedError
from turnstate.format import kinds, layout
from turnstate.format.memos import Memo, memo_key
from turnstate.turn.documents import Documents
from turnstate.turn.transaction import Transaction

HitKind = Literal["note", "message"]


@dataclass(frozen=True, slots=True)
class Note:
    key: str
    text: str
    time: datetime
    meta: Any = None


@dataclass(frozen=True, slots=True)
class Hit:
    kind: HitKind
    text: str
    """Of a long one, the part that matches."""
    score: float
    """Higher is better. It compares only with the other hits of the same search."""
    time: datetime
    role: str | None = None
    conversation: str | None = None
    """Where it was said or noted."""
    position: int | None = None
    key: str | None = None
    meta: Any = None


class Query(NamedTuple):
    text: str
    limit: int
    kind: HitKind | None
    since: datetime | None
    until: datetime | None


class Reach(NamedTuple):
    """What a search may see."""

    user: str
    conversation: str | None = None
    notes: Mapping[str, bytes | None] = {}
    """A turn's changes to them."""
    cut: tuple[str, int] | None = None
    """A turn's conversation, and how many of its stored messages the turn keeps."""


class Searcher(Protocol):
    async def search(self, documents: Documents, reach: Reach, query: Query) -> list[Hit]: ...


class Memory:
    """One user's memory, as a transaction sees it: within a conversation, or everywhere."""

    def __init__(
        self, transaction: Transaction, searcher: Searcher, user: str, conversation: str | None
    ) -> None:
        self._transaction, self._searcher = transaction, searcher
        self._user, self._conversation, self._name = user, conversation, layout.user_name(user)
        self._documents = Documents(transaction.connector, transaction.namespace)

    @property
    def everywhere(self) -> "Memory":
        """The same over all of the user's conversations, for a reply that only they will see."""
        return Memory(self._transaction, self._searcher, self._user, None)

    def add(
        self, text: str, *, key: Id | None = None, meta: Any = None, ttl: Seconds | None = None
    ) -> str:
        """Keep a note, in place of any that the user has under this key, and return the key."""
        if not isinstance(text, str):
            raise TypeError(f"A note's text must be a str, not {type(text).__name__}.")
        name = secrets.token_urlsafe(12) if key is None else checked_id(key, "note's key")
        now = datetime.now(UTC)
        expires = None if ttl is None else now + timedelta(seconds=checked_seconds(ttl, "ttl"))
        memo = Memo(str.__str__(text), now, self._transaction.conversation, meta, expires)
        self._change(name, memo.encoded())
        return name

    def remove(self, key: Id) -> None:
        """Remove the user's note of this key for good, wherever it was made. There may be none."""
        self._change(checked_id(key, "note's key"), None)

    def _change(self, key: str, raw: bytes | None) -> None:
        if self._transaction.is_sealed:
            raise TurnStateSealedError("This turn is sealed. Open a new turn to change a note.")
        self._transaction.writable_work().change_memo(self._name, key, raw)

    async def get(self, key: Id) -> Note | None:
        return next(iter(await self._notes(checked_id(key, "note's key"))), None)

    async def list(self) -> builtins.list[Note]:
        """All the notes, the oldest first."""
        return sorted(await self._notes(None), key=lambda note: (note.time, note.key))

    async def _notes(self, key: str | None) -> builtins.list[Note]:
        raws = self._transaction.work().memos_of(self._name, key)
        if key is None or not raws:
            wanted = ([layout.kind_span(layout.MEMO)], []) if key is None else ([], [memo_key(key)])
            document = await self._documents.read(self._name, *wanted)
            unwrap = self._documents.envelope(self._name).unwrap
            for cell, stored in document.cells.items() if document else ():
                raws.setdefault(kinds.split_key(cell)[1], unwrap(cell, stored))
        memos, now = {name: Memo.of(raw) for name, raw in raws.items() if raw}, datetime.now(UTC)
        return [
            Note(name, memo.text, memo.time, memo.meta)
            for name, memo in memos.items()
            if memo.is_shown(self._conversation, now)
        ]

    async def search(
        self,
        query: str,
        *,
        limit: int = 10,
        kind: HitKind | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> builtins.list[Hit]:
        """The best of what has been committed, and of this turn's notes."""
        work, here = self._transaction.work(), self._transaction.conversation
        kept = work.timeline.cut()
        cut = None if here is None or kept is None else (here, kept)
        reach = Reach(self._user, self._conversation, work.memos_of(self._name), cut)
        asked = Query(query, limit, kind, since, until)
        return await self._searcher.search(self._documents, reach, asked)


class SyncMemory:
    """A `Memory` whose calls block."""

    def __init__(self, memory: Memory) -> None:
        self.asynchronous = memory
        self.add, self.remove = memory.add, memory.remove

    @property
    def everywhere(self) -> "SyncMemory":
        return SyncMemory(self.asynchronous.everywhere)

    def get(self, key: Id) -> Note | None:
        return block(self.asynchronous.get(key))

    def list(self) -> builtins.list[Note]:
        return block(self.asynchronous.list())

    def search(
        self,
        query: str,
        *,
        limit: int = 10,
        kind: HitKind | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> builtins.list[Hit]:
        search = self.asynchronous.search
        return block(search(query, limit=limit, kind=kind, since=since, until=until))
