"""A memory service for Google ADK. A session that is ours is searched where it is."""

import json
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from hashlib import blake2b
from typing import Any
from uuid import uuid4

from turnstate import Hit, Memory, Store
from turnstate.extras import needing
from turnstate.integrations.adk import conversation_id, key_of
from turnstate.integrations.joining import again_if_deleted, reading, require_store

with needing("adk"):
    from google.adk.events import Event
    from google.adk.memory.base_memory_service import BaseMemoryService, SearchMemoryResponse
    from google.adk.memory.memory_entry import MemoryEntry
    from google.adk.sessions import Session
    from google.genai import types


class MemoryService(BaseMemoryService):
    """Pass it to `Runner` as `memory_service=`. A search gives up to `limit` memories."""

    def __init__(self, store: Store, *, limit: int = 10) -> None:
        self._store, self._limit = require_store(store), limit

    async def add_session_to_memory(self, session: Session) -> None:
        await self.add_events_to_memory(
            app_name=session.app_name,
            user_id=session.user_id,
            session_id=session.id,
            events=session.events,
        )

    async def add_events_to_memory(
        self,
        *,
        app_name: str,
        user_id: str,
        events: Sequence[Event],
        session_id: str | None = None,
        custom_metadata: Mapping[str, object] | None = None,
    ) -> None:
        """Events that are not in the store already become notes."""
        ours = await self._event_ids(app_name, user_id, session_id) if session_id else ()
        memories = [
            MemoryEntry(
                content=event.content,
                id=event.id,
                author=event.author,
                timestamp=datetime.fromtimestamp(event.timestamp, UTC).isoformat(),
            )
            for event in events
            if event.content and not event.partial and event.id not in ours
        ]
        await self.add_memory(
            app_name=app_name, user_id=user_id, memories=memories, custom_metadata=custom_metadata
        )

    @again_if_deleted
    async def _event_ids(self, app_name: str, user_id: str, session_id: str) -> set[str | None]:
        view = await reading(self._store, conversation_id(app_name, user_id, session_id))
        return {event.get("id") for event in await view.history.messages()}

    async def add_memory(
        self,
        *,
        app_name: str,
        user_id: str,
        memories: Sequence[MemoryEntry],
        custom_metadata: Mapping[str, object] | None = None,
    ) -> None:
        """Keeps each one's text, in place of any memory with the same id."""
        async with self._store.memory(user_id) as memory:
            known = {n.key: n for n in await memory.list()} if len(memories) > 1 else {}
            for entry in memories:
                parts = entry.content.parts or ()
                if text := "\n".join(part.text for part in parts if part.text and not part.thought):
                    fields = entry.model_dump(exclude={"content"})
                    fields["id"] = entry.id or uuid4().hex
                    fields["custom_metadata"] = {**(custom_metadata or {}), **entry.custom_metadata}
                    meta = {"adk": app_name, "role": entry.content.role, "entry": fields}
                    note = known.get(key := _note_key(app_name, fields["id"]))
                    if note is None or (note.text, note.meta) != (text, meta):
                        memory.add(text, key=key, meta=meta)

    async def search_memory(
        self, *, app_name: str, user_id: str, query: str
    ) -> SearchMemoryResponse:
        async with self._store.memory(user_id) as memory:
            hits = await self._best(memory, app_name, query)
        return SearchMemoryResponse(memories=list(map(_entry, hits)))

    async def _best(self, memory: Memory, app_name: str, query: str) -> list[Hit]:
        limit = self._limit
        while True:
            hits = await memory.search(query, limit=limit)
            own = [hit for hit in hits if _is_of(app_name, hit)]
            if len(own) >= self._limit or len(hits) < limit:
                return own[: self._limit]
            limit *= 8

    async def delete_memory(
        self, *, app_name: str, user_id: str, memory_id: str | None = None
    ) -> None:
        """Removes a memory that was added. What a session of ours holds has no id, and goes with
        that session."""
        if memory_id:
            async with self._store.memory(user_id) as memory:
                memory.remove(_note_key(app_name, memory_id))


def _note_key(app_name: str, memory_id: str) -> str:
    return "adk/" + blake2b(json.dumps([app_name, memory_id]).encode(), digest_size=16).hexdigest()


def _is_added(hit: Hit) -> bool:
    return (hit.key or "").startswith("adk/") and isinstance(hit.meta, dict) and "adk" in hit.meta


def _is_of(app_name: str, hit: Hit) -> bool:
    """Apps are kept apart, as in ADK's own services. A note of no conversation is every app's."""
    if _is_added(hit):
        return bool(hit.meta["adk"] == app_name)
    if hit.conversation is None:
        return True
    return (key := key_of(hit.conversation)) is not None and key.app == app_name


def _entry(hit: Hit) -> MemoryEntry:
    role = "model" if hit.role == "assistant" else "user"
    fields: dict[str, Any] = {"author": hit.role and role, "timestamp": hit.time.isoformat()}
    if _is_added(hit):
        role, fields = hit.meta["role"], hit.meta["entry"]
    return MemoryEntry(
        content=types.Content(role=role, parts=[types.Part(text=hit.text)]), **fields
    )
