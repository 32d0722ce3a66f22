import copy
import enum
import math
import subprocess
import sys
import threading
from collections import OrderedDict, deque
from dataclasses import dataclass, field, replace
from datetime import datetime
from decimal import Decimal
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field, PrivateAttr, SecretStr
from typing_extensions import TypedDict

from turnstate.errors import CorruptRecord, InvalidStoredValue, UnsupportedValue
from turnstate.format.codec import encode
from turnstate.state.keys import PLAIN, Key


class Size(enum.Enum):
    SMALL = 1
    LARGE = 2


@dataclass(slots=True)
class Item:
    name: str
    count: int = 1


@dataclass
class Gift(Item):
    to: str = "private"


@dataclass
class Cart:
    items: list[Item] = field(default_factory=list)
    total: float = 0


@dataclass(frozen=True)
class Tag:
    name: str
    size: Size = Size.SMALL


class Row(BaseModel):
    id: int
    text: str


class Address(TypedDict):
    city: str


class Point(NamedTuple):
    x: int
    size: Size


class Kind(enum.StrEnum):
    CAT = "cat"


class Level(enum.IntEnum):
    LOW = 1


class Cat(BaseModel):
    kind: Literal[Kind.CAT] = Kind.CAT
    level: Literal[Level.LOW] = Level.LOW


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


class Profile(BaseModel, strict=True):
    full_name: str = Field(alias="fullName")
    size: Size = Size.SMALL
    item: Item | None = Field(None, alias="Item")

    @pydantic.computed_field
    def initial(self) -> str:
        return self.full_name[:1]


class Everything(BaseModel, extra="allow"):
    when: datetime
    price: Decimal
    ref: UUID
    blob: bytes
    path: PurePosixPath
    url: pydantic.HttpUrl
    recent: deque[int]
    parsed: pydantic.Json[list[int]]
    anything: Any


class Account(BaseModel):
    name: str = ""
    note: str = Field("", exclude=True)
    _cache: int = PrivateAttr(0)


class Login(BaseModel):
    password: SecretStr


def write(key, value, stored=None):
    dumped = key.dump(value, key.name, stored)
    key.verify(value, key.name, dumped)
    return dumped


def edited(kind, data, change):
    """The plain data after a turn that loads `data` and changes it in place or returns another."""
    form, stored = Key("k", kind).form(), encode(data)
    value = form.load(stored, "k")
    form.dump(value, "k", stored)
    result = change(value)
    value = value if result is None else result
    dumped = form.dump(value, "k", stored)
    form.verify(value, "k", dumped)
    return PLAIN.load(dumped, "k")


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (Cart, Cart([Item("\0\ud800", 2**80)], 1.5)),
        (Size, Size.LARGE),
        (list[Item], [Item("tea")]),
        (dict[Size, tuple[Item, ...]], {Size.SMALL: (Item("tea"),)}),
        (Item | None, None),
        (list[Item | Row | int], [Row(id=1, text="a"), Item("tea"), 3]),
        (list[Annotated[Cat | Dog, Field(discriminator="kind")]], [Dog(), Cat()]),
        (set[Size], {Size.SMALL, Size.LARGE}),
        (dict[str, frozenset[Tag]], {"a": frozenset({Tag("a"), Tag("b", Size.LARGE)})}),
        (Point, Point(1, Size.LARGE)),
        (Address, {"city": "Ulm"}),
        (pydantic.RootModel[list[Item]], pydantic.RootModel[list[Item]]([Item("tea")])),
        (Profile, Profile(fullName="Ann", size=Size.LARGE, Item=Item("tea"))),
        (Account, Account(name="ann")),
        (
            Everything,
            Everything(
                when=datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
                price="1.50",
                ref=UUID(int=1),
                blob=b"\xff",
                path="/a",
                url="https://example.com/a",
                recent=[1],
                parsed="[1]",
                anything={(1, 2): {3}},
                copy="an extra",
            ),
        ),
    ],
)
def test_a_typed_value_comes_back_as_it_was_and_dumps_the_same_each_time(kind, value):
    key = Key("k", kind)
    stored = write(key, value)
    back = key.load(stored, "k")
    assert (type(back), back) == (type(value), value)
    assert key.dump(back, "k", stored) == key.dump(back, "k", stored)


