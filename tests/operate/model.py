"""What a store should hold, as plain Python: every version in full, and nothing clever."""

from copy import deepcopy
from dataclasses import dataclass, field
from typing import NamedTuple


class Said(NamedTuple):
    authors: frozenset
    """It goes with any of them. `None` among them is nobody known."""
    message: dict
    serial: int


@dataclass
class Moment:
    """A conversation at one version, and what the commit that made it did."""

    state: dict = field(default_factory=dict)
    further: dict = field(default_factory=dict)
    authored: dict = field(default_factory=dict)
    writers: dict = field(default_factory=dict)
    """Who last wrote each (scope, key) of those three."""
    members: dict = field(default_factory=dict)
    history: list = field(default_factory=list)
    """Of `Said`, as `appended` is."""
    summary: tuple | None = None
    """Its text, and how many messages it covers."""
    user: str | None = None
    turn_id: str | None = None
    result: str | None = None
    appended: list = field(default_factory=list)
    removed: int = 0

    def successor(self, **commit):
        values = self.state, self.further, self.authored, self.writers
        return Moment(*deepcopy((*values, self.members, self.history, self.summary)), **commit)

    def write(self, scope, key, value):
        getattr(self, scope)[key], self.writers[scope, key] = value, self.user
        return value

    def values_of(self, user):
        theirs = [place for place, writer in self.writers.items() if writer == user]
        return {(s, k): getattr(self, s)[k] for s, k in theirs if k in getattr(self, s)}

    def truncate(self, length):
        self.removed += len(self.history) - length
        del self.history[length:]
        if self.summary and self.summary[1] > length:
            self.summary = None

    def erase(self, user, current):
        """`current` has the user's values that have stood since. Returns those that it has too."""
        values = self.values_of(user)
        current = {place: value for place, value in current.items() if values.get(place) == value}
        for scope, key in values:
            del self.writers[scope, key]
            if (scope, key) not in current:
                del getattr(self, scope)[key]
        if self.summary and any(user in said.authors for said in self.history[: self.summary[1]]):
            self.summary = None
        self.history = [said for said in self.history if user not in said.authors]
        self.appended = [said for said in self.appended if user not in said.authors]
        self.members.pop(user, None)
        if self.user == user:
            self.user, self.turn_id, self.result = None, None, None
        return current


@dataclass
class Conversation:
    moments: list = field(default_factory=lambda: [Moment()])
    oldest: int = 0

    @property
    def version(self):
        return len(self.moments) - 1

    @property
    def users(self):
        return {moment.user for moment in self.moments} - {None}

    @property
    def said(self):
        return [said for moment in self.moments for said in moment.appended]

    def has_words_of_nobody_known(self, beside):
        return any(
            None in said.authors
            and beside not in said.authors
            and said.message.get("role") != "assistant"
            for said in self.said
        )

    def add(self, moment, kept):
        self.moments.append(moment)
        self.oldest = max(self.oldest, self.version - kept)

    def result_of(self, user, turn_id):
        return next(
            (m.result for m in self.moments if (m.user, m.turn_id) == (user, turn_id)), None
        )


class Model:
    def __init__(self):
        self.conversations = {}
        self.users = {}

    def erase(self, user):
        theirs = {name for name, each in self.conversations.items() if user in each.users}
        mixed = {n for n in theirs if self.conversations[n].has_words_of_nobody_known(user)}
        deleted = {name for name in theirs - mixed if self.conversations[name].users == {user}}
        for name in deleted:
            del self.conversations[name]
        for name in theirs - deleted:
            moments = self.conversations[name].moments
            current = {
                at: v for at, v in moments[-1].values_of(user).items() if at[0] != "authored"
            }
            for moment in reversed(moments):
                current = moment.erase(user, current)
        self.users.pop(user, None)
        return sorted(deleted), sorted(theirs - deleted)
