"""Cuts a long text into passages, each of which is ranked, embedded and shown by itself."""

from turnstate.format.shapes import misshapen

LONGEST = 1000
"""In characters: about what a small embedding model reads."""

_BREAKS = ("\n\n", "\n", ". ", "。", "? ", "! ", " ")


def passages(text: str) -> list[str]:
    """Stored indexes count on these cuts: a change needs another `terms.SCHEME`."""
    found, start = [], 0
    while len(text) - start > LONGEST:
        stop = start + LONGEST
        for mark in _BREAKS:
            if (at := text.rfind(mark, start + LONGEST // 2, stop)) >= 0:
                stop = at + len(mark)
                break
        found.append(text[start:stop].strip())
        start = stop
    found.append(text[start:].strip() if start else text)
    return [passage for passage in found if passage and not passage.isspace()]


def indexed(found: list[str], place: int) -> str:
    """The one of a message's passages that its index names."""
    if place >= len(found):
        raise misshapen("A stored message or its index")
    return found[place]