def test_nan_is_not_taken_for_a_change():
    key = Key("k", tuple[Cart, set[float]])
    stored = write(key, (Cart(total=math.nan), {math.nan, 1.0}))
    back = key.load(stored, "k")
    assert math.isnan(back[0].total)
    assert write(key, back, stored) == stored


def test_an_int_will_do_for_a_float():
    key = Key("cart", Cart)
    assert key.load(write(key, Cart(total=5)), "cart").total == 5


def test_version_one_is_plain_data_by_field_name():
    stored = write(Key("k", Profile), Profile(fullName="Ann"))
    assert stored == encode({"full_name": "Ann", "size": 1, "item": None})


def test_a_later_version_has_a_prefix_that_a_string_key_reads_past_and_keeps():
    stored = write(Key("k", Item, version=258), Item("tea"))
    assert stored == b"\xc1\0\0\1\2" + encode({"name": "tea", "count": 1})
    assert PLAIN.dump(PLAIN.load(stored, "k"), "k", stored) == stored


@pytest.mark.parametrize("stored", [b"\xc1", b"\xc1\0\0\0\0\1", b"\xc1\0\0\0\2\x92", b"\x92"])
@pytest.mark.parametrize("form", [PLAIN, Key("k", int, version=2)])
def test_damaged_bytes_are_a_corrupt_record(form, stored):
    with pytest.raises(CorruptRecord):
        form.load(stored, "k")


def test_upgrade_gets_old_data_and_its_version_and_alone_may_drop_fields():
    def upgrade(data, version):
        return {"name": data["title"], "count": version, "later": data["later"]}

    key = Key("k", Item, version=3, upgrade=upgrade)
    stored = b"\xc1\0\0\0\2" + encode({"title": "tea", "later": True})
    item = key.load(stored, "k")
    assert item == Item("tea", 2)
    today = encode({"name": "tea", "count": 2, "later": True})
    assert write(key, item, stored) == b"\xc1\0\0\0\3" + today


def failing(data, version):
    raise ValueError(data)


@pytest.mark.parametrize(
    ("key", "stored", "says"),
    [
        (Key("k", Item), b"\xc1\0\0\0\2" + encode("private"), "version 2"),
        (Key("k", Item), encode({"name": "a", "count": "private"}), "k.count: int_parsing"),
        (Key("k", dict[str, int]), encode({"private@example.com": None}), "int_type"),
        (Key("k", Item, version=2), encode({"name": "private"}), "no `upgrade`"),
        (Key("k", Item, version=2, upgrade=failing), encode("private"), "ValueError at .*keys.py"),
        (
            Key("k", Annotated[str, pydantic.AfterValidator(lambda text: {}[text])]),
            encode("private"),
            "KeyError",
        ),
    ],
)
def test_newer_or_invalid_data_is_neither_read_nor_shown_nor_overwritten(key, stored, says):
    for use in (lambda: key.load(stored, "k"), lambda: key.dump(Item("tea"), "k", stored)):
        with pytest.raises(InvalidStoredValue, match=says) as caught:
            use()
        error = caught.value
        assert "private" not in str(error).replace(__file__, "")
        while error := error.__cause__ or error.__context__:
            assert "private" not in str(error)


def cyclic():
    loop = []
    loop.append(loop)
    return loop


