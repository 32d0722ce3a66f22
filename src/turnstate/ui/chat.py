"""One page of a conversation: its turns as a chat, each with what it changed."""

from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from turnstate import Change, Marker, TurnstateError
from turnstate.display.lookups import still_holds
from turnstate.display.values import readable
from turnstate.history.transcript import Part, describe
from turnstate.sync import SyncSnapshot, SyncStore, SyncVersion
from turnstate.ui.text import from_first_difference

VERSIONS, MESSAGES = 20, 100  # on one page
PARTS = 40  # of one message
CHANGES = 30  # of one turn


@dataclass
class Piece:
    """A part of the message at `index` in its turn. A tool call holds its result."""

    index: int
    role: str
    part: Part
    is_removed: bool
    result: "Piece | None" = None


class Cursor(NamedTuple):
    """Where a page ends: at a version, or after the first `upto` of its messages."""

    at: int
    upto: int | None = None


class Difference(NamedTuple):
    change: Change
    before: str | None
    after: str | None


@dataclass
class Step:
    version: SyncVersion
    start: int
    stop: int
    """Its messages from `start` up to `stop` are on the page."""
    pieces: list[Piece] = field(default_factory=list)
    differences: list[Difference] = field(default_factory=list)
    result: str | None = None
    problem: str | None = None


def steps(store: SyncStore, snapshot: SyncSnapshot[Any], at: int, upto: int | None) -> list[Step]:
    """The turns that end with the first `upto` messages of version `at`, the oldest first."""
    found: list[Step] = []
    room = MESSAGES
    for version in islice(store.log(snapshot.conversation_id or "", before=at + 1), VERSIONS):
        stop = version.message_count if found or upto is None else min(upto, version.message_count)
        if found and stop > room and (stop <= MESSAGES or not room):
            break  # it starts the page before this one
        step = Step(version, max(0, stop - room), stop)
        room -= step.stop - step.start
        try:
            step.differences = list(map(_difference, version.changes[:CHANGES]))
            step.result = None if (result := version.result) is None else readable(result)
            step.pieces = _pieces(step, snapshot)
        except TurnstateError as error:
            step.problem = str(error)
        found.append(step)
        if step.start:
            break
    return found[::-1]


def earlier(first: Step) -> Cursor | None:
    """The page that ends where this one starts."""
    at = first.version.version
    if first.start:
        return Cursor(at, first.start)
    return Cursor(at - 1) if at > 1 else None


def later(store: SyncStore, conversation: str, last: Step, newest: int) -> Cursor | None:
    """The furthest page that leaves nothing out after this one."""
    at = last.version.version
    if last.stop < last.version.message_count:
        return Cursor(at, last.stop + MESSAGES)
    if at == newest:
        return None
    ahead = min(VERSIONS, newest - at)
    found, room = Cursor(at + 1, MESSAGES), MESSAGES
    for version in reversed(list(islice(store.log(conversation, before=at + ahead + 1), ahead))):
        if (room := room - version.message_count) < 0:
            break
        found = Cursor(version.version)
    return found


def _pieces(step: Step, snapshot: SyncSnapshot[Any]) -> list[Piece]:
    pieces: list[Piece] = []
    unanswered: dict[object, list[Piece]] = {}
    asked_in: dict[object, int] = {}
    for index, message in enumerate(step.version.between(step.start, step.stop), step.start):
        said, is_removed = describe(message), not still_holds(snapshot, step.version, index)
        parts = list(said.parts[:PARTS]) or [Part("text")]
        if len(said.parts) > PARTS:
            parts.append(Part("unknown", name=f"{len(said.parts) - PARTS:,} more parts"))
        for part in parts:
            piece = Piece(index, part.role or said.role, part, is_removed)
            call = part.call_id or part.name, is_removed  # Gemini's calls may have no id
            if part.kind == "tool_result" and unanswered.get(call):
                unanswered[call].pop(0).result = piece
                continue
            if part.kind == "tool_call":
                if asked_in.get(call) != index:  # ids repeat, and an earlier call had its turn
                    unanswered[call], asked_in[call] = [], index
                unanswered[call].append(piece)
            pieces.append(piece)
    return pieces


def _difference(change: Change) -> Difference:
    before, after = (
        None if isinstance(value, Marker) else readable(value)
        for value in (change.before, change.after)
    )
    if before is not None and after is not None:
        before, after = from_first_difference(before, after)
    return Difference(change, before, after)
