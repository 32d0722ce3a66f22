import collections
import decimal
import enum
import os
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import msgpack
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from turnstate.errors import CorruptRecord, UnsupportedValue
from turnstate.format.codec import decode, decode_many, encode

MIB = 1024 * 1024
BERLIN = ZoneInfo("Europe/Berlin")

texts = st.text(st.characters() | st.characters(categories=["Cs"]), max_size=8)
offsets = st.timedeltas(timedelta(hours=-23), timedelta(hours=23))
zones = (
    st.none()
    | st.sampled_from([UTC, BERLIN, ZoneInfo("Etc/GMT+3"), ZoneInfo("America/Port-au-Prince")])
    | st.builds(timezone, offsets)
    | st.builds(timezone, offsets, texts)
)
scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.integers(-(2**200), 2**200),
    st.floats(),
    texts,
    st.binary(max_size=8),
    st.decimals(allow_nan=False),
    st.uuids(),
    st.dates(),
    st.times(timezones=zones),
    st.datetimes(datetime(2, 1, 1), datetime(9998, 1, 1), timezones=zones),
    st.timedeltas(),
)
hashables = st.recursive(
    scalars, lambda inner: st.lists(inner).map(tuple) | st.frozensets(inner), max_leaves=4
)
values = st.recursive(
    hashables,
    lambda inner: st.one_of(
        st.lists(inner, max_size=4),
        st.lists(inner, max_size=4).map(tuple),
        st.sets(hashables, max_size=4),
        st.dictionaries(hashables, inner, max_size=4),
    ),
    max_leaves=8,
)


def described(value):
    """Everything about a value that must survive, in a form that `==` can judge."""
    kind = type(value)
    if kind is dict:
        return kind, [(described(key), described(item)) for key, item in value.items()]
    if kind in (list, tuple):
        return kind, [described(item) for item in value]
    if kind in (set, frozenset):
        return kind, sorted(repr(described(item)) for item in value)
    return kind, struct.pack("d", value) if kind is float else repr(value)


def nested(depth, wrap):
    value = 0
    for _ in range(depth):
        value = wrap(value)
    return value


def refusal(value, path="value"):
    with pytest.raises(UnsupportedValue) as caught:
        encode(value, path)
    assert caught.value.__context__ is None
    return str(caught.value)


@settings(max_examples=300)
@given(values)
def test_a_value_comes_back_with_its_types_and_encodes_as_before(value):
    raw = encode(value)
    assert described(decode(raw)) == described(value)
    assert encode(decode(raw)) == raw


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        ({"b": 1, "a": [None, True]}, "82a16201a16192c0c3"),
        (-0.0, "cb8000000000000000"),
        ("\0\ud83d\ude00", "a700eda0bdedb880"),
        (b"a", "c40161"),
        ((), "91d40100"),
        ({(1,): {2, 1}}, "8192d401000193d402000102"),
        (frozenset("ba"), "93d40300a161a162"),
        (2**64 - 1, "cfffffffffffffffff"),
        (2**64, "c70904010000000000000000"),
        (-(2**63) - 1, "c70904ff7fffffffffffffff"),
        (Decimal("1.50"), "d605312e3530"),
        (Decimal("sNaN"), "d605734e614e"),
        (UUID(int=1), "d806" + "00" * 15 + "01"),
        (date(2024, 2, 29), "d60707e8021d"),
        (time(1, 2, 3, 4), "d7080102030000000400"),
        (time(tzinfo=UTC), "c71108" + "00" * 8 + "4f" + "00" * 8),
        (time(tzinfo=timezone(timedelta(0), "Z")), "c71208" + "00" * 8 + "4e" + "00" * 8 + "5a"),
        (
            datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=BERLIN),
            "c71a0907e80a1b021e0000000000015a" + b"Europe/Berlin".hex(),
        ),
        (timedelta(-1, 2, 3), "c70c0affffffff0000000200000003"),
    ],
    ids=lambda each: type(each).__name__,
)
def test_the_stored_format_never_changes(value, stored):
    assert encode(value).hex() == stored
    assert described(decode(bytes.fromhex(stored))) == described(value)


