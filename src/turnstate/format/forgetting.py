"""`Forgetting`: what `turn.forget` overwrites.

A forgotten message leaves a marker in its chunk, so that each commit still has all its numbers.
"""

from collections.abc import Mapping, Sequence

from turnstate.backends.contract import Load
from turnstate.format import chunks, layout
from turnstate.format.codec import encode
from turnstate.format.draft import Draft
from turnstate.format.ranges import merged, read_ranges, write_ranges
from turnstate.format.view import View

MARKER = encode({"forgotten": True}, "message")


class Forgetting:
    """Of the messages at some positions, and of all that were removed before."""

    def __init__(self, view: View, positions: Sequence[int]) -> None:
        self._view, self._has_positions = view, bool(positions)
        chosen = ((number, number + 1) for number in map(view.gaps.number, positions))
        self._removed = merged([*read_ranges(*view.removed_cells().values()), *chosen])
        self.load = Load(view.name, chunks.spans(self._removed))

    def apply(self, draft: Draft, cells: Mapping[bytes, bytes]) -> None:
        """`cells` are those of `load`."""
        numbers = {number for start, stop in self._removed for number in range(start, stop)}
        rewritten = {}
        for first, chunk in chunks.read(self._view.envelope, cells):
            after = [MARKER if n in numbers else raw for n, raw in enumerate(chunk, first)]
            if after != chunk:
                rewritten[first] = after
        draft.rewrite_chunks(rewritten)
        if self._has_positions:
            joined = {layout.REMOVED: write_ranges(self._removed)}
            draft.change(layout.GAPS, dict.fromkeys(self._view.removed_cells()) | joined)
        draft.forget_the_past()
