"""`store.index`: does now what searches would do bit by bit. It starts from what is stored."""

from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from turnstate.format import layout
from turnstate.memory.chats import caught_up
from turnstate.memory.corpus import Corpus
from turnstate.memory.embedder import Embedder
from turnstate.memory.embedding import Embedding
from turnstate.turn.documents import Changed, Documents, Progress

_DOCUMENTS_AT_ONCE = 20


async def index(
    documents: Documents, embedder: Embedder | None, user: str | None, progress: Progress | None
) -> int:
    await documents.require_key()
    done = conversations = 0
    async for page in _names(documents, user):
        for start in range(0, len(page), _DOCUMENTS_AT_ONCE):
            names = page[start : start + _DOCUMENTS_AT_ONCE]
            while True:
                with suppress(Changed):
                    conversations += await _index(documents, embedder, user, names)
                    break
            done += len(names)
            if progress is not None:
                progress(done)
    return conversations


async def _names(documents: Documents, user: str | None) -> AsyncIterator[list[bytes]]:
    async for page in documents.names(user):
        yield [name for name in page if name[:1] not in layout.AGENDAS]
    if user is not None:
        yield [layout.user_name(user)]


async def _index(
    documents: Documents, embedder: Embedder | None, user: str | None, names: Sequence[bytes]
) -> int:
    talks = [name for name in names if name[:1] == layout.CONVERSATION]
    chats = await caught_up(documents, talks, {}, must=True) if talks else {}
    corpora: dict[str, Corpus] = {}
    for name, chat in chats.items():
        for author in {author for block in chat.blocks for author in block.authors}:
            if embedder is not None and user in (None, author):
                corpora.setdefault(author, Corpus(author, None)).set_chat(name, chat)
    for name in (name for name in names if name[:1] == layout.USER):
        own = await documents.read(name, [layout.kind_span(layout.MEMO)])
        corpus = corpora.setdefault(owner := layout.id_of(name), Corpus(owner, None))
        await corpus.take_notes(documents, own, datetime.now(UTC), must=True)
    if embedder is not None:
        for corpus in corpora.values():
            embedding = Embedding(documents, corpus, embedder)
            await embedding.embed(await embedding.lacking(), must=True)
    return len(chats)
