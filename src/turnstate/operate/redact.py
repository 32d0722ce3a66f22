"""Takes some of one user's commits out of a conversation that others share, in one write.

Each write leaves a whole conversation, so an erasure that is killed between two can run again.
"""

from bisect import bisect_left
from collections.abc import Mapping

from turnstate.backends.contract import Document, Span, Write
from turnstate.engine.commit import lease_lost
from turnstate.format import layout, records
from turnstate.format.draft import new_stamp
from turnstate.format.layout import Commit
from turnstate.format.ranges import Range, read_ranges, write_ranges
from turnstate.format.view import Cells, View
from turnstate.history.notes import after_removal
from turnstate.operate.cover import ERASED_KEY, REMOVED_KEY, Cover
from turnstate.operate.namespace import Held, Place


async def redact(
    place: Place,
    held: Held,
    name: bytes,
    stamp: bytes,
    user: str,
    commits: Mapping[int, Commit],
    *,
    last: bool,
) -> bytes:
    """Returns the new stamp. The `last` write takes the user's tag off."""
    member = layout.MEMBER + layout.digest(user)
    seen = await place.read(name)
    oldest = max(place.head(seen).oldest, 1) if seen else 1
    kept = Span(layout.commit_key(oldest), layout.kind_span(layout.COMMIT).high)
    spans = [layout.EAGER_SPAN, layout.scope_span(member), layout.kind_span(layout.UNDO), kept]
    document = await place.read(name, spans)
    if document is None or document.stamp != stamp:
        raise lease_lost(name)
    view = View.of(document, envelope := place.envelope(name))

    put: dict[bytes, bytes] = {}
    remove = {key for key in document.cells if key.startswith(member)}
    for version, commit in commits.items():
        remove.update(map(layout.chunk_key, range(commit.start + 1, commit.end + 1)))
        if commit.turn_id is not None:
            remove.add(layout.turn_id_key(user, commit.turn_id))
        shared = [change for change in commit.changed if change[0] in ("conversation", "namespace")]
        blank = commit._replace(user=None, turn_id=None, result=None, changed=shared, size=0)
        key = layout.commit_key(version)
        put[key] = records.pack(envelope, key, blank)

    gaps = view.cells(layout.GAPS)
    loss = _Loss(read_ranges(gaps.get(layout.ERASED)), [(c.start, c.end) for c in commits.values()])
    # Even with no range in it, this cell says that the conversation has had another user.
    put[ERASED_KEY] = envelope.wrap(ERASED_KEY, write_ranges(loss.before + loss.added))

    before = view.cells(layout.NOTES)
    notes = loss.notes(before, gaps.get(layout.REMOVED), view.head.end)
    for key, raw in _difference(before, notes).items():
        if raw is None:
            remove.add(key)
        else:
            put[key] = envelope.wrap(key, raw)
    put.update(_earlier_versions(view, document, member, loss, notes))

    eager = len(view.cells(layout.STATE)) + len(notes) + len({*gaps, layout.ERASED})
    after = new_stamp()
    head = records.pack(envelope, b"", view.head._replace(epoch=after, eager=eager, tagged=b""))
    untag = [user.encode()] if last else []
    times = document.updated, document.expires
    await held.write(Write(name, stamp, after, head, *times, put, sorted(remove), (), untag))
    return after


class _Loss:
    """The messages that are being erased, and what that does to each version's notes."""

    def __init__(self, before: list[Range], added: list[Range]) -> None:
        self.before, self.added = before, added
        self._covers: tuple[bytes | None, Cover, Cover] | None = None

    def notes(self, notes: Cells, removed: bytes | None, end: int) -> Cells:
        if not notes:
            return notes
        if self._covers is None or self._covers[0] != removed:
            gone = read_ranges(removed) + self.before
            self._covers = removed, Cover(gone), Cover(gone + self.added)
        _, old, new = self._covers
        first = bisect_left(range(end), 1, key=lambda n: new.below(n + 1) - old.below(n + 1))
        if first == end:
            return notes
        return after_removal(notes, first - old.below(first), end - new.below(end))


def _difference(notes: Cells, wanted: Cells) -> records.Undo:
    return {
        layout.state_key(layout.NOTES, name): wanted.get(name)
        for name in {*notes, *wanted}
        if notes.get(name) != wanted.get(name)
    }


def _earlier_versions(
    view: View, document: Document, member: bytes, loss: _Loss, later: Cells
) -> dict[bytes, bytes]:
    """The undo records, without the member's scopes or a summary of what is being erased."""
    envelope, put = view.envelope, {}
    notes, removed = dict(view.cells(layout.NOTES)), view.cells(layout.GAPS).get(layout.REMOVED)
    for version in range(view.head.version, view.head.oldest, -1):
        stored = records.read_undo(envelope, document.cells, version)
        undo: records.Undo = {}
        for key, raw in stored.items():
            if key[:1] == layout.NOTES:
                notes.pop(name := layout.split_state_key(key)[1], None)
                notes.update({} if raw is None else {name: raw})
            elif not key.startswith(member):
                undo[key] = raw
        removed = stored.get(REMOVED_KEY, removed)
        end = records.read_commit(envelope, document.cells, version).start
        earlier = loss.notes(dict(notes), removed, end)
        undo.update(_difference(later, earlier))
        later = earlier
        if undo != stored:
            key = layout.undo_key(version)
            put[key] = records.pack(envelope, key, (version, undo))
    return put
