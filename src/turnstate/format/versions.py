"""A conversation as it was, which is the present with the commits since undone."""

from collections.abc import Iterable, Sequence

from turnstate.backends.contract import Document, Load
from turnstate.errors import VersionUnavailable
from turnstate.format import kinds, layout
from turnstate.format.cells import Changes
from turnstate.format.chunks import KnownMessages
from turnstate.format.draft import Draft
from turnstate.format.envelope import Envelope
from turnstate.format.ranges import read_ranges, write_ranges
from turnstate.format.records import Changed, Head
from turnstate.format.view import View

UNDO_SPAN = layout.kind_span(layout.UNDO)


def deleted(name: bytes) -> VersionUnavailable:
    return VersionUnavailable(
        f"{kinds.describe(name)} was deleted, or erased from, after this snapshot was taken. "
        "Read it again."
    )


def absent(name: bytes) -> VersionUnavailable:
    return VersionUnavailable(f"{kinds.describe(name)} does not exist, or has expired.")


def require_kept(name: bytes, head: Head, version: int) -> None:
    if not head.oldest <= version <= head.version:
        raise VersionUnavailable(
            f"{kinds.describe(name)} has no version {version}: the oldest kept is "
            f"{head.oldest}, and the newest is {head.version}."
        )


def load_at(name: bytes, version: int, further: Iterable[bytes] = ()) -> Load:
    """All that it takes to go back to a version, with these further scopes."""
    spans = [layout.EAGER_SPAN, *map(layout.scope_span, further), UNDO_SPAN]
    return Load(name, spans, [layout.commit_key(max(0, min(version, 2**63)))])


def undone(envelope: Envelope, document: Document, newest: int, to: int) -> dict[bytes, Changes]:
    """For each scope, what takes it from one version back to another. Needs `UNDO_SPAN`."""
    scopes: dict[bytes, Changes] = {}
    for version in range(newest, to, -1):
        for key, raw in envelope.undo(document.cells, version).items():
            prefix, name = kinds.split_key(key)
            scopes.setdefault(prefix, {})[name] = raw
    return scopes


def undone_since(seen: View, document: Document | None, version: int) -> dict[bytes, Changes]:
    """`undone` from the present, provided that it is still the conversation that was `seen`."""
    if document is None or (head := seen.envelope.head(document.head)).epoch != seen.head.epoch:
        raise deleted(seen.name)
    require_kept(seen.name, head, version)
    return undone(seen.envelope, document, head.version, version)


def view_at(seen: View, document: Document | None, version: int, further: Sequence[bytes]) -> View:
    """The conversation of which `seen` is a view, from a document that was read by `load_at`."""
    scopes = undone_since(seen, document, version)
    if document is None or version == 0:
        return View(seen.envelope)
    view = View.of(document, seen.envelope, further)
    for prefix in scopes.keys() & view.scopes.keys():
        view.change(prefix, scopes[prefix])
    commit = view.envelope.commit(document.cells, version)
    view.stamp, view.updated, view.messages = commit.stamp, commit.time, KnownMessages()
    view.head = view.head._replace(version=version, end=commit.end)
    return view


def rewind(draft: Draft, document: Document, scopes: dict[bytes, Changes], to: int) -> Changed:
    """Draft the changes that `undone` gave, and remove the messages since."""
    view = draft.before
    end = view.envelope.commit(document.cells, to).end if to else 0
    if end < view.head.end:
        gaps = scopes.setdefault(layout.GAPS, {})
        then = gaps.get(layout.REMOVED, view.cells(layout.GAPS).get(layout.REMOVED))
        gaps[layout.REMOVED] = write_ranges([*read_ranges(then), (end, view.head.end)])
    changed: Changed = []
    for prefix, changes in scopes.items():
        names, kind = draft.change(prefix, changes), kinds.kind_of(prefix)
        # Not personal ones: this commit is nobody's, so no erasure would find their key names.
        if names and kind.counted_as == "state" and not kind.is_personal:
            changed.append(("conversation", kinds.scope_name(prefix), names))
    return changed
