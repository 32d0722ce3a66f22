"""`Forgetting`: what `turn.forget` overwrites.

A forgotten message leaves a marker in its chunk, so that each commit still has all its numbers.
"""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence

from turnstate.backends.contract import Document, Load, Span
from turnstate.format import chunks, index, layout
from turnstate.format.codec import encode
from turnstate.format.details import without_details
from turnstate.format.draft import Draft
from turnstate.format.ranges import Ranges, read_ranges, write_ranges
from turnstate.format.records import Commit
from turnstate.format.view import View

MARKER = encode({"forgotten": True}, "message")

IsQuoted = Callable[[Collection[bytes], bytes], bool]
"""Whether a result has the words of one of some messages."""


def overwritten(
    view: View, cells: Mapping[bytes, bytes], numbers: Ranges
) -> tuple[dict[int, list[bytes]], dict[int, bytes]]:
    """The chunks that change, with markers at these numbers, and the messages that were there."""
    rewritten, lost = {}, {}
    for first, chunk in chunks.read(view.envelope, cells):
        for start, stop in numbers.clipped(first, first + len(chunk)):
            for number in range(start, stop):
                if chunk[number - first] != MARKER:
                    lost[number], chunk[number - first] = chunk[number - first], MARKER
                    rewritten[first] = chunk
    return rewritten, lost


def with_summaries(view: View, cells: Mapping[bytes, bytes], positions: Sequence[int]) -> list[int]:
    """Adds the positions of what was made from these messages. `cells` has all the commits."""
    commits = (view.envelope.commit(cells, n) for n in range(1, view.head.version + 1))
    made = [(commit.start, byline) for commit in commits for byline in commit.bylines]
    chosen = set(map(view.gaps.number, positions))
    for start, byline in reversed(made):  # a summary knows a repeat by the number that it had
        if byline.has_source and not byline.is_summary and start + byline.offset in chosen:
            chosen.add(byline.first)
    numbers, going = sorted(chosen), set(positions)
    for start, (offset, first, stop, is_summary, *_) in made:
        number = start + offset
        if is_summary and stop == start:  # of all so far, so of its own commit's earlier ones too
            stop = number
        if number not in chosen and bisect_left(numbers, first) < bisect_left(numbers, stop):
            insort(numbers, number)
            if not view.gaps.within(number, number + 1):
                going.add(number - view.gaps.below(number))
    return sorted(going)


class Forgetting:
    """Of the messages at some positions or past the first `kept`, and all removed before."""

    def __init__(self, view: View, positions: Sequence[int], kept: int) -> None:
        self._view, self._has_positions = view, bool(positions)
        chosen = [(number, number + 1) for number in map(view.gaps.number, positions)]
        chosen += view.gaps.numbers(kept, view.length())
        self._removed = [*read_ranges(*view.removed_cells().values()), *chosen]
        version, end = view.head.wiped or (0, 0)
        unwiped = [*Ranges(self._removed).clipped(end, view.head.end), *chosen]
        is_later = all(start >= end for start, _ in chosen)
        first, self._start = (version + 1, end) if is_later else (1, 0)
        self._versions = range(first, view.head.version + 1) if unwiped else range(0)
        commits = Span(layout.commit_key(first), layout.kind_span(layout.COMMIT).high)
        spans = [*chunks.spans(unwiped), commits] if unwiped else []
        self.load = Load(view.name, [*spans, *index.vector_spans(unwiped)])

    def apply(self, draft: Draft, loaded: Document, is_quoted: IsQuoted) -> dict[int, bytes]:
        """Returns the messages that it overwrites, by number."""
        rewritten, lost = overwritten(self._view, loaded.cells, removed := Ranges(self._removed))
        draft.rewrite_chunks(rewritten)
        results = self._results(loaded.cells, lost) if lost else ()
        if lost:
            gone = [(number, number + 1) for number in lost]
            draft.change_cells(*index.without(self._view, loaded.cells, gone))
        if self._has_positions:
            joined = {layout.REMOVED: write_ranges(self._removed)}
            draft.change(layout.GAPS, dict.fromkeys(self._view.removed_cells()) | joined)
        draft.forget_the_past()
        for version, commit, messages in results:
            left = without_details(commit, removed)
            if messages and commit.result and is_quoted(messages, commit.result):
                left = left._replace(result=None)
            if left != commit:
                draft.rewrite_commit(version, left)
        return lost

    def _results(
        self, cells: Mapping[bytes, bytes], lost: Mapping[int, bytes]
    ) -> list[tuple[int, Commit, list[bytes]]]:
        """Each version that has a result or bylines, with the messages that its turn loses."""
        view = self._view
        turns: dict[object, list[bytes]] = defaultdict(list)
        results, finished, end = [], 0, self._start
        for version in self._versions:
            commit = view.envelope.commit(cells, version)
            end = view.envelope.end_of(commit, version, view.head, end)
            turn = commit.user, commit.turn_id or finished  # its saves belong together
            finished += commit.finished
            turns[turn] += (lost[n] for n in range(commit.start, commit.end) if n in lost)
            if commit.result is not None or commit.bylines:
                results.append((version, commit, turns[turn]))
        return results
