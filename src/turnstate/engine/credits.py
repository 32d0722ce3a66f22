"""Finds the commits that appended some messages, which say when, by whom and with what meta."""

from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from turnstate.backends.contract import Span
from turnstate.format import layout
from turnstate.format.ranges import Ranges, merged
from turnstate.format.records import Commit
from turnstate.format.view import View
from turnstate.history.timeline import Credit

Read = Callable[[Sequence[Span]], Awaitable[Mapping[bytes, bytes]]]

_MARGIN, _PROBES = 8, 8


class _Unread(NamedTuple):
    """The versions from `low` up to `high` appended the messages from `start` up to `stop`."""

    low: int
    high: int
    start: int
    stop: int

    def likely(self, wanted: Ranges) -> Iterator[int]:
        """Where they are if the commits are of one size, and a few more in case they are not."""
        low, high, start, stop = self
        for first, last in wanted.clipped(start, stop):
            begin, end = (low + (high - low) * (n - start) // (stop - start) for n in (first, last))
            near = range(max(low, begin - _MARGIN), min(high, end + _MARGIN))
            yield from near[:: max(1, len(near) // (2 * (last - first + _MARGIN)))]
        yield from range(low, high, max(1, (high - low) // _PROBES))

    def around(self, commits: Mapping[int, Commit]) -> Iterator["_Unread"]:
        low, high, start, stop = self
        for version, commit in commits.items():
            yield _Unread(low, version, start, commit.start)
            low, start = version + 1, commit.end
        yield _Unread(low, high, start, stop)


async def _commits(view: View, wanted: Ranges, read: Read) -> list[Commit]:
    found: list[Commit] = []
    left = [_Unread(1, view.head.version + 1, 0, view.head.end)]
    while left := [each for each in left if wanted.within(each.start, each.stop)]:
        if any(each.low >= each.high for each in left):
            raise view.envelope.damaged(b"", "counts messages that no version has")
        asked = {each: sorted({*each.likely(wanted)}) for each in left}
        runs = merged((version, version + 1) for some in asked.values() for version in some)
        cells = await read([Span(layout.commit_key(a), layout.commit_key(b)) for a, b in runs])
        left = []
        for unread, versions in asked.items():
            commits = {version: view.envelope.commit(cells, version) for version in versions}
            found += commits.values()
            left += unread.around(commits)
    return found


async def credits_for(view: View, numbers: Collection[int], read: Read) -> list[Credit]:
    """A message that a later turn added again keeps the user and the time that it had."""
    own: dict[int, Credit] = {}
    repeats: dict[int, tuple[int, int | None]] = {}
    missing = set(numbers)
    while missing:
        wanted = Ranges((number, number + 1) for number in missing)
        for commit in await _commits(view, wanted, read):
            plain = Credit(commit.time, commit.user, None)
            for start, stop in wanted.clipped(commit.start, commit.end):
                own.update(dict.fromkeys(range(start, stop), plain))
            for byline in commit.bylines:
                if (number := commit.start + byline.offset) in missing:
                    time = byline.time or commit.time
                    own[number] = Credit(time, commit.user, byline.meta, byline.is_summary)
                    if byline.has_source and not byline.is_summary:
                        repeats[number] = byline.first, byline.time
        missing = {first for first, _ in repeats.values()}.difference(own)
    for number, (first, own_time) in sorted(repeats.items()):
        was = own[first]
        own[number] = was._replace(time=own_time or was.time, meta=own[number].meta)
    return [own[number] for number in numbers]
