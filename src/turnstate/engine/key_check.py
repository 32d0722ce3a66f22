"""Keeps a store with the wrong key, or none, from writing beside encrypted records.

An encrypted namespace has one document with nothing in it but a head under its key. The first
hold in a namespace reads it along with its own documents. Runs on the engine's loop.
"""

import contextlib
from functools import partial

from turnstate.backends.contract import Document, Lease, Load, Outcome, Write
from turnstate.engine.database import Database
from turnstate.errors import CorruptRecord
from turnstate.format import layout
from turnstate.format.envelope import Envelope
from turnstate.format.records import Head, new_stamp

LOAD = Load(layout.KEY_CHECK)
_REMEMBERED = 10_000
_SAMPLED = 100  # a document that is damaged, or still being copied, says nothing about the key


async def require(database: Database, namespace: bytes) -> None:
    """`confirm`, for a write that has no hold to read the check with."""
    if namespace not in database.confirmed:
        [found] = await database.read(namespace, [LOAD])
        await confirm(database, namespace, found)


async def confirm(database: Database, namespace: bytes, found: Document | None) -> None:
    """Raise `EncryptionKeyError` unless the store may write here. `found` answers `LOAD`."""
    while found is None and database.encrypts:
        scan = partial(database.backend.scan, namespace, tag=None, after=b"", limit=_SAMPLED)
        for document in await database.call(scan):
            require_key(database.envelope(namespace, document.name), document)
        if await renew(database, namespace, None):
            break
        [found] = await database.read(namespace, [LOAD])
    if found is not None:
        require_key(database.envelope(namespace, found.name), found)
    if len(database.confirmed) >= _REMEMBERED:
        database.confirmed.clear()
    database.confirmed.add(namespace)


def require_key(envelope: Envelope, document: Document) -> None:
    with contextlib.suppress(CorruptRecord):  # which says nothing about the key
        envelope.unwrap(b"", document.head)


async def renew(database: Database, namespace: bytes, found: Document | None) -> bool:
    """Replace `found` with the check for today's key. False if another process was quicker."""
    write = Write(layout.KEY_CHECK, found.stamp if found else b"", b"")
    if database.encrypts:
        head = database.envelope(namespace, write.name).pack(b"", Head())
        write = write._replace(stamp=new_stamp(), head=head)
    lease = Lease(namespace, (), new_stamp(), database.settings.lease)
    commit = partial(database.backend.commit, lease, [write], release=False)
    return await database.call(commit) is Outcome.DONE
