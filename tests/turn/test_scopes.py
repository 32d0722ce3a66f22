"""Scopes: what they watch, whose they are, and how the ones that are not held merge."""

import asyncio
from dataclasses import dataclass, field

import pytest

import turnstate
from tests.support.turns import Holder
from turnstate import TurnState
from turnstate.state.layer import Layer


@dataclass
class Cart:
    items: list[str] = field(default_factory=list)


CART = turnstate.Key("cart", Cart, default=Cart, version=2, upgrade=lambda data, _: data)


def add_one(n):
    return n + 1


@pytest.mark.parametrize("stored", [0, False, "", None, []])
def test_a_stored_falsy_value_wins_over_a_default(stored):
    state = TurnState({"a": stored})
    assert state.get("a", "default") == state.setdefault("a", "default") == stored
    assert state.pop("a", "default") == stored


def test_a_scope_is_a_mapping_that_knows_when_it_changed():
    state = TurnState({"b": {"deep": [1]}, "a": 1})
    assert (list(state), state.is_dirty, state.is_empty) == (["a", "b"], False, False)
    state.to_dict()["b"]["deep"].append("a copy")
    assert not state.is_dirty
    state["b"]["deep"].append(2)
    assert state.is_dirty
    state["b"]["deep"].pop()
    assert not state.is_dirty
    with pytest.raises(KeyError):
        del state["absent"]
    state.clear()
    assert (state.is_empty, state.is_dirty) == (True, True)


def test_a_refused_assignment_changes_nothing():
    state = TurnState({"a": 1})
    for key, value, error in [
        ("a", object(), turnstate.UnsupportedValue),
        (1, 1, TypeError),
        ("k" * 1025, 1, ValueError),
    ]:
        with pytest.raises(error):
            state[key] = value
    assert state == {"a": 1}


async def test_any_string_is_a_key(store):
    keys = dict.fromkeys(["", "\0", "\udc00", "é" * 512, "a", "A", "a\uffff"], 1)
    async with store.turn("c", user="u") as turn:
        turn.conversation.update(keys)
        (await turn.scope("é" * 512, per="member")).update(keys)
    await store.close()
    seen = await store.read("c", user="u")
    assert seen.conversation == await seen.scope("é" * 512, per="member") == keys


async def test_looking_at_a_typed_value_as_plain_data_loses_no_change(open_store):
    store = open_store("memory://")
    async with store.turn("c") as turn:
        cart = turn.conversation[CART]
        assert "cart" not in turn.conversation
        cart.items.append("tea")
        assert dict(turn.conversation) == {"cart": {"items": ["tea"]}}
        cart.items.append("milk")
    async with store.turn("c") as turn:
        assert turn.conversation["cart"] == {"items": ["tea", "milk"]}
        assert turn.conversation[CART] == Cart(["tea", "milk"])
    assert turn.version == 1


async def test_each_kind_of_scope_is_seen_by_exactly_those_it_is_for(store):
    kinds = ["conversation", "user", "member", "namespace"]
    async with store.turn("c", user="u") as turn:
        for per in kinds:
            (await turn.scope("notes", per=per))["per"] = per
        assert await turn.scope("notes", per="user") is await turn.scope("notes", per="user")
    for conversation, user, visible in [
        ("c", "u", kinds),
        ("c", "v", ["conversation", "namespace"]),
        ("d", "u", ["user", "namespace"]),
        ("d", "v", ["namespace"]),
    ]:
        async with store.turn(conversation, user=user) as turn:
            scopes = [await turn.scope("notes", per=per) for per in kinds]
            assert [scope["per"] for scope in scopes if scope] == visible
            assert turn.conversation == turn.user == await turn.scope("note", per="user") == {}


async def test_a_scope_that_needs_a_user_says_so(open_store):
    async with open_store("memory://").turn("c") as turn:
        for per, advice in [("user", "user="), ("member", "user="), ("all", "per must be")]:
            with pytest.raises(ValueError, match=advice):
                await turn.scope("x", per=per)


async def race(store, mine, theirs, changes_more=True):
    """Two turns change one shared scope, and theirs commits first."""
    async with store.scope("all", per="namespace") as shared:
        shared["n"] = 0
    async with store.turn("mine") as turn:
        if changes_more:
            turn.conversation["done"] = True
        mine(await turn.scope("all", per="namespace"))
        async with Holder(store, "theirs") as other:
            theirs(await other.turn.scope("all", per="namespace"))
    return await (await store.read()).scope("all", per="namespace")


@pytest.mark.parametrize(
    ("key", "read"),
    [
        ("n", lambda scope: scope["n"]),
        ("n", lambda scope: scope.get("n")),
        ("n", lambda scope: scope.to_dict()),
        ("new", lambda scope: "new" in scope),
        ("new", lambda scope: scope.get("new")),
        ("new", lambda scope: scope.setdefault("new", 0)),
        ("new", list),
    ],
)
async def test_a_key_read_and_changed_by_both_fails_the_whole_commit(store, key, read):
    with pytest.raises(turnstate.ConflictError) as caught:
        await race(store, lambda s: (read(s), s.update({key: 1})), lambda s: s.update({key: 1}))
    assert caught.value.key == key
    async with store.turn("mine", wait=0) as turn:
        assert turn.version == 0


