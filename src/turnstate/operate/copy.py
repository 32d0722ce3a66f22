"""`store.copy`: a new conversation from the parts of another, which is read and never held."""

from functools import partial
from typing import cast

from turnstate.arguments import require_count
from turnstate.backends.contract import Load
from turnstate.errors import AlreadyExists
from turnstate.format import kinds, versions
from turnstate.format.builder import Builder
from turnstate.format.parts import Opening
from turnstate.operate.source import SPANS, Source
from turnstate.operate.stage import stage
from turnstate.turn.documents import Changed, Documents
from turnstate.turn.held import Held


async def copy(
    documents: Documents, name: bytes, new: bytes, at: int | None, messages: int | None
) -> int:
    if messages is not None:
        require_count("messages", messages, 0)
    async with documents.holding([new], [Load(new)]) as held:
        if held.documents != [None]:
            raise AlreadyExists(
                f"{kinds.describe(new)} exists already. Copy to another id, or delete it first."
            )
        while True:
            try:
                return await _copy(documents, held, name, new, at, messages)
            except Changed:
                await documents.scrub()


async def _copy(
    documents: Documents, held: Held, name: bytes, new: bytes, at: int | None, messages: int | None
) -> int:
    document = await documents.read(name, SPANS)
    if document is None:
        raise versions.absent(name)
    source = Source(documents, document)
    if at == 0 == source.head.oldest:  # a conversation at version 0 is one that does not exist
        return 0
    parts = source.parts(at) if messages is None else source.beginning(messages, at)
    now, expires = held.database.times(document.updated, like=document)
    opening = cast(Opening, await anext(parts))
    opening = opening._replace(name=new, updated=now, expires=expires, created=now)
    # The copy is staged with its tags before this is asked. So an erasure either has changed the
    # source by then, or has yet to look for tags once more, and finds the copy.
    confirm = partial(_require_epoch, documents, name, source.head.epoch)
    await stage(Builder(documents.envelope(new), opening), held, parts, confirm)
    return opening.version


async def _require_epoch(documents: Documents, name: bytes, epoch: bytes) -> None:
    document = await documents.read(name)
    if document is None or documents.head(document).epoch != epoch:
        raise Changed
