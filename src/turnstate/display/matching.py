"""Finds conversations and users by a part of their id or title, in any letter case."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from turnstate import ConversationInfo, CorruptRecord, Store
from turnstate.backends.contract import Load, Span
from turnstate.engine.jobs import iterate
from turnstate.format import layout
from turnstate.sync import block

_DOCUMENTS, _VERSIONS = 200, 2000  # in one read


def title_of(meta: Mapping[str, Any]) -> str | None:
    return title if isinstance(title := meta.get("title"), str) and title.strip() else None


def matches(text: str, info: ConversationInfo) -> bool:
    return any(text.casefold() in each.casefold() for each in (info.id, title_of(info.meta) or ""))


def users_like(store: Store, text: str) -> Iterator[str]:
    """Among those who have state, notes or a turn. No index lists them, so it reads the log."""
    yield from _like(text, _ids(store, layout.USER), _speakers(store))


def waiting_like(store: Store, text: str) -> Iterator[str]:
    """Conversations with pending work, which no listing has until their first turn."""
    yield from _like(text, *(_ids(store, kind) for kind in layout.AGENDAS))


def _like(text: str, *sources: Iterable[str]) -> Iterator[str]:
    wanted, seen = text.casefold(), set()
    for source in sources:
        for id in source:
            if wanted in id.casefold() and id not in seen:
                seen.add(id)
                yield id


def _ids(store: Store, kind: bytes) -> Iterator[str]:
    for names in iterate(store.documents.names(kind=kind)):
        yield from map(layout.id_of, names)


def _speakers(store: Store) -> Iterator[str]:
    documents = store.documents
    for loads in _commits(store):
        for document in filter(None, block(documents.read_all(loads))):
            envelope = documents.envelope(document.name)
            with suppress(CorruptRecord):  # which its own page reports
                for version in map(layout.key_number, document.cells):
                    if (user := envelope.commit(document.cells, version).user) is not None:
                        yield user


def _commits(store: Store) -> Iterator[list[Load]]:
    loads: list[Load] = []
    size = 0
    for id, newest, _ in store.sync.conversations():
        for start in range(1, newest + 1, _VERSIONS):
            stop = min(start + _VERSIONS, newest + 1)
            span = Span(layout.commit_key(start), layout.commit_key(stop))
            loads.append(Load(layout.conversation_name(id), [span]))
            if (size := size + stop - start) >= _VERSIONS or len(loads) == _DOCUMENTS:
                yield loads
                loads, size = [], 0
    if loads:
        yield loads