def test_an_integer_too_long_to_print_comes_back():
    assert decode(encode([-(10**20_000)])) == [-(10**20_000)]


def test_buffers_come_back_as_bytes():
    assert described(decode(encode([bytearray(b"a"), memoryview(b"b")]))) == described([b"a", b"b"])


def test_a_time_that_pydantic_parsed_keeps_its_offset():
    parsed = pydantic.TypeAdapter(datetime).validate_python("2024-01-01T10:00+05:30")
    assert decode(encode(parsed)).isoformat() == "2024-01-01T10:00:00+05:30"


def test_the_applications_decimal_context_changes_nothing():
    raw = encode(Decimal("1.2345E+30"))
    with decimal.localcontext(prec=2, capitals=0):
        assert encode(decode(raw)) == raw


def test_equal_sets_encode_equally_in_every_process():
    code = (
        "from turnstate.format.codec import encode;"
        "print(encode({*'abcdefgh', frozenset('ijklm'), ('n', frozenset('opq'))}).hex())"
    )
    here = encode({("n", frozenset("qpo")), frozenset("mlkji"), *"hgfedcba"}).hex()
    for seed in "12":
        env = os.environ | {"PYTHONHASHSEED": seed}
        assert subprocess.check_output([sys.executable, "-c", code], env=env).split() == [
            here.encode()
        ]


class Colour(enum.StrEnum):
    RED = "private"


class Elsewhere(tzinfo):
    pass


@pytest.mark.parametrize(
    "bad",
    [
        Colour.RED,
        enum.IntEnum("Level", "LOW").LOW,
        collections.OrderedDict(a="private"),
        collections.defaultdict(list),
        collections.namedtuple("Pair", "a")("private"),
        type("Text", (str,), {})("private"),
        type("Moment", (datetime,), {})(2024, 1, 1),
        msgpack.ExtType(1, b"private"),
        msgpack.Timestamp(1),
        memoryview(b"private")[::2],
        memoryview(b"1234").cast("i"),
        ValueError("private"),
        1j,
    ],
    ids=lambda bad: type(bad).__name__,
)
def test_any_other_type_is_refused_by_path_and_type_without_its_value(bad):
    message = refusal([{"added_by": bad}], "cart")
    assert message.startswith(f"cart[0].added_by is of type {type(bad).__name__}")
    assert "private" not in message
    assert refusal(bad).startswith("value is of type")


def test_a_path_leads_through_keys_and_sets_and_hides_keys_that_look_like_data():
    assert refusal({"a": 1, Colour.RED: 1}).startswith("value[key of entry 1] is of type Colour")
    assert refusal(({(1, 1j)},)).startswith("value[0][member][1] is")
    assert refusal({"ann@example.com": {4915112345: 1j}}).startswith("value[entry 0][entry 0] is")


def test_a_time_zone_that_could_not_be_found_again_is_refused():
    assert "Elsewhere" in refusal(datetime(2024, 1, 1, tzinfo=Elsewhere()))


@pytest.mark.parametrize(
    "wrap",
    [lambda v: [v], lambda v: {"a": v}, lambda v: (v,), lambda v: frozenset({v, 1})],
    ids=["list", "dict", "tuple", "frozenset"],
)
def test_nesting_of_200_is_stored_and_201_is_refused(wrap):
    raw = encode(nested(200, wrap))
    assert encode(decode(raw)) == raw
    assert "200 deep" in refusal(nested(201, wrap))
    assert "200 deep" in refusal(nested(2000, wrap))


def test_a_shared_part_counts_at_its_deepest_place():
    part = nested(199, lambda v: [v])
    assert decode(encode([part, part])) == [part, part]
    assert "200 deep" in refusal([part, [part]])


def test_a_cycle_is_refused_where_it_closes():
    cart = {"items": []}
    cart["items"].append(cart)
    assert refusal(cart, "cart").startswith("cart.items[0] contains itself")


