"""A document taken apart into what it means, free of its place, its key and its chunks.

Copy, export and restore all move these parts. A document is an `Opening`, then its `Cell`s, then
each `Step` followed by its `Message`s.
"""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from hashlib import blake2b
from typing import NamedTuple

import msgpack

from turnstate.backends.contract import Document, Span
from turnstate.engine import versions
from turnstate.format import layout, records
from turnstate.format.layout import Commit
from turnstate.format.ranges import read_ranges, write_ranges
from turnstate.format.view import View
from turnstate.operate.cover import ERASED_KEY, REMOVED_KEY, Cover
from turnstate.operate.namespace import COMMITS, Place


class Opening(NamedTuple):
    name: bytes
    version: int = 0
    oldest: int = 0
    updated: int = 0
    expires: int | None = None


class Cell(NamedTuple):
    """A key's value now; or, with `before`, what it was before that version changed it."""

    key: bytes
    raw: bytes | None
    before: int = 0


class Step(NamedTuple):
    version: int
    commit: Commit


class Message(NamedTuple):
    raw: bytes


Part = Opening | Cell | Step | Message

NO_STAMP = b"\0"
"""For a commit that was made elsewhere. No document has it."""

_CHUNKS = layout.kind_span(layout.MESSAGES)._replace(limit=8)

SPANS = (
    layout.EAGER_SPAN,
    Span(layout.SCOPE, layout.kind_span(layout.UNDO).high),
    COMMITS,
    _CHUNKS,
)
"""The first read has all that a commit can change. The rest stays put while the epoch does."""


class Fingerprint:
    def __init__(self) -> None:
        self._hash = blake2b()
        self._pack = msgpack.Packer(unicode_errors="surrogatepass").pack

    def add(self, part: Part) -> None:
        self._hash.update(self._pack(part))

    def digest(self) -> bytes:
        return self._hash.digest()


class Source:
    """A document that was read with `SPANS`. Its parts raise `Changed` if it goes meanwhile."""

    def __init__(self, place: Place, document: Document) -> None:
        self._place, self._document = place, document
        self._envelope = envelope = place.envelope(document.name)
        further = {layout.key_prefix(key) for key in document.cells if key[:1] in layout.FURTHER}
        self._view = View.of(document, envelope, further)
        self.head = self._view.head
        self._cells = {
            layout.state_key(prefix, name): raw
            for prefix, cells in self._view.scopes.items()
            for name, raw in cells.items()
        }
        self._is_conversation = document.name[:1] == layout.CONVERSATION
        self.is_empty = not (self._cells or self._is_conversation)

    async def parts(self, at: int | None = None) -> AsyncIterator[Part]:
        """All of it; or a conversation up to the version `at`."""
        document, head, cells = self._document, self.head, dict(self._cells)
        if not self._is_conversation:
            yield Opening(document.name)
            for key in sorted(cells):
                yield Cell(key, cells[key])
            return
        version = head.version if at is None else at
        versions.check_kept(self._view, version)
        for undone in range(head.version, version, -1):
            for key, raw in self._undo(undone).items():
                cells.pop(key, None)
                cells.update({} if raw is None else {key: raw})
        erased = Cover(read_ranges(cells.get(ERASED_KEY)))
        if erased.ranges and version < head.version:
            async for _, commit in self._commits(version):
                end = commit.end
            cells[ERASED_KEY] = write_ranges(erased.clipped(0, end))

        yield Opening(document.name, version, head.oldest, document.updated, document.expires)
        for key in sorted(cells):
            yield Cell(key, cells[key])
        for kept in range(version, head.oldest, -1):
            for key, raw in sorted(self._undo(kept).items()):
                yield Cell(key, raw, kept)
        async for part in self._history(version, erased):
            yield part

    async def parts_of(self, user: str) -> AsyncIterator[Part]:
        """All of a conversation that is this user's alone; of another, only their turns."""
        head, document = self.head, self._document
        removed = Cover(read_ranges(self._cells.get(REMOVED_KEY)))
        alone = ERASED_KEY not in self._cells
        count, end, updated, own_removed = 0, 0, 0, []
        async for _, commit in self._commits(head.version):
            alone &= commit.user in (user, None)
            if commit.user == user:
                shift = end - commit.start
                gaps = removed.clipped(commit.start, commit.end)
                own_removed += [(start + shift, stop + shift) for start, stop in gaps]
                count, end, updated = count + 1, commit.end + shift, commit.time
        if not count:
            return
        if alone:
            async for part in self.parts():
                yield part
            return

        yield Opening(document.name, count, count, updated, document.expires)
        if own_removed:
            yield Cell(REMOVED_KEY, write_ranges(own_removed))
        member = layout.MEMBER + layout.digest(user)
        for key in sorted(key for key in self._cells if key.startswith(member)):
            yield Cell(key, self._cells[key])
        count, end, own = 0, 0, False
        erased = Cover(read_ranges(self._cells.get(ERASED_KEY)))
        async for part in self._history(head.version, erased):
            if isinstance(part, Step) and (own := part.commit.user == user):
                start, end, count = end, end + part.commit.end - part.commit.start, count + 1
                yield Step(count, part.commit._replace(start=start, end=end))
            elif own:
                yield part

    def _undo(self, version: int) -> records.Undo:
        return records.read_undo(self._envelope, self._document.cells, version)

    def _commits(self, newest: int) -> AsyncIterator[tuple[int, Commit]]:
        return self._place.commits(self._document, newest, self.head.epoch)

    async def _history(self, newest: int, erased: Cover) -> AsyncIterator[Step | Message]:
        async with aclosing(self._chunks()) as chunks:
            async for version, commit in self._commits(newest):
                yield Step(version, commit._replace(stamp=NO_STAMP))
                number = commit.start + erased.within(commit.start, commit.end)
                while number < commit.end:
                    found = await anext(chunks, None)
                    if found is None or found[0] != number:
                        problem = f"counts message {number + 1}, which is missing"
                        raise self._envelope.damaged(b"", problem)
                    for raw in found[1]:
                        yield Message(raw)
                    number += len(found[1])

    async def _chunks(self) -> AsyncGenerator[tuple[int, list[bytes]], None]:
        """Each with the number of its first message."""
        async with aclosing(self._place.pages(self._document, _CHUNKS, self.head.epoch)) as pages:
            async for page in pages:
                for key, stored in page.cells.items():
                    chunk = records.unpack(self._envelope, key, stored)
                    yield layout.key_number(key) - len(chunk), chunk
