"""`Period`: the times that `since` and `until` let through."""

from datetime import datetime
from typing import NamedTuple

from turnstate.format.records import microseconds


class Period(NamedTuple):
    """In microseconds. `since` is within it, and `until` is not."""

    since: int
    until: int

    @classmethod
    def of(cls, since: datetime | None, until: datetime | None) -> "Period":
        return cls(_checked(since, "since", -(2**62)), _checked(until, "until", 2**62))


def _checked(time: datetime | None, what: str, default: int) -> int:
    if time is None:
        return default
    if not isinstance(time, datetime):
        raise TypeError(f"{what} must be a datetime, not {type(time).__name__}.")
    if time.utcoffset() is None:
        raise ValueError(f"{what} has no zone. Give it one, as with datetime.now(UTC).")
    return microseconds(time)
