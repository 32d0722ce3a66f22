"""`store.stats`: how much a namespace holds."""

import contextlib
from dataclasses import dataclass

from turnstate.backends.contract import Document
from turnstate.errors import CorruptRecord
from turnstate.format import layout
from turnstate.operate.cover import ERASED_KEY, REMOVED_KEY, Cover
from turnstate.operate.namespace import ALL_CELLS, Changed, Place, Progress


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
    total_bytes: int = 0
    largest_conversation: str | None = None
    largest_bytes: int = 0


async def stats(place: Place, progress: Progress | None) -> Stats:
    totals = Stats()
    async for document in place.documents([ALL_CELLS], progress=progress):
        if isinstance(document, Document):
            try:
                with contextlib.suppress(Changed):
                    await _count(place, document, totals)
            except CorruptRecord:
                totals.unreadable += 1
        else:
            totals.unreadable += 1
    totals.total_bytes = totals.history_bytes + totals.state_bytes + totals.version_bytes
    return totals


async def _count(place: Place, document: Document, totals: Stats) -> None:
    history, state, kept = 0, 0, len(document.head)
    gaps = {}
    async for page in place.pages(document, ALL_CELLS):
        for key, stored in page.cells.items():
            size = len(key) + len(stored)
            if key[:1] in (layout.MESSAGES, layout.NOTES, layout.GAPS):
                history += size
            elif key[:1] in (layout.STATE, layout.SCOPE, layout.MEMBER):
                state += size
            else:
                kept += size
            if key[:1] == layout.GAPS:
                gaps[key] = stored
    totals.history_bytes += history
    totals.state_bytes += state
    totals.version_bytes += kept
    kind = document.name[:1]
    totals.users += bool(state) and kind == layout.USER
    totals.shared_scopes += bool(state) and kind == layout.SHARED
    totals.conversations += kind == layout.CONVERSATION
    head = place.head(document)
    if kind == layout.CONVERSATION:
        totals.expiring += document.expires is not None
        if history + state + kept > totals.largest_bytes:
            totals.largest_conversation = document.name[1:].decode(errors="replace")
            totals.largest_bytes = history + state + kept
        gone = Cover.stored(place.envelope(document.name), gaps, REMOVED_KEY, ERASED_KEY)
        totals.versions += head.version
        totals.messages += head.end - gone.below(head.end)
