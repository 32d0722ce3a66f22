"""What windows need to know about a message, in terms that no provider owns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

Message = dict[str, Any]

# "user" is a real user message; one that carries tool results is "results".
Kind = Literal["system", "user", "model", "results", "other"]

INTERRUPTED = "interrupted, outcome unknown"


class Tool(NamedTuple):
    """A call or a result."""

    id: str | None
    name: str | None  # only where a format pairs by name for want of an id
    body: Message  # the block, part or whole message


@dataclass(frozen=True, slots=True)
class Pairing:
    """How a format puts results beside their calls."""

    interrupted: Callable[[Message], Message]  # a call's body -> the body of a stand-in result
    # Where results are pieces of a user message: the key of that message's list of pieces.
    pieces: str | None = None
    joins_neighbours: bool = True  # model messages in a row are answered together
    adjacent: bool = True  # nothing may stand between calls and results; else only no user


@dataclass(slots=True)
class Item:
    message: Message
    kind: Kind
    pairing: Pairing | None = None
    calls: Sequence[Tool] = ()
    results: Sequence[Tool] = ()
    signed: bool = False  # holds thinking that is tied to all that came before it
    untidy: bool = False  # its format's `tidy` must look at it
    position: int = 0


def text_of(value: object) -> str | None:
    return value if isinstance(value, str) else None


def plain_text(message: Any) -> str | None:
    """What a user or the model says, in a message that has nothing but its role and a string."""
    if type(message) is dict and len(message) == 2 and message.get("role") in ("user", "assistant"):
        content = message.get("content")
        if type(content) is str:
            return content
    return None


def dicts_in(value: object) -> list[Message]:
    if isinstance(value, list | tuple):
        return [inner for inner in value if isinstance(inner, dict)]
    return []


def kind_of_role(role: object) -> Kind:
    if role == "user":
        return "user"
    if role == "assistant":
        return "model"
    return "system" if role in ("system", "developer") else "other"
