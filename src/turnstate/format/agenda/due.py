"""`Due`: when an agenda next needs a worker, kept as its place in the backend's `recent` order.

Each kind of agenda has three bands above all real times, with the earliest highest. So a worker
finds work in one short read, however much lies in the future.
"""

from enum import IntEnum
from typing import NamedTuple

from turnstate.format import layout

GRAIN = 1000
"""Times are rounded up to this many microseconds."""

_WIDTH = 2**48  # grains


class Band(IntEnum):
    SCHEDULED = 0
    """Only timers and the like."""
    WAITING = 1
    """Its next item is under way, or waits for a retry."""
    READY = 2
    """Since that time. No clock can hold it back."""


def band_floor(kind: bytes, band: Band) -> int:
    return layout.DUE_FLOOR + (band + len(Band) * (kind == layout.OUTBOX)) * _WIDTH


def band_ceiling(kind: bytes, band: Band) -> int:
    return band_floor(kind, band) + _WIDTH


class Due(NamedTuple):
    band: Band
    time: int
    """In microseconds."""

    @classmethod
    def of(cls, updated: int) -> "Due | None":
        if not updated:
            return None
        band, rest = divmod(updated - layout.DUE_FLOOR, _WIDTH)
        return cls(Band(band % len(Band)), (_WIDTH - 1 - rest) * GRAIN)

    def updated(self, kind: bytes) -> int:
        return band_ceiling(kind, self.band) - 1 - min(-(-self.time // GRAIN), _WIDTH - 1)

    def has_come(self, now: int) -> bool:
        return self.band is Band.READY or self.time <= now
