"""Messages are stored in chunks, and those read or written last are remembered."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from turnstate.backends.contract import Span
from turnstate.format import layout
from turnstate.format.envelope import Envelope
from turnstate.format.ranges import Range, merged

ENTRY_BYTES = 120
"""What Python spends on one cached value beside its bytes."""

_CHUNK_BYTES = 64 * 1024
_CONVERSATION_BYTES = 2 * 1024 * 1024
_NEWEST, _FIRST = 64, 8


def is_full(count: int, size: int) -> bool:
    """Whether a chunk of `count` messages must end, as one more would bring it to `size` bytes.

    Messages compress far better together, but a read should fetch little that it skips.
    """
    return count == layout.CHUNK_MESSAGES or (count > 0 and size > _CHUNK_BYTES)


def divided(messages: Sequence[bytes]) -> Iterator[list[bytes]]:
    chunk: list[bytes] = []
    size = 0
    for raw in messages:
        if is_full(len(chunk), size + len(raw)):
            yield chunk
            chunk, size = [], 0
        chunk.append(raw)
        size += len(raw)
    if chunk:
        yield chunk


def spans(ranges: Iterable[Range]) -> list[Span]:
    """Cover every chunk that has one of these messages."""
    reach = merged((start + 1, stop + layout.CHUNK_MESSAGES) for start, stop in ranges)
    return [Span(layout.chunk_key(low), layout.chunk_key(high)) for low, high in reach]


def read(envelope: Envelope, cells: Mapping[bytes, bytes]) -> Iterator[tuple[int, list[bytes]]]:
    """The chunks among these cells, each with the number of its first message."""
    for key, stored in cells.items():
        if key[:1] == layout.MESSAGES:
            chunk = envelope.unpack(key, stored)
            yield layout.key_number(key) - len(chunk), chunk


def numbered(envelope: Envelope, cells: Mapping[bytes, bytes]) -> dict[int, bytes]:
    found: dict[int, bytes] = {}
    for first, chunk in read(envelope, cells):
        found.update(enumerate(chunk, first))
    return found


class KnownMessages:
    """Encoded messages by number. A view shares these with the views that come from it."""

    __slots__ = ("_known", "are_read", "reach", "weight")

    def __init__(self) -> None:
        self._known: dict[int, bytes] = {}
        self.weight = 0
        self.are_read = False
        """Whether this process has asked for any, and so will want the next ones."""
        self.reach = _NEWEST
        """How many of the newest are worth keeping, going by what turns have fetched."""

    def get(self, number: int) -> bytes | None:
        return self._known.get(number)

    def read(self, ranges: Sequence[Range]) -> list[bytes] | None:
        self.are_read = True
        found: list[bytes] = []
        try:
            for start, stop in ranges:
                found += map(self._known.__getitem__, range(start, stop))
        except KeyError:
            return None
        return found

    def add(self, found: Iterable[tuple[int, bytes]], first: int) -> None:
        """`first` is the number that the history starts at: every window looks there."""
        known = self._known
        for number, raw in found:
            if number not in known:
                known[number] = raw
                self.weight += len(raw) + ENTRY_BYTES
        if len(known) > self.reach * 3 // 2 or self.weight > _CONVERSATION_BYTES:
            self._trim(range(first, first + _FIRST))

    def _trim(self, leading: range) -> None:
        known = self._known
        numbers = sorted(known.keys() - leading)[-self.reach :]
        numbers += filter(known.__contains__, leading)
        kept = dict(zip(numbers, map(known.__getitem__, numbers), strict=True))
        self.weight = sum(map(len, kept.values())) + ENTRY_BYTES * len(kept)
        for number in numbers:
            if self.weight <= _CONVERSATION_BYTES * 3 // 4:
                break
            self.weight -= len(kept.pop(number)) + ENTRY_BYTES
        self._known = kept  # replaced whole, as other threads read it
