"""Reads the files of Agent Framework's `FileHistoryProvider`: one a session, named for it."""

import base64
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import msgpack

from turnstate.cli.importing.entries import (
    Entry,
    Owners,
    Problem,
    conversation,
    parse_json,
    time_of,
)
from turnstate.cli.importing.json_lines import is_blank
from turnstate.cli.terminal import Failure, Report
from turnstate.format.limits import MAX_BYTES
from turnstate.operate.backfill import Refused

_ENCODED = "~session-"
_LENGTH_BYTES = 4


def read(path: Path, owners: Owners, report: Report) -> Iterator[Entry]:
    """`path` is the provider's folder, or one file of it."""
    path.stat()
    found = path.iterdir() if path.is_dir() else [path]
    files = sorted(file for file in found if file.suffix in _READERS)
    if not files:
        raise Failure(f"There is no .jsonl or .msgpack file of messages at {path}.")
    for done, file in enumerate(files, 1):
        try:
            with file.open("rb") as stream:
                messages = list(_READERS[file.suffix](stream))
            id = _session_id(file.stem)
            # Its messages have no times, and the file was last written with the last of them.
            times = [time_of(file.stat().st_mtime)] * len(messages)
            yield conversation(file.name, id, messages, owners.of(id), times)
        except Refused as refusal:
            yield Problem(file.name, str(refusal))
        except OSError as error:
            yield Problem(file.name, f"{error.strerror}.")
        report(done, len(files))


def _session_id(stem: str) -> str:
    if not stem.startswith(_ENCODED):
        return stem
    digits = stem.removeprefix(_ENCODED)
    try:
        return base64.b32decode(digits + "=" * (-len(digits) % 8), casefold=True).decode()
    except ValueError:
        raise Refused(
            "Its name does not hold the session's id; a long id is only hashed into it. "
            "Import a copy of the file that is named for the id."
        ) from None


def _json_messages(stream: BinaryIO) -> Iterator[Any]:
    for number, line in enumerate(stream, 1):
        if not is_blank(line):
            try:
                yield _checked(parse_json(line))
            except Refused as refusal:
                raise Refused(f"line {number}: {refusal}") from None


def _msgpack_messages(stream: BinaryIO) -> Iterator[Any]:
    number = 0
    while header := stream.read(_LENGTH_BYTES):
        number += 1
        record = stream.read(min(length := int.from_bytes(header), MAX_BYTES))
        if len(header) < _LENGTH_BYTES or len(record) < length:
            raise Refused(f"record {number}: It is cut short.")
        try:
            yield _checked(msgpack.unpackb(record, strict_map_key=False, timestamp=3))
        except Refused as refusal:
            raise Refused(f"record {number}: {refusal}") from None
        except (ValueError, TypeError):
            raise Refused(f"record {number}: Not valid MessagePack.") from None


def _checked(message: Any) -> Any:
    if not (isinstance(message, dict) and "role" in message and "contents" in message):
        raise Refused('Not a message of Agent Framework, which has "role" and "contents".')
    return message


_READERS = {".jsonl": _json_messages, ".msgpack": _msgpack_messages}
