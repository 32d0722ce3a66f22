"""Brings the blocks of conversations up to date: from the cache, the store, or the messages."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import NamedTuple

from turnstate.backends.contract import Document, Load
from turnstate.errors import CorruptRecord
from turnstate.format import chunks, layout
from turnstate.format.index import BLOCK_MESSAGES, block_of, terms_key
from turnstate.memory import reading
from turnstate.memory.block import Block, Said
from turnstate.memory.keeping import Cells, keep
from turnstate.memory.reading import GAPS_SPAN, Seen
from turnstate.turn.documents import COMMITS, Documents

_TERMS_SPAN = layout.kind_span(layout.TERMS)
_WORTH_STORING = 16  # new messages; another process reads that few as quickly as their terms


class Chat(NamedTuple):
    seen: Seen
    blocks: Sequence[Block]
    stored: int
    """How many of its messages the stored blocks are known to cover."""

    @property
    def stop(self) -> int:
        return self.blocks[-1].stop if self.blocks else 0


async def caught_up(
    documents: Documents, names: Sequence[bytes], cached: Mapping[bytes, Chat], *, must: bool
) -> dict[bytes, Chat]:
    """Those of these conversations that exist. Raises `Changed` if one goes meanwhile."""
    loads = [
        Load(name, [GAPS_SPAN] if name in cached else [GAPS_SPAN, _TERMS_SPAN]) for name in names
    ]
    chats, strangers, cold = {}, [], set()
    for document in filter(None, await documents.read_all(loads)):
        name, seen = document.name, Seen.of(documents, document)
        if (before := cached.get(name)) is None:
            chats[name] = _stored(seen, document)
            cold.add(name)
        elif before.seen.goes_on_in(document):
            chats[name] = before._replace(seen=seen)
        else:
            strangers.append(name)
    behind = [(name, chat.seen.head.end - chat.stop) for name, chat in chats.items()]
    for batch in reading.batches([each for each in behind if each[1]]):
        found = await documents.read_all([_rest(chats[name]) for name in batch])
        due: list[tuple[Load, Cells]] = []
        for name, first in zip(batch, found, strict=True):
            chat = await _extended(documents, chats[name], chats[name].seen.require(first))
            if name in cold or chat.stop - chat.stored >= _WORTH_STORING:
                due.append((Load(name), partial(_unstored, chat)))
                chat = chat._replace(stored=chat.stop)
            chats[name] = chat
        await keep(documents, due, must=must)
    return chats | await caught_up(documents, strangers, {}, must=must) if strangers else chats


def _stored(seen: Seen, document: Document) -> Chat:
    """From the first block that is missing, damaged or of another scheme, all are made anew."""
    blocks, stop = [], 0
    with suppress(CorruptRecord):
        while (key := terms_key(stop)) in document.cells:
            block = Block.of(seen.envelope.unpack(key, document.cells[key]))
            if block is None or not stop < block.stop <= min(stop + BLOCK_MESSAGES, seen.head.end):
                break
            blocks.append(block)
            stop = block.stop
    return Chat(seen, blocks, stop)


def _rest(chat: Chat) -> Load:
    commits = [COMMITS] if chat.seen.head.version <= (COMMITS.limit or 0) and not chat.stop else []
    return Load(chat.seen.envelope.document, [reading.chunks_from(chat.stop), *commits])


async def _extended(documents: Documents, chat: Chat, first: Document) -> Chat:
    """Popped and rewound messages are taken too, since a rewind can bring them back."""
    seen, blocks, start, end = chat.seen, list(chat.blocks), chat.stop, chat.seen.head.end
    async for cells in reading.pages(documents, seen, first):
        raws = chunks.numbered(seen.envelope, cells)
        spoken = {n: reading.spoken(raws[n]) for n in sorted(raws) if start <= n < end}
        numbers = [number for number, (role, _) in spoken.items() if role]
        credits = await reading.credits(documents, seen, numbers, first.cells)
        said = [
            Said(n, credit.user, credit.time, spoken[n][1], spoken[n][0] == "user", credit.meta)
            for n, credit in zip(numbers, credits, strict=True)
            if credit.user is not None and not credit.is_summary
        ]
        start = _extend(seen, blocks, start, max(spoken, default=start - 1) + 1, spoken, said)
    _extend(seen, blocks, start, end, {}, [])
    return chat._replace(blocks=blocks)


def _extend(
    seen: Seen,
    blocks: list[Block],
    start: int,
    stop: int,
    found: Mapping[int, object],
    said: list[Said],
) -> int:
    for number in range(start, stop):
        if number not in found and not seen.gaps.within(number, number + 1):
            raise seen.envelope.damaged(b"", f"counts message {number + 1}, which is missing")
    by_block = {first: [*some] for first, some in groupby(said, lambda s: block_of(s.number))}
    for first in range(block_of(start), stop, BLOCK_MESSAGES) if start < stop else ():
        block = blocks.pop() if first < start else Block()
        blocks.append(block.extended(by_block.get(first, ()), min(first + BLOCK_MESSAGES, stop)))
    return stop


def _unstored(chat: Chat, document: Document) -> dict[bytes, object]:
    blocks = chat.blocks[chat.stored // BLOCK_MESSAGES :] if chat.seen.goes_on_in(document) else ()
    return {terms_key(block_of(block.stop - 1)): block.record() for block in blocks}
