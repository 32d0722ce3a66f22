"""Turns one line of an export back into a part. A `ValueError` names the fault, never a value."""

import base64
import codecs
import json
from datetime import datetime
from typing import Any, TypeVar

from turnstate.arguments import MAX_ID_BYTES, checked_id, optional_id
from turnstate.errors import CorruptRecord, UnsupportedValue
from turnstate.format import kinds, layout
from turnstate.format.codec import MAX_VERSION, decode, encode, version_prefix
from turnstate.format.memos import Memo
from turnstate.format.parts import NO_STAMP, Cell, Message, Opening, Step
from turnstate.format.records import Byline, Changed, Commit, microseconds, moment

T = TypeVar("T")

_OWNERS = {kind.word: first for first, kind in kinds.DOCUMENTS.items()}
_LINES = {kind.line for kind in kinds.KINDS.values()}
_CELLS = {(k.line, k.is_labelled, k.is_personal): first for first, k in kinds.KINDS.items()}
_KINDS = {str: "a string", int: "a whole number", bool: "true or false", list: "a list"}
_LARGEST = 2**62


class Fields:
    def __init__(self, fields: dict[str, Any]) -> None:
        self.fields = fields

    def get(self, name: str, kind: type[T]) -> T:
        value = self.fields.get(name)
        if type(value) is int and not 0 <= value <= _LARGEST:
            raise ValueError(f"Its {name!r} is out of range.")
        if type(value) is not kind:
            raise ValueError(f"Its {name!r} must be {_KINDS[kind]}.")
        return value

    def optional(self, name: str, kind: type[T]) -> T | None:
        return None if self.fields.get(name) is None else self.get(name, kind)

    def _time(self, name: str) -> int:
        text = self.get(name, str)
        try:
            time = microseconds(datetime.fromisoformat(text))
            moment(time)
        except (ValueError, TypeError, OverflowError):
            time = 0
        if time <= 0:
            raise ValueError(f"Its {name!r} must be an ISO 8601 time with a zone, after 1970.")
        return time

    def _raw(self, name: str) -> bytes:
        if name in self.fields:
            try:
                return encode(self.fields[name], name)
            except UnsupportedValue as error:
                raise ValueError(f"Its {error}") from None
        if (packed := self.optional(f"{name}_packed", str)) is None:
            raise ValueError(f"It has no {name!r}.")
        try:
            encode(decode(raw := base64.b64decode(packed, validate=True)))
        except (ValueError, CorruptRecord, UnsupportedValue):
            problem = "is damaged, or names a time zone that this machine lacks"
            raise ValueError(f"Its '{name}_packed' {problem}.") from None
        return raw

    def _optional_time(self, name: str) -> int | None:
        return None if self.fields.get(name) is None else self._time(name)

    def _optional_raw(self, name: str) -> bytes | None:
        return self._raw(name) if self.fields.keys() & {name, f"{name}_packed"} else None

    def details(self) -> tuple[int | None, bytes | None]:
        return self._optional_time("time"), self._optional_raw("meta")

    def _key(self) -> str:
        name = decode(self._raw("key"))
        if type(name) is not str or len(layout.state_key(b"", name)) > MAX_ID_BYTES:
            raise ValueError(f"Its 'key' must be a string of up to {MAX_ID_BYTES:,} bytes.")
        return name

    def _versioned(self, raw: bytes) -> bytes:
        if (version := self.optional("key_version", int)) is None:
            return raw
        if not 1 <= version <= MAX_VERSION:
            raise ValueError("Its 'key_version' is out of range.")
        return version_prefix(version) + raw

    def _digest(self, name: str) -> bytes:
        if (digits := self.optional(name, str)) is None:
            return b""
        if len(digits) != 2 * layout.DIGEST_BYTES or digits.strip("0123456789abcdef"):
            raise ValueError(f"Its {name!r} must be 32 hexadecimal digits.")
        return bytes.fromhex(digits)

    def meta_item(self) -> tuple[str, list[bytes]]:
        return self._key(), [self._versioned(self._raw("value")), self._digest("author")]


