"""Damage for valid samples: to their structure, or to their bytes."""

import os
from copy import deepcopy

from hypothesis import given, settings
from hypothesis import strategies as st

SCALE = int(os.environ.get("TURNSTATE_FUZZ", "1"))

NUMBERS = [0, 1, -1, 2, 33, 257, 2**31, 2**40, 2**62, 2**63 - 1, 2**64 - 1, -(2**63), 0.5, 1e308]
TEXTS = ["", " ", "x", "\0", "\ud83d", "é" * 2000, "[" * 2000, "9" * 5000, "9999-12-31T23:59-23:00"]
JSON = [None, True, False, float("nan"), float("inf"), [], {}, [None], [[]], [{}], {"": None}]
_BYTES = [
    *(bytes([byte]) for byte in b'\0\xff\xc0\xc1\x90\x80"\\[]{},:\n\r'),
    # MessagePack that declares four billion items or bytes, and that is nested without end
    *(bytes([marker]) + b"\xff" * 4 for marker in b"\xdd\xdf\xdb\xc6\xc9"),
    b"\xdc\x01\x00" * 500,
    b"\x91" * 1000,
    b"\x91" * 100_000,
    b"[" * 100_000,
    b'{"a":' * 100_000,
    b"9" * 5000,
]


def fuzzed(examples):
    """Gives a test a seeded `random`. TURNSTATE_FUZZ=100 runs a hundred times as many."""

    def decorate(test):
        seeded = given(random=st.randoms(use_true_random=True))(test)
        return settings(max_examples=examples * SCALE)(seeded)

    return decorate


def nested(depth, wrap=lambda inner: [inner]):
    value = None
    for _ in range(depth):
        value = wrap(value)
    return value


def _places(box):
    for key in list(box) if isinstance(box, dict) else range(len(box)):
        yield box, key
        if isinstance(box[key], dict | list):
            yield from _places(box[key])


def reshaped(random, value, more=()):
    """A copy with a few parts lost, repeated, moved or replaced, also by any of `more`."""
    root = [deepcopy(value)]
    places = list(_places(root))
    for box, key in random.choices(places, k=random.choice([1, 1, 1, 2, 4])):
        if key not in (box if isinstance(box, dict) else range(len(box))):
            continue
        how, old = random.randrange(10), box[key]
        if how == 0 and box is not root:
            del box[key]
        elif how == 1 and isinstance(box, list):
            box.insert(key, deepcopy(old))
        elif how == 2:
            box[key] = random.choice([[old], {"content": old}, nested(random.choice([5, 190]))])
        elif how == 3:
            other, name = random.choice(list(_places([deepcopy(value)])))
            box[key] = other[name]
        elif how < 7 and type(old) is int:
            box[key] = random.choice([abs(old) // 2 * 2 - 1, old ^ 1, *NUMBERS])
        else:
            box[key] = deepcopy(random.choice([*NUMBERS, *TEXTS, *JSON, *JSON, *more]))
    return root[0]


def garbled(random, raw):
    """With a few bytes flipped, lost, repeated or put in, or cut off."""
    for _ in range(random.choice([1, 1, 2, 4])):
        at = random.randrange(len(raw) + 1)
        start, rest = raw[:at], raw[at:]
        flipped = bytes(byte ^ 1 << random.randrange(8) for byte in rest[:1])
        put, skip = random.choice(_BYTES), random.randrange(1, 9)
        ends = [b"", rest[skip:], rest[:skip] + rest, put + rest, put + rest[1:]]
        raw = start + random.choice([*ends, *[flipped + rest[1:]] * 3])
    return raw
