"""`store.find`: the messages that hold a phrase. It uses no index, and decodes few of them."""

import re
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import suppress

from turnstate.backends.contract import Document, Load
from turnstate.format import layout, records
from turnstate.format.codec import decode
from turnstate.format.forgetting import MARKER
from turnstate.history.transcript import describe
from turnstate.memory import reading
from turnstate.memory.passages import LONGEST
from turnstate.memory.period import Period
from turnstate.memory.reading import GAPS_SPAN, Seen
from turnstate.turn.documents import Changed, Documents
from turnstate.turn.memory import Hit

_PAGE = 500
_TEXT, _TYPED_TEXT = b"\xa4text", b"\xa4type\xa4text"  # as MessagePack has them


class Phrase:
    """Any run of spaces and line breaks in it stands for any other."""

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise TypeError(f"The text to find must be a str, not {type(text).__name__}.")
        if not (words := text.casefold().split()):
            raise ValueError("The text to find is empty.")
        self._words = sorted(words, key=len, reverse=True)
        self._pattern = re.compile(r"\s+".join(map(re.escape, words)))

    def may_be_in(self, encoded: bytes) -> bool:
        """Text is UTF-8 within its encoding. A reply in several parts may split a word."""
        folded = encoded.decode(errors="ignore").casefold()
        if all(map(folded.__contains__, self._words)):
            return True
        return encoded.count(_TEXT) - encoded.count(_TYPED_TEXT) > 1

    def excerpt(self, text: str) -> str | None:
        folded = text.casefold()
        if (match := self._pattern.search(folded)) is None:
            return None
        start, stop = match.span()
        if len(folded) != len(text):  # as where ß became ss
            places = [at for at, letter in enumerate(text) for _ in letter.casefold()]
            start, stop = places[start], places[stop - 1] + 1
        start = max(min(start - max(LONGEST - (stop - start), 0) // 2, len(text) - LONGEST), 0)
        return text[start : max(start + LONGEST, stop)]


async def find(
    documents: Documents, phrase: Phrase, user: str | None, period: Period
) -> AsyncIterator[Hit]:
    async for headers in _latest_first(documents, user):
        for names in reading.batches([(each.name, documents.head(each).end) for each in headers]):
            loads = [Load(name, [GAPS_SPAN, reading.chunks_from(0)]) for name in names]
            for load, document in zip(loads, await documents.read_all(loads), strict=True):
                after = -1
                while document is not None:
                    with suppress(Changed):
                        async for number, hit in _hits(documents, document, phrase, user, period):
                            if number > after:
                                after = number
                                yield hit
                        break
                    document = await documents.read(load.name, load.spans)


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
        credits = await reading.credits(documents, seen, list(found), {}) if found else ()
        for (number, (role, text)), credit in zip(found.items(), credits, strict=True):
            if user in (None, credit.user) and period.since <= credit.time < period.until:
                time, meta = records.moment(credit.time), credit.meta and decode(credit.meta)
                place = conversation, seen.position(number)
                yield number, Hit("message", text, 1.0, time, role, *place, None, meta)


def _matches(
    seen: Seen, cells: Mapping[bytes, bytes], phrase: Phrase
) -> Iterator[tuple[int, str, str]]:
    keys = sorted(cells)
    payloads = list(map(seen.envelope.unwrap, keys, map(cells.__getitem__, keys)))
    if not phrase.may_be_in(b"".join(payloads)):
        return
    for key, payload in zip(keys, payloads, strict=True):
        chunk = records.unpack(payload) if phrase.may_be_in(payload) else ()
        for number, raw in enumerate(chunk, layout.key_number(key) - len(chunk)):
            is_kept = number < seen.head.end and not seen.gaps.within(number, number + 1)
            if is_kept and raw != MARKER and phrase.may_be_in(raw):
                for part in describe(decode(raw)).parts:
                    if part.kind != "media" and (text := phrase.excerpt(part.text)) is not None:
                        yield number, part.role or "unknown", text
                        break
