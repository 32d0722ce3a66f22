"""Writes cells without a lease or a new stamp, as an index is stored. See format/index.py."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial

from turnstate.backends.contract import Document, Lease, Load, Outcome, Write
from turnstate.engine.database import Database
from turnstate.errors import StorageError
from turnstate.format import layout, records
from turnstate.turn.documents import Documents

Cells = Callable[[Document], Mapping[bytes, object | None]]
"""The records or payloads to put in a document as it is now, and `None` for those to remove."""

_TRIES = 3


async def keep(
    documents: Documents, wanted: Sequence[tuple[Load, Cells]], *, must: bool, scrub: bool = False
) -> None:
    """Gives way to turns that keep committing. Unless it `must`, it lets a failure pass too:
    a search needs no more than to read."""
    with suppress(*() if must else (StorageError,)):
        if wanted and not await _try(documents, wanted):
            for each in wanted:
                for _ in range(_TRIES):
                    if await _try(documents, [each]):
                        break
        if scrub:
            await documents.scrub()


async def _try(documents: Documents, wanted: Sequence[tuple[Load, Cells]]) -> bool:
    found = await documents.read_all([load for load, _ in wanted])
    writes = [
        _write(documents, document, changes)
        for document, (_, cells) in zip(found, wanted, strict=True)
        if document and (changes := cells(document))
    ]
    return not writes or await documents.run(partial(_send, documents.namespace, writes))


def _write(documents: Documents, document: Document, changes: Mapping[bytes, object]) -> Write:
    name, stamp, head, updated, expires, _ = document
    envelope = documents.envelope(name)
    payloads = {
        key: each if isinstance(each, bytes) else records.pack(each)
        for key, each in changes.items()
        if each is not None
    }
    put = {
        key: envelope.wrap(key, payload)
        for key, payload in payloads.items()
        if len(payload) <= layout.MAX_CELL_BYTES
    }
    remove = [key for key, each in changes.items() if each is None]
    head = envelope.wrap(b"", envelope.unwrap(b"", head))  # or it could undo a `reencrypt`
    return Write(name, stamp, stamp, head, updated, expires, put, remove)


async def _send(namespace: bytes, writes: list[Write], database: Database) -> bool:
    unheld = Lease(namespace, (), records.new_stamp(), database.settings.lease)
    commit = partial(database.backend.commit, unheld, writes, release=False)
    return await database.call(commit) is Outcome.DONE
