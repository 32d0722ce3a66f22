"""Deletes a whole document without decoding it, so that a damaged one can be deleted too."""

from functools import partial

from turnstate.backends.contract import Load, Outcome, Write
from turnstate.engine.commit import lease_lost, send
from turnstate.engine.leases import Hold
from turnstate.engine.thread import Connector, Engine
from turnstate.errors import ConflictError
from turnstate.format import layout, records
from turnstate.turn.held import finish, holding


async def delete(
    connector: Connector, namespace: bytes, name: bytes, if_version: int | None = None
) -> bool:
    async with holding(connector, namespace, [name], [Load(name)]) as (engine, hold, [document]):
        if if_version is not None:
            envelope = engine.database.envelopes.of(namespace, name)
            version = records.read_head(envelope, document.head).version if document else 0
            if version != if_version:
                raise ConflictError(
                    f"{layout.describe(name)} is at version {version}, not {if_version}, so it "
                    "was not deleted. Read it again."
                )
        stamp = document.stamp if document else b""
        await finish(engine.submit(partial(_delete, hold, name, stamp)))
        return document is not None


async def _delete(hold: Hold, name: bytes, stamp: bytes, engine: Engine) -> None:
    database, namespace = engine.database, hold.lease.namespace

    async def is_gone() -> bool:
        return await database.read(namespace, [Load(name)]) == [None]

    async with hold.lock:
        database.cache.drop(namespace, name)
        if stamp:
            write = Write(name, stamp, b"")
            outcome = await send(database, hold.lease, [write], release=False, was_applied=is_gone)
            if outcome is not Outcome.DONE:
                raise lease_lost(name)
        # Also when it was gone already: an earlier try may have been killed just before this.
        await database.call(database.backend.scrub)
