"""Finds what `turn.forget` overwrites. Runs on the engine's loop.

A forgotten message leaves a marker in its chunk, so that each commit still has all its numbers.
"""

from collections.abc import Sequence
from typing import NamedTuple

from turnstate.backends.contract import Load, Span
from turnstate.engine.database import Database
from turnstate.format import layout, records
from turnstate.format.codec import encode
from turnstate.format.ranges import Range, merged, read_ranges
from turnstate.format.view import View

MARKER = encode({"forgotten": True}, "message")


class Forgetting(NamedTuple):
    positions: Sequence[int]
    """In order, and each once."""
    removed: list[Range]
    """The numbers of these messages, and of all that were removed before."""
    chunks: dict[bytes, list[bytes]]


async def prepare(
    database: Database, namespace: bytes, view: View, positions: Sequence[int]
) -> Forgetting:
    earlier = read_ranges(view.cells(layout.GAPS).get(layout.REMOVED))
    removed = merged([*earlier, *((n, n + 1) for n in map(view.gaps.number, positions))])
    reach = merged((start + 1, stop + layout.CHUNK_MESSAGES) for start, stop in removed)
    spans = [Span(layout.chunk_key(low), layout.chunk_key(high)) for low, high in reach]
    [document] = await database.read(namespace, [Load(view.name, spans)])
    numbers = {number for start, stop in removed for number in range(start, stop)}
    chunks = {}
    for key, stored in document.cells.items() if document else ():
        chunk = records.unpack(view.envelope, key, stored)
        numbered = enumerate(chunk, layout.key_number(key) - len(chunk))
        if (after := [MARKER if number in numbers else raw for number, raw in numbered]) != chunk:
            chunks[key] = after
    return Forgetting(positions, removed, chunks)
