"""`store.log`: what each commit of a conversation did, the newest first."""

from collections.abc import AsyncIterator, Mapping
from enum import Enum
from typing import Any

from turnstate.arguments import require_count
from turnstate.backends.contract import Document, Span
from turnstate.engine.jobs import block
from turnstate.format import chunks, layout, versions
from turnstate.format.codec import decode, decode_many
from turnstate.format.layout import ERASED_KEY, Per
from turnstate.format.ranges import Range, Ranges, read_ranges
from turnstate.format.records import Commit, moment
from turnstate.state.keys import PLAIN
from turnstate.turn.documents import Documents

_FIRST_PAGE, _PAGE = 25, 250


class Marker(Enum):
    """Stands in a `Change` where there is no value."""

    ABSENT = "absent"
    """The key did not exist."""
    UNKNOWN = "unknown"
    """The version is no longer kept, or the scope is a user's or a shared one, which keep none."""


Raw = bytes | Marker


class Change:
    """One key that a commit changed. `scope` is `None` for the main one."""

    __slots__ = ("_after", "_before", "key", "per", "scope")

    def __init__(self, per: Per, scope: str | None, key: str, before: Raw, after: Raw) -> None:
        self.per, self.scope, self.key = per, scope, key
        self._before, self._after = before, after

    @property
    def before(self) -> Any:
        """The value as plain data, or a `Marker`."""
        return self._value(self._before)

    @property
    def after(self) -> Any:
        """The value as plain data, or a `Marker`."""
        return self._value(self._after)

    def _value(self, raw: Raw) -> Any:
        return raw if isinstance(raw, Marker) else PLAIN.load(raw, self.key)

    def __repr__(self) -> str:
        return f"<Change per={self.per!r} scope={self.scope!r} key={self.key!r}>"


class _Source:
    """The conversation that a log is of, for as long as its messages are as they were."""

    def __init__(self, documents: Documents, name: bytes, epoch: bytes) -> None:
        self.documents, self.name, self.epoch = documents, name, epoch
        self.envelope = documents.envelope(name)

    async def read(self, spans: list[Span], keys: list[bytes]) -> Document:
        document = await self.documents.read(self.name, spans, keys)
        if document is None or self.documents.head(document).epoch != self.epoch:
            raise versions.deleted(self.name)
        return document

    async def messages(self, ranges: list[Range], reach: int) -> list[Any]:
        """No chunk that has one of these messages ends past `reach`."""
        span = Span(layout.chunk_key(ranges[0][0] + 1), layout.chunk_key(reach + 1))
        found = chunks.numbered(self.envelope, (await self.read([span], [])).cells)
        try:
            raws = [found[number] for start, stop in ranges for number in range(start, stop)]
        except KeyError:
            raise self.envelope.damaged(b"", "counts messages that are missing") from None
        return decode_many(raws)


class BaseVersion:
    def __init__(
        self, source: _Source, version: int, commit: Commit, erased: Ranges, changes: list[Change]
    ) -> None:
        self._source, self._commit, self._gaps = source, commit, erased
        self.version, self.time = version, moment(commit.time)
        self.user, self.turn_id = commit.user, commit.turn_id
        self.first_number = commit.start
        """How many messages had ever been appended before it."""
        self.finished = commit.finished
        """False for a `save()` in the middle of a turn."""
        self.erased = erased.within(commit.start, commit.end)
        """How many of the messages that it appended were erased with their user."""
        self.message_count = commit.end - commit.start - self.erased
        """How many messages it appended, without those."""
        self.removed = commit.removed
        """How many earlier messages it popped, cleared or rewound."""
        self.size = commit.size
        """The bytes of messages, values and result that it wrote here, before compression."""
        self.rewound_to = commit.rewound_to
        """For a rewind, the version that it restored."""
        self.changes = changes

    @property
    def result(self) -> Any:
        return None if self._commit.result is None else decode(self._commit.result)

    def number(self, index: int) -> int:
        """How many messages had ever been appended before its `messages()[index]`."""
        return self._gaps.number(self.first_number - self._gaps.below(self.first_number) + index)

    async def _between(self, start: int, stop: int) -> list[Any]:
        require_count("start", start, 0)
        require_count("stop", stop, 0)
        first, stop = self._commit.start, min(stop, self.message_count)
        if start >= stop:
            return []
        first -= self._gaps.below(first)
        ranges = self._gaps.numbers(first + start, first + stop)
        reach = min(self._commit.end, ranges[-1][1] + layout.CHUNK_MESSAGES)
        return await self._source.messages(ranges, reach)

    def __repr__(self) -> str:
        return f"<Version {self.version} user={self.user!r} turn_id={self.turn_id!r}>"


