"""`store.export`: a namespace, or one user's data, as JSON Lines. It holds and writes nothing."""

from collections.abc import AsyncIterator

from turnstate.backends.contract import Document
from turnstate.format import layout
from turnstate.format.export_lines import FORMAT, line, part_line
from turnstate.operate.source import SPANS, Source
from turnstate.turn.documents import Changed, Documents, Progress


async def export(
    documents: Documents, user: str | None, progress: Progress | None
) -> AsyncIterator[bytes]:
    await documents.require_key()  # before the first line, so that a failure to connect writes none
    yield line({"turnstate": FORMAT, "user": user})
    count = 0
    async for first in _documents(documents, user):
        document: Document | None = first
        while document is not None and not (source := Source(documents, document, user)).is_empty:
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
                document = await documents.read(first.name, SPANS)
                continue
            if lines:
                yield line({"type": "done", "lines": lines})
                count += 1
                if progress is not None:
                    progress(count)
            break
    yield line({"type": "end", "count": count})


async def _documents(documents: Documents, user: str | None) -> AsyncIterator[Document]:
    async for document in documents.each(SPANS, user=user):
        if not isinstance(document, Document):
            raise document.error
        yield document
    if user is not None and (own := await documents.read(layout.user_name(user), SPANS)):
        yield own
