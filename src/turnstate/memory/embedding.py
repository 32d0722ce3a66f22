"""Gives a corpus its vectors: those that any process has stored, and then new ones."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from turnstate.backends.contract import Document, Load
from turnstate.format.envelope import Envelope
from turnstate.format.index import Vectors, pack_vectors, read_vectors, vectors_key
from turnstate.format.memos import Memo, memo_key, memo_vectors_key
from turnstate.format.ranges import Ranges
from turnstate.memory import reading
from turnstate.memory.corpus import Corpus, Place
from turnstate.memory.embedder import Embedder
from turnstate.memory.keeping import keep
from turnstate.memory.passages import indexed, passages
from turnstate.memory.segment import Piece
from turnstate.memory.vectors import common_length, embedded
from turnstate.turn.documents import Documents

AT_ONCE = 256
"""How many passages one search embeds."""

_DOCUMENTS_AT_ONCE, _TEXTS_AT_ONCE = 200, 64

_Passage = tuple[Place, int, int]
"""Its piece, the number of its message, and its place in that."""


class Embedding:
    """Changes the corpus, which nobody else may have yet."""

    def __init__(self, documents: Documents, corpus: Corpus, embedder: Embedder) -> None:
        self._documents, self._corpus, self._embedder = documents, corpus, embedder

    async def lacking(self) -> list[_Passage]:
        """What nobody has embedded: notes first, and then the newest messages."""
        corpus = self._corpus
        pieces = _by_document(corpus.pieces[place] for place in corpus.unembedded)
        names, lacking = list(pieces), list[_Passage]()
        for start in range(0, len(names), _DOCUMENTS_AT_ONCE):
            some = names[start : start + _DOCUMENTS_AT_ONCE]
            found = await self._documents.read_all([_load(name, pieces[name]) for name in some])
            for name, document in zip(some, found, strict=True):
                envelope = self._documents.envelope(name)
                for piece in pieces[name]:
                    if document is not None and self._is_current(envelope, piece, document):
                        self._add(piece[:2], self._stored(envelope, piece, document))
                    lacking += self._lacking(piece[:2])
        corpus.unembedded = {place for place, _, _ in lacking}
        newest = {place: corpus.pieces[place].block.newest() for place in corpus.unembedded}
        return sorted(lacking, key=lambda p: (type(p[0][1]) is str, newest[p[0]], p[1]))[::-1]

    async def embed(self, wanted: Sequence[_Passage], *, must: bool) -> None:
        """Each answer is stored at once, so an embedder that fails or is cut off loses no more."""
        known: dict[str, bytes] = {}
        for start in range(0, len(wanted), _TEXTS_AT_ONCE):
            texts = await self._texts(some := wanted[start : start + _TEXTS_AT_ONCE])
            if new := list(dict.fromkeys(text for text in texts if text not in known)):
                known.update(zip(new, await embedded(self._embedder, new), strict=True))
            await self._keep(some, [known[text] for text in texts], must=must)

    async def _keep(self, wanted: Sequence[_Passage], vectors: list[bytes], *, must: bool) -> None:
        corpus, new = self._corpus, defaultdict[Place, Vectors](dict)
        # One that was stored among those of another length would fail every later search.
        earlier = (next(iter(piece.vectors.values()), b"") for piece in corpus.pieces.values())
        common_length([vectors[0], next(filter(None, earlier), b"")])
        for (place, number, passage), vector in zip(wanted, vectors, strict=True):
            new[place][number, passage] = vector
        for place, some in new.items():
            self._add(place, some)
            if not self._lacking(place):
                corpus.unembedded.discard(place)
        pieces = _by_document(corpus.pieces[place] for place in new)
        due = [(_load(name, some), partial(self._cells, some)) for name, some in pieces.items()]
        await keep(self._documents, due, must=must)

    def _add(self, place: Place, vectors: Vectors) -> None:
        piece = self._corpus.pieces[place]
        if vectors.keys() - piece.vectors.keys():
            self._corpus.put(piece._replace(vectors=piece.vectors | vectors))

    def _lacking(self, place: Place) -> list[_Passage]:
        piece = self._corpus.pieces[place]
        absent = [
            at for at in piece.block.passages_of(self._corpus.user) if at not in piece.vectors
        ]
        gone = Ranges(piece.gone).within if absent else None
        return [(place, n, passage) for n, passage in absent if gone and not gone(n, n + 1)]

    async def _texts(self, wanted: Sequence[_Passage]) -> list[str]:
        corpus, texts, said = self._corpus, dict[tuple[Place, int], list[str]](), []
        for (name, key), number in dict.fromkeys(each[:2] for each in wanted):
            if isinstance(key, str):
                texts[(name, key), number] = passages(corpus.notes[key].memo.text)
            else:
                said.append(((name, key), number))
        raws = reading.messages(self._documents, [(corpus.chats[at[0]].seen, n) for at, n in said])
        for each in said:
            texts[each] = passages(reading.spoken(await anext(raws))[1])
        await anext(raws, None)
        return [indexed(texts[place, number], passage) for place, number, passage in wanted]

    def _is_current(self, envelope: Envelope, piece: Piece, document: Document) -> bool:
        """Whether the document still has the words that the piece was made from."""
        if not isinstance(piece.key, str):
            return self._corpus.chats[piece.document].seen.goes_on_in(document)
        stored = document.cells.get(key := memo_key(piece.key))
        text = self._corpus.notes[piece.key].memo.text
        return stored is not None and Memo.of(envelope.unwrap(key, stored)).text == text

    def _stored(self, envelope: Envelope, piece: Piece, document: Document) -> Vectors:
        model, vectors = read_vectors(envelope, document.cells, _key(piece))
        return vectors if model == self._embedder.name else {}

    def _cells(self, pieces: Sequence[Piece], document: Document) -> Mapping[bytes, object]:
        envelope, model = self._documents.envelope(document.name), self._embedder.name
        return {
            _key(each): pack_vectors(model, self._stored(envelope, each, document) | each.vectors)
            for each in pieces
            if self._is_current(envelope, each, document)
        }


def _by_document(pieces: Iterable[Piece]) -> dict[bytes, list[Piece]]:
    found = defaultdict(list)
    for piece in pieces:
        found[piece.document].append(piece)
    return found


def _key(piece: Piece) -> bytes:
    return memo_vectors_key(piece.key) if isinstance(piece.key, str) else vectors_key(piece.key)


def _load(name: bytes, pieces: Sequence[Piece]) -> Load:
    notes = [memo_key(piece.key) for piece in pieces if isinstance(piece.key, str)]
    return Load(name, keys=[*map(_key, pieces), *notes])
