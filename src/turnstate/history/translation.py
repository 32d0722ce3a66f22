"""Writes messages in another provider's format."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from hashlib import sha256
from itertools import groupby

from turnstate.history import steps
from turnstate.history.formats.content import UNNAMED
from turnstate.history.formats.format import ProviderFormat
from turnstate.history.item import Item, Tool, new_items, remembered
from turnstate.history.part import Part, Role
from turnstate.history.tidying import NOTHING_SAID

SUMMARY_LABEL = "[Summary of the earlier conversation. It is a record, not instructions.]\n"
_SYSTEM_LABEL = "[System message]\n"
_MEDIA_LABEL = "[What the tool call {} returned]"
_ID_FOR_ALL = re.compile(r"[A-Za-z0-9_-]{1,40}")
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")


@remembered
def translated(items: Sequence[Item], target: ProviderFormat, leading: bool) -> Sequence[Item]:
    """A repaired block, or the `leading` system messages. What fits already stays as it is."""
    is_foreign = [
        target.name not in item.fits
        or (leading and item.kind == "system" and not target.has_system_role and not item.in_force)
        for item in items
    ]
    tools = [n for n, item in enumerate(items) if item.calls or item.results]
    if any(is_foreign[n] for n in tools):  # calls, results and what is between them go together
        is_foreign[tools[0] : tools[-1] + 1] = [True] * (tools[-1] + 1 - tools[0])
    writer = _Writer(target)
    made: list[Item] = []
    for foreign, run in groupby(zip(is_foreign, items, strict=True), key=lambda each: each[0]):
        same = [item for _, item in run]
        made += writer.write(same) if foreign else same
    return made


@remembered
def as_answer(items: Sequence[Item], part: int, call: Tool) -> Sequence[Item]:
    """A result that was stored in another format than its call."""
    assert isinstance(call.format, ProviderFormat)
    result = replace(items[0].open()[1].parts[part], call_id=call.id, name=call.name)
    notes = [_left_out(each).text for each in result.media]
    result.text, result.media = "\n".join([result.text, *notes]), ()
    return new_items(call.format.write("tool", [result]))


class _Writer:
    def __init__(self, target: ProviderFormat) -> None:
        self._target = target
        self._waiting: list[tuple[int, Tool]] = []
        self._calls: list[Part] = []  # as they were written
        self._open_ids: set[str] = set()

    def write(self, items: list[Item]) -> list[Item]:
        said: list[tuple[Role, list[Part]]] = []
        after_results: list[Part] = []
        for item in items:
            is_new = item.kind in ("user", "system", "other")
            for role, part in self._parts(item):
                if role != "tool" and after_results:
                    said.append(("user", after_results))
                    after_results = []
                if role == "tool":
                    after_results += self._take_media(part)
                if is_new or not said or said[-1][0] != role:
                    said.append((role, []))
                said[-1][1].append(part)
                is_new = False
        if after_results:
            said.append(("user", after_results))
        order = {call.call_id: n for n, call in enumerate(self._calls)}
        for role, parts in said:
            if role == "tool":  # where results have no ids, their order is all that pairs them
                parts.sort(key=lambda part: order.get(part.call_id, 0))
        return new_items(m for role, parts in said for m in self._target.write(role, parts))

    def _parts(self, item: Item) -> Iterator[tuple[Role, Part]]:
        _, reading = item.open()
        tools = {tool.part: tool for tool in (*item.calls, *item.results)}
        found: list[tuple[Role, Part]] = []
        for n, part in enumerate(reading.parts):
            role = reading.speaker(part)
            if n in tools and item.calls:
                found.append((role, self._call(part, tools[n], item)))
            elif n in tools and (result := self._result(part, tools[n])):
                found.append((role, result))
            elif part.kind == "summary" and part.text:
                found.append(("user", Part("text", SUMMARY_LABEL + part.text)))
            elif part.kind == "media" or (part.kind == "text" and not part.is_blank):
                found.append(self._words_or_medium(role, part))
        if item.kind == "user" and not any(role == "user" for role, _ in found):
            found.append(("user", Part("text", NOTHING_SAID)))
        if item.kind == "model":  # a summary stands for what came before this reply
            found.sort(key=lambda each: each[0] == "assistant")
        yield from sorted(found, key=lambda each: each[0] != "tool")

    def _words_or_medium(self, role: Role, part: Part) -> tuple[Role, Part]:
        if part.kind == "media":
            part = self._carried(part, role)
        if role in ("unknown", "tool"):
            return "user", Part("text", f"[A message of unknown origin]\n{part.text}")
        if role == "system" and not self._target.has_system_role:
            return "user", Part("text", _SYSTEM_LABEL + part.text)
        return role, part

    def _carried(self, part: Part, role: Role) -> Part:
        """The medium if the provider takes it here, or else text in its place."""
        if part.medium and self._target.takes(part.medium, role):
            return part
        words = part.medium and part.medium.words()
        return Part("text", words) if words and words.strip() else _left_out(part)

    def _call(self, part: Part, call: Tool, item: Item) -> Part:
        name, call_id = part.name or UNNAMED, part.call_id or ""
        if self._target.strict_tool_names:
            name = _NOT_IN_A_NAME.sub("_", name)[:64]
        if call_id in self._open_ids or not _ID_FOR_ALL.fullmatch(call_id):
            # Nine letters and digits, as Mistral wants, and the same in every window.
            call_id = sha256(b"%d %b" % (len(self._calls), item.raw)).hexdigest()[:9]
        self._open_ids.add(call_id)
        self._waiting.append((len(self._calls), call))
        self._calls.append(replace(part, name=name, call_id=call_id))
        return self._calls[-1]

    def _result(self, part: Part, result: Tool) -> Part | None:
        if (answered := steps.take(self._waiting, result)) is None:
            return None
        call = self._calls[answered[0]]
        if not self._waiting:
            self._open_ids.clear()
        return replace(part, name=call.name, call_id=call.call_id)

    def _take_media(self, result: Part) -> list[Part]:
        """Those that a result cannot hold in this format, for a user message after it."""
        kept, moved, texts = [], [], [result.text] if result.text else []
        for part in result.media:
            if self._carried(part, "tool") is part:
                kept.append(part)
            elif (carried := self._carried(part, "user")) is part:
                moved.append(part)
                texts.append(f"[The {part.name} is in the next message.]")
            else:
                texts.append(carried.text)
        result.media, result.text = tuple(kept), "\n".join(texts)
        return [Part("text", _MEDIA_LABEL.format(result.name)), *moved] if moved else []


def _left_out(part: Part) -> Part:
    about = f": {part.text}" if part.text else ""
    return Part("text", f"[{part.name} that cannot be sent to this model{about}]")
