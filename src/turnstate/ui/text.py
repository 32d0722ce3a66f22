"""Stored text, numbers and times as people read them. The templates escape the results."""

import re
from datetime import datetime

from turnstate.display.values import first_difference

# HTML drops or replaces controls, UTF-8 has no surrogates, and overrides reorder what follows.
_UNSHOWABLE = re.compile(
    r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)
_CONTEXT = 24


def visible(text: str) -> str:
    return _UNSHOWABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def label(text: str) -> str:
    """An id or a key, in which nothing is invisible."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def cut(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[:longest]}…"


def from_first_difference(old: str, new: str) -> tuple[str, str]:
    """Or two long values that start alike would be cut to the same text."""
    start = first_difference(old, new) - _CONTEXT
    return (f"…{old[start:]}", f"…{new[start:]}") if start > _CONTEXT else (old, new)


def clock(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S} UTC"
