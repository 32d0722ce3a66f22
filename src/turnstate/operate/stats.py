"""`store.stats`: how much a namespace holds."""

import contextlib
from collections import Counter
from dataclasses import dataclass
from itertools import starmap

from turnstate.backends.contract import Document
from turnstate.errors import CorruptRecord
from turnstate.format import kinds, layout
from turnstate.format.ranges import Ranges, read_ranges
from turnstate.turn.documents import ALL_CELLS, Changed, Documents, Progress

_SIZES = {kind.counted_as for kind in kinds.KINDS.values()}


@dataclass
class Stats:
    """Sizes are of records as stored, compressed, without the database's own overhead."""

    conversations: int = 0
    users: int = 0
    """Those with state of their own."""
    shared_scopes: int = 0
    versions: int = 0
    messages: int = 0
    """Those in the histories now, so without what was popped, cleared, rewound or erased."""
    expiring: int = 0
    """Conversations that have a time to expire."""
    unreadable: int = 0
    """Conversations, users and shared scopes too damaged to count in full."""
    history_bytes: int = 0
    state_bytes: int = 0
    version_bytes: int = 0
    """Records of commits and turn ids, and earlier values."""
    index_bytes: int = 0
    """What `search` has stored: terms and vectors."""
    total_bytes: int = 0
    largest_conversation: str | None = None
    largest_bytes: int = 0
    inboxes: int = 0
    outboxes: int = 0
    """Conversations with pending work, and with replies to send."""
    work_bytes: int = 0


async def stats(documents: Documents, progress: Progress | None) -> Stats:
    totals = Stats()
    async for document in documents.each([ALL_CELLS], progress=progress):
        if isinstance(document, Document):
            try:
                with contextlib.suppress(Changed):
                    await _count(documents, document, totals)
            except CorruptRecord:
                totals.unreadable += 1
        else:
            totals.unreadable += 1
    totals.total_bytes = sum(vars(totals)[f"{kind}_bytes"] for kind in _SIZES)
    return totals


async def _count(documents: Documents, document: Document, totals: Stats) -> None:
    sizes, gaps = Counter(version=len(document.head)), {}
    async for page in documents.pages(document, ALL_CELLS):
        for key, stored in page.cells.items():
            sizes[kinds.kind_of(key).counted_as] += len(key) + len(stored)
            if key[:1] == layout.GAPS:
                gaps[key] = stored
    for counted_as, size in sizes.items():
        vars(totals)[f"{counted_as}_bytes"] += size
    is_conversation = document.name[:1] == layout.CONVERSATION
    if is_conversation or sizes["state"] or sizes["work"]:
        vars(totals)[kinds.DOCUMENTS[document.name[:1]].counted_as] += 1
    head = documents.head(document)
    if is_conversation:
        totals.expiring += document.expires is not None
        if sizes.total() > totals.largest_bytes:
            totals.largest_conversation = layout.id_of(document.name)
            totals.largest_bytes = sizes.total()
        gone = Ranges(read_ranges(*starmap(documents.envelope(document.name).unwrap, gaps.items())))
        totals.versions += head.version
        totals.messages += head.end - gone.below(head.end)
