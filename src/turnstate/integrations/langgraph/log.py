"""The checkpoints and task writes of one checkpoint namespace, as records in the order they came.

The newest are keys of one scope, so that a step writes only its own. A full set moves into a page,
a scope with one key, where the records compress together and are not loaded again unasked.
"""

import threading
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any, cast

from langgraph.checkpoint.base import writes_sort_key

from turnstate import Snapshot, Turn, TurnState
from turnstate.integrations.langgraph.values import Tree
from turnstate.integrations.plain import put

Record = dict[str, Any]
"""A checkpoint has "id" and "checkpoint". A task's writes have "id", "task", "path", "writes"."""

View = Turn[Any] | Snapshot[Any]

ROOT = "langgraph"
"""The root namespace's scope. It also counts the "messages", and names the last "subgraph"."""

_PAGE_RECORDS, _PAGE_BYTES = 96, 128 * 1024


@dataclass
class Entry:
    """A checkpoint with the writes that were made on it."""

    record: Record
    writes: list[Record]

    @property
    def id(self) -> str:
        return str(self.record["id"])

    @property
    def metadata(self) -> dict[str, Any]:
        """LangGraph's own. What an application adds is among its user's words."""
        return cast(dict[str, Any], self.record["metadata"])

    def pending(self) -> list[tuple[str, str, Tree]]:
        """Each write's task, channel and value, in the order that LangGraph applies them."""
        found: dict[tuple[str, int], tuple[str, str, Tree]] = {}
        for record in self.writes:
            for index, channel, tree in record["writes"]:
                # A retried task's first writes stand; its errors and interrupts are replaced.
                if index < 0 or (record["task"], index) not in found:
                    found[record["task"], index] = record["path"], channel, tree
        order = sorted(found, key=lambda key: writes_sort_key(found[key][0], *key))
        return [(key[0], *found[key][1:]) for key in order]


@dataclass
class Contents:
    """What has been read of a log. It refers to no turn, so that it can be kept beside one."""

    newest: dict[int, Record]
    spans: list[list[str]]
    """The lowest and the highest checkpoint id on each page."""
    pages: dict[int, list[Record]] = field(default_factory=dict)

    @classmethod
    def of(cls, scope: TurnState) -> "Contents":
        keys = scope.to_dict()
        newest = {int(key): keys[key] for key in keys if key.isdigit()}
        return cls(dict(sorted(newest.items())), keys.get("pages", []))


def scope_name(namespace: str) -> str:
    digest = blake2b(namespace.encode(errors="surrogatepass"), digest_size=12)
    return f"{ROOT}/{digest.hexdigest()}" if namespace else ROOT


@dataclass
class Log:
    namespace: str
    scope: TurnState
    _view: View
    _contents: Contents
    _lock: "threading.RLock"

    def _now(self) -> tuple[list[Record], list[list[str]]]:
        with self._lock:
            return [*self._contents.newest.values()], self._contents.spans

    async def _page_scope(self, number: int) -> TurnState:
        return await self._view.scope(f"{scope_name(self.namespace)}#{number}", per="conversation")

    async def _page(self, number: int) -> list[Record]:
        pages = self._contents.pages
        if number not in pages:
            pages[number] = (await self._page_scope(number)).to_dict()["records"]
        return pages[number]

    async def find(self, checkpoint_id: str) -> Entry | None:
        newest, spans = self._now()
        records: list[Record] = []
        for number, (low, high) in enumerate(spans):
            if low <= checkpoint_id <= high:
                records += await self._page(number)
        records = [record for record in records + newest if record["id"] == checkpoint_id]
        checkpoints = [record for record in records if "checkpoint" in record]
        writes = [record for record in records if "writes" in record]
        return Entry(checkpoints[-1], writes) if checkpoints else None

    async def parent(self, entry: Entry) -> Entry | None:
        return await self.find(entry.record["parent"]) if entry.record["parent"] else None

    async def entries(self) -> AsyncGenerator[Entry, None]:
        """The last one put comes first, since ids come from clocks, which differ between machines.
        Those that were put after their descendants come last."""
        records, spans = self._now()
        seen, older = set(), []
        for number in range(len(spans), -1, -1):
            if number < len(spans):
                records = await self._page(number)
            for record in reversed(records):
                # A checkpoint that was put again keeps its place.
                if "checkpoint" in record and "again" not in record and record["id"] not in seen:
                    seen.add(record["id"])
                    if "older" in record:
                        older.append((record["metadata"].get("step", 0), record["id"]))
                    else:
                        yield cast(Entry, await self.find(record["id"]))
        for _, checkpoint_id in sorted(older, reverse=True):
            yield cast(Entry, await self.find(checkpoint_id))

    async def latest(self) -> Entry | None:
        async with aclosing(self.entries()) as entries:
            return await anext(entries, None)

    async def select(self, only: str | None, before: str | None) -> AsyncIterator[Entry]:
        """`before` goes by the order of putting if it is one of these, and else by id."""
        if only:
            if (entry := await self.find(only)) and not (before and only >= before):
                yield entry
            return
        is_here, passed = before and await self.find(before), False
        async for entry in self.entries():
            if not before or (passed if is_here else entry.id < before):
                yield entry
            passed = passed or entry.id == before

    def append(self, record: Record) -> None:
        with self._lock:
            newest = self._contents.newest
            number = next(reversed(newest), -1) + 1
            record = record | {"size": len(repr(record))}
            put(self.scope, str(number), record)
            newest[number] = record

    async def turn_page_if_full(self) -> None:
        records, spans = self._now()
        if len(records) < _PAGE_RECORDS and sum(r["size"] for r in records) < _PAGE_BYTES:
            return
        page, contents = await self._page_scope(len(spans)), self._contents
        with self._lock:
            if contents.spans is not spans:
                return  # another task or thread just did
            # Another thread may save between any two of these, and nothing is lost by that.
            records = contents.pages[len(spans)] = [*contents.newest.values()]
            put(page, "records", records)
            ids = [record["id"] for record in records]
            contents.spans = [*spans, [min(ids), max(ids)]]
            put(self.scope, "pages", contents.spans)
            for number in contents.newest:
                del self.scope[str(number)]
            contents.newest = {}

    async def scopes(self) -> list[TurnState]:
        pages = range(len(self._contents.spans))
        return [self.scope, *[await self._page_scope(number) for number in pages]]
