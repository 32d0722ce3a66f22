"""What a format must tell: how to read and edit its messages, how to write them, and its rules."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, Literal

from turnstate.history.media import Medium
from turnstate.history.part import Part, Role
from turnstate.history.tree import Edit, Message, Path


@dataclass(slots=True)
class Reading:
    """What a message says, and what is wrong with it. `formats.read` makes one of any value."""

    format: "Format"
    role: Role  # "tool" for a message of nothing but results, whatever its format calls it
    parts: list[Part] = field(default_factory=list)
    fits: frozenset[str] | None = None  # the formats that take it as it is, if not just its own
    id: str | None = None  # one that a request may hold only once
    fixes: list[Edit] = field(default_factory=list)  # for what is half made
    blanks: list[Path] = field(default_factory=list)  # what only some providers refuse
    marks: list[Path] = field(default_factory=list)  # cache marks

    def speaker(self, part: Part) -> Role:
        if part.kind == "tool_result":
            return "tool"
        return part.role or self.role


class Format(ABC):
    """A shape of stored messages. A `body` is the piece, or message, at a part's path."""

    name: str
    repaired = True  # a framework mends its own messages, unless they are to be translated
    takes_blanks = True
    needs_ids = True  # else a call and its result may pair by order and name
    results_key: str | None = None  # results are pieces in this list of a user message
    results_first = False  # before any other piece
    results_together = False  # all of a step's in one message
    results_adjacent = True  # nothing may stand between calls and results; else only no user
    joins_neighbours = True  # model messages in a row are answered together
    unique_call_ids = False  # within a step
    pairs_server_tools = False
    takes_lone_thinking = False  # with nothing after it that the model said or did
    model_may_open: Literal["always", "with words", "never"] = "always"
    system_after_user = False  # a system message stands between a user's message and the model's
    alternates = False
    after_results: Message | None = None  # what must stand between a result and a user's message
    most_images: int | None = None
    most_documents: int | None = None

    def __init__(self) -> None:
        self.alone = frozenset({self.name})  # what a message fits that no other format takes

    @abstractmethod
    def read(self, message: Message) -> Reading: ...

    def text_piece(self, text: str, role: Role) -> Any:
        return {"type": "text", "text": text}

    def with_output(self, body: Message, text: str, media: list[Any]) -> Message:
        """The body of a result, saying `text` instead. `media` are those of its own to keep."""
        content = [self.text_piece(text, "user"), *media] if media else text
        return {**body, "content": content}

    def with_note(self, message: Message, note: str) -> Message | None:
        """Where a text piece cannot stand in for a medium: the message, saying `note` too."""
        return None

    def stand_in(self, call: Part, body: Message, text: str) -> Message:
        """A message that answers this call with a failure."""
        return {"role": "tool", "tool_call_id": call.call_id or "", "content": text}

    def detached(self, message: Message) -> Message | None:
        """The message as it can stand away from where the model made it, if it can."""
        return message

    def finished(self, messages: list[Any]) -> list[Any]:
        """A whole request, after any rule that this format alone has."""
        return messages


class ProviderFormat(Format):
    """One that windows can be translated to."""

    has_system_role = True
    strict_tool_names = True  # letters, digits, _ and -, and 64 at most

    @abstractmethod
    def takes(self, medium: Medium, role: Role) -> bool: ...

    @abstractmethod
    def write(self, role: Role, parts: list[Part]) -> list[Message]:
        """Messages for text, media that it takes, and calls; or for results, as the role "tool"."""
