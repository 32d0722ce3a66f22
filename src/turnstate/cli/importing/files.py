"""Finds out what kind of file this is, and reads its conversations."""

import codecs
from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from typing import TextIO

from turnstate.cli.importing import json_array, json_lines, lookalikes
from turnstate.cli.importing.entries import Entry, Owners, Problem, parse_json
from turnstate.cli.importing.json_lines import Piece
from turnstate.cli.importing.rows import Rows, is_conversation
from turnstate.cli.terminal import Failure
from turnstate.operate.backfill import Refused

_BOM = codecs.BOM_UTF8.decode("latin-1")
_START = 16 * 1024
_STRANGE_AT_MOST = 20
_EMPTY = "There is nothing to import: the input is empty."


class File:
    def __init__(self, name: str, text: TextIO) -> None:
        self._name, self._text, self._line = name, text, 1
        while (start := text.readline(_START).removeprefix(_BOM)) and not start.strip(" \t\r\n"):
            self._line += start.endswith(("\n", "\r"))
        if not start:
            raise Failure(_EMPTY)
        if what := lookalikes.by_first_bytes(start.encode("latin-1")):
            raise Failure(what)
        self._start = start

    def is_export(self) -> bool:
        try:
            row = parse_json(self._start.encode("latin-1"))
        except Refused:
            return False
        return isinstance(row, dict) and "turnstate" in row and "messages" not in row

    def lines(self) -> Iterator[bytes]:
        return chain(repeat(b"\n", self._line - 1), json_lines.lines_of(self._start, self._text))

    def entries(self, owners: Owners) -> Iterator[Entry]:
        """What is no conversation is held back until one comes, since all of it may be so."""
        rows, held, guess = Rows(owners), list[Entry](), ""
        pieces = self._pieces()
        for piece in pieces:
            entry, looks = self._entry(rows, piece)
            held.append(entry)
            if not looks:
                break
            guess = guess or looks
            if len(held) == _STRANGE_AT_MOST:
                raise Failure(guess)
        else:
            if guess or not held:
                raise Failure(guess or _EMPTY)
        yield from held
        yield from (self._entry(rows, piece)[0] for piece in pieces)

    def _pieces(self) -> Iterator[Piece | Problem]:
        start, first = self._start, self._start.strip()
        is_spread = first.startswith("[") and first[1:].lstrip()[:1] in '{["]'
        if first.startswith("{") and not first.endswith("}") and start.endswith(("\n", "\r")):
            start += (second := self._text.readline(_START))
            is_spread = first == "{" or second.startswith((" ", "\t", '"'))
        if is_spread:
            return json_array.pieces(start, self._text, self._line)
        return json_lines.pieces(json_lines.lines_of(start, self._text), self._line)

    def _entry(self, rows: Rows, piece: Piece | Problem) -> tuple[Entry, str]:
        """With what the file looks like, if this is no conversation at all."""
        place = self._name + piece.place
        if isinstance(piece, Problem):
            return Problem(place, piece.cause), ""
        try:
            row = parse_json(piece.raw)
        except Refused as refusal:
            looks = lookalikes.by_first_line(piece.raw[:512], f"{place}: {refusal}")
            is_ours = b'"messages"' in piece.raw[:512]
            return Problem(place, str(refusal)), "" if is_ours else looks
        try:
            return rows.conversation(place, row), ""
        except Refused as refusal:
            looks = "" if is_conversation(row) else lookalikes.by_first_row(row)
            return Problem(place, str(refusal)), looks


def read(files: Iterable[File], owners: Owners) -> Iterator[Entry]:
    for file in files:
        yield from file.entries(owners)
