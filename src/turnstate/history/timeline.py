"""A turn's view of the history as encoded messages: what is stored, and what the turn changed."""

import threading
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Protocol, Self

from turnstate.errors import BranchError, ReadOnlyError, StepError
from turnstate.format.details import Detailed
from turnstate.history import landmarks
from turnstate.history.item import items_of
from turnstate.history.notes import (
    LANDMARKS,
    NAMES,
    PROVIDED,
    STARTS,
    SUMMARY,
    Starts,
    after_removal,
)

Role = Literal["turn", "branch", "step", "snapshot"]


class Credit(NamedTuple):
    time: int
    user: str | None
    meta: bytes | None
    is_summary: bool = False
    """It may hold what others said."""


class Stored(Protocol):
    """The encoded messages of one version of a conversation."""

    def __len__(self) -> int: ...

    async def read(self, start: int, stop: int) -> list[bytes]: ...

    async def credits(self, start: int, stop: int) -> list[Credit]: ...


class HistoryDelta(NamedTuple):
    kept: int
    """How many of the stored messages stay."""
    added: list[bytes]
    notes: dict[str, bytes | None]
    is_dirty: bool
    dropped: Sequence[tuple[int, list[bytes]]] = ()
    """Each time that added messages were removed again: what `kept` was, and those messages."""


