"""Makes a conversation of one parsed object, in whichever of the known shapes."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from typing import Any

from turnstate.cli.importing import chatgpt, sharegpt
from turnstate.cli.importing.entries import Owners, conversation, kind_of, time_of
from turnstate.cli.importing.talk import folded, role_of
from turnstate.cli.terminal import complain
from turnstate.history import formats
from turnstate.operate.backfill import Conversation, Refused

_LISTS = ("messages", "conversations", "conversation", "contents")
_TIMES = ("timestamp", "created_at", "time")
_MOST_NOTES = 10


def is_conversation(row: Any) -> bool:
    return _has_messages(row) and not wrapper_field(row)


def wrapper_field(row: dict[str, Any]) -> str | None:
    """The field that holds whole conversations, if this object only wraps them."""
    lists = (name for name, value in row.items() if isinstance(value, list) and value)
    return next(
        (name for name in lists if name != "messages" and _has_messages(row[name][0])), None
    )


def _has_messages(row: Any) -> bool:
    if not isinstance(row, dict) or "role" in row:
        return False
    return not folded(row).keys().isdisjoint((*_LISTS, "mapping"))


class Rows:
    def __init__(self, owners: Owners) -> None:
        self._owners = owners
        self._noted: set[str] = set()

    def conversation(self, place: str, row: Any) -> Conversation:
        if not isinstance(row, dict):
            raise Refused(f"It must be an object, not {kind_of(row)}.")
        left = folded(row)  # what is imported is taken out
        id = left.pop("id" if left.get("id") is not None else "conversation_id", None)
        user, title = _user(left), _title(left)
        messages, times = _messages(left)
        user = self._owners.of(id) if user is None else user
        found = conversation(place, "?" if id is None else id, messages, user, times)
        fields = sorted(left.keys() - {"id"})
        self._note(place, (f"The field {field[:40]!r} is not imported." for field in fields))
        self._note(place, _doubts(messages, times))
        if id is None:
            found = found._replace(id=_digest(found.user, messages), is_unnamed=True)
        return found._replace(title=title)

    def _note(self, place: str, notes: Iterable[str]) -> None:
        """Each only once, since the next row is most often like this one."""
        for note in notes:
            if note not in self._noted and len(self._noted) < _MOST_NOTES:
                self._noted.add(note)
                complain(f"{place}: {note}", "note", "yellow")


def _doubts(messages: list[dict[str, Any]], times: list[Any]) -> Iterator[str]:
    """What is stored as it is, but may not be understood as the file meant it."""
    for message, time in zip(messages, times, strict=True):
        if not role_of(role := message.get("role")) and formats.read(message).role == "unknown":
            who = f"the role {role[:40]!r}" if isinstance(role, str) else "no role"
            yield f"A message with {who} is stored, but as neither the user's nor the model's."
        if not time and (field := next(filter(message.get, _TIMES), None)):
            yield f"A message's {field!r} is neither ISO 8601 nor Unix time, and does not date it."


def _user(left: dict[str, Any]) -> Any:
    other = left.get("user_id")
    if left.get("user") is None and type(other) in (str, int) and other != "":
        left["user"] = left.pop("user_id")
    return left.pop("user", None)


def _title(left: dict[str, Any]) -> str | None:
    return left.pop("title")[:500] or None if isinstance(left.get("title"), str) else None


def _messages(left: dict[str, Any]) -> tuple[Any, list[Any]]:
    name = next((name for name in _LISTS if name in left), None)
    if name is None:
        if "mapping" not in left:
            raise Refused('"messages" is missing.')
        talk = chatgpt.read(left)
        left.clear()  # the rest is ChatGPT's own settings
        return talk.messages, talk.times
    messages = left.pop(name)
    if not (isinstance(messages, list) and messages):
        return messages, []
    if sharegpt.claims(messages[0]) or sharegpt.claims(messages[-1]):
        talk = sharegpt.read(messages, left.pop("system", None))
        messages, times = talk.messages, talk.times
    elif name != "messages" and _has_messages(messages[0]):
        raise Refused(f'"{name}" holds conversations, not messages.')
    else:
        messages = list(map(_with_a_known_role, messages))
        times = list(map(_own_time, messages))
    for field, position in (("updated_at", -1), ("created_at", 0), ("timestamp", 0)):
        if times and (time := time_of(left.get(field))):
            times[position] = times[position] or time
            del left[field]
    return messages, times


def _with_a_known_role(message: Any) -> Any:
    """Or `User` would start no exchange, and no provider would take it."""
    if not isinstance(message, dict):
        return message
    if "role" not in message and "role" in (lower := folded(message)):
        message = lower
    role = role_of(message.get("role"))
    return message if role in (None, message.get("role")) else message | {"role": role}


def _own_time(message: Any) -> Any:
    if isinstance(message, dict):
        return next((time_of(message[field]) for field in _TIMES if field in message), None)
    return None


def _digest(user: str | None, messages: list[Any]) -> str:
    """The same however the file is laid out, ordered or packed."""
    return hashlib.sha256(json.dumps([user, messages], sort_keys=True).encode()).hexdigest()[:20]
