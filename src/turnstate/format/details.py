"""A message's own time and meta: on its way to a commit, and then in that commit's `Byline`."""

from collections.abc import Sequence
from datetime import datetime

from turnstate.errors import UnsupportedValue
from turnstate.format.codec import encode
from turnstate.format.ranges import Ranges
from turnstate.format.records import Byline, Commit, microseconds, moment

MAX_META_BYTES = 64 * 1024


class Detailed(bytes):
    """An encoded message, which takes these along through branches, pops and saves."""

    time: int | None = None
    meta: bytes | None = None


def detailed(raw: bytes, meta: object, time: datetime | None) -> bytes:
    if meta is None and time is None:
        return raw
    message = Detailed(raw)
    message.time = None if time is None else _checked_time(time)
    message.meta = None if meta is None else _checked_meta(encode(meta, "meta"))
    return message


def _checked_time(time: datetime) -> int:
    if not isinstance(time, datetime):
        raise TypeError(f"time must be a datetime, not {type(time).__name__}.")
    if time.utcoffset() is None:
        raise ValueError("time has no zone. Give it one, as with datetime.now(UTC).")
    try:
        if moment(since := microseconds(time)) > moment(0):
            return since
    except OverflowError:
        pass
    raise ValueError("time must be after the start of 1970, and before the year 10000.")


def _checked_meta(raw: bytes) -> bytes:
    if len(raw) > MAX_META_BYTES:
        raise UnsupportedValue("meta is over the limit of 64 KiB. Store a reference to it instead.")
    return raw


def with_details(bylines: Sequence[Byline], messages: Sequence[bytes]) -> Sequence[Byline]:
    """The bylines of a commit that appends these messages."""
    if Detailed not in map(type, messages):
        return bylines
    found = {byline.offset: byline for byline in bylines}
    for offset, message in enumerate(messages):
        if isinstance(message, Detailed):
            byline = found.get(offset) or Byline(offset, 0, 0, False)
            found[offset] = byline._replace(time=message.time, meta=message.meta)
    return [found[offset] for offset in sorted(found)]


def without_details(commit: Commit, gone: Ranges) -> Commit:
    """Once the messages of these numbers are removed for good."""
    bylines = []
    for byline in commit.bylines:
        if not gone.within(number := commit.start + byline.offset, number + 1):
            bylines.append(byline)
        elif byline.has_source:
            bylines.append(byline._replace(time=None, meta=None))
    return commit._replace(bylines=bylines) if commit.bylines else commit


def details_of(commit: Commit, kept: Ranges) -> list[Byline]:
    """Its bylines in a conversation that has only the messages of these numbers."""
    return [
        Byline(kept.within(commit.start, number), 0, 0, False, byline.time, byline.meta)
        for byline in commit.bylines
        if (byline.time or byline.meta)
        and kept.within(number := commit.start + byline.offset, number + 1)
    ]
