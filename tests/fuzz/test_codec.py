"""Any bytes decode to a value, or are refused as damaged."""

import msgpack
from hypothesis import note

from tests.fuzz.mutations import fuzzed, garbled, reshaped
from tests.operate.sample import MESSAGES, VALUES
from turnstate import CorruptRecord
from turnstate.format import records
from turnstate.format.codec import decode, decode_many, encode

RAWS = [encode(value) for value in (*VALUES.values(), *MESSAGES[:5])]
EXTENSIONS = [msgpack.ExtType(code, b"\xff" * size) for code in range(12) for size in (1, 4, 12)]


def outcome(read, raw):
    try:
        return type(read(raw))
    except CorruptRecord:
        return CorruptRecord


@fuzzed(60)
def test_damaged_bytes_give_a_value_or_our_error_in_both_decoders(capped, random):
    capped()
    for sound in RAWS:
        raw = garbled(random, sound)
        if random.random() < 0.3:
            parts = msgpack.unpackb(
                sound, object_pairs_hook=list, strict_map_key=False, unicode_errors="replace"
            )
            raw = records.pack(reshaped(random, parts, EXTENSIONS))
        note(raw[:500])
        quick = outcome(lambda raw: decode_many([raw])[0], raw)  # which ignores bytes past the end
        assert outcome(decode, raw) in (quick, CorruptRecord)
