"""Deletes a whole document without decoding it, so that a damaged one can be deleted too."""

from turnstate.backends.contract import Load
from turnstate.errors import ConflictError
from turnstate.format import layout
from turnstate.format.kinds import describe
from turnstate.turn.documents import Documents


async def delete(documents: Documents, name: bytes, if_version: int | None = None) -> bool:
    """A conversation takes its pending work along."""
    agendas = [kind + name[1:] for kind in layout.AGENDAS if name[:1] == layout.CONVERSATION]
    async with documents.holding([name], list(map(Load, [name, *agendas]))) as held:
        document = held.documents[0]
        if if_version is not None:
            version = documents.head(document).version if document else 0
            if version != if_version:
                raise ConflictError(
                    f"{describe(name)} is at version {version}, not {if_version}, so it was not "
                    "deleted. Read it again."
                )
        await held.delete()
    return any(held.documents)
