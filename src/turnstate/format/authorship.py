"""`Authorship`: the one rule for what in a conversation is a user's. See docs/forgetting.md.

It is worked out from the commits, which copies and exports carry whole, so it survives both.
"""

from bisect import bisect_right
from collections.abc import Iterator

from turnstate.format import kinds, layout
from turnstate.format.records import Commit


class Authorship:
    """Give it a conversation's commits, the oldest first."""

    def __init__(self, user: str) -> None:
        self.user = user
        self.authored: set[str] = set()
        """The scopes whose keys go with their authors."""
        self._handovers: dict[bytes, list[int]] = {}
        """For each key, the versions at which it became the user's and ceased to be, in turn."""

    def add(self, version: int, commit: Commit) -> None:
        self.authored.update(commit.authored)
        is_own, back = commit.user == self.user, commit.rewound_to
        for key in _keys(commit):
            is_theirs = is_own if back is None else self.wrote(key, back)
            if is_theirs != self.wrote(key, version):
                self._handovers.setdefault(key, []).append(version)

    def wrote(self, key: bytes, version: int) -> bool:
        """Whether the value that a key of the conversation had at this version is the user's."""
        return bisect_right(self._handovers.get(key, ()), version) % 2 == 1

    def keys(self) -> list[bytes]:
        """Those of authored scopes that are the user's now. Some may have been deleted."""
        return sorted(
            key
            for key, versions in self._handovers.items()
            if len(versions) % 2 and kinds.scope_name(kinds.key_prefix(key)) in self.authored
        )


def _keys(commit: Commit) -> Iterator[bytes]:
    for per, scope, names in commit.changed:
        if per == "conversation":
            prefix = layout.address(per, scope, "", None).prefix
            yield from (layout.state_key(prefix, name) for name in names)
