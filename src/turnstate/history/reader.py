"""Reads the parts of one state of a history that a window or a summary needs, and no more."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TypeVar, TypeVarTuple

from turnstate.history import landmarks, tidying
from turnstate.history.item import Item, items_of
from turnstate.history.notes import LANDMARKS, Landmarks
from turnstate.history.repair import Stray
from turnstate.history.timeline import Timeline

T = TypeVar("T")
Options = TypeVarTuple("Options")

_FIRST_STEP, _AT_ONCE = 32, 2048


class Changed(Exception):
    """Another task changed the history while it was being read."""


class Reader:
    """The stored messages, followed by any `pending` ones that are not stored yet."""

    def __init__(self, timeline: Timeline | None, pending: Sequence[bytes] = ()) -> None:
        self._timeline = timeline
        self._removals = 0 if timeline is None else len(timeline.removals)
        self._pending = pending
        self._own_notes: dict[str, bytes] = {}
        self.stored = 0 if timeline is None else len(timeline)
        self.length = self.stored + len(pending)

    def followed_by(self, pending: Sequence[bytes]) -> "Reader":
        reader = Reader(self._timeline, pending)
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
            len(self._timeline) != self.stored or len(self._timeline.removals) != self._removals
        ):
            raise Changed

    async def raws(self, start: int, stop: int) -> list[bytes]:
        raws: list[bytes] = []
        if self._timeline is not None and start < (end := min(stop, self.stored)):
            raws = await self._timeline.read(start, end)
            self.require_unchanged()
        if stop > self.stored:
            return [*raws, *self._pending[max(0, start - self.stored) : stop - self.stored]]
        return raws

    async def items(self, start: int, stop: int) -> list[Item]:
        return items_of(await self.raws(start, stop))

    async def lead(self) -> list[Item]:
        """The system and developer messages that the history begins with."""
        lead: list[Item] = []
        while len(lead) < self.length:
            for item in await self.items(len(lead), min(self.length, 2 * len(lead) + 2)):
                if item.kind != "system":
                    return lead
                lead.append(item)
        return lead

    async def in_force(self) -> list[tuple[int, str]]:
        """The messages that hold from where they stand, each with its key."""
        known = Landmarks.load(self.note(LANDMARKS), self.stored)
        if known.unsearched:
            found: list[tuple[int, str]] = []
            for start in range(0, min(known.unsearched, self.stored), _AT_ONCE):
                raws = await self.raws(start, min(known.unsearched, start + _AT_ONCE))
                found += landmarks.in_force_among(raws, start)
            known = Landmarks(found + known.in_force, 0, known.calls)
            self.set_note(LANDMARKS, known.dump(), quiet=True)
        return known.in_force + landmarks.in_force_among(self._pending, self.stored)

    async def calls_for(self, strays: Mapping[Stray, Item]) -> dict[Stray, Item | None]:
        """The message that asked for each of these results, however long ago."""
        known = Landmarks.load(self.note(LANDMARKS), self.stored)
        positions = dict(known.calls)
        for stray in strays.keys() - positions.keys():
            positions[stray] = await self._call_for(strays[stray], *stray)
        if (lasting := known._replace(calls=positions).before(self.stored)) != known:
            self.set_note(LANDMARKS, lasting.dump(), quiet=True)
        return {
            stray: None if (at := positions[stray]) is None else await self._tidy_item(at)
            for stray in strays
        }

    async def _call_for(self, answer: Item, position: int, nth: int) -> int | None:
        result = answer.results[nth]
        word = (result.id or result.name or "").encode(errors="surrogatepass")
        alone = [each.key for each in tidying.only([answer], frozenset([result.part]))]
        stop = position if word else 0
        while stop:
            start = max(0, stop - min(_AT_ONCE, max(_FIRST_STEP, position - stop)))
            for at, raw in reversed(list(enumerate(await self.raws(start, stop), start))):
                if word in raw and (item := _tidy_item(raw)):
                    if any(map(result.answers, item.calls)):
                        return at
                    for earlier in item.results:
                        same = tidying.only([item], frozenset([earlier.part]))
                        if [each.key for each in same] == alone:
                            return None  # it was delivered twice
            stop = start
        return None

    async def _tidy_item(self, position: int) -> Item | None:
        return _tidy_item(*await self.raws(position, position + 1))


async def reading(
    timeline: Callable[[], Timeline],
    job: Callable[[Reader, *Options], Awaitable[T]],
    *options: *Options,
) -> T:
    """Run `job` on one state of the history: again, if another task changes it meanwhile."""
    while True:
        try:
            return await job(Reader(timeline()), *options)
        except Changed:
            continue


def _tidy_item(raw: bytes) -> Item | None:
    return next(iter(tidying.tidied(items_of([raw]), False)), None)
