"""Tells whether a record, as MessagePack gives it, fits its annotations.

A checksum shows that the bytes are those that were written, not that their writer was right.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from operator import call
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from turnstate.errors import CorruptRecord

Test = Callable[[Any], object]

LAST_TIME = 253_402_300_800 * 10**6 - 1
"""The end of the year 9999, in microseconds."""


def _is_id(text: str) -> bool:
    return len(text) < 2**14 and (text.isascii() or text.encode(errors="replace").decode() == text)


Time = Annotated[int, LAST_TIME.__ge__]
Id = Annotated[str, _is_id]


def checked(value: Any, shape: object, what: str) -> Any:
    if not checker(shape)(value):
        raise misshapen(what)
    return value


def misshapen(what: str) -> CorruptRecord:
    error = CorruptRecord(f"{what} is damaged. It was left as it is. Run `turnstate check`.")
    error.how = "is not such a record"
    return error


@cache
def checker(shape: Any) -> Test:
    """An `int` is a count. `Annotated` adds a test. A `NamedTuple` may have unknown fields too."""
    origin, parts = get_origin(shape), get_args(shape)
    if shape is Any:
        return lambda value: True
    if shape is int:
        return lambda value: type(value) is int and 0 <= value < 2**63
    if shape in (str, bytes, bool, NoneType):
        test: Test = type.__instancecheck__.__get__(shape)
        return test
    if origin is Literal:
        return parts.__contains__
    if origin is Annotated:
        first, further = checker(parts[0]), parts[1]
        return lambda value: first(value) and further(value)
    if origin is None:
        return _of_fields(shape)
    if origin in (Union, UnionType):
        [other] = (checker(part) for part in parts if part is not NoneType)
        return lambda value: value is None or other(value)
    return _of_container(origin, list(map(checker, parts)))


def _of_fields(record: Any) -> Test:
    tests = list(map(checker, get_type_hints(record, include_extras=True).values()))
    least = len(tests) - len(record._field_defaults)
    return lambda value: (
        type(value) is list and len(value) >= least and all(map(call, tests, value))
    )


def _of_container(origin: type, tests: list[Test]) -> Test:
    first, last = tests[0], tests[-1]
    if origin in (list, Sequence):
        return lambda value: type(value) is list and (not value or all(map(first, value)))
    if origin in (dict, Mapping):
        return lambda value: (
            type(value) is dict and all(map(first, value)) and all(map(last, value.values()))
        )
    return lambda value: (
        type(value) is list and len(value) == len(tests) and all(map(call, tests, value))
    )
