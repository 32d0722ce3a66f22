"""A damaged export is refused, or restores a store that is sound."""

import base64
import json
from contextlib import suppress
from functools import cache

import pytest
from hypothesis import note

from tests.fuzz import sample
from tests.fuzz.mutations import fuzzed, garbled, reshaped
from turnstate import AlreadyExists, CorruptRecord, InvalidExport
from turnstate.format.codec import encode


@cache
def export():
    with sample.opened() as store:
        sample.begin(store)
        sample.go_on(store)
        return list(store.export())


def mutated(random, line):
    if random.random() < 0.2:
        return garbled(random, line)
    row = json.loads(line)
    if "value_packed" in row and random.random() < 0.5:
        raw = garbled(random, base64.b64decode(row["value_packed"]))
        return json.dumps(row | {"value_packed": base64.b64encode(raw).decode()}).encode()
    return json.dumps(reshaped(random, row)).encode()


@cache
def by_type():
    found = {}
    for at, line in enumerate(export()):
        found.setdefault(json.loads(line).get("type"), []).append(at)
    return list(found.values())


@fuzzed(200)
def test_what_restore_takes_is_sound(capped, random):
    lines, at = export().copy(), random.choice(random.choice(by_type()))
    if random.random() < 0.1:
        lines.insert(random.randrange(len(lines)), lines.pop(at))
    else:
        lines[at] = mutated(random, lines[at])
    note(f"{at} {lines[at][:2000]}")
    capped()
    with sample.opened() as store:
        with suppress(InvalidExport, AlreadyExists):
            store.restore(lines)
            assert not [error for error in sample.use(store) if isinstance(error, CorruptRecord)]
        assert list(store.check()) == []


def test_a_line_that_memory_cannot_hold_is_refused(capped):
    line = b'{"type": "state", "key": "k", "value": [%b0]}' % (b"[]," * 12_000_000)
    lines = [export()[0], b'{"type": "user", "id": "ann"}', line]
    with sample.opened() as store, pytest.raises(InvalidExport, match="not enough memory"):
        list(store.check())  # so that its thread has started
        capped(2**24)
        store.restore(lines)


def test_summaries_that_are_nested_without_end_are_refused():
    raw = None
    for _ in range(2000):
        raw = encode(["Of dogs.", 1, 1, True, raw])
    row = {"type": "note", "key": "summary", "value_packed": base64.b64encode(raw).decode()}
    opening = next(line for line in export() if json.loads(line).get("type") == "conversation")
    with sample.opened() as store, pytest.raises(InvalidExport, match="not such a note"):
        store.restore([export()[0], opening, json.dumps(row).encode()])
