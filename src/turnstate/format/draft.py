"""Builds the next version of one document: the write that makes it, and the view after it."""

import os
from collections.abc import Iterator, Mapping, Sequence

from turnstate.backends.contract import Write
from turnstate.engine.forgetting import Forgetting
from turnstate.format import layout, records
from turnstate.format.layout import Address, Changed, Commit, Head
from turnstate.format.ranges import Gaps, with_last_range, write_ranges
from turnstate.format.view import Cells, View
from turnstate.history.notes import after_removal

STAMP_BYTES = 8
RECEIPTS, RECEIPT_BYTES = 32, 4


def new_stamp() -> bytes:
    return os.urandom(STAMP_BYTES)


class Draft:
    _cut: Gaps | None = None

    def __init__(self, view: View, stamp: bytes, opened: Sequence[Address] = ()) -> None:
        """Of the further scopes, those that are `opened` are worth keeping in the next view."""
        self._view, self._envelope, self._stamp = view, view.envelope, stamp
        self._scopes: dict[bytes, Cells] = dict(view.scopes)
        if opened or len(view.scopes) > len(layout.EAGER):
            self._scopes = _scopes_to_keep(view, opened)
        head = view.head
        self._version, self._end, self._floor = head.version + 1, head.end, head.floor
        self._tagged, self._receipts = head.tagged, head.receipts
        self._epoch = head.epoch or stamp
        self._put: dict[bytes, bytes] = {}
        self._remove: list[bytes] = []
        self._tag: list[bytes] = []
        self._undo: records.Undo = {}
        self._appended: Sequence[bytes] = ()
        self._updated = self._removed = self._size = 0
        self._rewound_to: int | None = None
        self._expires: int | None = None

    def change(self, prefix: bytes, changes: Mapping[str, bytes | None]) -> list[str]:
        """Change one scope, once, and say which of its keys really differ."""
        before = self._view.cells(prefix)
        changed = []
        for name, raw in changes.items():
            if before.get(name) != raw:
                changed.append(name)
        if changed:
            after = self._scopes[prefix] = dict(before)
            for name in changed:
                key = layout.state_key(prefix, name)
                self._undo[key] = before.get(name)
                if (raw := changes[name]) is None:
                    del after[name]
                    self._remove.append(key)
                else:
                    after[name] = raw
                    self._size += len(raw)
                    self._put[key] = self._envelope.wrap(key, raw)
            if prefix not in layout.EAGER and len(after) != len(before):
                if after:
                    self._record(layout.count_key(prefix), len(after))
                else:
                    self._remove.append(layout.count_key(prefix))
        return changed

    def change_history(self, kept: int, added: Sequence[bytes]) -> None:
        """Keep the first `kept` messages, and append these."""
        view = self._view
        if kept < (length := view.gaps.length(self._end)):
            self._removed = length - kept
            earlier = view.cells(layout.GAPS).get(layout.REMOVED)
            removed = with_last_range(earlier, view.gaps.number(kept), self._end)
            self.change(layout.GAPS, {layout.REMOVED: removed})
            self._cut = view.gaps.cut(kept, self._end)
        self._appended = added
        self._size += sum(map(len, added))
        for chunk in _chunks(added):
            self._end += len(chunk)
            self._record(layout.chunk_key(self._end), chunk)

    def forget(self, forgetting: Forgetting) -> None:
        view, positions = self._view, forgetting.positions
        for key, chunk in forgetting.chunks.items():
            self._record(key, chunk)
            self._epoch = self._stamp
        if positions:
            self._removed = len(positions)
            self.change(layout.GAPS, {layout.REMOVED: write_ranges(forgetting.removed)})
            notes, left = view.cells(layout.NOTES), view.gaps.length(self._end) - len(positions)
            self.change(
                layout.NOTES, dict.fromkeys(notes) | after_removal(notes, positions[0], left)
            )

    def record_rewind(self, to: int, removed: int) -> None:
        self._rewound_to, self._removed = to, removed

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
        forget: bool = False,
    ) -> None:
        """Make this a version of a conversation. With `forget`, the earlier versions go."""
        version, start = self._version, self._view.head.end
        self._updated, self._expires = time, expires
        effects = changed, self._removed, self._size + len(result or b""), self._rewound_to
        commit = Commit(
            self._stamp, time, user, turn_id, finished, result, start, self._end, *effects
        )
        self._record(layout.commit_key(version), commit)
        if turn_id is not None:
            self._record(layout.turn_id_key(user, turn_id), (version, finished))
        if user is not None and (digest := layout.digest(user)) != self._tagged:
            self._tagged = digest
            self._tag.append(user.encode())
        undo_bytes = sum(len(key) + len(raw or b"") + 10 for key, raw in self._undo.items())
        if forget or undo_bytes > layout.MAX_CELL_BYTES:
            self._floor = version
            self._remove += map(layout.undo_key, range(self._view.head.oldest + 1, version))
        else:
            self._record(layout.undo_key(version), (version, self._undo))

    def record_receipt(self) -> None:
        self._receipts = (self._receipts + self._stamp[:RECEIPT_BYTES])[-RECEIPTS * RECEIPT_BYTES :]

    def write(self) -> Write:
        view, scopes = self._view, self._scopes
        eager = len(scopes[layout.STATE]) + len(scopes[layout.NOTES]) + len(scopes[layout.GAPS])
        self._head = Head(
            self._version, self._end, self._epoch, self._floor, eager, self._tagged, self._receipts
        )
        head = records.pack(self._envelope, b"", self._head)
        return Write(
            view.name,
            view.stamp,
            self._stamp,
            head,
            self._updated,
            self._expires,
            self._put,
            self._remove,
            self._tag,
        )

    def committed(self) -> View:
        """The document's view, once `write` has been applied."""
        view, gaps = self._view, self._view.gaps
        if (gap_cells := self._scopes[layout.GAPS]) and gap_cells is not view.cells(layout.GAPS):
            gaps = self._cut or Gaps(gap_cells, self._end)
        if self._appended:
            view.messages.add(enumerate(self._appended, view.head.end), gaps.number(0))
        return View(
            view.name,
            self._envelope,
            self._stamp,
            self._head,
            self._updated,
            self._scopes,
            gaps,
            view.messages if self._epoch == view.head.epoch or not view.stamp else None,
        )

    def _record(self, key: bytes, record: object) -> None:
        self._put[key] = records.pack(self._envelope, key, record)


def _scopes_to_keep(view: View, opened: Sequence[Address]) -> dict[bytes, Cells]:
    prefixes = (*layout.EAGER, *(at.prefix for at in opened if at.document == view.name))
    return {prefix: view.cells(prefix) for prefix in prefixes if view.has(prefix)}


def _chunks(messages: Sequence[bytes]) -> Iterator[list[bytes]]:
    """Messages compress far better together, but a read should fetch little that it skips."""
    chunk: list[bytes] = []
    size = 0
    for raw in messages:
        if chunk and (len(chunk) == layout.CHUNK_MESSAGES or size + len(raw) > layout.CHUNK_BYTES):
            yield chunk
            chunk, size = [], 0
        chunk.append(raw)
        size += len(raw)
    if chunk:
        yield chunk