class Version(BaseVersion):
    """One commit of a conversation."""

    async def messages(self) -> list[Any]:
        """What this commit appended, even if a later one removed it; not what was erased."""
        return await self._between(0, self.message_count)

    async def between(self, start: int, stop: int) -> list[Any]:
        """What `messages()[start:stop]` would be, without reading the others."""
        return await self._between(start, stop)


class SyncVersion(BaseVersion):
    """A `Version` whose call blocks."""

    def __init__(self, version: Version) -> None:
        vars(self).update(vars(version))

    def messages(self) -> list[Any]:
        return block(self._between(0, self.message_count))

    def between(self, start: int, stop: int) -> list[Any]:
        return block(self._between(start, stop))


async def log(documents: Documents, name: bytes, before: int | None) -> AsyncIterator[Version]:
    document = await documents.read(name, keys=[ERASED_KEY])
    if document is None:
        return
    head = documents.head(document)
    source = _Source(documents, name, head.epoch)
    stored = document.cells.get(ERASED_KEY)
    erased = Ranges(read_ranges(stored and source.envelope.unwrap(ERASED_KEY, stored)))
    stop = head.version + 1 if before is None else min(before, head.version + 1)
    count = _FIRST_PAGE
    while stop > 1:
        start = max(stop - count, 1)
        page = await source.read([Span(layout.commit_key(start), layout.commit_key(stop))], [])
        commits = {
            version: source.envelope.commit(page.cells, version)
            for version in reversed(range(start, stop))
        }
        kept = {version: commit for version, commit in commits.items() if version > head.oldest}
        values = await _values(source, kept)
        for version, commit in commits.items():
            changes = [
                Change(per, scope, key, *values.get((version, cell), _NOT_KEPT))
                for per, scope, key, cell in _changed(commit)
            ]
            yield Version(source, version, commit, erased, changes)
        stop, count = start, _PAGE


_NOT_KEPT = Marker.UNKNOWN, Marker.UNKNOWN


def _changed(commit: Commit) -> list[tuple[Per, str | None, str, bytes]]:
    """Each key, with its cell in the conversation; an empty one if it lies elsewhere."""
    found = []
    for per, scope, keys in commit.changed:
        here = per == "conversation" or (per == "member" and commit.user is not None)
        prefix = layout.address(per, scope, "", commit.user).prefix if here else b""
        found += [(per, scope, key, prefix and layout.state_key(prefix, key)) for key in keys]
    return found


async def _values(
    source: _Source, commits: Mapping[int, Commit]
) -> dict[tuple[int, bytes], tuple[Raw, Raw]]:
    """What the cells that these commits changed held before and after, by undoing from now."""
    wanted = {cell for commit in commits.values() for *_, cell in _changed(commit) if cell}
    if not wanted:
        return {}
    document = await source.read([versions.UNDO_SPAN], list(wanted))
    envelope, cells, head = source.envelope, document.cells, source.documents.head(document)
    now: dict[bytes, Raw] = {
        key: envelope.unwrap(key, cells[key]) if key in cells else Marker.ABSENT for key in wanted
    }
    values = {}
    for version in range(head.version, max(head.oldest, min(commits) - 1), -1):
        for key, raw in envelope.undo(cells, version).items():
            if key in wanted:
                before = Marker.ABSENT if raw is None else raw
                values[version, key] = before, now[key]
                now[key] = before
    return values
