"""What the tests of memory share: a scripted embedder, and a look at what the indexes hold."""

import hashlib

import turnstate
from tests.operate.tools import stored
from turnstate.format import layout
from turnstate.format.index import read_vectors
from turnstate.memory.block import POSTING, TERM_SHIFT, Block, np
from turnstate.memory.indexes import Indexes
from turnstate.memory.terms import terms
from turnstate.store import Store

TOPICS = [{"dog", "puppy", "pet"}, {"car", "vehicle"}, {"peanuts", "allergy"}]


class Model:
    """Texts on one topic are near. The rest of a vector is noise that tells texts apart."""

    def __init__(self, name="topics"):
        self.asked = []
        self.embedder = turnstate.Embedder(name, self.embed)

    def embed(self, texts):
        self.asked += texts
        return list(map(vector, texts))


def vector(text):
    words = set(text.lower().split())
    noise = [byte % 16 - 8 for byte in hashlib.sha256(text.encode(errors="replace")).digest()]
    return [127 * bool(words & topic) for topic in TOPICS] + noise


def vector_bytes(text):
    """As it is stored."""
    numbers = np.array(vector(text), float)
    return np.rint(numbers / abs(numbers).max() * 127).astype(np.int8).tobytes()


def elsewhere(store, model=None):
    """The same data with nothing of its indexes cached, as another process has it."""
    indexes = Indexes(model and model.embedder)
    return Store(store.documents.connector, store.documents.namespace.decode(), indexes)


async def found(store, query, user="ann", **options):
    return [hit.text for hit in await store.search(query, user=user, **options)]


async def indexed(store):
    """All the terms and all the vectors that are stored."""
    all_terms, vectors = set(), set()
    async for names in store.documents.names():
        for name in names:
            cells, envelope = (await stored(store, name)).cells, store.documents.envelope(name)
            for key, cell in cells.items():
                if key[:1] == layout.TERMS:
                    postings = np.frombuffer(Block.of(envelope.unpack(key, cell)).postings, POSTING)
                    all_terms.update((postings >> TERM_SHIFT).tolist())
                elif key[:1] in (layout.VECTORS, layout.MEMO_VECTORS):
                    vectors.update(read_vectors(envelope, cells, key)[1].values())
    return all_terms, vectors


async def traces(store, text):
    """Whether an index has all its words, and whether one has its vector."""
    all_terms, vectors = await indexed(store)
    return all_terms.issuperset(terms(text)), vector_bytes(text) in vectors
