"""The keys that versions changed, with a framework's records read as the state that they hold."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from turnstate import Change, Marker, VersionUnavailable
from turnstate.display.frameworks import Framework, framework_of
from turnstate.display.frameworks.framework import MESSAGES_HERE
from turnstate.display.values import readable
from turnstate.sync import SyncStore, SyncVersion


class FrameworkChange(NamedTuple):
    key: str
    before: Any
    after: Any
    per: str = "conversation"
    scope: None = None


AnyChange = Change | FrameworkChange


class Changes:
    def __init__(self, store: SyncStore, conversation: str, framework: Framework) -> None:
        self._framework = framework

        @lru_cache(4)  # one version's state is the next one's start
        def state_at(version: int) -> Mapping[str, Any]:
            return framework_of(store.read(conversation, at=version), like=framework).state

        self._state_at = state_at

    def of(self, versions: Sequence[SyncVersion]) -> list[AnyChange]:
        """These follow one another, the oldest first."""
        framework, every = self._framework, [each for one in versions for each in one.changes]
        found: list[AnyChange] = [c for c in every if not framework.owns(c.per, c.scope)]
        if len(found) < len(every) and framework.has_state:
            with suppress(VersionUnavailable):
                ends = versions[0].version - 1, versions[-1].version
                found += _between(*map(self._state_at, ends))
        return found


def _between(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[FrameworkChange]:
    for key in {**old, **new}:
        before, after = old.get(key, Marker.ABSENT), new.get(key, Marker.ABSENT)
        if readable(before) != readable(after) and after != [MESSAGES_HERE]:
            yield FrameworkChange(key, before, after)
