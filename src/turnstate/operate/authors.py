"""Reads what a conversation's commits and messages say about whose it is."""

from contextlib import aclosing

from turnstate.backends.contract import Document
from turnstate.format import chunks
from turnstate.format.authorship import Authorship
from turnstate.format.forgetting import MARKER
from turnstate.history.words import may_be_a_persons
from turnstate.turn.documents import Changed, Documents


async def has_unknown_speaker(documents: Documents, document: Document, whose: Authorship) -> bool:
    """Whether a turn with no user stored a person's words. The bot's own count as nobody's."""
    head, envelope = documents.head(document), documents.envelope(document.name)
    if not (unclaimed := whose.unclaimed.clipped(0, head.end)):
        return whose.has_unclaimed_keys and not head.end
    [span] = chunks.spans([(unclaimed[0][0], unclaimed[-1][1])])
    first = await documents.read(document.name, [span := span._replace(limit=8)])
    if first is None or documents.head(first).epoch != head.epoch:
        raise Changed
    async with aclosing(documents.pages(first, span, head.epoch)) as pages:
        async for page in pages:
            for number, raw in chunks.numbered(envelope, page.cells).items():
                is_theirs = whose.involved.within(number, number + 1)
                is_unclaimed = whose.unclaimed.within(number, number + 1) and not is_theirs
                if is_unclaimed and raw != MARKER and may_be_a_persons(raw):
                    return True
    return False
