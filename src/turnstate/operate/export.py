"""`store.export`: a namespace, or one user's data, as JSON Lines. It holds and writes nothing."""

from collections.abc import AsyncIterator

from turnstate.backends.contract import Document
from turnstate.format import layout
from turnstate.operate.lines import FORMAT, line, part_line
from turnstate.operate.namespace import Changed, Place, Progress
from turnstate.operate.parts import SPANS, Source


async def export(place: Place, user: str | None, progress: Progress | None) -> AsyncIterator[bytes]:
    await place.require_key()  # before the first line, so that a failure to connect writes none
    yield line({"turnstate": FORMAT, "user": user})
    count = 0
    async for first in _documents(place, user):
        document: Document | None = first
        while document is not None and not (source := Source(place, document)).is_empty:
            is_conversation = first.name[:1] == layout.CONVERSATION
            parts = source.parts_of(user) if user and is_conversation else source.parts()
            lines = 0
            try:
                async for part in parts:
                    lines += 1
                    yield part_line(part)
            except Changed:
                if lines:
                    yield line({"type": "withdrawn"})
                document = await place.read(first.name, SPANS)
                continue
            if lines:
                yield line({"type": "done", "lines": lines})
                count += 1
                if progress is not None:
                    progress(count)
            break
    yield line({"type": "end", "count": count})


async def _documents(place: Place, user: str | None) -> AsyncIterator[Document]:
    async for document in place.documents(SPANS, user=user):
        if not isinstance(document, Document):
            raise document.error
        yield document
    if user is not None and (own := await place.read(layout.user_name(user), SPANS)):
        yield own
