"""`Authorship`: the one rule for what in a conversation is a user's. See docs/forgetting.md.

What a commit wrote is its user's, but for the values that a rewind brought back and the messages
that have a `Byline`. Copies and exports carry the commits whole, so the rule survives both.
"""

from array import array
from bisect import bisect_right
from collections.abc import Iterator

from turnstate.format import kinds, layout
from turnstate.format.ranges import Ranges
from turnstate.format.records import Commit


class Authorship:
    """Give it a conversation's commits, the oldest first."""

    def __init__(self, user: str) -> None:
        self.user = user
        self.said = Ranges()
        """The numbers of the messages that are the user's alone."""
        self.involved = Ranges()
        """Those, and the summaries of any of them."""
        self.unclaimed = Ranges()
        """Those of nobody known."""
        self.versions = array("q")
        """Those that are the user's, or have such a message."""
        self.has_others = False
        self.has_unclaimed_keys = False
        """Whether a turn with no user wrote to an authored scope, before any that had one."""
        self.authored: set[str] = set()
        """The scopes whose keys go with their authors."""
        self._handovers: dict[bytes, list[int]] = {}
        """For each key, the versions at which it became the user's and ceased to be, in turn."""

    def add(self, version: int, commit: Commit) -> None:
        is_own, back = commit.user == self.user, commit.rewound_to
        self._add_messages(commit)
        if is_own or self.involved.within(commit.start, commit.end):
            self.versions.append(version)
        self.has_others |= not is_own and commit.user is not None
        if commit.authored and commit.size and not (self.versions or self.has_others):
            self.has_unclaimed_keys = True
        self.authored.update(commit.authored)
        for key in _keys(commit):
            is_theirs = is_own if back is None else self.wrote(key, back)
            if is_theirs != self.wrote(key, version):
                self._handovers.setdefault(key, []).append(version)

    def _add_messages(self, commit: Commit) -> None:
        is_own, is_nobodys = commit.user == self.user, commit.user is None
        claims = (self.said, is_own), (self.involved, is_own), (self.unclaimed, is_nobodys)
        sourced = [byline for byline in commit.bylines if byline.has_source]
        for numbers, is_claimed in claims:
            start = commit.start
            for offset, first, stop, is_summary, *_ in sourced:
                number, follows = commit.start + offset, numbers.within(first, stop) > 0
                if is_summary:
                    follows = numbers is not self.said and (follows or is_claimed)
                if is_claimed:
                    numbers.append(start, number)
                if follows:
                    numbers.append(number, number + 1)
                start = number + 1
            if is_claimed:
                numbers.append(start, commit.end)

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
