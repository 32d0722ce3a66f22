"""What every reader gives: conversations that are fit to store, and problems in place of others."""

import json
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import accumulate, islice
from typing import Any, NamedTuple

from turnstate.arguments import checked_id
from turnstate.cli.terminal import Failure
from turnstate.errors import UnsupportedValue
from turnstate.format.codec import encode
from turnstate.history.transcript import split_exchanges
from turnstate.operate.backfill import Backfilled, Conversation, Refused

MAX_VALUES = 2_000_000
"""In one conversation. Parsed, a small value takes many times its bytes."""

_JSON_NAMES = {dict: "an object", list: "a list", str: "text", bool: "true or false"}
_TO_A_VALUE = re.compile(rb'(?:[^",\[{]++|"(?:[^"\\]++|\\.)*+"?)*+.?', re.DOTALL)


class Problem(NamedTuple):
    place: str
    cause: str


class Copied(NamedTuple):
    """A conversation that its reader has stored, through the framework's adapter."""

    place: str
    done: Backfilled


Entry = Conversation | Problem | Copied


class Owners(NamedTuple):
    """Whose a conversation is when its source does not say."""

    user: str | None = None
    in_id: re.Pattern[str] | None = None

    def of(self, id: object) -> str | None:
        if self.in_id is None:
            return self.user
        found = None if id is None else self.in_id.search(str(id))
        if not (user := (found and found[min(self.in_id.groups, 1)]) or self.user):
            raise Refused("--user-in-id finds no user in its id. Add --user for such as this.")
        return user


def time_of(value: object) -> datetime | None:
    """From ISO 8601, which is UTC unless it says, or from seconds or milliseconds since 1970."""
    try:
        if isinstance(value, str):
            value = float(value) if value[:9].isdigit() else datetime.fromisoformat(value.strip())
        if isinstance(value, int | float):
            value = datetime.fromtimestamp(value / 1000 if value > 1e11 else value, UTC)
        if isinstance(value, datetime):
            time = value.replace(tzinfo=value.tzinfo or UTC).astimezone(UTC)
            return time if time.year > 1970 else None  # or it is an offset, or stands for none
    except (ValueError, OverflowError, OSError):
        pass
    return None


def unreadable(error: object) -> Failure:
    cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
    return Failure(f"The source cannot be read: {cause}.")


def kind_of(value: object) -> str:
    return "null" if value is None else _JSON_NAMES.get(type(value), "a number")


def conversation(
    place: str, id: Any, messages: Any, user: Any = None, times: Sequence[datetime | None] = ()
) -> Conversation:
    id, user = checked("id", id), None if user is None else checked("user", user)
    if not isinstance(messages, list):
        raise Refused(f'"messages" must be a list, not {kind_of(messages)}.')
    raws = []
    for number, message in enumerate(messages, 1):
        if not isinstance(message, dict):
            raise Refused(f"Message {number} must be an object, not {kind_of(message)}.")
        try:
            raws.append(encode(message, f"Message {number}"))
        except UnsupportedValue as error:
            raise Refused(str(error)) from None
    ends = list(accumulate(map(len, split_exchanges(messages))))
    return Conversation(place, id, user, raws, ends, times)


def checked(field: str, value: Any) -> str:
    if type(value) not in (str, int):
        given = "a fraction" if isinstance(value, float) else kind_of(value)
        raise Refused(f'"{field}" must be text or a whole number, not {given}.')
    try:
        return checked_id(value, field)
    except ValueError as error:
        raise Refused(str(error)) from None


def too_many_values() -> Refused:
    return Refused(f"It is over the limit of {MAX_VALUES:,} values a conversation.")


def parse_json(raw: bytes) -> Any:
    if _has_too_many_values(raw):
        raise too_many_values()
    try:
        return _DECODER.decode(raw.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise Refused(f"Byte {error.start + 1} is not UTF-8. Save the file as UTF-8.") from None
    except json.JSONDecodeError as error:
        reason = error.msg.removesuffix(" at")
        is_spread = "\n" in error.doc.rstrip()
        at = f"its line {error.lineno}" if is_spread else f"column {error.pos + 1}"
        raise Refused(f"Not valid JSON: {reason} at {at}.") from None
    except RecursionError:
        raise Refused("It is nested too deep.") from None
    except ValueError:
        raise Refused("A number has too many digits.") from None


def json_in(text: str) -> Any:
    """What a text within a conversation holds as JSON, or else `None`."""
    if _has_too_many_values(text.encode(errors="replace")):
        raise too_many_values()
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError, Refused):
        return None


def _has_too_many_values(raw: bytes) -> bool:
    """A value follows each comma or opening bracket that is not within a string."""
    if len(raw) <= MAX_VALUES or sum(map(raw.count, b",[{")) <= MAX_VALUES:
        return False
    return any(islice(_TO_A_VALUE.finditer(raw), MAX_VALUES + 2, None))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entries = dict(pairs)
    if len(entries) < len(pairs):
        raise Refused("An object has the same key twice, so one of its values would be lost.")
    return entries


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)
