"""`store.copy`: a new conversation from the parts of another, which is read and never held."""

from functools import partial
from typing import cast

from turnstate.backends.contract import Load
from turnstate.engine import versions
from turnstate.engine.commit import expiry
from turnstate.errors import AlreadyExists
from turnstate.format import layout
from turnstate.operate.builder import Builder
from turnstate.operate.namespace import Changed, Held, Place
from turnstate.operate.parts import SPANS, Opening, Source


async def copy(place: Place, name: bytes, new: bytes, at: int | None) -> int:
    async with place.holding([new], [Load(new)]) as (held, [existing]):
        if existing is not None:
            raise AlreadyExists(
                f"{layout.describe(new)} exists already. Copy to another id, or delete it first."
            )
        while True:
            try:
                return await _copy(place, held, name, new, at)
            except Changed:
                await place.run(lambda database: database.call(database.backend.scrub))


async def _copy(place: Place, held: Held, name: bytes, new: bytes, at: int | None) -> int:
    document = await place.read(name, SPANS)
    if document is None:
        raise versions.absent(name)
    source = Source(place, document)
    if at == 0 == source.head.oldest:  # a conversation at version 0 is one that does not exist
        return 0
    parts = source.parts(at)
    opening = cast(Opening, await anext(parts))._replace(
        name=new,
        updated=held.database.now(document.updated),
        expires=expiry(held.database, like=document),
    )
    # The copy is staged with its tags before this is asked. So an erasure either has changed the
    # source by then, or has yet to look for tags once more, and finds the copy.
    confirm = partial(_require_epoch, place, name, source.head.epoch)
    await Builder(place.envelope(new), opening).stage(held, parts, confirm)
    return opening.version


async def _require_epoch(place: Place, name: bytes, epoch: bytes) -> None:
    document = await place.read(name)
    if document is None or place.head(document).epoch != epoch:
        raise Changed
