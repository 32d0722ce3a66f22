"""`memory://`: a store in this process's memory, and the plainest reading of the contract."""

import heapq
import time
from bisect import bisect_left, insort
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from turnstate.backends.contract import Backend, Busy, Document, Lease, Load, Outcome, Write
from turnstate.backends.leases import FREE, Slot, claim, let_go
from turnstate.backends.rings import Rings


@dataclass(slots=True)
class _Stored:
    header: Document
    cells: dict[bytes, bytes] = field(default_factory=dict)
    order: list[bytes] = field(default_factory=list)
    tags: set[bytes] = field(default_factory=set)

    def load(self, load: Load) -> Document:
        keys = [key for key in load.keys if key in self.cells]
        for low, high, limit in load.spans if load.known != self.header.stamp else ():
            start, stop = bisect_left(self.order, low), bisect_left(self.order, high)
            keys += self.order[start : stop if limit is None else min(stop, start + limit)]
        return Document(*self.header[:5], {key: self.cells[key] for key in keys})

    def change(self, write: Write) -> None:
        for key in write.remove:
            if self.cells.pop(key, None) is not None:
                del self.order[bisect_left(self.order, key)]
        for key, value in write.put.items():
            if key not in self.cells:
                insort(self.order, key)
            self.cells[key] = value
        self.tags.update(write.tag)
        self.tags.difference_update(write.untag)


Documents = dict[bytes, dict[bytes, _Stored]]


class MemoryBackend(Backend):
    def __init__(self, documents: Documents | None = None) -> None:
        """Pass the same `documents` again to keep the data, as across a fork or a close."""
        self._documents = {} if documents is None else documents
        self._slots: dict[bytes, dict[bytes, Slot]] = {}
        self._rings = Rings(is_hearing=True)
        self.location = f"memory://{id(self._documents):x}"

    async def connect(self, *, create: bool) -> None:
        pass

    async def close(self) -> None:
        pass

    async def begin(
        self, lease: Lease, loads: Sequence[Load], *, waited: float = 0, insist: bool = False
    ) -> list[Document | None] | Busy:
        slots = self._slots.setdefault(lease.namespace, {})
        claimed, busy = claim(slots, lease, time.monotonic(), waited, insist)
        for name, slot in claimed.items():
            if not busy and self._live(lease.namespace, name) is None:
                self._documents.get(lease.namespace, {}).pop(name, None)
            self._set_slot(lease.namespace, name, slot)
        return Busy(busy) if busy else await self.read(lease.namespace, loads)

    async def renew(self, leases: Sequence[Lease]) -> None:
        for namespace, names, token, seconds in leases:
            for name in names:
                if (slot := self._slot(namespace, name)).holder == token:
                    until = time.monotonic() + seconds
                    self._set_slot(namespace, name, slot._replace(held_until=until))

    async def release(self, lease: Lease) -> None:
        for name in lease.names:
            slot = let_go(self._slot(lease.namespace, name), lease.token, time.monotonic())
            self._set_slot(lease.namespace, name, slot)

    async def commit(self, lease: Lease, writes: Sequence[Write], *, release: bool) -> Outcome:
        if any(self._slot(lease.namespace, name).holder != lease.token for name in lease.names):
            return Outcome.LEASE_LOST
        documents = self._documents.setdefault(lease.namespace, {})
        for write in writes:
            stored = documents.get(write.name)
            if write.expect != (stored.header.stamp if stored else b""):
                return Outcome.STALE
        for write in writes:
            if not write.stamp:
                documents.pop(write.name, None)
                continue
            header = Document(write.name, write.stamp, write.head, write.updated, write.expires, {})
            stored = documents.setdefault(write.name, _Stored(header))
            stored.header = header
            stored.change(write)
        if release:
            await self.release(lease)
        return Outcome.DONE

    async def read(self, namespace: bytes, loads: Sequence[Load]) -> list[Document | None]:
        found = (self._live(namespace, load.name) for load in loads)
        return [s.load(load) if s else None for s, load in zip(found, loads, strict=True)]

    async def recent(
        self, namespace: bytes, *, tag: bytes | None, before: tuple[int, bytes] | None, limit: int
    ) -> list[Document]:
        listed = (
            header
            for header in self._headers(namespace, tag)
            if header.updated and (before is None or (header.updated, header.name) < before)
        )
        return heapq.nlargest(limit, listed, key=lambda header: (header.updated, header.name))

    async def scan(
        self, namespace: bytes, *, tag: bytes | None, after: bytes, limit: int
    ) -> list[Document]:
        return heapq.nsmallest(limit, (h for h in self._headers(namespace, tag) if h.name > after))

    async def namespaces(self) -> list[bytes]:
        return list(self._documents)

    async def sweep(self, limit: int) -> int:
        expired = [
            (namespace, name)
            for namespace, documents in self._documents.items()
            for name in documents
            if self._live(namespace, name) is None
        ][:limit]
        for namespace, name in expired:
            del self._documents[namespace][name]
            self._set_slot(namespace, name, FREE)
        return len(expired)

    async def ring(self, namespace: bytes) -> None:
        self._rings.ring(namespace)

    async def listen(self, namespace: bytes, seconds: float) -> bool:
        return await self._rings.wait(namespace, seconds)

    def _slot(self, namespace: bytes, name: bytes) -> Slot:
        return self._slots.get(namespace, {}).get(name, FREE)

    def _set_slot(self, namespace: bytes, name: bytes, slot: Slot) -> None:
        slots = self._slots.setdefault(namespace, {})
        if slot == FREE:
            slots.pop(name, None)
        else:
            slots[name] = slot

    def _live(self, namespace: bytes, name: bytes) -> _Stored | None:
        stored = self._documents.get(namespace, {}).get(name)
        if stored is None or (expires := stored.header.expires) is None:
            return stored
        held = self._slot(namespace, name).held_until > time.monotonic()
        return stored if held or expires > time.time() * 1e6 else None

    def _headers(self, namespace: bytes, tag: bytes | None) -> Iterator[Document]:
        for name in self._documents.get(namespace, {}):
            if (stored := self._live(namespace, name)) and (tag is None or tag in stored.tags):
                yield stored.header
