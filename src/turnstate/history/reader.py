"""Reads the parts of one state of a history that a window or a summary needs, and no more."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from turnstate.format.codec import decode_many
from turnstate.history import formats
from turnstate.history.formats.item import Item
from turnstate.history.notes import SUMMARY, Summary
from turnstate.history.repair import in_signed_loop, repair

if TYPE_CHECKING:
    from turnstate.history.timeline import Timeline

_FIRST_STEP = 32


class Changed(Exception):
    """Another task changed the history while it was being read."""


class Stretch(NamedTuple):
    """The messages from some position to the end."""

    items: list[Item]  # as stored
    opening: list[Item]  # repaired: what precedes the first exchange
    exchanges: list[list[Item]]  # repaired
    intact: bool  # no repair was needed

    @classmethod
    def of(cls, items: list[Item], lead: list[Item]) -> "Stretch":
        (opening, *exchanges), intact = repair(items, lead)
        return cls(items, opening, exchanges, intact)

    @property
    def in_signed_loop(self) -> bool:
        return bool(self.exchanges) and in_signed_loop(self.exchanges[-1])


class Reader:
    """The stored messages, followed by any `pending` ones that are not stored yet."""

    def __init__(
        self, timeline: "Timeline | None", removals: Sequence[int], pending: Sequence[bytes] = ()
    ) -> None:
        self._timeline = timeline
        self._removals = removals
        self._removals_seen = len(removals)
        self._pending = pending
        self._own_notes: dict[str, bytes] = {}
        self.stored = 0 if timeline is None else len(timeline)
        self.length = self.stored + len(pending)

    def followed_by(self, pending: Sequence[bytes]) -> "Reader":
        reader = Reader(self._timeline, self._removals, pending)
        reader._own_notes = self._own_notes
        return reader

    def note(self, name: str) -> bytes | None:
        return self._own_notes.get(name) if self._timeline is None else self._timeline.note(name)

    def set_note(self, name: str, raw: bytes, *, quiet: bool) -> None:
        self.require_unchanged()
        if self._timeline is None:
            self._own_notes[name] = raw
        else:
            self._timeline.set_note(name, raw, quiet=quiet)

    def require_unchanged(self) -> None:
        if self._timeline is not None and (
            len(self._timeline) != self.stored or len(self._removals) != self._removals_seen
        ):
            raise Changed

    async def raws(self, start: int, stop: int) -> list[bytes]:
        raws: list[bytes] = []
        if self._timeline is not None and start < min(stop, self.stored):
            raws = await self._timeline.read(start, min(stop, self.stored))
            self.require_unchanged()
        if stop > self.stored:
            return [*raws, *self._pending[max(0, start - self.stored) : stop - self.stored]]
        return raws

    async def items(self, start: int, stop: int) -> list[Item]:
        return formats.read_all(decode_many(await self.raws(start, stop)), start)

    async def lead(self) -> list[Item]:
        """The system and developer messages that the history begins with."""
        lead: list[Item] = []
        while len(lead) < self.length:
            for item in await self.items(len(lead), min(self.length, 2 * len(lead) + 2)):
                if item.kind != "system":
                    return lead
                lead.append(item)
        return lead

    async def back(
        self, floor: int, lead: list[Item], enough: Callable[[Stretch], bool]
    ) -> Stretch:
        """Read from the end towards `floor`, in growing steps, until there is `enough`."""
        items: list[Item] = []
        start = self.length
        while True:
            stop, start = start, max(floor, start - max(_FIRST_STEP, len(items) // 2))
            items = await self.items(start, stop) + items
            stretch = Stretch.of(items, lead)
            if start <= floor:
                return stretch
            # The first user message may have interrupted a call that is not read yet.
            if stretch.exchanges and not any(item.kind == "model" for item in stretch.opening):
                del stretch.exchanges[0]
            if stretch.exchanges and enough(stretch):
                return stretch

    async def loop_start(self, lead: list[Item]) -> int | None:
        """Where the newest exchange starts, if it is an open tool loop with signed thinking."""
        newest = await self.back(len(lead), lead, lambda _: True)
        return newest.exchanges[-1][0].position if newest.in_signed_loop else None

    async def shown_summary(self, lead: list[Item]) -> Summary | None:
        summary = Summary.load(self.note(SUMMARY))
        if summary and summary.waits:
            loop = await self.loop_start(lead)
            if loop is not None and loop < summary.made_at:
                return summary.earlier
        return summary
