"""The default token count: an estimate that errs high and needs no tokenizer.

benchmarks/tokens.py measures it against real ones.
"""

import string
from typing import Any

from turnstate.history.formats.item import plain_text

PER_MESSAGE = 4
PER_MEDIUM = 1600  # about a full-size picture; long audio and documents cost more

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

_MEDIA_TYPES = frozenset(
    {"image", "image_url", "input_image", "input_audio", "file", "input_file"}
    | {"computer_screenshot", "image_generation_call", "base64", "binary"}
)
_MEDIA_FIELDS = frozenset(
    {"image_url", "source", "data", "result", "input_audio", "file", "file_id", "base64", "url"}
)
_MEDIA_PARTS = frozenset({"inline_data", "inlineData", "file_data", "fileData"})
# Sealed reasoning, which the provider opens and counts as the text that it was.
_SEALED = frozenset({"signature", "encrypted_content", "thoughtSignature", "thought_signature"})
_FRAMING = frozenset({"role", "content", "parts", "type", "text"})


def estimate_tokens(message: Any) -> int:
    """About how many tokens a message takes, and seldom fewer than it does."""
    text = plain_text(message)
    if text is not None and not text.startswith("data:"):
        text, other = message["role"] + text, 0
    else:
        texts: list[str] = []
        other = _gather(message, texts)
        text = "".join(texts)
    raw = text.encode("utf-8", "surrogatepass")
    eighths = int.from_bytes(raw.translate(_AS_BITS)).bit_count()
    return PER_MESSAGE + other + (eighths + 7) // 8


def _gather(value: Any, texts: list[str]) -> int:
    """Add the text in `value` to `texts`, and return the tokens of all else in it."""
    if isinstance(value, str):
        if value.startswith("data:") and ";base64," in value[:200] and " " not in value:
            return PER_MEDIUM
        texts.append(value)
        return 0
    if isinstance(value, dict):
        return _gather_fields(value, texts)
    if isinstance(value, list | tuple | set | frozenset):
        return len(value) + sum([_gather(inner, texts) for inner in value])
    if isinstance(value, bytes):
        return PER_MEDIUM
    if isinstance(value, int):
        return 1 + value.bit_length() // 3
    texts.append("" if value is None else str(value))
    return 1


def _gather_fields(fields: dict[Any, Any], texts: list[str]) -> int:
    type_ = fields.get("type") or fields.get("kind")
    is_medium = isinstance(type_, str) and type_ in _MEDIA_TYPES
    tokens = 0
    for key, value in fields.items():
        if key in _FRAMING:
            tokens += _gather(value, texts)
        elif value and (key in _MEDIA_PARTS or (is_medium and key in _MEDIA_FIELDS)):
            tokens += PER_MEDIUM
        elif isinstance(value, str | bytes) and (key in _SEALED or type_ == "redacted_thinking"):
            tokens += len(value) // 4
        else:
            tokens += 2 + _gather(key, texts) + _gather(value, texts)
    return tokens
