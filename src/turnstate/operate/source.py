"""`Source`: takes a stored document apart, reading it a page at a time."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from contextlib import aclosing

from turnstate.backends.contract import Document
from turnstate.format import chunks, kinds, layout, meta, versions
from turnstate.format.agenda import carrying
from turnstate.format.authorship import Authorship
from turnstate.format.details import details_of, without_details
from turnstate.format.forgetting import MARKER
from turnstate.format.layout import ERASED_KEY, REMOVED_KEY
from turnstate.format.parts import NO_STAMP, Cell, Message, Opening, Part, Step
from turnstate.format.ranges import Ranges, merged, read_ranges, write_ranges
from turnstate.format.records import Commit, Undo
from turnstate.format.view import View
from turnstate.history.notes import after_removal
from turnstate.operate.authors import has_unknown_speaker
from turnstate.turn.documents import COMMITS, Documents

_CHUNKS = layout.kind_span(layout.MESSAGES)._replace(limit=8)

_VALUES = kinds.spans(lambda kind: kind.line and kind.counted_as != "work")

SPANS = (*_VALUES, carrying.EVERYTHING, versions.UNDO_SPAN, COMMITS, _CHUNKS)
"""The first read has all that a commit can change. The rest stays put while the epoch does."""


class Source:
    """A document that was read with `SPANS`. Its parts raise `Changed` if it goes meanwhile."""

    def __init__(self, documents: Documents, document: Document, user: str | None = None) -> None:
        """Of an agenda, it has only the items of `user`, if that is given."""
        self._documents, self._document = documents, document
        self._envelope = envelope = documents.envelope(document.name)
        prefixes = {kinds.key_prefix(key) for key in document.cells if kinds.kind_of(key).line}
        prefixes.discard(layout.QUEUE)
        view = View.of(document, envelope, prefixes)
        self.head = view.head
        self._cells = {
            layout.state_key(prefix, name): raw
            for prefix, cells in view.scopes.items()
            for name, raw in cells.items()
        }
        if document.name[:1] in layout.AGENDAS:
            self._cells = carrying.values(envelope, document, user)
        self._is_conversation = document.name[:1] == layout.CONVERSATION
        self.is_empty = not (self._cells or self._is_conversation)

    async def parts(self, at: int | None = None) -> AsyncIterator[Part]:
        """All of it; or a conversation up to the version `at`."""
        document, head = self._document, self.head
        if not self._is_conversation:
            yield Opening(document.name)
            for cell in _as_parts(self._cells, self._cells):
                yield cell
            return
        version = head.version if at is None else at
        cells = self._cells_at(version)
        erased = Ranges(read_ranges(cells.get(ERASED_KEY)))
        if ERASED_KEY in cells and version < head.version:
            async for _, commit in self._commits(version):
                end = commit.end
            cells[ERASED_KEY] = write_ranges(erased.clipped(0, end))

        first = self._envelope.commit(document.cells, 1)
        created = 0 if head.created == first.time else head.created  # unsaid where it is implied
        times = document.updated, document.expires, created
        yield Opening(document.name, version, head.oldest, *times, head.meta)
        for cell in _as_parts(cells, cells):
            yield cell
        gaps = {key: raw for key, raw in cells.items() if key.startswith(REMOVED_KEY)}
        for kept in range(version, head.oldest, -1):
            for cell in _as_parts(self._undo(gaps, kept), gaps, kept):
                yield cell
        async for part in self._history(version, erased):
            yield part

    async def beginning(self, count: int, at: int | None) -> AsyncIterator[Part]:
        """A conversation of just the first messages. Their commits come too, to say whose."""
        newest = self.head.version if at is None else at
        cells = self._cells_at(newest)
        removed = Ranges(read_ranges(_removed(cells)))
        erased = Ranges(read_ranges(cells.get(ERASED_KEY)))
        gaps = Ranges(read_ranges(_removed(cells), cells.get(ERASED_KEY)))
        stop = gaps.number(count - 1) + 1 if count else 0
        async for version, commit in self._commits(newest):
            last, end = version, min(commit.end, stop)
            if end == stop:
                break

        yield Opening(self._document.name, last, last, meta=self.head.meta)
        notes = {key[1:].decode(): raw for key, raw in cells.items() if key[:1] == layout.NOTES}
        for name, raw in after_removal(notes, length := end - gaps.below(end), length).items():
            yield Cell(layout.state_key(layout.NOTES, name), raw)
        if ERASED_KEY in cells:
            yield Cell(ERASED_KEY, write_ranges(erased.clipped(0, end)))
        if hidden := removed.clipped(0, end):
            yield Cell(REMOVED_KEY, write_ranges(hidden))
        number = 0
        async for part in self._history(last, erased):
            if isinstance(part, Step):
                number = part.commit.start
                yield Step(part.version, without_details(_only_messages(part.commit, end), gaps))
            elif number < end:
                yield Message(MARKER) if gaps.within(number, number + 1) else part
                number += 1

    async def parts_of(self, user: str) -> AsyncIterator[Part]:
        """All of a conversation that is this user's alone; of another, only what is theirs."""
        head, document, whose = self.head, self._document, Authorship(user)
        count = updated = 0
        async for version, commit in self._commits(head.version):
            whose.add(version, commit)
            if commit.user == user or whose.said.within(commit.start, commit.end):
                count, updated = count + 1, commit.time
        if not count:
            return
        is_shared = whose.has_others or ERASED_KEY in self._cells
        if not (is_shared or await has_unknown_speaker(self._documents, document, whose)):
            async for part in self.parts():
                yield part
            return

        yield Opening(
            document.name, count, count, updated, document.expires, 0, meta.own(head.meta, user)
        )
        renumbered = whose.said.below
        removed = read_ranges(_removed(self._cells))
        if removed := merged((renumbered(start), renumbered(stop)) for start, stop in removed):
            yield Cell(REMOVED_KEY, write_ranges(removed))
        personal, authored = kinds.personal_prefixes(user), set(whose.keys())
        for key in sorted(k for k in self._cells if k.startswith(personal) or k in authored):
            yield Cell(key, self._cells[key])
        count = number = 0
        erased = Ranges(read_ranges(self._cells.get(ERASED_KEY)))
        async for part in self._history(head.version, erased):
            if isinstance(part, Message):
                if whose.said.within(number, number + 1):
                    yield part
                number += 1
                continue
            commit, number = part.commit, part.commit.start
            start, end = renumbered(commit.start), renumbered(commit.end)
            if commit.user == user:
                count += 1
                bylines = details_of(commit, whose.said) or ()
                yield Step(count, commit._replace(start=start, end=end, bylines=bylines))
            elif start < end:  # another's turn added these again
                count += 1
                yield Step(
                    count, Commit(NO_STAMP, commit.time, user, None, True, None, start, end, [])
                )

    def _cells_at(self, version: int) -> dict[bytes, bytes]:
        versions.require_kept(self._document.name, self.head, version)
        cells = dict(self._cells)
        for undone in range(self.head.version, version, -1):
            self._undo(cells, undone)
        return cells

    def _undo(self, cells: dict[bytes, bytes], version: int) -> Undo:
        """Take `cells` back to before this version, and say what that changed."""
        undo = self._envelope.undo(self._document.cells, version)
        for key, raw in undo.items():
            cells.pop(key, None)
            cells.update({} if raw is None else {key: raw})
        return undo

    def _commits(self, newest: int) -> AsyncIterator[tuple[int, Commit]]:
        return self._documents.commits(self._document, newest, self.head.epoch)

    async def _history(self, newest: int, erased: Ranges) -> AsyncIterator[Step | Message]:
        async with aclosing(self._chunks()) as stored:
            async for version, commit in self._commits(newest):
                yield Step(version, commit._replace(stamp=NO_STAMP))
                number = commit.end if erased.covers(commit.start, commit.end) else commit.start
                while number < commit.end:
                    found = await anext(stored, None)
                    if found is None or found[0] != number:
                        problem = f"counts message {number + 1}, which is missing"
                        raise self._envelope.damaged(b"", problem)
                    for raw in found[1]:
                        yield Message(raw)
                    number += len(found[1])

    async def _chunks(self) -> AsyncGenerator[tuple[int, list[bytes]], None]:
        """Each with the number of its first message."""
        async with aclosing(
            self._documents.pages(self._document, _CHUNKS, self.head.epoch)
        ) as pages:
            async for page in pages:
                for found in chunks.read(self._envelope, page.cells):
                    yield found


def _only_messages(commit: Commit, end: int) -> Commit:
    end, start = min(commit.end, end), commit.start
    bylines = [each for each in commit.bylines if start + each.offset < end]
    return Commit(
        NO_STAMP, commit.time, commit.user, None, True, None, start, end, [], bylines=bylines
    )


def _removed(cells: Mapping[bytes, bytes]) -> bytes | None:
    """The lists of removed messages as one."""
    lists = [raw for key, raw in cells.items() if key.startswith(REMOVED_KEY)]
    return write_ranges(read_ranges(*lists)) if lists else None


def _as_parts(
    values: Mapping[bytes, bytes | None], cells: Mapping[bytes, bytes], before: int = 0
) -> Iterator[Cell]:
    for key in sorted({REMOVED_KEY if key.startswith(REMOVED_KEY) else key for key in values}):
        yield Cell(key, _removed(cells) if key == REMOVED_KEY else values[key], before)
