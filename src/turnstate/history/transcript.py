"""Stored messages as people read them: who says what, and where each exchange starts."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from turnstate.history import formats, steps
from turnstate.history.item import outline
from turnstate.history.part import Part, Role

__all__ = ["Description", "Part", "describe", "split_exchanges"]


@dataclass(frozen=True, slots=True)
class Description:
    role: Role  # "tool" for a message of nothing but tool results, whatever its format calls it
    parts: tuple[Part, ...]
    """Each has a `role`, since one message may hold a prompt, a result and a user's words."""

    @property
    def text(self) -> str:
        """What the message's own speaker says."""
        return "\n".join(p.text for p in self.parts if p.kind == "text" and p.role == self.role)


def describe(message: Any) -> Description:
    """What a message says. A shape that is not known gives parts of the kind "unknown"."""
    reading = formats.read(message)
    runs: list[list[Part]] = []
    for part in reading.parts:
        part.role = reading.speaker(part)
        last = runs[-1][-1] if runs else None
        # The model's words are split where it cites or streams, which may be within a word.
        is_split = (
            part.role == "assistant" and part.kind in ("text", "thinking") and not part.signed
        )
        if last and is_split and (last.kind, last.role) == (part.kind, part.role):
            runs[-1].append(part)
        elif part.kind != "text" or part.text:
            runs.append([part])
    return Description(reading.role, tuple(map(_rejoined, runs)))


def _rejoined(parts: list[Part]) -> Part:
    if len(parts) == 1 and not parts[0].citations:
        return parts[0]
    citations = tuple(dict.fromkeys(each for part in parts for each in part.citations))
    return replace(parts[0], text="".join(part.text for part in parts), citations=citations)


def split_exchanges(messages: list[Any]) -> list[list[Any]]:
    """`messages`, unchanged and in order, cut where each exchange starts.

    What precedes the first exchange, such as system messages, goes with it.
    """
    items = [outline(formats.read(message)) for message in messages]
    starts = [start for start, _, _ in steps.divide(items, True) if items[start].kind == "user"]
    cuts = [0, *starts[1:], len(messages)]
    return [messages[start:stop] for start, stop in pairwise(cuts) if start < stop]