@pytest.mark.parametrize(
    ("kind", "value", "says"),
    [
        (Cart, Cart([Gift("tea")]), r"k.items\[0\] is of type Gift"),
        (Cart, Cart([Item("tea", "private")]), r"k.items\[0\].count: int_parsing"),
        (Cart, Cart([Item("tea", "5")]), "count is of type str, and would come back as int"),
        (Cart, Cart([{"name": "tea"}]), "is of type dict"),
        (Cart, Cart((Item("tea"),)), "k.items is of type tuple"),
        (Cart, Cart([Item(threading.Lock())]), r"k.items\[0\].name is of type lock"),
        (Cart, None, "does not fit"),
        (Account, Account(note="private"), "k.note would come back changed"),
        (Login, Login(password="private"), "k.password would come back changed"),
        (dict[str, Any], {"a": Item("private")}, "k.a is of type Item"),
        (dict[str, Any], {"a": OrderedDict()}, "k.a is of type OrderedDict"),
        (set[Any], {Size.SMALL}, r"k\[member\] is of type Size"),
        (list[Any], cyclic(), "cycle"),
    ],
)
def test_a_value_that_would_not_come_back_is_refused_without_showing_it(kind, value, says):
    with pytest.raises(UnsupportedValue, match=says) as caught:
        write(Key("k", kind), value)
    assert "private" not in str(caught.value).replace("private attributes", "")


@pytest.mark.parametrize(
    ("kind", "data", "change"),
    [
        (Account, {}, lambda account: setattr(account, "note", "x")),
        (Account, {}, lambda account: setattr(account, "_cache", 1)),
        (Login, {"password": "old"}, lambda login: setattr(login, "password", SecretStr("new"))),
        (Item, {"name": "tea"}, lambda item: Gift("tea")),
    ],
)
def test_a_change_that_leaves_the_bytes_alone_is_refused_rather_than_lost(kind, data, change):
    key, stored = Key("k", kind), encode(data)
    value = key.load(stored, "k")
    key.dump(value, "k", stored)
    with pytest.raises(UnsupportedValue):
        key.dump(change(value) or value, "k", stored)


@pytest.mark.parametrize(("depth", "width"), [(100, 2), (201, 1), (2000, 1)])
def test_a_typed_value_has_the_limits_of_a_plain_one(depth, width):
    value = []
    for _ in range(depth):
        value = [value] * width
    with pytest.raises(UnsupportedValue, match=r"limit|deep"):
        write(Key("k", list[Any]), value)


def test_defaults_that_differ_on_every_load_are_no_change():
    class Session(BaseModel):
        id: UUID = Field(default_factory=uuid4)
        _lock: Any = PrivateAttr(default_factory=threading.Lock)

    form, stored = Key("k", Session).form(), encode({"later": 1})
    session = form.load(stored, "k")
    assert form.dump(session, "k", stored) == form.dump(session, "k", stored)


TEA = {"name": "tea", "count": 1, "origin": "Assam"}
JAM = {"name": "jam", "count": 1, "fruit": {"plum"}}
NEW = {"name": "oil", "count": 1}


def test_unknown_fields_stay_at_every_depth():
    data = {"a": ({"items": [TEA], "total": 0.0, "coupon": 5}, {"city": "Ulm", "zip": 89073})}

    def change(value):
        value["a"][0].total = 2.0
        value["a"][1]["city"] = "Bonn"

    assert edited(dict[str, tuple[Cart, Address]], data, change) == {
        "a": ({"items": [TEA], "total": 2.0, "coupon": 5}, {"city": "Bonn", "zip": 89073})
    }


@given(st.lists(st.tuples(st.sampled_from("radec"), st.integers(0, 9)), max_size=8), st.booleans())
def test_unknown_fields_follow_their_item_through_any_edits_in_place(edits, saving):
    expected = [{"name": "same", "count": 1, "mark": n} for n in range(3)] + [dict(NEW)]
    form, stored = Key("k", list[Item]).form(), encode(expected)
    items = form.load(stored, "k")
    for number, (edit, at) in enumerate(edits):
        at %= len(items)
        if edit == "r":
            items.reverse()
            expected.reverse()
        elif edit == "a":
            items.insert(at, Item(f"new {number}"))
            expected.insert(at, {"name": f"new {number}", "count": 1})
        elif edit == "d" and len(items) > 1:
            del items[at], expected[at]
        elif edit == "e":
            items[at].name = expected[at]["name"] = f"edit {number}"
        elif edit == "c" and saving:
            stored = form.dump(items, "k", stored)
    assert PLAIN.load(form.dump(items, "k", stored), "k") == expected


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda items: copy.deepcopy(items)[::-1], [JAM, TEA]),
        (lambda items: [replace(items[0], count=2), items[1]], [TEA | {"count": 2}, JAM]),
        (lambda items: [Item("oil"), items[1]], [NEW, JAM]),
        (lambda items: [Item("tea"), *items], [{"name": "tea", "count": 1}, TEA, JAM]),
        (lambda items: [], []),
    ],
)
def test_a_new_item_inherits_only_from_the_one_that_it_stands_for(change, expected):
    assert edited(list[Item], [TEA, JAM], change) == expected


