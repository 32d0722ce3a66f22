"""The stored messages of one version of a conversation, read when they are asked for."""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain, starmap

from turnstate.backends.contract import Load, Span
from turnstate.engine.connector import Connector
from turnstate.engine.credits import credits_for
from turnstate.engine.database import Database
from turnstate.errors import TurnstateError
from turnstate.format import chunks, forgetting, layout
from turnstate.format.ranges import Range
from turnstate.format.view import View
from turnstate.history.timeline import Credit

_TAKEN_ON_TRUST = 100_000  # messages; a damaged head may count more than memory can number


class StoredHistory:
    __slots__ = ("_connector", "_gone", "_length", "_namespace", "_seen", "_view")

    def __init__(
        self,
        connector: Connector,
        namespace: bytes,
        view: View,
        gone: Callable[[bytes], TurnstateError],
        seen: dict[int, bytes] | None = None,
    ) -> None:
        """`gone` makes the error for a conversation that was deleted or erased from since.

        `seen` is given each message that is read, by number.
        """
        self._connector, self._namespace, self._view, self._gone = connector, namespace, view, gone
        self._length, self._seen = view.length(), seen

    def __len__(self) -> int:
        return self._length

    async def read(self, start: int, stop: int) -> list[bytes]:
        ranges, known = self._view.gaps.numbers(start, stop), self._view.messages
        if (raws := known.read(ranges)) is None:
            if stop >= self._length - known.reach:
                known.reach = max(known.reach, self._length - start + layout.CHUNK_MESSAGES)
            job = self._connector.submit(lambda engine: self._fetch(engine.database, ranges))
            raws = await job.wait()
        if self._seen is not None:
            self._seen.update(zip(chain(*starmap(range, ranges)), raws, strict=True))
        return raws

    async def credits(self, start: int, stop: int) -> list[Credit]:
        numbers = [
            n for low, high in self._view.gaps.numbers(start, stop) for n in range(low, high)
        ]

        async def read(spans: Sequence[Span]) -> Mapping[bytes, bytes]:
            job = self._connector.submit(lambda engine: self._cells(engine.database, spans))
            return await job.wait()

        return await credits_for(self._view, numbers, read)

    async def with_summaries(self, positions: Sequence[int]) -> list[int]:
        """These positions, and those of the messages that sum up one of them."""
        spans = [layout.kind_span(layout.COMMIT)]
        job = self._connector.submit(lambda engine: self._cells(engine.database, spans))
        return forgetting.with_summaries(self._view, await job.wait(), positions)

    async def _cells(self, database: Database, spans: Sequence[Span]) -> Mapping[bytes, bytes]:
        view = self._view
        [document] = await database.read(self._namespace, [Load(view.name, spans)])
        if document is None or view.envelope.head(document.head).epoch != view.head.epoch:
            raise self._gone(view.name)
        return document.cells

    async def _fetch(self, database: Database, ranges: Sequence[Range]) -> list[bytes]:
        view = self._view
        if sum(stop - start for start, stop in ranges) > _TAKEN_ON_TRUST:
            await self._fetch(database, [(ranges[-1][1] - 1, ranges[-1][1])])
        numbers = [number for start, stop in ranges for number in range(start, stop)]
        found = {number: raw for number in numbers if (raw := view.messages.get(number))}
        spans = chunks.spans((number, number + 1) for number in numbers if number not in found)
        found.update(fetched := chunks.numbered(view.envelope, await self._cells(database, spans)))
        for number in numbers:
            if number not in found:
                raise view.envelope.damaged(b"", f"counts message {number + 1}, which is missing")
        view.messages.add(fetched.items(), view.gaps.number(0))
        database.cache.reweigh(self._namespace, view)
        return [found[number] for number in numbers]
