"""How a note in a user's memory is stored. ("Notes" alone are those on a history.)"""

from datetime import datetime
from typing import Any, NamedTuple

from turnstate.format import layout
from turnstate.format.codec import decode, encode
from turnstate.format.shapes import misshapen

MemoChanges = dict[tuple[bytes, str], bytes | None]
"""Encoded notes by their user's document and their key. `None` removes."""


class Memo(NamedTuple):
    text: str
    time: datetime
    conversation: str | None = None
    meta: Any = None
    expires: datetime | None = None

    def encoded(self) -> bytes:
        fields = {name: value for name, value in self._asdict().items() if value is not None}
        return encode(fields, "note")

    @classmethod
    def of(cls, raw: bytes) -> "Memo":
        match fields := decode(raw):
            case {"text": str(text), "time": datetime() as time} if time.tzinfo:
                memo = cls(text, time, *map(fields.get, cls._fields[2:]))
                ends = time if memo.expires is None else memo.expires
                if type(ends) is datetime and ends.tzinfo and type(memo.conversation or "") is str:
                    return memo
        raise misshapen("A stored note")

    def is_shown(self, conversation: str | None, now: datetime) -> bool:
        """Within one conversation, or with `None` everywhere."""
        is_here = conversation is None or conversation == self.conversation
        return is_here and (self.expires is None or now < self.expires)


def memo_key(key: str) -> bytes:
    return layout.state_key(layout.MEMO, key)


def memo_vectors_key(key: str) -> bytes:
    return layout.state_key(layout.MEMO_VECTORS, key)
