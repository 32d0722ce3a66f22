"""`Draft`: the next version of one document, as the write that makes it and the view after it."""

from collections.abc import Mapping, Sequence

from turnstate.backends.contract import Write
from turnstate.format import chunks, journal, layout
from turnstate.format.chunks import KnownMessages
from turnstate.format.details import with_details
from turnstate.format.ranges import Range, read_ranges, write_ranges
from turnstate.format.records import (
    FORMAT,
    RECEIPT_BYTES,
    RECEIPTS,
    Byline,
    Changed,
    Commit,
    Head,
    Undo,
    pack,
)
from turnstate.format.view import View

_OPEN_RANGES = 16
"""Past this many, the removed ranges move to a cell of their own, which no pop rewrites."""


class Draft:
    _updated = _size = 0
    _expires: int | None = None
    _appended: Sequence[bytes] = ()
    _forgets = _wipes = False

    def __init__(self, view: View, stamp: bytes) -> None:
        self.before, self._envelope, self._stamp = view, view.envelope, stamp
        self._after = View(view.envelope, view)
        head = view.head
        self._version, self._end, self._floor = head.version + 1, head.end, head.floor
        self._epoch, self._tagged = head.epoch or stamp, head.tagged
        self._recent, self._wiped = dict(head.recent), head.wiped
        self.created, self.meta = head.created, head.meta
        self._put: dict[bytes, bytes] = {}
        self._remove: list[bytes] = []
        self._tag: list[bytes] = []
        self._undo: Undo = {}

    def change(self, prefix: bytes, changes: Mapping[str, bytes | None]) -> list[str]:
        """Change one scope, once, and say which of its keys really differ."""
        count, keys = len(self.before.cells(prefix)), []
        before = self._after.change(prefix, changes)
        if not before:
            return []
        for name, old in before.items():
            keys.append(key := layout.state_key(prefix, name))
            self._undo[key] = old
            if (raw := changes[name]) is None:
                self._remove.append(key)
            else:
                self._size += len(raw)
                self._put[key] = self._envelope.wrap(key, raw)
        after = self._after.scopes[prefix]
        if prefix not in layout.EAGER and len(after) != count:
            if after:
                self._record(layout.count_key(prefix), len(after))
            else:
                self._remove.append(layout.count_key(prefix))
        for entry in journal.entries_for(prefix, keys, self._after.is_small(prefix)):
            self._recent.pop(entry, None)  # so that the newest come last
            self._recent[entry] = self._stamp[:RECEIPT_BYTES]
        return list(before)

    def change_history(self, kept: int, added: Sequence[bytes]) -> None:
        """Keep the first `kept` messages, and append these."""
        if kept < self.before.length():
            self._remove_messages((self.before.gaps.number(kept), self._end))
        self._appended = added
        self._size += sum(map(len, added))
        for chunk in chunks.divided(added):
            self._end += len(chunk)
            self._record(layout.chunk_key(self._end), chunk)

    def _remove_messages(self, numbers: Range) -> None:
        if self._wiped and numbers[0] < self._wiped[1] and not self._wipes:
            self._wiped = ()
        raw = self.before.cells(layout.GAPS).get(layout.REMOVED)
        ranges, changes = read_ranges(raw), {}
        if len(ranges) >= _OPEN_RANGES:
            ranges, changes = [], {f"{layout.REMOVED} {self._version}": raw}
        self.change(layout.GAPS, {**changes, layout.REMOVED: write_ranges([*ranges, numbers])})

    def rewrite_chunks(self, rewritten: Mapping[int, list[bytes]]) -> None:
        """Replace chunks, each given by the number of its first message."""
        for first, chunk in rewritten.items():
            self._record(layout.chunk_key(first + len(chunk)), chunk)
            self._epoch, self._after.messages = self._stamp, KnownMessages()

    def change_cells(self, put: Mapping[bytes, bytes], remove: Sequence[bytes]) -> None:
        """Cells that no view has and no version keeps, as they are to be stored."""
        self._put.update(put)
        self._remove += remove

    def rewrite_commit(self, version: int, commit: Commit) -> None:
        self._record(layout.commit_key(version), commit)

    def note_wipe(self, head: Head) -> None:
        """No hidden message is left, so the next `Forgetting` need not look behind this head."""
        self._wiped, self._wipes = (head.version, head.end), True

    def forget_the_past(self) -> None:
        """Drop the earlier versions and the journal, which hold what is being removed for good."""
        self._forgets = True

    def record_commit(
        self,
        *,
        time: int,
        expires: int | None,
        changed: Changed,
        user: str | None = None,
        turn_id: str | None = None,
        finished: bool = True,
        result: bytes | None = None,
        rewound_to: int | None = None,
        authored: Sequence[str] = (),
        bylines: Sequence[Byline] = (),
        merged: Sequence[str] = (),
    ) -> None:
        """Make this a version of a conversation."""
        before, version, start = self.before, self._version, self.before.head.end
        self._updated, self._expires = time, expires
        if version == 1:
            self.created = self.created or time
        removed = self._after.gaps.below(start) - before.gaps.below(start)
        if rewound_to is not None:  # which may bring back as many as it removes
            both = before.gaps.union(self._after.gaps.clipped(0, start))
            removed = both.below(start) - before.gaps.below(start)
        bylines = with_details(bylines, self._appended)
        effects = changed, removed, self._size + len(result or b""), rewound_to, authored, bylines
        commit = Commit(
            self._stamp, time, user, turn_id, finished, result, start, self._end, *effects, merged
        )
        self._record(layout.commit_key(version), commit)
        for each in commit.turn_ids():
            self._record(layout.turn_id_key(user, each), (version, finished))
        if user is not None and (digest := layout.digest(user)) != self._tagged:
            self._tagged = digest
            self._tag.append(user.encode())
        undo_bytes = sum(len(key) + len(raw or b"") + 10 for key, raw in self._undo.items())
        if self._forgets or undo_bytes > layout.MAX_CELL_BYTES:
            self._floor = version
            self._remove += map(layout.undo_key, range(before.head.oldest + 1, version))
        else:
            self._record(layout.undo_key(version), (version, self._undo))

    def write(self) -> Write:
        """Call this once, after all changes."""
        before, after, stamp = self.before, self._after, self._stamp
        receipts = (before.head.receipts + stamp[:RECEIPT_BYTES])[-RECEIPTS * RECEIPT_BYTES :]
        after.stamp, after.updated = stamp, self._updated
        counts = self._version, self._end, self._epoch, self._floor, after.eager_count()
        rest = *self._journal(), self._wiped, self.created, self.meta, 0
        after.head = Head._make((*counts, self._tagged, receipts, FORMAT, *rest))
        header = self._envelope.pack(b"", after.head), self._updated, self._expires
        return Write(before.name, before.stamp, stamp, *header, self._put, self._remove, self._tag)

    def _journal(self) -> tuple[int, bytes, dict[bytes, bytes]]:
        head, stamp = self.before.head, self._stamp
        page, page_id = head.page, head.page_id or stamp
        if self._forgets:
            self._remove += journal.page_keys(head)
            return 0, stamp, {}
        if not journal.is_full(self._recent):
            return page, page_id, self._recent
        self._record(journal.page_key(page), (page_id, self._recent))
        if page >= journal.KEPT_PAGES:
            self._remove.append(journal.page_key(page - journal.KEPT_PAGES))
        return page + 1, stamp, {}

    def committed(self) -> View:
        """The document's view, once `write` has been applied."""
        view = self._after
        if self._appended:
            view.messages.add(enumerate(self._appended, self.before.head.end), view.gaps.number(0))
        return view

    def _record(self, key: bytes, record: object) -> None:
        self._put[key] = self._envelope.wrap(key, pack(record))
