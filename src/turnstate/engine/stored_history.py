"""The stored messages of one version of a conversation, read when they are asked for."""

from collections.abc import Callable, Sequence

from turnstate.backends.contract import Load
from turnstate.engine.database import Database
from turnstate.engine.thread import Connector
from turnstate.errors import TurnstateError
from turnstate.format import layout, records
from turnstate.format.ranges import Range, merged
from turnstate.format.view import View


class StoredHistory:
    __slots__ = ("_connector", "_gone", "_namespace", "_view")

    def __init__(
        self,
        connector: Connector,
        namespace: bytes,
        view: View,
        gone: Callable[[bytes], TurnstateError],
    ) -> None:
        """`gone` makes the error for a conversation that was deleted or erased from since."""
        self._connector, self._namespace, self._view, self._gone = connector, namespace, view, gone

    def __len__(self) -> int:
        return self._view.gaps.length(self._view.head.end)

    async def read(self, start: int, stop: int) -> list[bytes]:
        ranges = self._view.gaps.ranges(start, stop)
        if (cached := self._view.messages.read(ranges)) is not None:
            return cached
        view, fetch = self._view, self._fetch
        if stop >= len(self) - view.messages.reach:
            view.messages.reach = max(
                view.messages.reach, len(self) - start + layout.CHUNK_MESSAGES
            )
        return await self._connector.submit(lambda engine: fetch(engine.database, ranges)).wait()

    async def _fetch(self, database: Database, ranges: Sequence[Range]) -> list[bytes]:
        view = self._view
        numbers = [number for start, stop in ranges for number in range(start, stop)]
        found = {number: raw for number in numbers if (raw := view.messages.get(number))}
        lacking = merged((number, number + 1) for number in numbers if number not in found)
        # Neighbouring ranges can share chunks, so their spans are joined.
        reach = layout.CHUNK_MESSAGES
        padded = merged((start, stop + reach) for start, stop in lacking)
        spans = [layout.chunk_span(start, stop - reach) for start, stop in padded]
        [document] = await database.read(self._namespace, [Load(view.name, spans)])
        if document is None:
            raise self._gone(view.name)
        if records.read_head(view.envelope, document.head).epoch != view.head.epoch:
            raise self._gone(view.name)
        fetched: dict[int, bytes] = {}
        for key, stored in document.cells.items():
            chunk = records.unpack(view.envelope, key, stored)
            fetched.update(enumerate(chunk, layout.key_number(key) - len(chunk)))
        found.update(fetched)
        for number in numbers:
            if number not in found:
                raise view.envelope.damaged(b"", f"counts message {number + 1}, which is missing")
        view.messages.add(fetched.items(), view.gaps.number(0))
        database.reweigh(self._namespace, view)
        return [found[number] for number in numbers]
