"""`Phrase`: what `store.find` looks for, in a text or in its encoding."""

import re

from turnstate.memory.passages import LONGEST

_TOOLS = b"tool", b"function"  # each format has one of these beside a call or a result
_ASCII = bytes(range(128))
_VISIBLE_ASCII = re.compile(r"[!-~]+")
_LETTERS = re.compile(r"(?:[a-z]|[^\s\0-\x7f\ud800-\udfff])+")


def _fold(text: str) -> str:
    """Turkish pairs its dotted and dotless i otherwise, so all four are one letter."""
    return text.casefold().replace("\u0131", "i").replace("\u0307", "")


class Phrase:
    """Any run of spaces and line breaks in it stands for any other."""

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise TypeError(f"The text to find must be a str, not {type(text).__name__}.")
        if not (words := (folded := _fold(text.lstrip("\ufeff"))).split()):
            raise ValueError("The text to find is empty.")
        self._pattern = re.compile(r"\s+".join(map(re.escape, words)))
        runs = map(str.encode, _VISIBLE_ASCII.findall(folded))
        self._outline = re.compile(rb"[^!-~]*+".join(map(re.escape, runs)))
        self._letters = sorted(map(str.encode, _LETTERS.findall(folded)), key=len, reverse=True)
        self._characters = frozenset(folded)

    def may_be_in(self, encoded: bytes) -> bool:
        """Text is UTF-8 within its encoding, but a tool's numbers and punctuation are not."""
        has = (folded := self._folded(encoded)).__contains__
        return all(map(has, self._letters)) and (
            self._outline.search(folded) is not None or any(map(has, _TOOLS))
        )

    def _folded(self, encoded: bytes) -> bytes:
        """`lower` knows only ASCII, and is ten times as fast. Mostly no other letter matters."""
        for letter in set(encoded.translate(None, _ASCII).decode(errors="ignore")):
            folded = _fold(letter)
            if folded != letter and (not folded or self._characters.intersection(folded)):
                return _fold(encoded.decode(errors="ignore")).encode()
        return encoded.lower()

    def excerpt(self, text: str) -> str | None:
        folded = _fold(text)
        if (match := self._pattern.search(folded)) is None:
            return None
        start, stop = match.span()
        if len(folded) != len(text):  # as where ß became ss
            places = [at for at, letter in enumerate(text) for _ in _fold(letter)]
            start, stop = places[start], places[stop - 1] + 1
        start = max(min(start - max(LONGEST - (stop - start), 0) // 2, len(text) - LONGEST), 0)
        return text[start : max(start + LONGEST, stop)]
