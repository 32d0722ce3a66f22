"""A `BaseStore` whose items are notes in their users' memory."""

import json
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack
from datetime import UTC, datetime
from hashlib import blake2b
from itertools import takewhile
from typing import Any

from langgraph.store.base import (
    BaseStore,
    GetOp,
    Item,
    ListNamespacesOp,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    TTLConfig,
    get_text_at_path,
)

from turnstate import Memory, Note, Store
from turnstate.format import layout
from turnstate.integrations.joining import require_store
from turnstate.integrations.langgraph.filters import meets, passes
from turnstate.integrations.langgraph.owners import Namespace, Owners
from turnstate.memory.renewal import renew
from turnstate.sync import block

_PREFIX = "langgraph/"


class MemoryStore(BaseStore):
    """Pass it to `compile` as `store=`.

    Each of `owners` is the start of some namespaces, with `"{user}"` for the label that is their
    user's id and `"*"` for any label. The items under one without `"{user}"` are nobody's.
    """

    supports_ttl = True

    def __init__(
        self, store: Store, *, owners: Sequence[Namespace], ttl: TTLConfig | None = None
    ) -> None:
        self._store, self._owners, self.ttl_config = require_store(store), Owners(owners), ttl

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        return block(self.abatch(ops))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        """As in LangGraph's own stores, reads do not see the puts of their own batch."""
        ops = list(ops)
        async with AsyncExitStack() as stack:
            batch = _Batch(self._store, self._owners, stack)
            results = [None if isinstance(op, PutOp) else await batch.read(op) for op in ops]
            for op in ops:
                if isinstance(op, PutOp):
                    await batch.put(op)
        return results


class _Batch:
    def __init__(self, store: Store, owners: Owners, stack: AsyncExitStack) -> None:
        self._store, self._owners, self._stack = store, owners, stack
        self._memories: dict[str, Memory] = {}

    async def _memory(self, user: str) -> Memory:
        if user not in self._memories:
            self._memories[user] = await self._stack.enter_async_context(self._store.memory(user))
        return self._memories[user]

    async def put(self, op: PutOp) -> None:
        if (user := self._owners.of(op.namespace)) is None:
            raise ValueError(
                f"Whose the namespace {op.namespace!r} is is not known, so erase_user would miss "
                "its items. Add its start to MemoryStore(owners=...)."
            )
        memory, key = await self._memory(user), _note_key(op.namespace, op.key)
        if op.value is None:
            memory.remove(key)
            return
        earlier, now, value = await memory.get(key), datetime.now(UTC), dict(op.value)
        ttl = None if op.ttl is None else op.ttl * 60
        meta: dict[str, Any] = {"namespace": [*op.namespace], "key": op.key, "value": value}
        meta |= {"created_at": earlier.meta["created_at"] if earlier else now, "updated_at": now}
        memory.add(_text(value, op.index), key=key, meta=meta | {"ttl": ttl}, ttl=ttl)

    async def read(self, op: Op) -> Result:
        if isinstance(op, GetOp):
            user = self._owners.of(op.namespace)
            note = user and await (await self._memory(user)).get(_note_key(op.namespace, op.key))
            if user and note and op.refresh_ttl:
                await self._refresh(user, [note])
            return Item(**_fields(note)) if note else None
        if isinstance(op, SearchOp):
            return await self._search(op)
        if isinstance(op, ListNamespacesOp):
            return await self._namespaces(op)
        raise ValueError(f"{type(op).__name__} is not an operation of a LangGraph store.")

    async def _search(self, op: SearchOp) -> list[SearchItem]:
        """Those that match a query come first, and then the rest, the latest first."""
        found: list[tuple[float | None, str, Note]] = []
        async for user, notes, count in self._under(op.namespace_prefix):
            notes = [note for note in notes if passes(note.meta["value"], op.filter or {})]
            search = (await self._memory(user)).search
            hits = await search(op.query, kind="note", limit=count) if op.query and notes else []
            scores = {hit.key: hit.score for hit in hits}
            found += [(scores.get(note.key), user, note) for note in notes]
        found.sort(key=lambda each: (each[0] or 0, each[2].meta["updated_at"]), reverse=True)
        page = found[op.offset : op.offset + op.limit]
        for owner in {user for _, user, _ in page} if op.refresh_ttl else ():
            await self._refresh(owner, [note for _, user, note in page if user == owner])
        return [SearchItem(**_fields(note), score=score) for score, _, note in page]

    async def _namespaces(self, op: ListNamespacesOp) -> list[Namespace]:
        conditions = op.match_conditions or ()
        path = next((each.path for each in conditions if each.match_type == "prefix"), ())
        found = {
            tuple(note.meta["namespace"])
            async for _, notes, _ in self._under(tuple(takewhile("*".__ne__, path)))
            for note in notes
        }
        met = {each[: op.max_depth] for each in found if all(meets(each, c) for c in conditions)}
        return sorted(met)[op.offset : op.offset + op.limit]

    async def _under(self, prefix: Namespace) -> AsyncIterator[tuple[str, list[Note], int]]:
        """Each user's items under a prefix, and how many notes of any kind they have."""
        if (users := self._owners.under(prefix)) is None:
            pages = self._store.documents.names(kind=layout.USER)
            users = {layout.id_of(name) async for page in pages for name in page}
            if turn := self._store.current():
                users |= turn.transaction.work().memo_owners()
        for user in sorted(users):
            notes = await (await self._memory(user)).list()
            items = [note for note in notes if note.key.startswith(_PREFIX)]
            start = [*prefix]
            yield user, [n for n in items if n.meta["namespace"][: len(start)] == start], len(notes)

    async def _refresh(self, user: str, notes: list[Note]) -> None:
        ttls = {note.key: note.meta["ttl"] for note in notes if note.meta["ttl"] is not None}
        await renew(self._store.documents, user, ttls)


def _note_key(namespace: Namespace, key: str) -> str:
    return _PREFIX + blake2b(json.dumps([namespace, key]).encode(), digest_size=16).hexdigest()


def _fields(note: Note) -> dict[str, Any]:
    fields = {name: note.meta[name] for name in ("key", "value", "created_at", "updated_at")}
    return {"namespace": tuple(note.meta["namespace"]), **fields}


def _text(value: dict[str, Any], index: Sequence[str] | bool | None) -> str:
    if isinstance(index, Sequence):
        return "\n".join(text for path in index for text in get_text_at_path(value, path))
    return "" if index is False else "\n".join(_strings(value))


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _strings(each)