@pytest.mark.parametrize(
    ("mine", "outcome"),
    [
        (lambda s: s.update(other=s["n"]), {"n": 10, "other": 0}),
        (lambda s: s.update(n=1), {"n": 1}),
        (lambda s: s.update(n=0), {"n": 0}),
        (lambda s: s.modify("n", lambda n: n // 2), {"n": 5}),
        (lambda s: (s.update(n=1), s["n"]), {"n": 1}),
        (lambda s: s.update(n=s["n"]), {"n": 10}),
        (lambda s: (s.modify("n", add_one), s.modify("n", lambda n: n * 2)), {"n": 22}),
        (lambda s: (s.update(n=5), s.modify("n", add_one)), {"n": 6}),
        (lambda s: (s.modify("n", add_one), s.update(n=5)), {"n": 5}),
    ],
)
@pytest.mark.parametrize("changes_more", [True, False])
async def test_other_races_merge(store, mine, outcome, changes_more):
    assert await race(store, mine, lambda s: s.update(n=10), changes_more) == outcome


async def test_modify_conflicts_only_if_the_turn_also_reads_the_key(store):
    with pytest.raises(turnstate.ConflictError):
        await race(store, lambda s: (s.modify("n", add_one), s["n"]), lambda s: s.update(n=10))


async def test_a_value_read_before_a_save_still_guards_a_change_after_it(store):
    with pytest.raises(turnstate.ConflictError):
        async with store.turn("c") as turn:
            shared = await turn.scope("all", per="namespace")
            seen = shared.get("n", 0)
            async with store.scope("all", per="namespace") as theirs:
                theirs["n"] = 1
            shared["other"] = 1
            await turn.save()
            shared["n"] = seen + 1


async def test_modify_counts_every_turn_from_every_store(durable_url, open_store):
    stores = [open_store(durable_url) for _ in range(3)]

    async def count(n):
        async with stores[n % 3].turn(n, user="u", hold_user=False) as turn:
            turn.user.modify("seen", lambda seen: seen | {n}, set())
            (await turn.scope("all", per="namespace")).modify("n", add_one, 0)

    await asyncio.gather(*map(count, range(50)))
    seen = await stores[0].read(user="u")
    assert seen.user == {"seen": set(range(50))}
    assert await seen.scope("all", per="namespace") == {"n": 50}


async def test_a_held_user_is_guarded_against_a_turn_that_does_not_hold_it(store):
    async def beside(**changes):
        async with Holder(store, "d", user="u", hold_user=False) as other:
            other.turn.user.update(changes)

    async with store.turn("c", user="u") as turn:
        turn.user["a"] = turn.user.get("a", 0) + 1
        await beside(b=1)
        (await turn.scope("x", per="user"))["c"] = 1
    with pytest.raises(turnstate.ConflictError):
        async with store.turn("c", user="u") as turn:
            turn.user["a"] += 1
            await beside(a=10)
    seen = await store.read(user="u")
    assert (seen.user, await seen.scope("x", per="user")) == ({"a": 10, "b": 1}, {"c": 1})


async def test_a_scope_outside_any_turn_commits_whole_and_makes_no_conversation(store):
    async with store.scope(per="user", user="u") as main:
        main["a"] = 1
    with store.sync.scope("x", per="user", user="u") as further:
        further["b"] = 2
    with pytest.raises(ZeroDivisionError):
        async with store.scope(per="user", user="u") as main:
            main["a"] = 2
            main["c"] = 1 / 0
    seen = await store.read(user="u")
    assert (seen.user, await seen.scope("x", per="user")) == ({"a": 1}, {"b": 2})
    assert [c async for c in store.conversations()] == []


async def test_a_snapshot_lists_every_members_scope_as_of_its_version(store):
    async def vote(user, name, choice):
        async with store.turn("group", user=user) as turn:
            (await turn.scope(name, per="member"))["choice"] = choice

    assert await (await store.read("group")).members("votes") == []
    await vote("ann", "votes", "tea")
    await vote("bob", "votes", "milk")
    await vote("bob", "other", "beer")
    earlier = await store.read("group")
    await vote("ann", "votes", "water")
    await vote("cat", "votes", "juice")
    assert sorted(scope["choice"] for scope in await earlier.members("votes")) == ["milk", "tea"]
    assert len(store.sync.read("group").members("votes")) == 3

    async with store.turn("group", user="bob") as turn:
        (await turn.scope("votes", per="member")).clear()
    then = await store.read("group", at=earlier.version)
    assert sorted(scope["choice"] for scope in await then.members("votes")) == ["milk", "tea"]
    await store.delete("group")
    with pytest.raises(turnstate.VersionUnavailable):
        await then.members("votes")


def test_counting_a_scopes_keys_looks_only_at_those_that_were_touched(monkeypatch):
    state = turnstate.TurnState(dict.fromkeys(map(str, range(1000)), 1))
    state.update({"0": 2, "new": 1})
    del state["1"], state["2"]
    state[turnstate.Key("changed", list, default=list)].append(1)
    state[turnstate.Key("only read", list, default=list)]
    looked, exists = [], Layer.exists
    monkeypatch.setattr(Layer, "exists", lambda *args: looked.append(args) or exists(*args))
    assert len(state) == 1000
    assert len(looked) < 10
    assert len(list(state)) == 1000