class Timeline:
    __slots__ = (
        "_added",
        "_dropped",
        "_kept",
        "_lock",
        "_loud",
        "_notes",
        "_pending",
        "_role",
        "_shortest",
        "_stored",
        "removals",
    )

    def __init__(
        self,
        stored: Stored,
        notes: Mapping[str, bytes],
        lock: "threading.RLock",
        role: Role = "turn",
    ) -> None:
        self._stored, self._notes, self._lock, self._role = stored, notes, lock, role
        self._kept = self._shortest = len(stored)
        self._added: list[bytes] = []
        self._dropped: list[tuple[int, list[bytes]]] = []
        self._pending: dict[str, bytes | None] = {}
        self._loud: set[str] = set()
        self.removals: list[int] = []
        """The first position that each removal touched, so that readers can start again."""

    def __len__(self) -> int:
        with self._lock:
            return self._kept + len(self._added)

    async def read(self, start: int, stop: int) -> list[bytes]:
        with self._lock:
            stored, kept = self._stored, self._kept
            added = self._added[max(start - kept, 0) : max(stop - kept, 0)]
        if start >= min(stop, kept):
            return added
        return await stored.read(start, min(stop, kept)) + added

    async def credits(self, start: int, stop: int, unsaved: Credit) -> list[Credit]:
        with self._lock:
            stored, kept = self._stored, self._kept
            added = self._added[max(start - kept, 0) : max(stop - kept, 0)]
        return await stored.credits(start, min(stop, kept)) + [
            Credit(raw.time or unsaved.time, unsaved.user, raw.meta)
            if isinstance(raw, Detailed)
            else unsaved
            for raw in added
        ]

    def append(self, raw: bytes) -> None:
        self.extend([raw])

    def extend(self, raws: Sequence[bytes]) -> None:
        """In one step, as `truncate` is, so that a save in another thread never gets a part."""
        self._require_writable()
        with self._lock:
            self._add(raws)

    def _add(self, raws: Sequence[bytes]) -> None:
        note = self.note(LANDMARKS)
        if (
            marked := landmarks.after_adding(note, raws, self._kept + len(self._added))
        ) is not note:
            self.set_note(LANDMARKS, marked, quiet=True)
        self._added += raws

    def truncate(self, length: int) -> None:
        with self._lock:
            left = after_removal(notes := self.notes(), length, length)
            for name in {*NAMES, *notes}:
                self.set_note(name, left.get(name))
            self._dropped.append((self._kept, self._added[max(length - self._kept, 0) :]))
            del self._added[max(length - self._kept, 0) :]
            self._kept = min(self._kept, length)
            self._shortest = min(self._shortest, length)
            self.removals.append(length)

    def cut(self) -> int | None:
        """How many of the stored messages stay, unless that is all of them."""
        with self._lock:
            return self._kept if self._kept < len(self._stored) else None

    def note(self, name: str) -> bytes | None:
        with self._lock:
            return self._pending[name] if name in self._pending else self._notes.get(name)

    def notes(self) -> dict[str, bytes]:
        with self._lock:
            merged = {**self._notes, **self._pending}
        return {name: raw for name, raw in merged.items() if raw is not None}

    def set_note(self, name: str, raw: bytes | None, *, quiet: bool = False) -> None:
        """A quiet note is stored with the next commit, but is no reason for one."""
        with self._lock:
            if raw != self.note(name):
                self._pending[name] = raw
                if not quiet:
                    self._loud.add(name)

    def require_whole_turn(self, what: str) -> None:
        self._require_writable()
        if self._role == "branch":
            raise refused_in_branch(what)

    def _require_writable(self) -> None:
        if self._role == "step":
            raise StepError.from_within()
        if self._role == "snapshot":
            raise ReadOnlyError("A snapshot's history cannot be changed. Open a turn to write.")

    def delta(self) -> HistoryDelta:
        self._shortest = len(self)
        is_dirty = bool(self._added or self._loud) or self._kept < len(self._stored)
        added, notes = self._added.copy(), self._pending.copy()
        return HistoryDelta(self._kept, added, notes, is_dirty, self._dropped.copy())

    def saved(self, delta: HistoryDelta, stored: Stored, notes: Mapping[str, bytes]) -> None:
        """`delta` was committed. What was changed since then stays pending."""
        del self._added[: self._shortest - self._kept], self._dropped[: len(delta.dropped)]
        self._stored, self._kept, self._notes = stored, self._shortest, notes
        for name, raw in delta.notes.items():
            if self._pending[name] == raw:
                del self._pending[name]
                self._loud.discard(name)

    def forgot(self, positions: Sequence[int], stored: Stored, notes: Mapping[str, bytes]) -> None:
        """The stored messages at these positions, which are in order, have been removed."""
        gone = bisect_left(positions, self._kept)
        self._kept, self._shortest = self._kept - gone, self._shortest - gone
        self._stored, self._notes = stored, notes
        if positions:  # notes made meanwhile go by the old positions
            self.removals.append(positions[0])
            self._pending.clear()
            self._loud.clear()
            self.set_note(LANDMARKS, None, quiet=True)  # it lacks what was added meanwhile

    def branch(self, role: Role = "branch") -> "Timeline":
        branch = Timeline(self._stored, self.notes(), self._lock, role)
        branch._kept, branch._added, branch._shortest = self._kept, self._added.copy(), len(self)
        return branch

    def join(self, branch: Self) -> None:
        """Add a branch's messages, and keep track of what their thinking was signed under."""
        inherited = branch._shortest - branch._kept
        in_place = (
            (self._stored, self._kept) == (branch._stored, branch._kept)
            and self._added == branch._added[:inherited]
            and self.note(SUMMARY) == branch.note(SUMMARY)
        )
        self._add(added := branch._added[inherited:])
        starts = ours = Starts.load(self.note(STARTS))
        if in_place:
            if STARTS in branch._pending:
                at_fork = Starts.load(branch._notes.get(STARTS))
                starts = ours.joined(at_fork, Starts.load(branch.note(STARTS)))
            if PROVIDED in branch._pending:
                self.set_note(PROVIDED, branch.note(PROVIDED), quiet=True)
        elif any(item.signed for item in items_of(added)):
            starts = ours.with_stale(len(self))  # it now follows messages that it did not see
        if starts != ours:
            self.set_note(STARTS, starts.dump(), quiet=True)


def refused_in_branch(what: str) -> BranchError:
    return BranchError(
        f"{what} is not possible in a branch. Do it after the join, or fork with shared=True."
    )
