"""What every reader gives: conversations that are fit to store, and problems in place of others."""

import json
from itertools import accumulate
from typing import Any, NamedTuple

from turnstate.arguments import checked_id
from turnstate.errors import UnsupportedValue
from turnstate.format.codec import encode
from turnstate.history.transcript import split_exchanges
from turnstate.operate.backfill import Conversation, Refused

_JSON_NAMES = {dict: "an object", list: "a list", str: "text", bool: "true or false"}


class Problem(NamedTuple):
    place: str
    cause: str


Entry = Conversation | Problem


def kind_of(value: object) -> str:
    return "null" if value is None else _JSON_NAMES.get(type(value), "a number")


def conversation(place: str, id: Any, messages: Any, user: Any = None) -> Conversation:
    id, user = _checked("id", id), None if user is None else _checked("user", user)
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
    return Conversation(place, id, user, raws, ends)


def _checked(field: str, value: Any) -> str:
    if type(value) not in (str, int):
        given = "a fraction" if isinstance(value, float) else kind_of(value)
        raise Refused(f'"{field}" must be text or a whole number, not {given}.')
    try:
        return checked_id(value, field)
    except ValueError as error:
        raise Refused(str(error)) from None


def parse_json(raw: bytes) -> Any:
    try:
        return _DECODER.decode(raw.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise Refused(f"Byte {error.start + 1} is not UTF-8. Save the file as UTF-8.") from None
    except json.JSONDecodeError as error:
        reason = error.msg.removesuffix(" at")
        raise Refused(f"Not valid JSON: {reason} at column {error.pos + 1}.") from None
    except RecursionError:
        raise Refused("It is nested too deep.") from None
    except ValueError:
        raise Refused("A number has too many digits.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entries = dict(pairs)
    if len(entries) < len(pairs):
        raise Refused("An object has the same key twice, so one of its values would be lost.")
    return entries


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)
