"""A damaged store gives values or our errors, even where its checksums fit the damage."""

import os
import struct
from functools import cache
from zlib import crc32

import msgpack
import pytest
import zstandard
from hypothesis import note

import turnstate
from tests.fuzz import sample
from tests.fuzz.mutations import fuzzed, garbled, reshaped
from tests.operate.tools import stored
from turnstate.backends.contract import Lease, Outcome, Write
from turnstate.engine.jobs import block
from turnstate.format import kinds, layout, records
from turnstate.format.envelope import COMPRESSED, Envelope

NAMES = (b"cchat", b"uann", b"sfurther", b"wchat", b"ochat")
ODD = [b"", b"x", b"\xc0", b"\x90", b"\xc1", b"\xff" * 9, msgpack.ExtType(1, b"\0")]


def documents(store):
    found = (block(stored(store.asynchronous, name)) for name in NAMES)
    return {each.name: each for each in found if each}


@cache
def states():
    """The sample's documents half way, and at its end."""
    with sample.opened() as store:
        sample.begin(store)
        earlier = documents(store)
        sample.go_on(store)
        return earlier, documents(store)


def cells(document):
    return {b"": document.head, **document.cells}


def write(store, wanted, before=None):
    writes = [
        Write(
            *(name, before[name].stamp if name in (before or ()) else b"", *each[1:]),
            tag=[b"ann", b"bob"] if name[:1] in b"cwo" else [],
        )
        for name, each in wanted.items()
    ]
    place = store.asynchronous.documents
    lease = Lease(place.namespace, (), os.urandom(16), 1)
    outcome = block(place.run(lambda db: db.backend.commit(lease, writes, release=False)))
    assert outcome is Outcome.DONE


def with_cell(name, key, raw):
    document = states()[1][name]
    changed = cells(document) | {key: raw}
    head = changed.pop(b"") or b""
    kept = {key: raw for key, raw in changed.items() if raw is not None}
    return states()[1] | {name: document._replace(head=head, cells=kept)}


def mutated(random, payload):
    """Records hold encoded values and other records, and the damage goes into those too."""
    try:
        record = msgpack.unpackb(payload, strict_map_key=False, unicode_errors="surrogatepass")
    except (ValueError, TypeError):
        return garbled(random, payload)
    if random.random() < 0.2:
        return garbled(random, payload)
    fields = record if type(record) is list else []
    inner = [n for n, each in enumerate(fields) if type(each) is bytes]
    if inner and random.random() < 0.3:
        at = random.choice(inner)
        record[at] = mutated(random, record[at])
        return records.pack(record)
    return records.pack(reshaped(random, record, ODD))


def places():
    """By the kind of record, so that a rare one is tried as often."""
    found = {}
    for name, document in states()[1].items():
        for key in sorted(cells(document)):
            is_named = key[:1] in b"BC" or kinds.is_count(key)
            found.setdefault(key or name if is_named else key[:1], []).append((name, key))
    return found


def test_the_sample_has_every_kind_of_record_and_is_sound():
    assert {kind[:1] for kind in places()}.issuperset(kinds.KINDS)
    with sample.opened() as store:
        write(store, states()[1])
        assert list(store.check()) == []
        assert [type(error) for error in sample.use(store)] == [turnstate.DuplicateTurn]


@fuzzed(120)
def test_a_record_of_any_kind_gives_a_value_or_our_error(capped, random):
    name, key = random.choice(random.choice(list(places().values())))
    capped()
    with sample.opened() as store:
        envelope = store.asynchronous.documents.envelope(name)
        payload = mutated(random, envelope.unwrap(key, cells(states()[1][name])[key]))
        note(f"{name} {key} {payload[:2000]}")
        if before := random.random() < 0.3 and states()[0]:  # which a cache catches up from
            write(store, before)
            store.read("chat", user="ann").history.messages()
        raw = None if random.random() < 0.03 else envelope.wrap(key, payload)
        write(store, with_cell(name, key, raw), before)
        sample.use(store)


@pytest.mark.parametrize("key", [b"", b"Blandmarks", b"Bsummary", layout.commit_key(5)])
def test_no_count_in_a_record_is_believed_enough_to_run_away(capped, key):
    envelope = Envelope(None, b"default", b"cchat")
    record = records.unpack(envelope.unwrap(key, cells(states()[1][b"cchat"])[key]))
    counts = [at for at, field in enumerate(record) if type(field) is int]
    assert counts
    for at in counts:
        capped()
        with sample.opened() as store:
            raw = envelope.pack(key, [*record[:at], 2**40, *record[at + 1 :]])
            write(store, with_cell(b"cchat", key, raw))
            sample.use(store)


@fuzzed(40)
def test_check_names_a_record_whose_stored_bytes_have_changed(capped, random):
    name, key = random.choice(random.choice(list(places().values())))
    raw = garbled(random, sound := cells(states()[1][name])[key])
    capped()
    with sample.opened() as store:
        write(store, with_cell(name, key, raw))
        assert bool(list(store.check())) == (raw != sound)
        sample.use(store)


def frame(declared, blocks):
    """Zstandard blocks that each repeat a byte 128 Ki times, under a header with that size."""
    header = b"\0\x58" if declared is None else b"\xc0\x58" + declared.to_bytes(8, "little")
    return zstandard.FRAME_HEADER + header + b"\2\0\x10a" * (blocks - 1) + b"\3\0\x10a"


@pytest.mark.parametrize(
    ("declared", "blocks"), [(2**32, 2**15), (None, 2**15), (10, 2**15), (2**60, 1), (2**64 - 3, 1)]
)
def test_a_decompression_bomb_is_a_damaged_record(capped, declared, blocks):
    assert len(zstandard.decompress(frame(2**18, 2))) == 2**18
    key, payload = b"Akey 1", frame(declared, blocks)
    checksum = crc32(payload, crc32(key, crc32(b"7:default5:cchat") ^ COMPRESSED))
    capped()
    with sample.opened() as store:
        write(store, with_cell(b"cchat", key, struct.pack(">BI", COMPRESSED, checksum) + payload))
        with pytest.raises(turnstate.CorruptRecord, match="cannot be decompressed"):
            store.read("chat")
        assert len(list(store.check())) == 1
