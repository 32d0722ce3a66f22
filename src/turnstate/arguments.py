"""The checks that ids, times, counts and versions pass before anything is written."""

from datetime import timedelta
from uuid import UUID

Id = str | int | UUID
Seconds = float | timedelta

MAX_ID_BYTES = 1024
_FOREVER = 100 * 365 * 86_400.0  # longer times overflow timers and databases


def checked_id(value: Id, what: str) -> str:
    if type(value) is int:
        value = str(value)
    if type(value) is str and value.isascii() and 0 < len(value) <= MAX_ID_BYTES:
        return value
    if isinstance(value, bool) or not isinstance(value, str | int | UUID):
        raise TypeError(f"The {what} must be a str, int or UUID, not {type(value).__name__}.")
    text = str.__str__(value) if isinstance(value, str) else str(value)
    try:
        size = len(text[: MAX_ID_BYTES + 1].encode())
    except UnicodeEncodeError:
        raise ValueError(f"The {what} has half a surrogate pair, which is not UTF-8.") from None
    if not 0 < size <= MAX_ID_BYTES:
        raise ValueError(f"The {what} must be 1 to {MAX_ID_BYTES:,} bytes of UTF-8.")
    return text


def optional_id(value: Id | None, what: str) -> str | None:
    return None if value is None else checked_id(value, what)


def checked_seconds(value: Seconds, what: str, *, zero: bool = False) -> float:
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise TypeError(f"{what} must be seconds or a timedelta, not {type(value).__name__}.")
    if not (seconds > 0 or (zero and seconds == 0)):
        raise ValueError(f"{what} must be {'zero or more' if zero else 'above zero'}.")
    return min(seconds, _FOREVER)


def require_count(name: str, value: object, least: int) -> None:
    if not isinstance(value, int) or isinstance(value, bool):
        raise TypeError(f"{name} must be an int, not {type(value).__name__}.")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}.")


def optional_version(value: int | None, what: str) -> int | None:
    return None if value is None else checked_version(value, what)


def checked_version(value: int, what: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"{what} must be a version number, not {type(value).__name__}.")
    return value
