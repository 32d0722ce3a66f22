"""Chooses the messages to send to a model: within a budget, and changed as seldom as it can be.

A budget's `Start` says which messages its window holds and how they are shortened. Each window is
made from that note. If it does not fit, the note is changed and the window is made again.
"""

from bisect import insort
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from turnstate.history import formats, request, stretch, tidying
from turnstate.history.budget import Budget, Scale
from turnstate.history.fitting import Fitting
from turnstate.history.formats.format import Format
from turnstate.history.item import Item
from turnstate.history.notes import STARTS, Start, Starts, Summary
from turnstate.history.reader import Reader
from turnstate.history.repair import Block
from turnstate.history.shortening import Cut, shortened
from turnstate.history.stretch import Run, Stretch
from turnstate.history.translation import SUMMARY_LABEL, translated

OPENING = "[The conversation starts here.]"
_SEEN_STEP = 32
_POSITION, _SIGNED, _UNTIDY = map(attrgetter, ("position", "signed", "untidy"))


@dataclass(slots=True)
class Window:
    front: list[Item]  # the system messages, what is in force, and the summary
    body: list[Block]  # as they are shown
    items: list[Item]  # all of those
    dialect: Format

    def finished(self) -> list[Item]:
        return request.finished(self.items, self.dialect)

    def messages(self) -> list[Any]:
        return request.messages_of(self.finished(), self.dialect)


@dataclass(slots=True)
class _Draft:
    window: Window
    start: Start
    blocks: list[Block]
    scale: Scale
    is_partial: bool  # it was over the budget before the start was reached
    loop: int | None  # the index of the block that opens a tool loop under signed thinking
    stale: int


async def choose_window(reader: Reader, budget: Budget) -> Window:
    lead = await reader.lead()
    starts = Starts.load(reader.note(STARTS))
    summary = await stretch.shown_summary(reader, lead, starts.of(budget.name))
    return await _Choice(reader, budget, lead, summary, starts).choose()


