"""Turns text in any script into terms: numbers that stand for its words' stems."""

import sys
import threading
import unicodedata
from functools import lru_cache
from hashlib import blake2b
from importlib.metadata import version

import regex
import snowballstemmer

# It hands over to PyStemmer, which is far faster, where that is installed.
SCHEME = f"2 {version('pystemmer' if 'Stemmer' in sys.modules else 'snowballstemmer')}"
"""Stored with an index, which is made anew once its terms would come out otherwise."""

TERM_BITS = 36

# Where a script has no spaces, or glues particles to its words, pairs of characters stand in.
_SYLLABLES = r"\p{Han}\p{Hangul}"
_UNSPACED = _SYLLABLES + r"\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = regex.compile(
    rf"(?V1)[[\p{{L}}\p{{N}}]--[{_UNSPACED}]][[\p{{L}}\p{{N}}\p{{M}}]--[{_UNSPACED}]]*"
    rf"|([{_UNSPACED}]+)|\p{{Extended_Pictographic}}"
)
_SYLLABLE = regex.compile(f"[{_SYLLABLES}]")
_EVIDENT_WORD = regex.compile(r"(?<!\p{Han})\p{Han}{2}(?!\p{Han})|\p{Katakana}[\p{Katakana}ー]+")
_ASCII = str.maketrans({n: chr(n).lower() if chr(n).isalnum() else " " for n in range(128)})
_ACCENTS = regex.compile(r"(?<=[\p{Latin}\p{Greek}\p{Hebrew}\p{Arabic}])\p{Mn}+")
_PLAIN = str.maketrans("\u0131łøđ", "ilod")  # letters that do not decompose
_LANGUAGES = {"CYRILLIC": "russian", "GREEK": "greek", "ARABIC": "arabic", "DEVANAGARI": "hindi"}
_LONGEST_WORD = 100

_FILLERS = frozenset(
    """a about after all also am an and any are as at be been before being between both but by can
    could d did do does doing for from had has have having he her hers him his how i if in into is
    it its ll m many me much my of on or our re s she should so some t than that the their them
    then there these they this those to us ve was we were what when where which who whom whose why
    will with would you your""".split()  # noqa: SIM905 (as a list it would fill a page)
)


def words(text: str) -> list[str]:
    if text.isascii():
        return text.translate(_ASCII).split()
    found: list[str] = []
    text = unicodedata.normalize("NFKC", text).casefold().replace("\N{SOFT HYPHEN}", "")
    for match in _WORD.finditer(text):
        if (run := match[1]) is None or len(run) == 1:
            found.append(match[0])
        else:
            found += _SYLLABLE.findall(run)
            found += map(str.__add__, run, run[1:])
    return found


def terms(text: str) -> list[int]:
    return [_term(word[:_LONGEST_WORD]) for word in words(text)]


def query_words(query: str) -> list[tuple[int, ...]]:
    """Each once, as its terms. Those that only make it a question count if it has no others.

    Two Han characters by themselves, or a run of katakana, are one word of several terms.
    """
    query = unicodedata.normalize("NFKC", query)
    evident = {tuple(sorted({*terms(word)})) for word in _EVIDENT_WORD.findall(query)}
    said = words(_EVIDENT_WORD.sub(" ", query))
    telling = [word for word in said if word not in _FILLERS] or ([] if evident else said)
    return sorted(evident | {(_term(word[:_LONGEST_WORD]),) for word in telling})


class _Stemmers(threading.local):
    """A stemmer must stay on one thread."""

    def __init__(self) -> None:
        self.of = {
            each: snowballstemmer.stemmer(each) for each in ("english", *_LANGUAGES.values())
        }


_stemmers = _Stemmers()


@lru_cache(1 << 16)
def _term(word: str) -> int:
    if word.isdecimal():  # in any script
        word = "".join(str(int(digit)) for digit in word)
    script = unicodedata.name(word[0], "").partition(" ")[0]
    word = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFD", word)))
    stem: str = _stemmers.of[_LANGUAGES.get(script, "english")].stemWord(word.translate(_PLAIN))
    return int.from_bytes(blake2b(stem.encode(), digest_size=8).digest()) >> 64 - TERM_BITS
