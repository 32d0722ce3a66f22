"""Reads an export as documents of parts, and sees that each is complete and adds up."""

import codecs
import os
from collections.abc import AsyncIterable, AsyncIterator, Iterable

from turnstate.errors import CorruptRecord, InvalidExport
from turnstate.format import kinds, layout
from turnstate.format.agenda import carrying
from turnstate.format.export_lines import FORMAT
from turnstate.format.export_record import Record
from turnstate.format.layout import ERASED_KEY
from turnstate.format.parts import Cell, Message, Opening, Part, Step
from turnstate.format.ranges import Ranges, read_ranges
from turnstate.history import notes
from turnstate.turn.documents import Changed

Lines = Iterable[bytes] | Iterable[str] | AsyncIterable[bytes]

_BLANK = (b"", "", codecs.BOM_UTF8, "\ufeff")


class Reader:
    def __init__(self, lines: Lines) -> None:
        if isinstance(lines, str | bytes | os.PathLike):
            raise TypeError("restore() takes lines, such as a file opened with 'rb'.")
        self._lines = aiter(lines) if isinstance(lines, AsyncIterable) else iter(lines)
        self._number = 0
        self._count: int | None = None
        """How many documents this export has had, or `None` outside an export."""
        self._ended = False

    async def opening(self) -> Opening | None:
        """The next document, or `None` at the end. Exports may follow one another."""
        try:
            while (record := await self._record()) is not None:
                if self._count is None:
                    _check_first(record)
                    self._count = 0
                elif record.is_opening:
                    return record.opening()
                elif record.type != "end":
                    raise ValueError("A conversation, a user or a shared scope should start here.")
                elif (count := record.get("count", int)) != self._count:
                    raise ValueError(f"It counts {count:,} entries, but {self._count:,} came.")
                else:
                    self._count, self._ended = None, True
        except ValueError as error:
            raise self._bad(error) from None
        if self._count is not None or not self._ended:
            raise self._cut_off()
        return None

    async def parts(self, opening: Opening) -> AsyncIterator[Part]:
        """The rest of that document. Raises `Changed` if the export withdrew it."""
        tally = _Tally(opening)
        try:
            while (record := await self._record()) is not None:
                if record.type == "withdrawn":
                    raise Changed
                if record.type == "done":
                    tally.done(record.get("lines", int))
                    self._count = (self._count or 0) + 1
                    return
                yield tally.part(record)
        except ValueError as error:
            raise self._bad(error) from None
        raise self._cut_off()

    async def _record(self) -> Record | None:
        lines = self._lines
        while True:
            line = (
                await anext(lines, None) if isinstance(lines, AsyncIterator) else next(lines, None)
            )
            if line is None:
                return None
            if not isinstance(line, bytes | str):
                raise TypeError(f"A line must be bytes, not {type(line).__name__}.")
            self._number += 1
            if line.strip() not in _BLANK:
                try:
                    return Record(line)
                except MemoryError:  # it may be sound, so no limit refuses it beforehand
                    raise ValueError("There is not enough memory to read it.") from None

    def _bad(self, error: ValueError) -> InvalidExport:
        return InvalidExport(
            f"Line {self._number:,} cannot be restored. {error} What was complete before it is "
            "stored, and restoring again skips that."
        )

    def _cut_off(self) -> InvalidExport:
        if self._count is None:
            return InvalidExport("The export is empty. Nothing was restored.")
        return InvalidExport(
            f"The export is cut off after line {self._number:,}. What was complete is stored: "
            "restore the whole export to finish."
        )


def _check_first(record: Record) -> None:
    if "turnstate" not in record.fields:
        raise ValueError('An export starts with {"turnstate": 1}, and this is something else.')
    if (found := record.get("turnstate", int)) != FORMAT:
        raise ValueError(f"It is of format {found}, and this release reads {FORMAT}: upgrade.")


class _Tally:
    """What one document's lines have come to so far."""

    def __init__(self, opening: Opening) -> None:
        self._opening = opening
        self._lines = 1
        self._version = self._end = self._due = self._reach = 0
        self._cells: set[tuple[bytes, int]] = set()
        self._erased = Ranges()

    def part(self, record: Record) -> Part:
        self._lines += 1
        if record.type == "message":
            return self._message(record.message())
        self._require_messages()
        if record.type == "version":
            return self._step(record.step())
        if record.is_cell:
            return self._cell(record.cell())
        raise ValueError(f"Its 'type' has no place inside {self._opening.name[1:].decode()!r}.")

    def _message(self, message: Message) -> Message:
        if not self._due:
            raise ValueError("It is a message that no version counts.")
        self._due -= 1
        return message

    def _require_messages(self) -> None:
        if self._due:
            raise ValueError(f"Version {self._version} lacks {self._due:,} of its messages.")

    def _step(self, step: Step) -> Step:
        start, end = step.commit.start, step.commit.end
        if not step.version == self._version + 1 <= self._opening.version:
            raise ValueError(f"Version {step.version} is out of place.")
        if not self._end == start <= end:
            raise ValueError("Its 'start' and 'end' do not fit the lines before.")
        self._version, self._end = step.version, end
        self._due = 0 if self._erased.covers(start, end) else end - start
        return step

    def _cell(self, cell: Cell) -> Cell:
        name, version, oldest = self._opening[:3]
        if self._version or name[:1] not in kinds.kind_of(cell.key).documents:
            raise ValueError("It is out of place.")
        if cell.before and not oldest < cell.before <= version:
            raise ValueError("Its 'before_version' is not a version that is kept.")
        if (cell.key, cell.before) in self._cells:
            raise ValueError("It repeats a key.")
        self._cells.add((cell.key, cell.before))
        if cell.key[:1] == layout.NOTES and cell.raw is not None:
            try:
                notes.require_sound(kinds.split_key(cell.key)[1], cell.raw)
            except CorruptRecord:
                raise ValueError("Its 'value' is not such a note.") from None
        if cell.key[:1] == layout.QUEUE:
            item = carrying.parsed(name, cell.raw or b"")[0]
            marks = {(each, -1) for each in (*item.entries(), b"%d" % item.number)}
            if not marks.isdisjoint(self._cells):
                raise ValueError("It repeats an item's id, key or number.")
            self._cells |= marks
        if cell.key[:1] == layout.GAPS:
            ranges = read_ranges(cell.raw)
            self._reach = max([self._reach, *(stop for _, stop in ranges)])
            if cell.key == ERASED_KEY:
                self._erased = Ranges(ranges)
        return cell

    def done(self, lines: int) -> None:
        self._require_messages()
        if lines != self._lines:
            raise ValueError(f"It counts {lines:,} lines, but {self._lines:,} came.")
        if self._version != self._opening.version:
            raise ValueError(f"Version {self._version + 1} is missing.")
        if self._reach > self._end:
            raise ValueError("The gaps before it reach past the last message.")
