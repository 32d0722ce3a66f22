"""Where the pages of a conversation end, and which one has a given message."""

from itertools import islice
from typing import Any, NamedTuple

from turnstate.display.frameworks import Framework
from turnstate.display.lookups import version_that_appended
from turnstate.sync import SyncSnapshot, SyncStore, SyncVersion

VERSIONS, MESSAGES = 20, 100  # on one page
_STEPS_A_TURN = 5
_CONTEXT_VERSIONS, _CONTEXT_MESSAGES = 2, 10


class Cursor(NamedTuple):
    """A page ends at a version, or after the first `upto` of its messages. It opens at `anchor`."""

    at: int
    upto: int | None = None
    anchor: str = ""


def most_versions(framework: Framework) -> int:
    return VERSIONS * (_STEPS_A_TURN if framework.saves_steps else 1)


def earlier(first: SyncVersion, start: int) -> Cursor | None:
    """The page that ends where this one starts."""
    if start:
        return Cursor(first.version, start)
    return Cursor(first.version - 1) if first.version > 1 else None


def later(
    store: SyncStore, newest: SyncSnapshot[Any], framework: Framework, last: SyncVersion, stop: int
) -> Cursor | None:
    """The furthest page that leaves nothing out after this one."""
    at = last.version
    if stop < last.message_count:
        return Cursor(at, stop + MESSAGES, f"v{at}-{stop}")
    if at == newest.version:
        return None
    whole = _furthest(store, newest, at, most_versions(framework), MESSAGES)
    return (
        Cursor(whole, None, f"v{at + 1}") if whole > at else Cursor(at + 1, MESSAGES, f"v{at + 1}")
    )


def showing(
    store: SyncStore, newest: SyncSnapshot[Any], framework: Framework, position: int
) -> Cursor:
    """The page with this message near its start."""
    version, index = version_that_appended(store, newest, position)
    at, room = version.version, MESSAGES - _CONTEXT_MESSAGES * bool(position)
    if version.message_count > room:
        return Cursor(at, index + room, f"v{at}-{index}")
    ahead = most_versions(framework) - 1 - _CONTEXT_VERSIONS
    whole = _furthest(store, newest, at, ahead, room - version.message_count)
    return Cursor(whole, None, f"v{at}-{index}")


def _furthest(store: SyncStore, newest: SyncSnapshot[Any], at: int, ahead: int, room: int) -> int:
    """The last of the `ahead` versions after `at` up to which there are only `room` messages."""
    ahead = min(ahead, newest.version - at)
    log = store.log(newest.conversation_id or "", before=at + ahead + 1)
    for version in reversed(list(islice(log, ahead))):
        if (room := room - version.message_count) < 0:
            break
        at = version.version
    return at