def test_new_items_are_matched_by_id():
    data = [{"id": 1, "text": "a", "x": 1}, {"id": 2, "text": "a", "x": 2}]
    assert edited(list[Row], data, lambda _: [Row(id=2, text="b"), Row(id=3, text="a")]) == [
        {"id": 2, "text": "b", "x": 2},
        {"id": 3, "text": "a"},
    ]


@pytest.mark.parametrize(
    ("data", "change"),
    [
        ([TEA, JAM], lambda items: [replace(items[1], count=2)]),
        ([TEA, TEA | {"origin": "Java"}], lambda items: [replace(items[1])]),
    ],
)
def test_a_write_is_refused_where_the_owner_of_unknown_fields_would_be_a_guess(data, change):
    with pytest.raises(UnsupportedValue, match="unclear"):
        edited(list[Item], data, change)


def test_in_a_dict_unknown_fields_move_with_the_object_or_stay_with_the_key():
    def change(items):
        return {"moved": items["a"], "a": Item("oil"), "b": Item("oil")}

    assert edited(dict[str, Item], {"a": TEA, "b": JAM, "c": TEA}, change) == {
        "moved": TEA,
        "a": NEW,
        "b": JAM | NEW,
    }


def test_assigning_without_reading_keeps_unknown_fields():
    stored = write(Key("k", Item), Item("oil"), encode(TEA))
    assert PLAIN.load(stored, "k") == TEA | NEW


def test_unknown_fields_find_their_item_in_a_set_and_in_a_list_that_a_validator_sorts():
    tags = [{"name": name, "size": 1, "x": name} for name in "zmca"]
    by_name = pydantic.AfterValidator(lambda found: sorted(found, key=lambda tag: tag.name)[1:])
    form, stored = Key("k", Annotated[list[Tag], by_name]).form(), encode(tags)
    assert PLAIN.load(form.dump(form.load(stored, "k"), "k", stored), "k") == tags[2::-1]
    after = edited(set[Tag], tags, lambda found: found.remove(Tag("a")))
    assert sorted(after, key=lambda tag: tag["name"]) == tags[2::-1]


def test_an_alias_a_computed_field_and_a_converted_key_are_not_unknown():
    data = {"1": {"fullName": "Ann", "initial": "A", "Item": TEA}}
    assert edited(dict[int, Profile], data, lambda all: setattr(all[1], "full_name", "Bo")) == {
        1: {"full_name": "Bo", "size": 1, "item": TEA}
    }


def test_a_deleted_entry_or_extra_stays_deleted():
    class Open(BaseModel, extra="allow"):
        counts: dict[str, int]

    def change(value):
        del value.counts["a"], value.extra

    assert edited(Open, {"counts": {"a": 1}, "extra": 1}, change) == {"counts": {}}


@pytest.mark.parametrize(
    "options", [{"default": []}, {"upgrade": 1}, {"version": "2"}, {"version": 0}]
)
def test_a_bad_option_is_named_when_the_key_is_made(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        Key("k", Item, **options)


def test_a_type_that_pydantic_cannot_validate_is_a_type_error():
    with pytest.raises(TypeError, match="'k'"):
        write(Key("k", threading.Thread), None)


def test_making_a_key_does_not_import_pydantic():
    code = "import sys; from turnstate.state.keys import Key; Key('k', int); print(*sys.modules)"
    assert b"pydantic" not in subprocess.check_output([sys.executable, "-c", code]).split()
