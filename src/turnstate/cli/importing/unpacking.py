"""Opens what `import` is given: a file or standard input, plain, gzipped, or ChatGPT's ZIP."""

import contextlib
import gzip
import io
import os
import re
import stat
import sys
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Any, TextIO, cast

from turnstate.cli.terminal import Failure, Report

_CHATS_IN_A_ZIP = re.compile(r"(.*/)?conversations(-\d+)?\.json")
_DAMAGE = (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile, NotImplementedError)


class _Reporting(io.RawIOBase):
    def __init__(self, stream: IO[bytes], total: int | None, report: Report) -> None:
        self._stream, self._total, self._report = cast(io.BufferedIOBase, stream), total, report
        self._done = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._stream.read1(len(buffer))  # readinto1 would wait for more of a pipe
        buffer[: len(data)] = data
        self._done += len(data)
        self._report(self._done, self._total)
        return len(data)


@contextlib.contextmanager
def unpacked(file: str, report: Report) -> Iterator[Iterator[tuple[str, TextIO]]]:
    """Each file in it, with what to put before a place in that file.

    The text is Latin-1, which gives the bytes back as they were and knows all three line endings.
    """
    if os.path.isdir(file):
        raise Failure(
            f"{file} is a folder. Name a file in it, such as ChatGPT's conversations.json, "
            "or pass --from agent-framework."
        )
    with contextlib.nullcontext(sys.stdin.buffer) if file == "-" else open(file, "rb") as stream:
        try:
            with contextlib.closing(_files(cast(io.BufferedReader, stream), report)) as files:
                yield files
        except _DAMAGE as error:
            raise Failure(
                f"The archive cannot be unpacked: {error}. Import a whole copy to finish."
            ) from None


def _files(stream: io.BufferedReader, report: Report) -> Any:
    start, status = stream.peek(4), os.fstat(stream.fileno())
    size = status.st_size if stat.S_ISREG(status.st_mode) else None
    if not start.startswith(b"PK\3\4"):
        plain: Any = io.BufferedReader(_Reporting(stream, size, report))
        with _text(gzip.open(plain) if start.startswith(b"\x1f\x8b") else plain) as text:
            yield "", text
        return
    if size is None:
        raise Failure("This is a ZIP archive, which cannot be read from a pipe. Give its path.")
    with zipfile.ZipFile(stream) as archive:
        chats = [each for each in archive.infolist() if _CHATS_IN_A_ZIP.fullmatch(each.filename)]
        if not chats or any(each.flag_bits & 1 for each in chats):
            raise Failure(
                "This is a ZIP archive, but has no conversations.json that opens without a "
                "password. Unpack it, and name a file in it."
            )
        if any(each.header_offset < 0 for each in chats):
            raise zipfile.BadZipFile("its list of files is damaged")
        for each in chats:
            with archive.open(each) as member:
                reporting = _Reporting(member, each.file_size, report)
                yield f"{each.filename}, ", _text(io.BufferedReader(reporting))


def _text(stream: Any) -> TextIO:
    return io.TextIOWrapper(stream, "latin-1", newline="")
