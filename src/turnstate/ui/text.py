"""Stored text, numbers and times as people read them. The templates escape the results."""

import re
from datetime import datetime

# HTML drops or replaces controls, UTF-8 has no surrogates, and overrides reorder what follows.
_UNSHOWABLE = re.compile(
    r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)
_CONTEXT = 60


def visible(text: str) -> str:
    return _UNSHOWABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def label(text: str) -> str:
    """An id or a key, in which nothing is invisible."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def cut(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[:longest]}…"


def around(text: str, phrase: str) -> tuple[str, str, str]:
    """What comes just before the phrase, the phrase as it is written there, and what follows."""
    found = re.search(r"\s+".join(map(re.escape, phrase.split())), text, re.IGNORECASE)
    start, stop = found.span() if found else (0, 0)
    before, after = text[:start], text[stop:]
    if len(before) > _CONTEXT:
        before = "…" + re.sub(r"^\S{,20}\s", "", before[-_CONTEXT:])
    if len(after) > 2 * _CONTEXT:
        after = re.sub(r"\s\S{,20}\Z", "", after[: 2 * _CONTEXT]) + "…"
    return before, text[start:stop], after


def clock(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S} UTC"
