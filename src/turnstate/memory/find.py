"""`store.find`: the messages that hold a phrase. It uses no index, and decodes few of them."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import suppress

from turnstate.backends.contract import Document, Load
from turnstate.format import chunks, layout, records
from turnstate.format.codec import decode
from turnstate.format.envelope import Envelope
from turnstate.format.forgetting import MARKER
from turnstate.history.transcript import describe
from turnstate.memory import reading
from turnstate.memory.period import Period
from turnstate.memory.phrase import Phrase
from turnstate.memory.reading import GAPS_SPAN, Seen
from turnstate.turn.documents import COMMITS, Changed, Documents
from turnstate.turn.memory import Hit

_PAGE = 500
_TEXT, _TYPED_TEXT = b"\xa4text", b"\xa4type\xa4text"  # as MessagePack has them


async def find(
    documents: Documents, phrase: Phrase, user: str | None, period: Period
) -> AsyncIterator[Hit]:
    async for headers in _latest_first(documents, user):
        for names in reading.batches([(each.name, documents.head(each).end) for each in headers]):
            for document in await _candidates(documents, names, phrase):
                after = -1
                while document is not None:
                    with suppress(Changed):
                        async for number, hit in _hits(documents, document, phrase, user, period):
                            if number > after:
                                after = number
                                yield hit
                        break
                    document = await _whole(documents, document.name)


async def _candidates(
    documents: Documents, names: Sequence[bytes], phrase: Phrase
) -> list[Document | None]:
    """The conversations that may hold it, with their gaps, commits and likely chunks."""
    likely, spans = [], [reading.chunks_from(0)]
    for each in filter(None, await documents.read_all([Load(name, spans) for name in names])):
        if len(each.cells) == spans[0].limit:  # it has more
            likely.append(each)
        elif cells := _likely(documents.envelope(each.name), each.cells, phrase):
            likely.append(each._replace(cells=cells))
    loads = [Load(each.name, [GAPS_SPAN, COMMITS]) for each in likely]
    return [
        rest._replace(cells={**each.cells, **rest.cells})
        if rest and rest.stamp == each.stamp
        else await _whole(documents, each.name)
        for each, rest in zip(likely, await documents.read_all(loads) if loads else (), strict=True)
    ]


async def _whole(documents: Documents, name: bytes) -> Document | None:
    return await documents.read(name, [GAPS_SPAN, reading.chunks_from(0)])


async def _latest_first(documents: Documents, user: str | None) -> AsyncIterator[list[Document]]:
    """One that has a turn meanwhile moves to the front, so the front is looked at again."""
    seen: set[bytes] = set()
    for is_second_look in (False, True):
        before = None
        while page := await documents.recent(user, before, _PAGE):
            fresh = [each for each in page if each.name not in seen]
            seen.update(each.name for each in fresh)
            yield fresh
            if len(page) < _PAGE or (is_second_look and not fresh):
                break
            before = page[-1].updated, page[-1].name
        if len(seen) < _PAGE:
            return


async def _hits(
    documents: Documents, document: Document, phrase: Phrase, user: str | None, period: Period
) -> AsyncIterator[tuple[int, Hit]]:
    seen, conversation = Seen.of(documents, document), layout.id_of(document.name)
    async for cells in reading.pages(documents, seen, document):
        found = {number: rest for number, *rest in _matches(seen, cells, phrase)}
        credits = await reading.credits(documents, seen, [*found], document.cells) if found else ()
        for (number, (role, text)), credit in zip(found.items(), credits, strict=True):
            if user in (None, credit.user) and period.since <= credit.time < period.until:
                time, meta = records.moment(credit.time), credit.meta and decode(credit.meta)
                place = conversation, seen.position(number)
                yield number, Hit("message", text, 1.0, time, role, *place, None, meta)


def _matches(
    seen: Seen, cells: Mapping[bytes, bytes], phrase: Phrase
) -> Iterator[tuple[int, str, str]]:
    raws = chunks.numbered(seen.envelope, _likely(seen.envelope, cells, phrase))
    for number, raw in sorted(raws.items()):
        is_kept = number < seen.head.end and not seen.gaps.within(number, number + 1)
        if is_kept and raw != MARKER and (phrase.may_be_in(raw) or _has_parts(raw)):
            for part in describe(decode(raw)).parts:
                if part.kind != "media" and (text := phrase.excerpt(part.text)) is not None:
                    yield number, part.role or "unknown", text
                    break


def _likely(envelope: Envelope, cells: Mapping[bytes, bytes], phrase: Phrase) -> dict[bytes, bytes]:
    """The chunks that are worth decoding. One look at them all rules most out."""
    payloads = list(map(envelope.unwrap, cells, cells.values()))
    may_be, has_parts = phrase.may_be_in(joined := b"".join(payloads)), _has_parts(joined)
    return {
        key: cells[key]
        for key, payload in (zip(cells, payloads, strict=True) if may_be or has_parts else ())
        if (may_be and phrase.may_be_in(payload))
        or (has_parts and any(map(_has_parts, envelope.unpack(key, cells[key]))))
    }


def _has_parts(encoded: bytes) -> bool:
    """A reply in several parts may split a word."""
    return (texts := encoded.count(_TEXT)) > 1 and texts - encoded.count(_TYPED_TEXT) > 1
