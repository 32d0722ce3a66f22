"""One search: brings the index up to date, ranks, and reads the best."""

from contextlib import suppress
from datetime import UTC, datetime

from turnstate.format import layout
from turnstate.format.codec import decode
from turnstate.format.memos import Memo
from turnstate.format.records import moment
from turnstate.memory import reading
from turnstate.memory.cache import Cache
from turnstate.memory.corpus import Corpus
from turnstate.memory.embedder import Embedder
from turnstate.memory.embedding import AT_ONCE, Embedding
from turnstate.memory.passages import indexed, passages
from turnstate.memory.period import Period
from turnstate.memory.ranking import Ranked
from turnstate.memory.vectors import embedded
from turnstate.turn.documents import Changed, Documents
from turnstate.turn.memory import Hit, Query, Reach


async def search(
    documents: Documents,
    cache: Cache[Corpus],
    embedder: Embedder | None,
    reach: Reach,
    query: Query,
) -> list[Hit]:
    key, period = (documents.namespace, *reach[:2]), Period.of(query.since, query.until)
    [vector] = await embedded(embedder, [query.text]) if embedder else [None]
    while True:
        with suppress(Changed):
            async with cache.updating(documents.namespace, reach.user):
                cached = cache.get(key) or Corpus(*reach[:2])
                corpus = await cached.refreshed(documents)
                if embedder and corpus.unembedded:
                    embedding = Embedding(documents, corpus := corpus.copy(), embedder)
                    await embedding.embed((await embedding.lacking())[:AT_ONCE], must=False)
                if corpus is not cached:
                    cache.put(key, corpus, corpus.weight())
            if reach.notes or reach.cut:  # these are not committed, so they count by keyword
                corpus = corpus.copy()
                corpus.change_notes(reach.notes, datetime.now(UTC))
                if reach.cut:
                    corpus.hide(*reach.cut)
            best = corpus.ranking().best(query.text, vector, query.limit, query.kind, period)
            return await _hits(documents, corpus, best)


async def _hits(documents: Documents, corpus: Corpus, best: list[Ranked]) -> list[Hit]:
    said = [
        (corpus.chats[r.piece.document].seen, r.number) for r in best if type(r.piece.key) is int
    ]
    raws, hits = iter([raw async for raw in reading.messages(documents, said)]), []
    for (name, key, block, *_), number, passage, time, score in best:
        if isinstance(key, str):
            memo = Memo.of(corpus.notes[key].raw)  # anew, since its meta is the caller's to change
            text = passages(memo.text)[passage]
            hits.append(
                Hit("note", text, score, memo.time, None, memo.conversation, None, key, memo.meta)
            )
        else:
            (role, whole), meta = reading.spoken(next(raws)), block.meta(number)
            place = layout.id_of(name), corpus.chats[name].seen.position(number)
            text = indexed(passages(whole), passage)
            hits.append(
                Hit("message", text, score, moment(time), role, *place, None, meta and decode(meta))
            )
    return hits
