"""Some of a history's messages as repaired blocks, and what their provider is."""

from dataclasses import dataclass
from typing import NamedTuple

from turnstate.history import formats
from turnstate.history.formats.format import Format, ProviderFormat
from turnstate.history.item import Item
from turnstate.history.notes import SUMMARY, Start, Summary
from turnstate.history.reader import Reader
from turnstate.history.repair import Block, Repair, Stray

Run = tuple[int, list[Item]]
"""Messages in a row, and the position of the first."""

_FIRST_STEP = 32


@dataclass(slots=True)
class Stretch:
    blocks: list[Block]
    dialect: Format

    @classmethod
    async def of(
        cls,
        reader: Reader,
        runs: list[Run],
        dialect: Format,
        target: ProviderFormat | None,
    ) -> "Stretch":
        calls: dict[Stray, Item | None] = {}
        while True:
            repair = Repair(dialect, target, calls)
            for first, items in runs:
                repair.add(items, first, first + len(items) == reader.length)
            if not repair.unknown:
                return cls(repair.blocks, dialect)
            calls |= await reader.calls_for(repair.unknown)

    def signed_loop(self, target: ProviderFormat | None) -> int | None:
        """The index of the first step of an open tool loop that has signed thinking."""
        found, start = False, len(self.blocks)
        for block in reversed(self.blocks):
            said = [item for item in block.items if item.kind == "model"]
            if block.opens or (said and not any(i.calls or i.server_calls for i in said)):
                break
            found |= any(i.signed and (target is None or target.name in i.fits) for i in said)
            start -= 1
        return start if found else None


def dialect_of(
    lead: list[Item], items: list[Item], target: Format | None = None, noted: str = ""
) -> Format:
    """The format whose rules hold: the one asked for, or else the one that was used last."""
    found: Format | None = None
    for item in reversed(lead + items):
        found = found or item.dialect
        if found is formats.CHAT and item.calls:  # its results look the same for every service
            found = formats.MISTRAL if item.dialect is formats.MISTRAL else found
            break
        if found and found is not formats.CHAT:
            break
    found = found or formats.PROVIDERS.get(noted)
    if target and not (found and found.name == target.name):
        return target
    return found or (formats.CHAT if lead else formats.PLAIN)  # Anthropic takes no such lead


def from_a_known_step(items: list[Item]) -> int:
    """How many to skip of messages whose beginning was not read, and may be the end of a step."""
    for n in range(1, len(items)):
        if items[n].kind == "model" and items[n - 1].kind != "model":
            return n
    has_tools = any(item.uses_tools for item in items)
    return len(items) if has_tools or len(items) < _FIRST_STEP else _FIRST_STEP // 2 + 1


async def more_of(reader: Reader, items: list[Item], floor: int, at_least: int = 0) -> list[Item]:
    """The history's last `items`, and some more before them."""
    stop = reader.length - len(items)
    start = max(floor, stop - max(_FIRST_STEP, len(items) // 2, at_least))
    return await reader.items(start, stop) + items


async def _newest_exchange(reader: Reader, lead: list[Item]) -> Stretch:
    items: list[Item] = []
    while True:
        items = await more_of(reader, items, len(lead))
        first = reader.length - len(items)
        skipped = from_a_known_step(items) if first > len(lead) else 0
        dialect = dialect_of(lead, items)
        stretch = await Stretch.of(reader, [(first + skipped, items[skipped:])], dialect, None)
        opens = [n for n, block in enumerate(stretch.blocks) if block.opens]
        if opens or first <= len(lead):
            return Stretch(stretch.blocks[opens[-1] if opens else 0 :], dialect)


class Loop(NamedTuple):
    asked: int  # where its exchange starts
    start: int  # where its first step does


async def open_loop(reader: Reader, lead: list[Item]) -> Loop | None:
    """The tool loop with signed thinking that the history ends in, if it does."""
    newest = await _newest_exchange(reader, lead)
    first = newest.signed_loop(None)
    return None if first is None else Loop(newest.blocks[0].position, newest.blocks[first].position)


async def shown_summary(reader: Reader, lead: list[Item], last: Start | None) -> Summary | None:
    """A summary that came during such a loop shows once that has ended."""
    summary = Summary.load(reader.note(SUMMARY))
    if summary and summary.waits and not (last and last.covered == summary.covers):
        loop = await open_loop(reader, lead)
        if loop and loop.start < summary.made_at:
            return summary.earlier
    return summary
