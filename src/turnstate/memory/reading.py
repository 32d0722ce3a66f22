"""Reads the messages of many conversations in few round trips, and says whose they are."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from turnstate.backends.contract import Document, Load, Span
from turnstate.engine.credits import credits_for
from turnstate.format import layout
from turnstate.format.codec import decode
from turnstate.format.envelope import Envelope
from turnstate.format.ranges import Ranges, read_ranges
from turnstate.format.records import Head
from turnstate.format.view import View
from turnstate.history.timeline import Credit
from turnstate.history.transcript import describe
from turnstate.turn.documents import Changed, Documents

T = TypeVar("T")

GAPS_SPAN = layout.kind_span(layout.GAPS)
_NO_GAPS = Ranges()
_PAST_CHUNKS = layout.kind_span(layout.MESSAGES).high
_MESSAGES_AT_ONCE, _DOCUMENTS_AT_ONCE, _CHUNKS_AT_ONCE = 4000, 200, 256


class Seen(NamedTuple):
    """A conversation at one stamp."""

    envelope: Envelope
    stamp: bytes
    head: Head
    gaps: Ranges

    @classmethod
    def of(cls, documents: Documents, document: Document) -> "Seen":
        """From a document that was read with `GAPS_SPAN`."""
        envelope, cells = documents.envelope(document.name), document.cells
        raws = [envelope.unwrap(key, cells[key]) for key in cells if key[:1] == layout.GAPS]
        gaps = Ranges(read_ranges(*raws)) if raws else _NO_GAPS
        return cls(envelope, document.stamp, envelope.head(document.head), gaps)

    def goes_on_in(self, document: Document) -> bool:
        """Whether all its messages are known to be as they were. A failover may have lost some."""
        if document.stamp == self.stamp:
            return True
        return self._leads_to(self.envelope.head(document.head))

    def is_after(self, earlier: "Seen") -> bool:
        return self.stamp == earlier.stamp or Seen._leads_to(earlier, self.head)

    def _leads_to(self, head: Head) -> bool:
        return head.epoch == self.head.epoch and head.comes_from(self.stamp, self.head.version)

    def require(self, document: Document | None) -> Document:
        """Raises `Changed` if it has been deleted or erased from since."""
        if document is None or (
            document.stamp != self.stamp
            and self.envelope.head(document.head).epoch != self.head.epoch
        ):
            raise Changed
        return document

    def position(self, number: int) -> int:
        return number - self.gaps.below(number)


def spoken(raw: bytes) -> tuple[str, str]:
    """Who speaks, and their words, if that is the user or the model.

    Stored indexes count on it: a change to what it gives needs another `terms.SCHEME`.
    """
    parts = [part for part in describe(decode(raw)).parts if part.kind == "text"]
    for role in ("user", "assistant"):
        if said := [part.text for part in parts if part.role == role]:
            return role, "\n".join(said)
    return "", ""


def chunks_from(number: int, limit: int | None = None) -> Span:
    """The chunk that has this message, and those after it."""
    return Span(layout.chunk_key(number + 1), _PAST_CHUNKS, limit or _CHUNKS_AT_ONCE)


def batches(sized: Sequence[tuple[T, int]]) -> Iterator[list[T]]:
    """Groups that are worth one read, given how many messages each is for."""
    batch, total = list[T](), 0
    for item, size in sized:
        if batch and (total + size > _MESSAGES_AT_ONCE or len(batch) == _DOCUMENTS_AT_ONCE):
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += size
    if batch:
        yield batch


async def pages(
    documents: Documents, seen: Seen, first: Document
) -> AsyncIterator[Mapping[bytes, bytes]]:
    """The chunks that `first` was read with, by `chunks_from`, and then the rest."""
    while True:
        yield (
            cells := {key: raw for key, raw in first.cells.items() if key[:1] == layout.MESSAGES}
        )
        if len(cells) < _CHUNKS_AT_ONCE or (last := layout.key_number(max(cells))) >= seen.head.end:
            return
        first = seen.require(await documents.read(first.name, [chunks_from(last)]))


async def credits(
    documents: Documents, seen: Seen, numbers: Sequence[int], known: Mapping[bytes, bytes]
) -> list[Credit]:
    """`known` may have all the conversation's commits, or else none."""

    async def read(spans: Sequence[Span]) -> Mapping[bytes, bytes]:
        if layout.commit_key(seen.head.version) in known:
            return known
        return seen.require(await documents.read(seen.envelope.document, spans)).cells

    view = View(seen.envelope)
    view.head = seen.head
    return await credits_for(view, numbers, read)


async def messages(
    documents: Documents, wanted: Sequence[tuple[Seen, int]]
) -> AsyncIterator[bytes]:
    """The messages of these numbers, in this order."""
    for batch in batches([(each, layout.CHUNK_MESSAGES) for each in wanted]):
        spans: dict[bytes, list[Span]] = {}
        for seen, number in batch:
            spans.setdefault(seen.envelope.document, []).append(chunks_from(number, 1))
        found = await documents.read_all([Load(name, some) for name, some in spans.items()])
        by_name = dict(zip(spans, found, strict=True))
        for seen, number in batch:
            cells, low = (
                seen.require(by_name[seen.envelope.document]).cells,
                layout.chunk_key(number),
            )
            key = min((key for key in cells if key > low), default=layout.chunk_key(number + 1))
            chunk, back = seen.envelope.unpack(key, cells.get(key)), layout.key_number(key) - number
            if back > len(chunk):
                raise seen.envelope.damaged(b"", f"counts message {number + 1}, which is missing")
            yield chunk[-back]
