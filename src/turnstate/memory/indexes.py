"""`Indexes`: a store's way into search, which loads numpy only when it is first asked."""

from typing import TYPE_CHECKING

from turnstate.extras import needing
from turnstate.memory.cache import Cache
from turnstate.memory.embedder import Embedder
from turnstate.memory.period import Period
from turnstate.turn.documents import Documents, Progress
from turnstate.turn.memory import Hit, Query, Reach

if TYPE_CHECKING:
    from turnstate.memory.corpus import Corpus


class Indexes:
    """Shared by the namespaces of one store."""

    def __init__(self, embedder: Embedder | None) -> None:
        if not isinstance(embedder, Embedder | None):
            raise TypeError("embed takes a turnstate.Embedder(name, fn).")
        self._embedder = embedder
        self.cache: Cache[Corpus] = Cache()

    async def search(self, documents: Documents, reach: Reach, query: Query) -> list[Hit]:
        _check(query)
        with needing("search"):
            from turnstate.memory.search import search
        if not (query.limit and query.text.strip()):
            return []
        return await search(documents, self.cache, self._embedder, reach, query)

    async def index(self, documents: Documents, user: str | None, progress: Progress | None) -> int:
        with needing("search"):
            from turnstate.memory.indexing import index
        return await index(documents, self._embedder, user, progress)


def _check(query: Query) -> None:
    if not isinstance(query.text, str):
        raise TypeError(f"A query must be a str, not {type(query.text).__name__}.")
    if isinstance(query.limit, bool) or not isinstance(query.limit, int):
        raise TypeError(f"limit must be a whole number, not {type(query.limit).__name__}.")
    if query.limit < 0:
        raise ValueError("limit must be zero or more.")
    if query.kind not in (None, "note", "message"):
        raise ValueError("kind must be 'note', 'message' or None.")
    Period.of(query.since, query.until)
