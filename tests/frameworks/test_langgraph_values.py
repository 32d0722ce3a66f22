"""Any value in a graph's state comes back the same, at every depth, or is refused."""

import dataclasses
import enum
from collections import Counter, OrderedDict, defaultdict, deque
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any, NamedTuple

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from langchain_core.documents import Document
from langchain_core.messages import ToolMessage
from langgraph.store.base import GetOp
from pydantic import BaseModel, ConfigDict, Field, PrivateAttr

import turnstate
from tests.frameworks.graphs import CHAT, chain
from turnstate.integrations.langgraph import Checkpointer


class Size(enum.StrEnum):
    LARGE = "large"


@dataclasses.dataclass(slots=True)
class Line:
    item: Any
    seen: Any = dataclasses.field(init=False, default=None)


class Pair(NamedTuple):
    left: Any
    right: int = 0


class Address(BaseModel):
    size: Size = Size.LARGE


class Customer(BaseModel):
    """Its `Address` and `Size` need no naming."""

    model_config = ConfigDict(extra="allow")
    note: Any = Field(None, alias="Note")
    address: Address | None = None
    _secret: Any = PrivateAttr(None)


class OwnList(list):
    pass


def line(item):
    made = Line(item)
    made.seen = [item]
    return made


def customer(note):
    made = Customer(Note=note, address=Address(), extra=note)
    made._secret = note
    return made


def shape(value):
    """Tells apart what `==` does not."""
    if isinstance(value, BaseModel):
        contents = shape([dict(value), value.__pydantic_private__])
    elif isinstance(value, dict):
        contents = shape([*value.items()]), getattr(value, "default_factory", None)
    elif isinstance(value, Line):
        contents = shape([value.item, value.seen])
    elif isinstance(value, list | tuple | deque):
        contents = [*map(shape, value)], getattr(value, "maxlen", None)
    else:
        contents = sorted(map(repr, value)) if isinstance(value, set) else repr(value)
    return type(value), contents


KEYS = st.one_of(st.text(max_size=3), st.integers(), st.sampled_from(["__as__", (1, "a"), None]))
LEAVES = st.one_of(
    KEYS,
    st.floats(),
    st.booleans(),
    st.binary(max_size=3),
    st.datetimes(),
    st.decimals(allow_nan=False),
    st.sets(KEYS, max_size=2),
    st.sampled_from([Size.LARGE, Path("a/b"), IPv4Address("10.0.0.1"), Counter("aab"), Customer()]),
)
KEPT = [
    lambda value: defaultdict(list, key=value),
    lambda value: OrderedDict(b=value, a=1),
    lambda value: deque([value], maxlen=2),
    lambda value: (value,),
    lambda value: Document("text", metadata={"key": value}),
    lambda value: ToolMessage("text", tool_call_id="1", artifact=value),
    line,
    customer,
    Pair,
]
REFUSED = [
    lambda value: defaultdict(lambda: 1, key=value),
    lambda value: OwnList([value]),
    lambda value: GetOp((value, ()), "key"),  # LangGraph's serializer makes lists of its tuples
    lambda value: [value, ValueError("text")],
    lambda value: [value, bytearray(b"x")],
]
VALUES = st.recursive(
    LEAVES,
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        st.dictionaries(KEYS, inner, max_size=3),
        st.builds(lambda wrap, value: wrap(value), st.sampled_from(KEPT), inner),
    ),
    max_leaves=8,
)


def graph_on(store, node=lambda _: None):
    return chain(Checkpointer(store, types=[Line, Pair, Customer]), node)


@settings(max_examples=30)
@example(Pair(OrderedDict(b=ToolMessage("text", tool_call_id="1"), a=1), right=2))
@given(VALUES)
def test_a_generated_value_comes_back_the_same_and_stays_its_authors(value):
    store = turnstate.open("memory://")
    with store.sync.turn("chat", user="ann"):
        graph_on(store).invoke({"value": value}, CHAT)
    with store.sync.turn("chat", user="bob"):
        graph_on(store, lambda state: {"value": [state["value"], "of bob"]}).invoke({}, CHAT)
    assert shape(graph_on(store).get_state(CHAT).values["value"]) == shape([value, "of bob"])
    store.sync.erase_user("bob")
    left = graph_on(store).get_state(CHAT).values["value"]
    assert shape(left) in (shape([value]), shape(value))
    store.sync.close()


@pytest.mark.parametrize("inner", range(len(REFUSED)))
async def test_what_would_come_back_changed_is_refused_at_any_depth(open_store, inner):
    graph = graph_on(open_store("memory://"))
    for outer in [lambda value: value, *KEPT]:
        with pytest.raises(turnstate.UnsupportedValue):
            await graph.ainvoke({"value": outer(REFUSED[inner]("text"))}, CHAT)
    assert (await graph.aget_state(CHAT)).values == {}
