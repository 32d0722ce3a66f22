"""One page of a conversation: its turns as a chat, each with what it changed."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice
from typing import Any, NamedTuple

from turnstate import Marker, TurnstateError
from turnstate.display.changes import AnyChange, Changes
from turnstate.display.differences import differences
from turnstate.display.frameworks import Framework
from turnstate.display.lookups import FORGOTTEN, position_of
from turnstate.display.values import readable
from turnstate.history.transcript import Part, describe
from turnstate.sync import SyncSnapshot, SyncStore, SyncVersion
from turnstate.ui.paging import MESSAGES, most_versions

PARTS = 200  # of one message
CHANGES = 30  # of one turn
_PLAIN = Framework()


@dataclass
class Message:
    version: int
    index: int
    """Among those that its version appended."""
    stored: Any
    position: int | None
    """In the history, if it is still there."""
    aside: str | None = None
    time: datetime | None = None
    user: str | None = None
    """These two only where they are not its version's."""


@dataclass
class Piece:
    """A part of a message. A tool call holds its result."""

    message: Message
    role: str
    part: Part
    is_first: bool
    result: "Piece | None" = None


class Difference(NamedTuple):
    per: str
    scope: str | None
    key: str
    spots: list[tuple[str | None, str | None]]
    """Each as it was and as it is. There are none where the values are not kept."""


@dataclass
class Step:
    """One version, or all of those that one run of a graph made."""

    versions: list[SyncVersion]
    start: int
    stop: int
    """The first version's messages from `start` on are on the page, and the last's up to `stop`."""
    messages: list[Message] = field(default_factory=list)
    pieces: list[Piece] = field(default_factory=list)
    differences: list[Difference] = field(default_factory=list)
    more_changes: int = 0
    forgotten: int = 0
    result: str | None = None
    problem: str | None = None

    @property
    def version(self) -> SyncVersion:
        return self.versions[-1]


def steps(
    store: SyncStore,
    snapshot: SyncSnapshot[Any],
    at: int,
    upto: int | None,
    framework: Framework = _PLAIN,
) -> list[Step]:
    """The turns that end with the first `upto` messages of version `at`, the oldest first."""
    conversation = snapshot.conversation_id or ""
    log = store.log(conversation, before=at + 1)
    found = list(_filling_a_page(islice(log, most_versions(framework)), upto))[::-1]
    for step in found:
        _read_messages(step, snapshot)
    found = _by_run(found) if framework.saves_steps else found
    _note_what_is_known(found, snapshot, framework)
    _put_in_pieces(found)
    changes = Changes(store, conversation, framework)
    for step in found:
        _note_changes(step, changes)
    return found


def _filling_a_page(versions: Iterable[SyncVersion], upto: int | None) -> Iterator[Step]:
    room = MESSAGES
    for earlier, version in enumerate(versions):
        stop = (
            version.message_count if earlier or upto is None else min(upto, version.message_count)
        )
        if earlier and stop > room and (stop <= MESSAGES or not room):
            return  # it starts the page before this one
        yield Step([version], max(0, stop - room), stop)
        if (room := room - stop) < 0:
            return


def _read_messages(step: Step, snapshot: SyncSnapshot[Any]) -> None:
    version = step.version
    try:
        step.messages = [
            Message(version.version, index, stored, position_of(snapshot, version.number(index)))
            for index, stored in enumerate(version.between(step.start, step.stop), step.start)
        ]
    except TurnstateError as error:
        step.problem = str(error)


def _by_run(found: list[Step]) -> list[Step]:
    runs = found[:1]
    for step in found[1:]:
        run, last, version = runs[-1], runs[-1].version, step.version
        asks = any(describe(each.stored).role == "user" for each in step.messages)
        is_next = last.finished and (asks or version.turn_id is not None or last.result is not None)
        stands_out = any(
            each.rewound_to is not None or each.removed or each.erased for each in (last, version)
        )
        if is_next or stands_out or (last.user, last.turn_id) != (version.user, version.turn_id):
            runs.append(step)
        else:
            run.versions.append(version)
            run.messages += step.messages
            run.stop, run.problem = step.stop, run.problem or step.problem
    return runs


def _note_what_is_known(
    found: list[Step], snapshot: SyncSnapshot[Any], framework: Framework
) -> None:
    messages = [message for step in found for message in step.messages]
    asides = framework.asides([message.stored for message in messages])
    for message, aside in zip(messages, asides, strict=True):
        message.aside = "removed from the history" if message.position is None else aside
    versions = {each.version: each for step in found for each in step.versions}
    if held := {each.position: each for each in messages if each.position is not None}:
        with suppress(TurnstateError):  # the turn that a damaged record is of says so
            for entry in snapshot.history.entries(min(held), max(held) + 1):
                if known := held.get(entry.position):
                    version = versions[known.version]
                    known.time = None if entry.time == version.time else entry.time
                    known.user = None if entry.user == version.user else entry.user


def _put_in_pieces(found: list[Step]) -> None:
    """A result that comes in a later turn stays where it came."""
    for step in found:
        unanswered: dict[object, list[Piece]] = {}
        for message in step.messages:
            if message.position is None and message.stored == FORGOTTEN:
                step.forgotten += 1
                continue
            said = describe(message.stored)
            parts = list(said.parts[:PARTS]) or [Part("text")]
            if len(said.parts) > PARTS:
                parts.append(Part("unknown", name=f"{len(said.parts) - PARTS:,} more parts"))
            for number, part in enumerate(parts):
                piece = Piece(message, part.role or said.role, part, not number)
                call = part.call_id or part.name, message.aside  # Gemini's calls may have no id
                waiting = unanswered.get(call, [])
                if part.kind == "tool_result" and waiting:
                    waiting.pop(0).result = piece
                    continue
                if part.kind == "tool_call":  # ids repeat, and an earlier call had its turn
                    unanswered[call] = [
                        *(each for each in waiting if each.message is message),
                        piece,
                    ]
                step.pieces.append(piece)


def _note_changes(step: Step, changes: Changes) -> None:
    try:
        found = changes.of(step.versions)
        step.differences = list(map(_difference, found[:CHANGES]))
        step.more_changes = len(found[CHANGES:])
        step.result = None if (result := step.version.result) is None else readable(result)
    except TurnstateError as error:
        step.problem = step.problem or str(error)


def _difference(change: AnyChange) -> Difference:
    return Difference(change.per, change.scope, change.key, _spots(change.before, change.after))


def _spots(before: Any, after: Any) -> list[tuple[str | None, str | None]]:
    old, new = (None if isinstance(each, Marker) else readable(each) for each in (before, after))
    if old is None or new is None:
        return [] if old is new else [(old, new)]
    return [*differences(old, new)]
