"""Finds the agendas that are due, in the backend's `recent` order. Runs on the engine's loop."""

import asyncio
import time
from collections.abc import Set
from functools import partial
from typing import NamedTuple

from turnstate.engine.thread import Engine
from turnstate.format.agenda.due import GRAIN, Band, Due, band_ceiling, band_floor

_FIRST_PAGE, _PAGE = 8, 512


class Found(NamedTuple):
    names: list[bytes]
    has_more: bool
    """Whether others are due that were left for the next look."""
    next_due: float
    """The earliest time in seconds at which another will be."""
    has_waiting: bool
    """Whether one is under way elsewhere, waits for a retry, or is due but for rounding."""


async def find(
    engine: Engine,
    namespace: bytes,
    kind: bytes,
    skip: Set[bytes],
    most: int,
    *,
    with_waiting: bool = False,
) -> Found:
    """Up to `most` of each band, so that no band's backlog starves another's."""
    bands = await asyncio.gather(
        *(_band(engine, namespace, kind, band, skip, most, with_waiting) for band in Band)
    )
    return Found(
        [name for each in bands for name in each.names],
        any(each.has_more for each in bands),
        min(each.next_due for each in bands),
        any(each.has_waiting for each in bands),
    )


async def _band(
    engine: Engine,
    namespace: bytes,
    kind: bytes,
    band: Band,
    skip: Set[bytes],
    most: int,
    with_waiting: bool,
) -> Found:
    database, now, floor = engine.database, time.time_ns() // 1000, band_floor(kind, band)
    before, limit, names = (band_ceiling(kind, band), b""), _FIRST_PAGE, list[bytes]()
    while len(names) < most:
        recent = partial(database.backend.recent, namespace, tag=None, before=before, limit=limit)
        for document in (page := await database.call(recent)):
            if document.updated < floor or (due := Due.of(document.updated)) is None:
                return Found(names, False, float("inf"), False)
            if not (due.has_come(now) or (with_waiting and band is Band.WAITING)):
                waits = band is Band.WAITING or due.time - now <= GRAIN
                return Found(names, False, due.time / 1e6, waits)
            engine.agendas.notice(namespace, document.name, document)
            if document.name not in skip:
                names.append(document.name)
        if len(page) < limit:
            return Found(names, False, float("inf"), False)
        before, limit = (page[-1].updated, page[-1].name), min(limit * 8, _PAGE)
    return Found(names, True, float("inf"), True)
