"""The months that a query names, in English or as in 2027-03."""

import re

_NAMES = (  # noqa: SIM905
    "january february march april may june july august september october november december"
).split()
_NAME = re.compile(rf"\b(?!(?-i:may|march|^May)\b)({'|'.join(_NAMES)})\b", re.I | re.ASCII)
_YEAR = re.compile(r"\b(?:19|20)\d\d\b", re.ASCII)
_ISO = re.compile(r"\b(\d{4})-(0[1-9]|1[0-2])\b", re.ASCII)
_MOST = 24


def named_months(query: str) -> list[tuple[int | None, int]]:
    """Each as its year, if the query has one, and its number from 1."""
    years: set[int | None] = {*map(int, _YEAR.findall(query))} or {None}
    months = {_NAMES.index(name.lower()) + 1 for name in _NAME.findall(query)}
    named = [(year, month) for year in years for month in months]
    return [*named, *((int(year), int(month)) for year, month in _ISO.findall(query))][:_MOST]
