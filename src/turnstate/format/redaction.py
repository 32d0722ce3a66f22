"""Takes one user's words out of some commits of a conversation that others share, in one write.

Each write leaves a whole conversation, so an erasure that is killed between two can run again.
The newest commits must go first: their bylines need the earlier ones to say whose they are.
"""

from bisect import bisect_left
from collections.abc import Callable, Mapping

from turnstate.backends.contract import Document, Span, Write
from turnstate.format import chunks, index, journal, kinds, layout, meta
from turnstate.format.authorship import Authorship
from turnstate.format.cells import Cells, patched
from turnstate.format.details import without_details
from turnstate.format.envelope import Envelope
from turnstate.format.forgetting import overwritten
from turnstate.format.ranges import Range, Ranges, read_ranges, write_ranges
from turnstate.format.records import Commit, Head, Undo, new_stamp
from turnstate.format.versions import UNDO_SPAN
from turnstate.format.view import View

NotesAfter = Callable[[Mapping[str, bytes], int, int], Mapping[str, bytes]]
"""The notes that stay, given the first position that goes and how many messages are left."""


def spans(head: Head, whose: Authorship, commits: Mapping[int, Commit]) -> list[Span]:
    """What `redact` needs to have been read."""
    kept = Span(layout.commit_key(max(head.oldest, 1)), layout.kind_span(layout.COMMIT).high)
    prefixes = *kinds.personal_prefixes(whose.user), *_authored_prefixes(whose)
    mixed = chunks.spans(
        (each.start, each.end)
        for each in commits.values()
        if any(b.has_source for b in each.bylines)
    )
    mixed += index.vector_spans([(each.start, each.end) for each in commits.values()])
    return [layout.EAGER_SPAN, *map(layout.scope_span, prefixes), UNDO_SPAN, kept, *mixed]


def _authored_prefixes(whose: Authorship) -> list[bytes]:
    return sorted(set(map(kinds.key_prefix, whose.keys())))


def redact(
    document: Document,
    envelope: Envelope,
    whose: Authorship,
    commits: Mapping[int, Commit],
    notes_after: NotesAfter,
) -> Write:
    authored = _authored_prefixes(whose)
    view, personal = View.of(document, envelope, authored), kinds.personal_prefixes(whose.user)
    put: dict[bytes, bytes] = {}
    remove = {key for key in document.cells if key.startswith(personal)}
    remove.update(journal.page_keys(view.head))
    remove.update(keys := whose.keys())
    for prefix in authored:
        left = {layout.state_key(prefix, name) for name in view.cells(prefix)}.difference(keys)
        key = layout.count_key(prefix)
        if left:
            put[key] = envelope.pack(key, len(left))
        else:
            remove.add(key)

    gaps = view.cells(layout.GAPS)
    lost = [each for c in commits.values() for each in whose.involved.clipped(c.start, c.end)]
    erased = read_ranges(gaps.get(layout.ERASED)) + lost
    # Even with no range in it, this cell says that the conversation has had another user.
    put[layout.ERASED_KEY] = envelope.wrap(layout.ERASED_KEY, write_ranges(erased))
    records, unused = _commits(view, document, whose.user, commits, Ranges(erased))
    put.update({key: envelope.pack(key, record) for key, record in records.items()})
    vectors, unindexed = index.without(view, document.cells, lost)
    put.update(vectors)
    remove.update(unused, unindexed)

    loss, before = _Loss(lost, notes_after), view.cells(layout.NOTES)
    notes = loss.notes(before, view.gaps, view.head.end)
    for key, raw in _difference(before, notes).items():
        if raw is None:
            remove.add(key)
        else:
            put[key] = envelope.wrap(key, raw)
    put.update(_earlier_versions(view, document, whose, loss, notes))

    eager = len(view.cells(layout.STATE)) + len(notes) + len({*gaps, layout.ERASED})
    stamp = new_stamp()
    head = view.head._replace(epoch=stamp, eager=eager, tagged=b"")
    head = head._replace(meta=meta.without(head.meta, whose.user))
    header = envelope.pack(b"", head._replace(page=0, page_id=stamp, recent={}))
    times = document.updated, document.expires
    return Write(view.name, view.stamp, stamp, header, *times, put, sorted(remove))


def _commits(
    view: View, document: Document, user: str, commits: Mapping[int, Commit], erased: Ranges
) -> tuple[dict[bytes, object], set[bytes]]:
    """The records that change and the keys that go. A commit keeps all its chunks, or none."""
    records: dict[bytes, object] = {}
    for first, chunk in overwritten(view, document.cells, erased)[0].items():
        records[layout.chunk_key(first + len(chunk))] = chunk
    remove: set[bytes] = set()
    for version, commit in commits.items():
        if erased.covers(commit.start, commit.end):
            remove.update(map(layout.chunk_key, range(commit.start + 1, commit.end + 1)))
        if commit.user == user:
            remove.update(key for kind in kinds.KINDS.values() for key in kind.of_commit(commit))
            shared = [each for each in commit.changed if each[0] in ("conversation", "namespace")]
            blank = commit._replace(
                user=None, turn_id=None, merged=(), result=None, changed=shared, size=0
            )
            whole = Ranges([(commit.start, commit.end)])
            records[layout.commit_key(version)] = without_details(blank, whole)
        elif commit.bylines:
            records[layout.commit_key(version)] = without_details(commit, erased)
    return {key: record for key, record in records.items() if key not in remove}, remove


class _Loss:
    """The messages that are being erased, and what that does to each version's notes."""

    def __init__(self, lost: list[Range], notes_after: NotesAfter) -> None:
        self._lost, self._notes_after = lost, notes_after
        self._last: tuple[Ranges, Ranges] | None = None

    def notes(self, notes: Cells, old: Ranges, end: int) -> Mapping[str, bytes]:
        if not notes:
            return notes
        if self._last is None or self._last[0] is not old:
            self._last = old, old.union(self._lost)
        new = self._last[1]
        first = bisect_left(range(end), 1, key=lambda n: new.below(n + 1) - old.below(n + 1))
        if first == end:
            return notes
        return self._notes_after(notes, first - old.below(first), end - new.below(end))


def _difference(notes: Mapping[str, bytes], wanted: Mapping[str, bytes]) -> Undo:
    return {
        layout.state_key(layout.NOTES, name): wanted.get(name)
        for name in {*notes, *wanted}
        if notes.get(name) != wanted.get(name)
    }


def _earlier_versions(
    now: View,
    document: Document,
    whose: Authorship,
    loss: _Loss,
    later: Mapping[str, bytes],
) -> dict[bytes, bytes]:
    """The undo records, without the user's records and values, or a summary of their words."""
    envelope, put, personal = now.envelope, {}, kinds.personal_prefixes(whose.user)
    view, notes = View(envelope, now), now.cells(layout.NOTES)
    for version in range(now.head.version, now.head.oldest, -1):
        stored = envelope.undo(document.cells, version)
        undo: Undo = {}
        for key, raw in stored.items():
            prefix, name = kinds.split_key(key)
            if prefix == layout.NOTES:
                notes = patched(notes, {name: raw})
            elif not key.startswith(personal):
                undo[key] = None if whose.wrote(key, version - 1) else raw
            if prefix == layout.GAPS:
                view.change(prefix, {name: raw})
        earlier = loss.notes(notes, view.gaps, envelope.commit(document.cells, version).start)
        undo.update(_difference(later, earlier))
        later = earlier
        if undo != stored:
            key = layout.undo_key(version)
            put[key] = envelope.pack(key, (version, undo))
    return put