class _Choice:
    def __init__(
        self,
        reader: Reader,
        budget: Budget,
        lead: list[Item],
        summary: Summary | None,
        starts: Starts,
    ) -> None:
        self.reader, self.budget, self.target = reader, budget, budget.target
        self.lead, self.summary, self.starts = lead, summary, starts
        self.covered = summary.covers if summary else 0
        self.floor = self.covered or len(lead)
        self.gaps: list[list[int]] = []
        if summary and summary.asked is not None:
            self.floor, self.gaps = summary.asked, [[summary.asked + 1, summary.covers]]
        self._counts: dict[Hashable, int] = {}
        self._tail: list[Item] = []  # the last messages, as far back as they have been read

    async def choose(self) -> Window:
        last = self.starts.of(self.budget.name)
        draft = None
        if last and last.covered == self.covered:
            draft = await self._draft(last)
        if draft is None or not self._is_sound(draft):
            draft = await self._draft(await self._first_start())
        while draft.is_partial or draft.scale.share(draft.window.items) > 1:
            if (start := self._fitted(draft)) is None:
                break
            draft = await self._draft(start, at_once=True)
        self._note(draft.start, last)
        return draft.window

    def _is_sound(self, draft: _Draft) -> bool:
        """Not if its start was set on a request that was then not stored."""
        start = draft.start
        if start.moved_at > self.reader.length:
            return False
        if draft.is_partial or start.position <= self.floor:
            return True
        return bool(draft.blocks) and (draft.blocks[0].opens or bool(start.gaps))

    async def _first_start(self) -> Start:
        """The whole history, unless a loop's thinking was signed under another window."""
        starts, length = self.starts, self.reader.length
        whole = Start(self.budget.name, self.floor, self.covered, 0, 0, self.gaps)
        usable = [start for start in starts.recent if start.covered == self.covered]
        trimmed = starts.first_move is not None and starts.first_move < length
        if not trimmed and not self.summary:
            return whole
        if loop := await stretch.open_loop(self.reader, self.lead):
            if usable and usable[0].moved_at <= length:
                return usable[0]._replace(budget=self.budget.name)
            return whole if self.summary else whole._replace(position=loop.asked, stale=loop.start)
        if self.summary and not self.summary.waits and not any(s.moved_at for s in usable):
            return whole
        return whole._replace(stale=length)  # it may have been signed under a trimmed window

    async def _draft(self, start: Start, *, at_once: bool = False) -> _Draft:
        """The window that this start gives, or enough of its end to know that it cannot fit."""
        reader, runs = self.reader, []
        first = max(start.position, self.floor)
        for gap, after in start.gaps:
            if first < gap:
                runs.append((first, await reader.items(first, gap)))
            first = after
        wanted = max(reader.length - first, 0)
        expected = wanted if at_once else start.seen + 2 * _SEEN_STEP - first if start.seen else 0
        while True:
            if len(self._tail) < wanted:
                more = expected - len(self._tail)
                self._tail = await stretch.more_of(reader, self._tail, first, more)
            if len(self._tail) >= wanted:
                tail = self._tail[len(self._tail) - wanted :]
                return await self._drafted(start, [*runs, (first, tail)], False)
            skipped = stretch.from_a_known_step(self._tail)
            run = reader.length - len(self._tail) + skipped, self._tail[skipped:]
            if Scale(self.budget, formats.PLAIN, self._counts).share(run[1]) > 1:
                draft = await self._drafted(start, [run], True)
                if self._suffices(draft):
                    return draft

    def _suffices(self, draft: _Draft) -> bool:
        """Whether it is too large, and has the newest exchange and the question before it."""
        newest = max((n for n, block in enumerate(draft.blocks) if block.opens), default=0)
        earlier = draft.blocks[:newest]
        has_question = any(not block.opens for block in earlier) or len(earlier) > _SEEN_STEP
        is_over = draft.scale.share(draft.window.items) > 1
        return draft.loop is None and has_question and is_over

    async def _drafted(self, start: Start, runs: list[Run], is_partial: bool) -> _Draft:
        in_force = await self._in_force(start, runs) if not is_partial else []
        stored = [item for _, item in in_force]
        for _, items in runs:
            stored += items
        dialect = stretch.dialect_of(self.lead, stored, self.target, start.dialect)
        found = await Stretch.of(self.reader, runs, dialect, self.target)
        blocks = found.blocks
        if is_partial:
            del blocks[: next((n for n, block in enumerate(blocks) if block.opens), len(blocks))]
        front = self._front(in_force, runs[0][0], dialect)
        if blocks and not blocks[0].opens and dialect.model_may_open != "always":
            front += self._open_on_a_user(front, blocks, dialect)

        loop, stale = None, 0
        if any(map(_SIGNED, stored)):
            loop = found.signed_loop(self.target)
            start, stale = self._staleness(start, None if loop is None else blocks[loop].position)
            if loop is not None and blocks[_last_signed(blocks)].position < stale:
                loop = None
        cuts, body, items = _cuts_of(start), blocks.copy(), front.copy()
        if stale or cuts or self.target:
            for n, block in enumerate(blocks):
                if (shown := self._show(block, cuts.get(block.position), stale)) is not block.items:
                    body[n] = Block(block.position, list(shown), block.opens)
        for position, item in in_force:
            if not _comes_first(position, item, runs[0][0]):
                insort(body, Block(position, list(self._translated([item])), False), key=_POSITION)
        for block in body:
            items += block.items
        if dialect is not formats.PLAIN and not self.target and start.dialect != dialect.name:
            start = start._replace(dialect=dialect.name)
        scale = Scale(self.budget, dialect, self._counts)
        window = Window(front, body, items, dialect)
        return _Draft(window, start, blocks, scale, is_partial, loop, stale)

    def _staleness(self, start: Start, loop: int | None) -> tuple[Start, int]:
        """The position before which thinking is left out. An open loop keeps its own."""
        summarised = self.summary.made_at if self.summary else 0
        due = max(start.owed, self.starts.stale, summarised)
        if loop is None or due <= loop:
            if due > start.stale:  # once left out, it must not come back with a later loop
                start = start._replace(stale=min(due, self.reader.length))
            return start, start.stale
        # What is signed after thinking that will go must go with it.
        return start._replace(owed=self.reader.length + 1), max(start.stale, loop)

    async def _in_force(self, start: Start, runs: list[Run]) -> list[tuple[int, Item]]:
        """What still holds of the messages that are left out."""
        if runs[0][0] <= len(self.lead) and not start.gaps:
            return []
        if not (known := await self.reader.in_force()):
            return []
        latest = {
            key: position
            for position, key in known
            if len(self.lead) <= position < self.reader.length
            and not any(first <= position < first + len(items) for first, items in runs)
        }
        return [
            (position, item)
            for position in sorted(latest.values())
            for item in tidying.what_is_in_force(await self.reader.items(position, position + 1))
        ]

    def _front(self, in_force: list[tuple[int, Item]], first: int, dialect: Format) -> list[Item]:
        front = self.lead
        if any(map(_UNTIDY, front)):
            front = [e for item in front for e in tidying.tidied([item], dialect.takes_blanks)]
        front = list(translated(front, self.target, True) if self.target and front else front)
        for position, item in in_force:
            if not _comes_first(position, item, first):
                continue
            # A compaction stands for all before it, so a prompt in a user's message must follow it.
            is_first = item.kind == "model" and any(each.kind == "user" for each in front)
            shown = list(self._translated([item]))
            front = shown + front if is_first and shown == [item] else front + shown
        if self.summary:
            front += self._translated(
                tidying.user_message(SUMMARY_LABEL + self.summary.text, dialect)
            )
        return front

    def _open_on_a_user(
        self, front: list[Item], blocks: list[Block], dialect: Format
    ) -> list[Item]:
        if any(item.kind == "user" for item in front):
            return []
        opening = next((n for n, block in enumerate(blocks) if block.opens), len(blocks))
        spoken = [b for b in blocks[:opening] if any(item.kind == "model" for item in b.items)]
        if not spoken or (
            dialect.model_may_open == "with words" and not any(i.calls for i in spoken[0].items)
        ):
            return []
        if dialect.model_may_open == "never" and opening < len(blocks):
            blocks[:opening] = [block for block in blocks[:opening] if block not in spoken]
            return []
        return list(tidying.user_message(OPENING, dialect))

    def _show(self, block: Block, cut: Cut | None, stale: int) -> Sequence[Item]:
        items: Sequence[Item] = block.items
        if block.position < stale and any(map(_SIGNED, items)):
            items = tidying.without_thinking(items)
        if cut:
            items = shortened(items, cut)
        return self._translated(items) if self.target else items

    def _translated(self, items: Sequence[Item]) -> Sequence[Item]:
        return translated(items, self.target, False) if self.target else items

    def _fitted(self, draft: _Draft) -> Start | None:
        """A start that gives up more, if there is any more to give up."""
        start, blocks, length = draft.start, draft.blocks, self.reader.length
        if not blocks:
            return None
        # Whatever changes, the thinking after it no longer holds.
        stale = length if draft.loop is None else draft.stale
        cuts = _cuts_of(start)
        positions = {block.position for block in blocks}
        fixed = [i for b in draft.window.body if b.position not in positions for i in b.items]
        fitting = Fitting(
            blocks,
            {position: cut for position, cut in cuts.items() if position in positions},
            draft.scale.size(draft.window.front + fixed),
            draft.scale,
            lambda block, cut: self._show(block, cut, stale),
        )
        if draft.loop is None:
            fitting.fit()
        else:
            fitting.fit_after(_last_signed(blocks))

        position, gaps = start.position, [list(gap) for gap in start.gaps]
        kept = [n for n, block in enumerate(blocks) if block not in fitting.dropped]
        if draft.is_partial or (kept[0] and blocks[kept[0]].opens):
            position = blocks[kept[0]].position
        gaps += [
            [block.position, blocks[n + 1].position]
            for n, block in enumerate(blocks)
            if block in fitting.dropped
        ]
        fitted = start._replace(
            position=position,
            gaps=_merged([gap for gap in gaps if gap[0] >= position]),
            cuts=[[at, *cut] for at, cut in sorted(fitting.cuts.items())],
        )
        is_same = (position, fitted.gaps, fitted.cuts) == (
            start.position,
            list(start.gaps),
            list(start.cuts),
        )
        if draft.loop is not None:
            return None if is_same else fitted._replace(moved_at=start.moved_at or 1)
        loses_thinking = any(map(_SIGNED, draft.window.items))
        if is_same and not (loses_thinking and draft.stale < length):
            return None
        return fitted._replace(moved_at=length, stale=length)

    def _note(self, start: Start, last: Start | None) -> None:
        starts, length = self.starts, self.reader.length
        seen = length - length % _SEEN_STEP
        if start is last and start.seen == seen and starts.recent[0] is last:
            return
        first_move = starts.first_move
        if first_move is None and start.moved_at:
            first_move = length
        if length:
            note = starts.using(start._replace(seen=seen), first_move).dump()
            self.reader.set_note(STARTS, note, quiet=True)


def _last_signed(blocks: list[Block]) -> int:
    return max(n for n, block in enumerate(blocks) if any(map(_SIGNED, block.items)))


def _cuts_of(start: Start) -> dict[int, Cut]:
    return {cut[0]: Cut(*cut[1:4]) for cut in start.cuts}


def _comes_first(position: int, in_force: Item, first: int) -> bool:
    return position < first or "compaction" in (in_force.in_force or "")


def _merged(gaps: list[list[int]]) -> list[list[int]]:
    merged: list[list[int]] = []
    for start, stop in sorted(gaps):
        if merged and start <= merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], stop)
        else:
            merged.append([start, stop])
    return merged
