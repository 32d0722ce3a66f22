"""Pydantic AI's storage primitives. Its base class builds load, save, branch and fork on them."""

import heapq
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from itertools import groupby
from typing import Any, cast

from pydantic_ai import Conversation, ModelMessage, conversation_store
from pydantic_ai.conversation_store import (
    ConversationConflict,
    ConversationDetails,
    ConversationEntry,
    ConversationRecord,
)

from turnstate import ConflictError, Store, VersionUnavailable
from turnstate.integrations.joining import (
    again_if_deleted,
    reading,
    require_store,
    speaker,
    writing,
)
from turnstate.integrations.pydantic_ai.log import (
    SCOPE,
    Log,
    Message,
    Place,
    append,
    as_messages,
    new_line,
    place_of,
    placed,
)
from turnstate.integrations.pydantic_ai.records import WAITING, as_data, words_of

# Entries are asked for by their id alone, just after their conversation's record was read.
_last_read: ContextVar[str | None] = ContextVar("turnstate.pydantic_ai", default=None)
_summaries: ContextVar[Sequence[ModelMessage]] = ContextVar("turnstate.summaries", default=())


class ConversationStore(conversation_store.ConversationStore):
    """Use it inside `store.turn(conversation_id, ...)` or alone.

    When no turn says whose messages these are, they are `user`'s, or else the record's `scope`'s.
    """

    def __init__(self, store: Store, *, user: str | None = None) -> None:
        self._store, self._user = require_store(store), user

    @again_if_deleted
    async def _log(self, conversation_id: str) -> Log:
        return await Log.of(await reading(self._store, conversation_id))

    async def save_run(self, update: Conversation, summaries: Sequence[ModelMessage]) -> None:
        """For `Turns`, which knows which of the new messages sum up earlier ones."""
        token = _summaries.set(summaries)
        try:
            await self.save(update)
        finally:
            _summaries.reset(token)

    async def read_record(self, conversation_id: str) -> ConversationRecord | None:
        _last_read.set(conversation_id)
        return (await self._log(conversation_id)).record()

    async def read_records(
        self, *, scope: str | None = None, limit: int | None = None
    ) -> list[ConversationRecord]:
        found: dict[str, ConversationRecord] = {}
        newest: list[float] = []  # a heap of the `limit` latest times

        async def consider(conversation_id: str) -> None:
            record = None if conversation_id in found else await self.read_record(conversation_id)
            if record is not None and scope in (None, record.scope):
                found[conversation_id] = record
                heapq.heappush(newest, record.updated_at.timestamp())
                if limit is not None and len(newest) > limit:
                    heapq.heappop(newest)

        if limit == 0:
            return []
        if turn := self._store.current():
            await consider(turn.conversation_id)
        if scope is not None:
            owner = await self._store.read(user=scope)
            for conversation_id in await owner.scope(SCOPE, per="user"):
                await consider(conversation_id)
        async for info in self._store.conversations(user=scope):
            # A record is no newer than its conversation's last commit.
            if len(newest) == limit and info.updated_at.timestamp() < newest[0]:
                break
            await consider(info.id)
        return sorted(found.values(), key=lambda record: record.updated_at, reverse=True)[:limit]

    async def read_history(
        self, head_id: str | None, *, limit: int | None = None
    ) -> list[ConversationEntry]:
        if head_id is None:
            return []
        async for conversation_id in self._likeliest_first():
            with suppress(VersionUnavailable):
                log = await self._log(conversation_id)
                if tip := await log.find(head_id):
                    return await log.entries(tip, limit)
        raise KeyError(head_id)

    async def read_entry(self, entry_id: str) -> ConversationEntry:
        """Quick just after its conversation was read. Otherwise it searches the conversations."""
        for entry in await self.read_history(entry_id, limit=1):
            if entry.id == entry_id:
                return entry
        raise KeyError(entry_id)

    async def _likeliest_first(self) -> AsyncIterator[str]:
        turn = self._store.current()
        for conversation_id in (_last_read.get(), turn and turn.conversation_id):
            if conversation_id:
                yield conversation_id
        async for info in self._store.conversations():
            yield info.id

    async def write_record(
        self,
        record: ConversationRecord,
        *,
        new_entries: Sequence[ConversationEntry] = (),
        expected_revision: str | None,
    ) -> None:
        conversation, data = record.conversation_id, as_data(record)
        parent_id = new_entries[0].parent_id if new_entries else record.head_id
        inherited: list[Message] = []
        if expected_revision is None and parent_id is not None:
            inherited = await self._inherit(record, parent_id)
        speaks = new_entries or expected_revision is None
        user = self._author(record) if speaks else None
        async with writing(self._store, conversation, user=user) as turn:
            log = await Log.of(turn)
            if log.revision != expected_revision:
                raise ConversationConflict(conversation)
            if expected_revision is None:
                await log.require_no_other_messages()
                if record.scope is not None and record.scope != turn.user_id:
                    await self._list_under(record.scope, conversation)

            parent: Place | None = None
            if inherited:
                parent = place_of(inherited[-1])
            elif parent_id is not None and (parent := await log.find(parent_id)) is None:
                raise ConversationConflict(conversation)
            messages = as_messages(new_entries, turn.user_id, _summaries.get())
            added = placed(messages, log.next_place(parent))
            known = {message["entry"]["id"]: place_of(message) for message in added}
            places = {}
            for tip in filter(None, [record.head_id, *record.branches]):
                if place := known.get(tip) or (parent if tip == parent_id else await log.find(tip)):
                    places[tip] = place
                elif tip == record.head_id:
                    raise ConversationConflict(conversation)

            log = await Log.of(turn, with_words=bool(words_of(data)))
            if log.revision != expected_revision:  # another task of this turn came between
                raise ConversationConflict(conversation)
            if expected_revision is not None:
                stored = log.data()
                data.update(title=stored["title"], metadata=stored["metadata"])
            log.write(data, places, parent, added)

    async def _inherit(self, fork: ConversationRecord, tip_id: str) -> list[Message]:
        """Copy a fork's history, each user's messages as theirs, so that `erase_user` finds them.

        The copies are no part of the fork until its record points at them.
        """
        conversation, path = fork.conversation_id, []
        with suppress(VersionUnavailable):
            source = await self._log(fork.forked_from or conversation)
            if tip := await source.find(tip_id):
                path = placed(await source.path(tip), (new_line(), 0))
        if not path:
            raise ConversationConflict(conversation)
        waiting = as_data(fork)[WAITING]
        for author, group in groupby(path, lambda message: message["entry"]["user"]):
            said = list(group)
            has_calls = waiting is not None and said[-1] is path[-1]
            user = author or self._author(fork)
            async with writing(self._store, conversation, user=user) as turn:
                log = await Log.of(turn, with_words=has_calls)
                if log.revision is not None:
                    raise ConversationConflict(conversation)
                await log.require_no_other_messages()
                append(turn, said)
                if has_calls:
                    log.keep_words({WAITING: waiting})
        return path

    def _author(self, record: ConversationRecord) -> str | None:
        known = speaker(self._store, record.conversation_id, self._user)
        return self._user or record.scope or known

    async def _list_under(self, scope: str, conversation: str) -> None:
        """For a `scope` that is not the turn's user, as a channel is. Listing checks each again."""
        async with self._store.scope(SCOPE, per="user", user=scope) as listed:
            listed[conversation] = True

    async def write_details(
        self,
        conversation_id: str,
        details: ConversationDetails,
        *,
        expected_revision: str,
        expected: ConversationDetails | None = None,
    ) -> ConversationRecord:
        if unknown := {*details, *(expected or ())} - {"title", "metadata"}:
            raise NotImplementedError(f"A record has no {', '.join(sorted(unknown))} to update.")
        user = speaker(self._store, conversation_id, self._user)
        async with writing(self._store, conversation_id, user=user) as turn:
            log = await Log.of(turn, with_words=True)
            record = log.record()
            if record is None or record.revision != expected_revision:
                raise ConversationConflict(conversation_id)
            if any(getattr(record, name) != value for name, value in (expected or {}).items()):
                raise ConversationConflict(conversation_id)
            log.keep(as_data(replace(record, **cast(dict[str, Any], details))))
            return cast(ConversationRecord, log.record())

    async def delete_record(self, conversation_id: str, *, expected_revision: str) -> None:
        """Remove the conversation, messages and all. Inside its turn, empty it as a part of it."""
        turn = self._store.current(conversation_id, writing=True)
        try:
            view = turn or await self._store.read(conversation_id)
            log = await Log.of(view)
            if log.revision != expected_revision:
                raise ConversationConflict(conversation_id)
            if turn is None:
                await self._store.delete(conversation_id, if_version=view.version)
            else:
                await turn.history.clear()
                log.clear()
        except (ConflictError, VersionUnavailable):
            raise ConversationConflict(conversation_id) from None
