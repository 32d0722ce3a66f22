"""Says which parts of a document changed, so that a process need not read it all again.

An entry is the key of a value, or stands for a whole scope. It maps to the receipt of the last
commit that changed it, so two heads differ in just the entries that changed between them, even if
the database has lost one of them in a failover. The open page is in the head; full ones are cells.

In a scope of over 8 keys or 4 KiB, a deleted key's name therefore stays in the journal for a
while. Erasure, `forget` and `delete_scopes` empty it.
"""

from collections.abc import Collection, Mapping

from turnstate.backends.contract import Span
from turnstate.format import layout
from turnstate.format.envelope import Envelope
from turnstate.format.records import Head

WHOLE = b"\xff"
"""After a prefix, it stands for all of that scope."""

KEPT_PAGES = 64
_PAGE_ENTRIES, _PAGE_BYTES = 16, 400
_MOST_KEYS = 500


def entries_for(prefix: bytes, keys: Collection[bytes], is_small: bool) -> Collection[bytes]:
    return (prefix + WHOLE,) if is_small or len(keys) > _MOST_KEYS else keys


def is_full(recent: Mapping[bytes, bytes]) -> bool:
    return len(recent) > _PAGE_ENTRIES or sum(map(len, recent)) > _PAGE_BYTES


def page_key(page: int) -> bytes:
    return layout.numbered_key(layout.JOURNAL, page)


def page_keys(head: Head) -> list[bytes]:
    return list(map(page_key, range(max(head.page - KEPT_PAGES, 0), head.page)))


def pages_since(seen: Head) -> Span:
    return Span(page_key(seen.page), page_key(seen.page + KEPT_PAGES))


def changed_since(
    seen: Head, head: Head, envelope: Envelope, cells: Mapping[bytes, bytes]
) -> set[bytes] | None:
    """The entries in which two heads differ, or `None` if the pages in `cells` cannot tell."""
    pages = []
    for key in map(page_key, range(seen.page, head.page)):
        if key not in cells:
            return None
        pages.append(envelope.unpack(key, cells[key]))
    (page_id, first, *_), *later = *pages, (head.page_id, head.recent)
    if not page_id or page_id != seen.page_id:
        return None
    changed = {entry for entry, _ in first.items() ^ seen.recent.items()}
    return changed.union(*(page[1] for page in later))
