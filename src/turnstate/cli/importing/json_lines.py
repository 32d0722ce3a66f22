"""Cuts JSON Lines into lines, and holds the limit on one conversation's bytes."""

import codecs
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TextIO

from turnstate.cli.importing.entries import Problem

MAX_LINE_BYTES = 256 * 1024 * 1024


class Piece(NamedTuple):
    """The JSON of one conversation, not yet parsed."""

    place: str
    raw: bytes


def too_long() -> str:
    return f"It is over the limit of {MAX_LINE_BYTES >> 20} MiB a conversation."


def is_blank(line: bytes) -> bool:
    return not line.removeprefix(codecs.BOM_UTF8).strip()


def lines_of(start: str, text: TextIO) -> Iterator[bytes]:
    """`start` was read from `text` already. A line over the limit comes in parts."""
    *whole, last = start.encode("latin-1").splitlines(keepends=True) or [b""]
    yield from whole
    if not last.endswith((b"\n", b"\r")):
        last += text.readline(max(MAX_LINE_BYTES + 1 - len(last), 0)).encode("latin-1")
    while last:
        yield last
        last = text.readline(MAX_LINE_BYTES + 1).encode("latin-1")


def pieces(lines: Iterable[bytes], first: int) -> Iterator[Piece | Problem]:
    for number, line in enumerate(lines := iter(lines), first):
        if len(line) > MAX_LINE_BYTES:
            yield Problem(f"line {number}", too_long())
            while line and not line.endswith((b"\n", b"\r")):
                line = next(lines, b"")
        elif not is_blank(line):
            yield Piece(f"line {number}", line)
