"""Lists a database's namespaces, and drops one. Neither decodes a record."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from functools import partial

from turnstate.backends.contract import Load, Write
from turnstate.engine import expiry
from turnstate.engine.database import Database
from turnstate.errors import ConflictError, StorageError
from turnstate.format import layout
from turnstate.turn.documents import Documents, Progress

_AT_ONCE = 32
_MOST_ROUNDS = 8


async def namespaces(documents: Documents) -> AsyncIterator[str]:
    found = await documents.run(lambda database: database.call(database.backend.namespaces))
    if found is None:
        raise StorageError(f"The backend of {documents.origin[0]} cannot list its namespaces.")
    ordered = sorted(set(found))
    for start in range(0, len(ordered), _AT_ONCE):
        for name in await documents.run(partial(_in_use, ordered[start : start + _AT_ONCE])):
            yield name.decode(errors="replace")


async def _in_use(names: Sequence[bytes], database: Database) -> list[bytes]:
    scan = partial(database.backend.scan, tag=None, after=b"", limit=2)
    pages = await asyncio.gather(*(database.call(partial(scan, name)) for name in names))
    return [
        name
        for name, page in zip(names, pages, strict=True)
        if any(document.name != layout.KEY_CHECK for document in page)
    ]


async def drop_namespace(documents: Documents, progress: Progress | None) -> bool:
    done = 0
    # A turn that was running may have written behind the scan.
    for _ in range(_MOST_ROUNDS):
        before, after = done, b""
        while page := await documents.scan(None, after, _AT_ONCE):
            after = page[-1].name
            if names := [each.name for each in page if each.name != layout.KEY_CHECK]:
                await _delete(documents, names)
                done += len(names)
                if progress is not None:
                    progress(done)
        if done == before:
            break
    else:
        await documents.scrub()
        raise ConflictError(
            f"The namespace {documents.namespace.decode()!r} is still being written to. What it "
            "held is gone: stop its turns and workers, and drop it again."
        )
    # Last, so that what a killed drop leaves is still guarded from a store without the key.
    if await documents.read(layout.KEY_CHECK):
        await _delete(documents, [layout.KEY_CHECK])
    await documents.run(partial(_finish, documents.namespace))
    return done > 0


async def _delete(documents: Documents, names: Sequence[bytes]) -> None:
    """Waits for their turns. One that is changed without a lease is left to the next round."""
    async with documents.holding(names, list(map(Load, names))) as held:
        writes = [Write(each.name, each.stamp, b"") for each in held.documents if each]
        if writes and not await held.try_writes(writes):
            for write in writes:
                await held.try_writes([write])


async def _finish(namespace: bytes, database: Database) -> None:
    database.confirmed.discard(namespace)
    await expiry.sweep(database)  # what has expired was out of the scan's sight
