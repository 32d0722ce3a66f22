"""Cuts a JSON array, or indented objects, into items, which are then parsed as lines are.

It only matches brackets, and `json` parses. The streaming parsers misread what people's files have:
half an emoji becomes "?" in ijson's C parser and stops json-stream, and a NaN stops all of ijson's.
"""

import re
from collections.abc import Iterator
from typing import TextIO

from turnstate.cli.importing import entries, json_lines
from turnstate.cli.importing.entries import Problem
from turnstate.cli.importing.json_lines import Piece
from turnstate.operate.backfill import Refused

_CHUNK = 256 * 1024
_STRING = r'"(?:[^"\\]++|\\.)*+"'
_TO_A_BRACKET = re.compile(rf'(?:[^"\[\]{{}}]++|{_STRING})*+', re.DOTALL)
_SCALAR = re.compile(rf'(?:[^"\[\]{{}},]++|{_STRING})*+', re.DOTALL)
_SPACE = re.compile(r"[ \t\r\n]*+")


class _Cursor:
    def __init__(self, start: str, text: TextIO, line: int) -> None:
        self._buffer, self._text, self._at = start, text, 0
        self.line = line

    def _read_more(self) -> bool:
        """As much as is held, so that an item is copied only a few times."""
        held = len(self._buffer) - self._at
        if held > json_lines.MAX_LINE_BYTES:
            raise Refused(json_lines.too_long())
        more = self._text.read(min(max(held, _CHUNK), json_lines.MAX_LINE_BYTES + 1 - held))
        self._buffer, self._at = self._buffer[self._at :] + more, 0
        return bool(more)

    def _past(self, pattern: re.Pattern[str], offset: int) -> tuple[int, str]:
        """Where the pattern stops, and at what."""
        found = pattern.match(self._buffer, self._at + offset)
        end = found.end() if found else self._at + offset
        return end - self._at, self._buffer[end : end + 1]

    def take(self, size: int) -> str:
        taken = self._buffer[self._at : self._at + size]
        self._at += size
        self.line += taken.count("\n")
        return taken

    def next_mark(self) -> str:
        """Skips space. Empty at the end."""
        while True:
            size, mark = self._past(_SPACE, 0)
            self.take(size)
            if mark or not self._read_more():
                return mark

    def item(self) -> str:
        pattern = _TO_A_BRACKET if self.next_mark() in "[{" else _SCALAR
        size = depth = opened = 0
        while True:
            size, mark = self._past(pattern, size)
            if mark in '"':  # the buffer has ended, within a string or not
                if not self._read_more():
                    raise EOFError
            elif pattern is _SCALAR:
                return self.take(size)
            elif mark in "[{":
                size, depth, opened = size + 1, depth + 1, opened + 1
                if opened > entries.MAX_VALUES:
                    raise entries.too_many_values()
            else:
                size, depth = size + 1, depth - 1
                if not depth:
                    return self.take(size)


def pieces(start: str, text: TextIO, line: int) -> Iterator[Piece | Problem]:
    """`start` was read from `text` already. Arrays may follow one another, as `cat` leaves them."""
    cursor, number, in_array = _Cursor(start, text, line), 0, False
    while (mark := cursor.next_mark()) or in_array:
        if mark == ("]" if in_array else "["):
            cursor.take(1)
            in_array = not in_array
            continue
        place = f"item {(number := number + 1)} (line {cursor.line})"
        try:
            yield Piece(place, cursor.item().encode("latin-1"))
        except Refused as refusal:
            yield Problem(place, f"{refusal} The rest was not read.")
            return
        except EOFError:
            yield Problem(place, "The file ends here: it is cut off, or lacks a quote or bracket.")
            return
        if (mark := cursor.next_mark()) == ",":
            cursor.take(1)
        elif mark not in ("]" if in_array else "[{"):
            cause = "Not valid JSON: a comma or a bracket should come here. The rest was not read."
            yield Problem(f"line {cursor.line}", cause)
            return
