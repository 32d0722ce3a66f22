"""Keeps each of a thread's messages once, in the conversation's history, under a number.

An entry is LangChain's own `{"type", "data"}` with a `"number"`. The number is stored because
positions shift: messages are erased with their user, and the application may add its own.
"""

from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage

from turnstate import History
from turnstate.integrations.langgraph.values import GONE, MESSAGE_CLASSES, Codec

_NEAR = 32  # reading this many that are not wanted costs less than another read


class _Stored(NamedTuple):
    number: int
    type: str
    data: dict[str, Any]
    fields: dict[str, Any]
    """`data` with the defaults, to compare with a live message as it is."""
    spelled: dict[str, str]
    """The `repr` of each field that may hold a number: to `==`, 1 is 1.0 and `True`."""

    def has(self, fields: dict[str, Any]) -> bool:
        try:
            return self.fields == fields and (
                not self.spelled or all(repr(fields[k]) == v for k, v in self.spelled.items())
            )
        except ValueError:  # an array does not say whether it is equal
            return False


@cache
def _defaults(type_: str) -> dict[str, Any]:
    fields = MESSAGE_CLASSES[type_].model_fields
    return {
        name: field.get_default(call_default_factory=True)
        for name, field in fields.items()
        if not field.is_required()
    }


@cache
def _blank(type_: str) -> tuple[dict[str, Any], list[str]]:
    """Every field in its order, and those whose default each message needs a copy of."""
    fields = dict.fromkeys(MESSAGE_CLASSES[type_].model_fields) | _defaults(type_)
    return fields, [name for name, item in fields.items() if type(item) in (dict, list)]


def _likeness(fields: dict[str, Any]) -> Any:
    return fields["id"] or (fields["content"] if type(fields["content"]) is str else None)


def number_of(entry: dict[Any, Any]) -> int | None:
    """None for an entry of the history that is not ours."""
    number = entry.get("number")
    return number if type(number) is int and entry.keys() == {"type", "data", "number"} else None


class Messages:
    """Those that have been read, and those that are yet to be appended."""

    def __init__(self, count: int, length: int) -> None:
        self.count = count
        """How many numbers have been given out."""
        self.shift = length - count
        """What to add to a recent message's number to get its position."""
        self.added: list[dict[str, Any]] = []
        self._sought: set[int] = set()
        self._by_number: dict[int, _Stored] = {}
        self._alike: dict[Any, list[_Stored]] = {}

    @property
    def are_all_read(self) -> bool:
        return len(self._sought) == self.count

    async def load(self, history: History, numbers: Iterable[int]) -> None:
        wanted = sorted(set(numbers) - self._sought)
        spans: list[list[int]] = []
        for number in wanted:
            if spans and number - spans[-1][1] < _NEAR:
                spans[-1][1] = number + 1
            else:
                spans.append([number, number + 1])
        for start, stop in spans:
            self._learn(
                await history.between(max(start + self.shift, 0), max(stop + self.shift, 0))
            )
        if not all(number in self._by_number for number in wanted):
            count = self.count
            self._learn(await history.messages())
            wanted = [*range(count)]
        self._sought.update(wanted)

    def _learn(self, entries: Iterable[dict[str, Any]]) -> None:
        for entry in entries:
            if (number := number_of(entry)) is not None and number not in self._by_number:
                type_, data = entry["type"], entry["data"]
                spelled = {name: repr(item) for name, item in data.items() if type(item) is not str}
                stored = _Stored(number, type_, data, _defaults(type_) | data, spelled)
                self._alike.setdefault(_likeness(stored.fields), []).append(stored)
                self._by_number[number] = stored

    def number(
        self, message: BaseMessage, taken: set[int], codec: Codec, likely: int | None = None
    ) -> int:
        """Goes by what the message holds now, since nodes change messages in place too.

        Equal messages in one list keep their own numbers: those so far are `taken`.
        """
        extra = message.__pydantic_extra__
        fields = vars(message) | extra if extra else vars(message)
        if (
            likely in self._by_number
            and likely not in taken
            and self._by_number[likely].has(fields)
        ):
            return likely
        alike = self._alike.get(_likeness(fields), ())
        for stored in alike:
            if stored.number not in taken and stored.has(fields):
                return stored.number
        defaults = _defaults(message.type)
        data = {name: codec.pack(value) for name, value in fields.items()}
        data = {name: tree for name, tree in data.items() if defaults.get(name, GONE) != tree}
        for stored in alike:  # one that holds objects is only equal in its packed form
            if stored.number not in taken and stored.has(defaults | data):
                return stored.number
        entry = {"type": message.type, "data": data, "number": self.count}
        self.added.append(entry)
        self._learn([entry])
        self._sought.add(self.count)
        self.count += 1
        return self.count - 1

    def drop_added(self) -> None:
        """They will not be appended after all."""
        for entry in self.added:
            stored = self._by_number.pop(entry["number"])
            self._alike[_likeness(stored.fields)].remove(stored)
            self._sought.remove(stored.number)
        self.count -= len(self.added)
        self.added.clear()

    def message(self, number: int, codec: Codec) -> Any:
        if (stored := self._by_number.get(number)) is None:
            return GONE
        # The class's own constructor would rewrite it: it brings back tool calls that were removed.
        cls, (blank, mutable) = MESSAGE_CLASSES[stored.type], _blank(stored.type)
        fields = blank | {name: blank[name].copy() for name in mutable} | codec.unpack(stored.data)
        message = cls.__new__(cls)
        extra = {name: fields.pop(name) for name in stored.data if name not in blank}
        message.__setstate__(
            {
                "__dict__": fields,
                "__pydantic_extra__": extra,
                "__pydantic_fields_set__": {*stored.data},
                "__pydantic_private__": None,
            }
        )
        return message
