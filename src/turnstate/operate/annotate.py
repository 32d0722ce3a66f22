"""`store.annotate`: merges into a conversation's meta, beside any turn that holds it."""

from collections.abc import Mapping
from functools import partial

from turnstate.backends.contract import Lease, Load, Outcome, Write
from turnstate.engine.database import Database
from turnstate.engine.sending import send
from turnstate.format import meta
from turnstate.format.cells import NO_CELLS, Changes, patched
from turnstate.format.codec import encode
from turnstate.format.records import new_stamp
from turnstate.state.keys import storable
from turnstate.turn.documents import Documents


async def annotate(documents: Documents, name: bytes, values: Mapping[str, object]) -> bool:
    changes = {
        storable(key): None if value is None else encode(value, key)
        for key, value in values.items()
    }
    meta.require_small(patched(NO_CELLS, changes))
    return await documents.run(partial(_annotate, documents.namespace, name, changes))


async def _annotate(namespace: bytes, name: bytes, changes: Changes, database: Database) -> bool:
    unheld = Lease(namespace, (), new_stamp(), database.settings.lease)

    async def was_applied(write: Write) -> bool:
        [now] = await database.read(namespace, [Load(name)])
        return now is not None and now.stamp == write.stamp

    # One at a time within the process, or all but one would have to try again.
    async with database.merge_lock(namespace, name):
        while True:
            [document] = await database.read(namespace, [Load(name)])
            if document is None:
                return False
            write = meta.annotation(document, database.envelope(namespace, name), changes)
            if write is None:
                await database.confirm(namespace)
                return True
            applied = partial(was_applied, write)
            outcome = await send(database, unheld, [write], release=False, was_applied=applied)
            if outcome is Outcome.DONE:
                return True