def test_64_mib_is_stored_and_a_byte_more_is_refused():
    assert len(encode(bytes(64 * MIB - 5))) == 64 * MIB
    assert "64 MiB" in refusal(bytes(64 * MIB - 4))


@pytest.mark.parametrize(
    "make",
    [
        lambda: nested(150, lambda v: [v, v]),
        lambda: nested(150, lambda v: {"a": v, "b": (v,)} if v else [v]),
        lambda: [[0] * 100_000] * 100_000,
        lambda: ["x" * MIB] * 100_000,
        lambda: [{"x" * MIB: 0}] * 100_000,
        lambda: [1 << MIB] * 100_000,
    ],
)
def test_a_small_structure_that_would_expand_past_memory_is_refused(make):
    assert "limit" in refusal(make())


def test_threads_never_get_each_others_bytes():
    def work(n):
        value = [n, *[(UUID(int=n), Decimal(n))] * 50]
        return all(decode(encode(value)) == value for _ in range(20))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert all(pool.map(work, range(8)))
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize(
    "raw",
    [
        b"",
        b"\xc1",
        b"\xa9private",
        b"\xa8private\xff",
        b"\x01private",
        b"\xdd\xff\xff\xff\xff",
        b"\x91" * 5000,
        b"\x81\x90\x01",
        b"\xd4\x01\x00",
        b"\x92\x01\xd4\x01\x00",
        b"\x81\x01\xd4\x01\x00",
        b"\x92\xd4\x02\x00\x90",
        b"\xd4\x63\x00",
        b"\xc7\x00\x04",
        b"\xd4\x05x",
        b"\xd6\x07\x07\xe8\x0d\x01",
        b"\xd6\xff\0\0\0\1",
        b"\x91\xd6\xff\0\0\0\1",
    ],
    ids=lambda raw: raw[:8].hex(),
)
def test_damaged_bytes_are_a_corrupt_record_that_shows_none_of_them(raw):
    with pytest.raises(CorruptRecord) as caught:
        decode(raw)
    assert "private" not in str(caught.value)
    assert caught.value.__context__ is None


@settings(max_examples=200)
@given(values, st.integers(0), st.binary(max_size=2))
def test_any_damage_gives_a_corrupt_record_or_a_storable_value(value, at, junk):
    raw = encode(value)
    at %= len(raw)
    try:
        found = decode(raw[:at] + junk + raw[at + 1 :])
    except CorruptRecord:
        return
    assert described(decode(encode(found))) == described(found)


@pytest.mark.parametrize("key", [b"Mars/Olympus", b"../../etc/passwd", b"os.path/x", b"Europe"])
def test_a_zone_that_this_machine_lacks_is_an_error_that_says_so(key):
    with pytest.raises(CorruptRecord, match="tzdata"):
        decode(msgpack.packb(msgpack.ExtType(8, bytes(8) + b"Z" + key)))


def test_many_values_decode_in_order_and_none_borrows_from_the_next():
    many = [{"role": "user"}, (1, 2), None]
    assert decode_many([encode(value) for value in many]) == many
    assert decode_many([]) == []
    with pytest.raises(CorruptRecord):
        decode_many([b"\x92\x01", b"\x02\x03"])


@pytest.mark.parametrize(
    "damaged",
    [
        [b"\x92\x01", b"\x02\x03"],
        [b"\x93\x01", b"\x02", b"\x03\x04\x05"],
        [b"\xa7a", b"b", b"\x01\x02\x03"],
        [b"", b"\x01\x02"],
        [b"\xd6\xff\x00\x00\x00\x01"],
    ],
)
def test_no_damage_hides_in_a_long_list_of_values(damaged):
    with pytest.raises(CorruptRecord):
        decode_many([encode("whole")] * 20 + damaged)


@pytest.mark.parametrize("odd", [None, 0xC1C1C1C1, (1, 2), {1: b"x"}, "\ud800"])
@pytest.mark.parametrize("count", [20, 40_000])
def test_a_long_list_of_values_comes_back_whatever_is_among_them(count, odd):
    many = [*({"n": n} for n in range(count)), odd]
    assert decode_many([encode(value) for value in many]) == many