class Record(Fields):
    def __init__(self, line: bytes | str) -> None:
        if line[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            raise ValueError("The file is UTF-16. Save it as UTF-8.")
        try:
            text = line if isinstance(line, str) else line.decode()
            self.fields = json.loads(text.removeprefix("\ufeff"))
        except UnicodeDecodeError:
            raise ValueError("It is not UTF-8.") from None
        except json.JSONDecodeError as error:
            cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
            raise ValueError(f"It is not JSON, or is cut off ({cause}).") from None
        except RecursionError:
            raise ValueError("It is nested too deep.") from None
        if type(self.fields) is not dict:
            raise ValueError("It is not a JSON object.")
        kind = self.fields.get("type")
        self.type = kind if isinstance(kind, str) else ""
        self.is_opening = self.type in _OWNERS
        self.is_cell = self.type in _LINES

    def opening(self) -> Opening:
        name = _OWNERS[self.type] + checked_id(self.get("id", str), "id").encode()
        if name[:1] != layout.CONVERSATION:
            return Opening(name)
        version, oldest = self.get("version", int), self.get("oldest", int)
        if not (version and 0 <= version - oldest <= layout.KEPT_VERSIONS):
            raise ValueError("Its 'version' and 'oldest' do not fit together.")
        expires = self._optional_time("expires")
        if not all(type(each) is dict for each in self.optional("meta", list) or ()):
            raise ValueError("Its 'meta' must be a list of objects.")
        meta = dict(sorted(Fields(each).meta_item() for each in self.fields.get("meta") or ()))
        created = self._optional_time("created") or 0
        return Opening(name, version, oldest, self._time("updated"), expires, created, meta)

    def cell(self) -> Cell:
        name, prefix = self._key(), self._prefix()
        key, before = layout.state_key(prefix, name), self.optional("before_version", int) or 0
        if before and self.optional("absent", bool):
            return Cell(key, None, before)
        raw = self._raw("value")
        if prefix == layout.GAPS:
            _check_gaps(name, decode(raw), before)
        elif self.type == "state":
            raw = self._versioned(raw)
        elif prefix == layout.MEMO:
            try:
                Memo.of(raw)
            except CorruptRecord:
                raise ValueError("It is not a note, with a text and a time.") from None
        return Cell(key, raw, before)

    def _prefix(self) -> bytes:
        scope, member = self.optional("scope", str), self.optional("member", str)
        prefix = _CELLS.get((self.type, scope is not None, member is not None))
        if prefix is None:
            raise ValueError("Its 'type', 'scope' and 'member' do not fit together.")
        prefix += self._digest("member")
        return prefix if scope is None else prefix + layout.label(checked_id(scope, "scope name"))

    def step(self) -> Step:
        commit = Commit(
            stamp=NO_STAMP,
            time=self._time("time"),
            user=optional_id(self.optional("user", str), "user id"),
            turn_id=optional_id(self.optional("turn_id", str), "turn id"),
            finished=self.get("finished", bool),
            result=self._optional_raw("result"),
            start=self.get("start", int),
            end=self.get("end", int),
            changed=_checked_changes(decode(self._raw("changed"))),
            removed=self.get("removed", int),
            size=self.get("size", int),
            rewound_to=self.optional("rewound_to", int),
            merged=[checked_id(each, "turn id") for each in self._texts("merged")],
            authored=_checked_scopes(self.optional("authored", list) or []),
        )
        bylines = _checked_bylines(self.optional("bylines", list) or [], commit)
        return Step(self.get("version", int), commit._replace(bylines=bylines))

    def _texts(self, name: str) -> list[str]:
        texts = self.fields.get(name, [])
        if type(texts) is not list or not all(type(each) is str for each in texts):
            raise ValueError(f"Its {name!r} must be a list of strings.")
        return texts

    def message(self) -> Message:
        raw = self._raw("value")
        if type(self.fields["value"] if "value" in self.fields else decode(raw)) is not dict:
            raise ValueError("Its 'value' must be an object.")
        return Message(raw)


def _check_gaps(name: str, ranges: Any, before: int) -> None:
    def is_range(gap: Any) -> bool:
        return type(gap) is list and list(map(type, gap)) == [int, int] and 0 <= gap[0] < gap[1]

    known = name == layout.REMOVED or (name == layout.ERASED and not before)
    if not (known and type(ranges) is list and all(map(is_range, ranges))):
        raise ValueError("It is not a list of removed or erased ranges.")


def _checked_bylines(found: list[Any], commit: Commit) -> list[Byline]:
    bylines: list[Byline] = []
    for each in found:
        free = bylines[-1].offset + 1 if bylines else 0
        match {"first": 0, "stop": 0, "is_summary": False, **each} if type(each) is dict else None:
            case {
                "offset": int(at),
                "first": int(first),
                "stop": int(stop),
                "is_summary": bool(summary),
            } if free <= at < commit.end - commit.start and 0 <= first <= stop <= commit.start:
                bylines.append(Byline(at, first, stop, summary, *Fields(each).details()))
            case _:
                raise ValueError("Its 'bylines' do not fit its messages.")
    return bylines


def _checked_scopes(scopes: list[Any]) -> list[str]:
    if not all(type(scope) is str for scope in scopes):
        raise ValueError("Its 'authored' must be a list of scope names.")
    return [checked_id(scope, "scope name") for scope in scopes]


def _checked_changes(changed: Any) -> Changed:
    def is_change(change: Any) -> bool:
        match change:
            case ["conversation" | "user", None, list(keys)]:
                pass
            case ["conversation" | "user" | "member" | "namespace", str(scope), list(keys)]:
                checked_id(scope, "scope name")
            case _:
                return False
        return all(type(key) is str for key in keys)

    if type(changed) is not list or not all(map(is_change, changed)):
        raise ValueError("Its 'changed' must be a list of [per, scope, keys].")
    return changed
