"""Deletes a whole document without decoding it, so that a damaged one can be deleted too."""

from turnstate.backends.contract import Load
from turnstate.errors import ConflictError
from turnstate.format.kinds import describe
from turnstate.turn.documents import Documents


async def delete(documents: Documents, name: bytes, if_version: int | None = None) -> bool:
    async with documents.holding([name], [Load(name)]) as held:
        [document] = held.documents
        if if_version is not None:
            version = documents.head(document).version if document else 0
            if version != if_version:
                raise ConflictError(
                    f"{describe(name)} is at version {version}, not {if_version}, so it was not "
                    "deleted. Read it again."
                )
        await held.delete(name, document.stamp if document else b"")
    return document is not None
