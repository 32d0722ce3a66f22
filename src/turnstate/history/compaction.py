"""Chooses what a summary covers, hands that out in portions, and records the summary."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from turnstate.history import request, tidying
from turnstate.history.budget import Budget, Scale
from turnstate.history.formats.format import Format
from turnstate.history.item import Item
from turnstate.history.notes import STARTS, SUMMARY, Starts, Summary
from turnstate.history.reader import Reader
from turnstate.history.repair import Block
from turnstate.history.shortening import Cut, shortened, without_middle
from turnstate.history.stretch import Stretch, dialect_of, open_loop, shown_summary
from turnstate.history.translation import SUMMARY_LABEL
from turnstate.history.window import OPENING

_LONG = 12  # an exchange is cut between its steps if it has so many more messages than are kept
_RECORD_LABEL = "[Messages that were too long to pass as they are]\n"


class Plan:
    """The blocks that the next summary covers, and the summary that they follow."""

    def __init__(
        self, covered: Stretch, budget: Budget, cut: int, asked: int | None, last: Summary | None
    ) -> None:
        self.cut, self.asked = cut, asked
        self.text = last.text if last else None
        self._left, self._dialect = deque(covered.blocks), covered.dialect
        self._scale = Scale(budget, covered.dialect, {})

    def next_portion(self) -> list[Any] | None:
        """The summary so far and as much as fits after it, valid as a request."""
        if not self._left:
            return None
        items: list[Item] = []
        if self.text is not None:
            items += tidying.user_message(SUMMARY_LABEL + self.text, self._dialect)
        elif not self._left[0].opens and self._dialect.model_may_open != "always":
            items += tidying.user_message(OPENING, self._dialect)
        items += self._fitted(items, self._left.popleft())
        size = self._scale.size(items)
        while self._left:
            size = [a + b for a, b in zip(size, self._scale.size(self._left[0].items), strict=True)]
            if max(self._scale.shares(size)) > 1:
                break
            items += self._left.popleft().items
        if self.text is None:
            self._left = deque(_without_thinking(self._left))  # as these will follow a summary
        return request.messages_of(request.finished(items, self._dialect), self._dialect)

    def _fitted(self, front: list[Item], block: Block) -> Sequence[Item]:
        """A block that is too large even by itself loses its middle, or becomes text that does."""
        if self._scale.share(front + block.items) <= 1:
            return block.items
        items = tidying.without_thinking(block.items)
        for shorten in (_cut, _as_record):
            keep = max(item.size for item in block.items)
            while keep := keep * 2 // 3:
                short = shorten(items, keep, self._dialect)
                if self._scale.share([*front, *short]) <= 1:
                    return short
        raise ValueError(
            "max_tokens leaves no room beside the summary so far. Raise it, or have summarize "
            "write less. History is as it was."
        )


def _without_thinking(blocks: Iterable[Block]) -> list[Block]:
    return [
        replace(block, items=list(tidying.without_thinking(block.items)))
        if any(item.signed for item in block.items)
        else block
        for block in blocks
    ]


def _cut(items: Sequence[Item], keep: int, dialect: Format) -> Sequence[Item]:
    return shortened(items, Cut(keep, 0, keep))


def _as_record(items: Sequence[Item], keep: int, dialect: Format) -> Sequence[Item]:
    readings = [item.open()[1] for item in items]
    lines = [f"{r.speaker(p)}: {p.name or ''} {p.text}" for r in readings for p in r.parts]
    return tidying.user_message(_RECORD_LABEL + without_middle("\n".join(lines), keep), dialect)


async def plan(reader: Reader, keep: int, budget: Budget) -> Plan | None:
    lead = await reader.lead()
    last = Summary.load(reader.note(SUMMARY))
    floor, furthest = last.covers if last else len(lead), reader.length - keep
    if furthest <= floor:
        return None
    items = await reader.items(floor, reader.length)
    dialect = dialect_of(lead, items)
    blocks = (await Stretch.of(reader, [(floor, items)], dialect, None)).blocks
    cuts = [n for n, block in enumerate(blocks) if n and block.position <= furthest]
    exchange = max((n for n in cuts if blocks[n].opens), default=0)
    cut, asked = exchange, None
    if cuts and furthest - blocks[exchange].position > _LONG:
        cut = cuts[-1]
        asked = blocks[exchange].position if blocks[exchange].opens else last and last.asked
    if not cut:
        return None

    starts = Starts.load(reader.note(STARTS))
    if last or lead or starts.stale or starts.first_move is not None:
        blocks = _without_thinking(blocks)  # it was signed after other messages
    asked = None if cut == exchange else asked
    return Plan(Stretch(blocks[:cut], dialect), budget, blocks[cut].position, asked, last)


def require_text(summary: object) -> str:
    if summary is not None and not isinstance(summary, str):
        raise TypeError(
            f"summarize must return text, not {type(summary).__name__}. History is as it was."
        )
    if summary is None or not summary.strip():
        raise ValueError("summarize returned a blank summary. History is as it was.")
    return str.__str__(summary)


async def finish(reader: Reader, plan: Plan) -> bool:
    assert plan.text is not None
    lead = await reader.lead()
    waits = await open_loop(reader, lead) is not None
    shown = await shown_summary(reader, lead, None) if waits else None
    latest = Summary.load(reader.note(SUMMARY))
    if latest and latest.covers >= plan.cut:
        return False  # another task's summary got as far
    earlier = shown and shown._replace(earlier=None)
    summary = Summary(plan.text, plan.cut, reader.length, waits, earlier, plan.asked)
    reader.set_note(SUMMARY, summary.dump(), quiet=False)
    return True
