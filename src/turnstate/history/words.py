"""What forgetting needs to know of a message's words."""

from collections.abc import Collection, Iterator
from typing import Any

from turnstate.format.codec import decode
from turnstate.history import formats


def may_be_a_persons(raw: bytes) -> bool:
    """False only for what is known to be the bot's own: a reply, a prompt or a tool's result."""
    reading = formats.read(decode(raw))
    return any(
        reading.speaker(part) in ("user", "unknown") or part.kind == "summary"
        for part in reading.parts
    )


def is_quoted(messages: Collection[bytes], result: bytes) -> bool:
    """Whether a turn's result holds the text of one of these messages, or a piece of it."""
    said = [part.text.strip() for raw in messages for part in formats.read(decode(raw)).parts]
    return result in messages or any(
        text in piece or piece in text
        for piece in filter(None, _pieces(decode(result)))
        for text in filter(None, said)
    )


def _pieces(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list | tuple | set | frozenset):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _pieces(item)
    elif value is not None:
        yield (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()
