"""One thing that a message says, in terms that no provider owns."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Literal, NamedTuple

from turnstate.history.media import Medium
from turnstate.history.tree import Path

Role = Literal["system", "user", "assistant", "tool", "unknown"]
PartKind = Literal[
    "text", "thinking", "media", "tool_call", "tool_result", "summary", "setting", "unknown"
]
Outcome = Literal["ok", "failed", "denied", "running"]


class Citation(NamedTuple):
    title: str | None
    source: str | None  # an address, or a file's id

    def __str__(self) -> str:
        return " ".join(filter(None, self))


@dataclass(slots=True)
class Part:
    """All its strings are users' text: escape them for wherever they are shown."""

    kind: PartKind
    text: str = ""  # the words, a call's arguments, a result, or JSON; never inline media
    name: str | None = None  # the tool, the media type, or the type of an unknown part
    call_id: str | None = None
    _: KW_ONLY
    path: Path = field(default=(), compare=False)
    role: Role | None = field(
        default=None, compare=False
    )  # who speaks here, if that is not the message's role
    citations: tuple[Citation, ...] = field(default=(), compare=False)
    medium: Medium | None = field(default=None, compare=False)
    media: "tuple[Part, ...]" = field(default=(), compare=False)  # those in a result
    outcome: Outcome = field(
        default="ok", compare=False
    )  # of a result. A call that may stay open is "running"
    server: bool = field(default=False, compare=False)  # the provider runs this tool itself
    nested: bool = field(
        default=False, compare=False
    )  # a call made by a program that the model started earlier
    signed: bool = field(
        default=False, compare=False
    )  # thinking that holds only after what it was made after
    in_force: str | None = field(
        default=None, compare=False
    )  # it holds until a later part has the same value here

    @property
    def is_blank(self) -> bool:
        return self.kind == "text" and (not self.text or self.text.isspace())
