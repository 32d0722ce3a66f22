"""The default token count: an estimate that errs high and needs no tokenizer.

benchmarks/tokens.py measures it against real ones.
"""

import string
from typing import Any

from turnstate.history import formats
from turnstate.history.formats.format import Reading
from turnstate.history.media_tokens import PER_MEDIUM, medium_tokens
from turnstate.history.tree import Edit, edited

PER_MESSAGE = 4

# What a byte of UTF-8 costs, in eighths of a token. Letters that are rare in English cost more,
# which is what lifts other languages, ids and hashes.
_EIGHTHS = [
    (range(256), 8),
    (b" ", 1),
    (string.ascii_lowercase.encode(), 2),
    (b"bfgv", 4),
    (b"jkqxz", 8),
    (string.ascii_uppercase.encode(), 6),
    (string.punctuation.encode(), 6),
    (range(0x80, 0xC0), 3),  # the later bytes of a character
    (range(0xD0, 0xD2), 2),  # Cyrillic
]
_COST = {byte: eighths for group, eighths in _EIGHTHS for byte in group}
# Each byte becomes one with that many bits set, so that counting bits adds the costs in C.
_AS_BITS = bytes((1 << _COST[byte]) - 1 for byte in range(256))

# Sealed reasoning, which the provider opens and counts as the text that it was.
_SEALED = frozenset(
    {"signature", "encrypted_content", "thoughtSignature", "thought_signature", "redactedContent"}
)
_FRAMING = frozenset({"role", "content", "parts", "type", "text"})
_COLLECTIONS = list, tuple, set, frozenset


def estimate_tokens(message: Any) -> int:
    """About how many tokens a message takes, and seldom fewer than it does."""
    return tokens_of(message, formats.read(message))


def tokens_of(message: Any, reading: Reading) -> int:
    """Media by what they are, and all else by its text, whether or not its shape is known."""
    tokens, texts = PER_MESSAGE, []
    media: list[Edit] = []
    for part in reading.parts:
        for each in part.media or (part,):
            if each.medium:
                media.append((each.path, None))
                if (words := each.medium.words()) is None:
                    tokens += medium_tokens(each.medium)
                else:
                    texts.append(words)
    tokens += _gather(edited(message, media) if media else message, texts)
    raw = "".join(texts).encode("utf-8", "surrogatepass")
    eighths = int.from_bytes(raw.translate(_AS_BITS)).bit_count()
    return tokens + (eighths + 7) // 8


def _gather(message: Any, texts: list[str]) -> int:
    """Add the text in `message` to `texts`, and return the tokens of all else in it."""
    tokens, values = 0, [message]
    for value in values:  # which grows by what they hold
        if isinstance(value, str):
            if value[:5] == "data:" and ";base64," in value[:200] and " " not in value:
                tokens += PER_MEDIUM
            else:
                texts.append(value)
        elif isinstance(value, dict):
            is_sealed = value.get("type") == "redacted_thinking"
            for key, inner in value.items():
                if key in _FRAMING:
                    values.append(inner)
                elif (is_sealed or key in _SEALED) and isinstance(inner, str | bytes):
                    tokens += len(inner) // 4
                else:
                    tokens += 2
                    values += key, inner
        elif value is None:
            tokens += 1
        elif isinstance(value, _COLLECTIONS):
            tokens += len(value)
            values += value
        elif isinstance(value, bytes):
            tokens += PER_MEDIUM
        elif isinstance(value, int):
            tokens += 1 + value.bit_length() // 3
        else:
            tokens += 1
            texts.append(str(value))
    return tokens
