"""AgentState, its two ready-made kinds, custom keys and property accessors."""

import asyncio
from dataclasses import dataclass, field

import pytest

import turnstate
from turnstate import AgentState, ConversationState, CustomKey, UserState

CUSTOM = CustomKey("teams", "19:general", "poll")


@dataclass
class Cart:
    items: list[str] = field(default_factory=list)


@pytest.fixture
def memory(open_store):
    return open_store("memory://")


class Kind:
    """One kind of state, and how to see what the store has of it."""

    def __init__(self, store, kind):
        self.store, self.kind = store, kind
        ready = {"ConversationState": ConversationState, "UserState": UserState}
        self.state = (
            ready[kind](store) if kind in ready else AgentState(store, lambda _: "key", per=kind)
        )

    def turn(self):
        return self.store.turn("chat", user="ada")

    async def stored(self):
        now = await self.store.read("chat", user="ada")
        main = {"ConversationState": now.conversation, "UserState": now.user}
        return main[self.kind] if self.kind in main else await now.scope("key", per=self.kind)

    async def fill(self, **values):
        async with self.turn() as turn:
            (await self.state.load(turn)).update(values)


@pytest.fixture(
    params=["ConversationState", "UserState", "namespace", "conversation", "user", "member"]
)
def kind(request, memory):
    return Kind(memory, request.param)


async def test_state_is_kept_in_the_storage_provider_across_turns(store):
    state = AgentState(store, lambda turn: f"notes/{turn.conversation_id}")
    for count in range(3):
        async with store.turn("chat") as turn:
            notes = await state.load(turn)
            assert notes.get("count", 0) == count
            notes["count"] = count + 1


async def test_the_storage_key_factory_generates_the_key_from_the_turn(memory):
    state = AgentState(memory, lambda turn: f"team/{turn.user_id[0]}")
    for user in ["ada", "al", "bo"]:
        async with memory.turn(user, user=user) as turn:
            (await state.load(turn))[user] = True
    now = await memory.read()
    assert list(await now.scope("team/a", per="namespace")) == ["ada", "al"]
    assert list(await now.scope("team/b", per="namespace")) == ["bo"]


async def test_load_brings_the_state_into_the_turn_and_returns_it(kind):
    await kind.fill(a=1)
    async with kind.turn() as turn:
        loaded = await kind.state.load(turn)
        assert loaded == {"a": 1}
        assert kind.state.get(turn) is loaded


async def test_get_gives_none_until_this_turn_has_loaded_the_state(kind):
    await kind.fill(a=1)
    async with kind.turn() as turn:
        assert kind.state.get(turn) is None


async def test_load_uses_the_cached_state_unless_it_is_forced(kind):
    await kind.fill(a=[1], b=2)
    async with kind.turn() as turn:
        state = await kind.state.load(turn)
        state["a"].append(2)
        state["c"] = 3
        state.modify("d", lambda n: n + 1, 0)
        del state["b"]
        assert await kind.state.load(turn) == {"a": [1, 2], "c": 3, "d": 1}
        assert await kind.state.load(turn, True) == {"a": [1], "b": 2}
    assert await kind.stored() == {"a": [1], "b": 2}


async def test_a_forced_load_keeps_what_was_saved_and_other_states_changes(kind):
    async with kind.turn() as turn:
        (await kind.state.load(turn))["saved"] = 1
        await kind.state.save_changes(turn)
        (await turn.scope("other", per="conversation"))["unsaved"] = 1
        assert await kind.state.load(turn, force=True) == {"saved": 1}
        assert await turn.scope("other", per="conversation") == {"unsaved": 1}


@pytest.mark.parametrize("per", ["namespace", "user"])
async def test_a_forced_load_reads_from_storage_even_if_the_state_is_cached(store, per):
    state = AgentState(store, lambda _: "key", per=per)
    async with store.turn("chat", user="ada") as turn:
        turn.user["language"] = "de"
        (await state.load(turn)).setdefault("n", 1)
        async with store.scope("key", per=per, user="ada") as elsewhere:
            elsewhere["n"] = 10
        assert await state.load(turn) == {"n": 1}
        (await state.load(turn, force=True))["n"] += 1
    now = await store.read(user="ada")
    assert await now.scope("key", per=per) == {"n": 11}
    assert now.user == {"language": "de"}


async def test_save_changes_saves_state_that_changed_since_it_was_loaded(kind):
    await kind.fill(deep={"list": [1]})
    with pytest.raises(ZeroDivisionError):
        async with kind.turn() as turn:
            state = await kind.state.load(turn)
            state["deep"]["list"].append(2)
            await kind.state.save_changes(turn)
            state["later"] = 1 / 0
    assert await kind.stored() == {"deep": {"list": [1, 2]}}


async def test_change_detection_compares_contents_to_decide_whether_to_save(kind):
    await kind.fill(a=[1])
    async with kind.turn() as turn:
        turn.history.append({"role": "user", "content": "pending"})
        await kind.state.save_changes(turn)
        state = await kind.state.load(turn)
        state["a"].append(2)
        state["a"] = [1]
        await kind.state.save_changes(turn)
        assert turn.version == 1


async def test_force_saves_even_if_no_changes_are_detected(kind):
    async with kind.turn() as turn:
        turn.history.append({"role": "user", "content": "pending"})
        await kind.state.save_changes(turn, True)
        assert len((await kind.store.read("chat")).history) == 1


async def test_clear_empties_the_state_in_the_turn_and_does_not_remove_it_from_storage(kind):
    await kind.fill(a=1)
    async with kind.turn() as turn:
        await kind.state.clear(turn)
        assert kind.state.get(turn) == {}
        assert await kind.stored() == {"a": 1}


async def test_save_changes_after_clear_persists_the_empty_state(kind):
    await kind.fill(a=1)
    async with kind.turn() as turn:
        await kind.state.clear(turn)
        await kind.state.save_changes(turn)
        assert await kind.stored() == {}


async def test_delete_removes_the_state_from_both_the_turn_and_storage(kind):
    await kind.fill(a=1)
    async with kind.turn() as turn:
        (await kind.state.load(turn))["b"] = 2
        await kind.state.delete(turn)
        assert kind.state.get(turn) is None
        assert await kind.stored() == {}
        assert await kind.state.load(turn) == {}
    assert await kind.stored() == {}


async def test_deleting_one_state_leaves_the_other(store):
    async with store.turn("chat", user="ada") as turn:
        turn.conversation["a"], turn.user["b"] = 1, 2
    async with store.turn("chat", user="ada") as turn:
        turn.user["c"] = 3
        await ConversationState(store).delete(turn)
        now = await store.read("chat", user="ada")
        assert (now.conversation, now.user) == ({}, {"b": 2})
    assert (await store.read(user="ada")).user == {"b": 2, "c": 3}


async def test_load_and_save_changes_use_a_custom_key_instead_of_the_default(memory):
    state = ConversationState(memory)
    async with memory.turn("one") as turn:
        (await state.load(turn, False, CUSTOM))["votes"] = 1
        assert state.get(turn) is None
        await state.save_changes(turn)
        assert turn.version == 0
        await state.save_changes(turn, False, CUSTOM)
        now = await memory.read("one")
        assert now.conversation == {}
        key = "teams/conversations/19:general/poll"
        assert await now.scope(key, per="namespace") == {"votes": 1}
    async with memory.turn("two") as turn:
        assert await state.create_property("votes").get(turn, custom_key=CUSTOM) == 1


async def test_delete_uses_a_custom_key_instead_of_the_default(kind):
    await kind.fill(a=1)
    async with kind.turn() as turn:
        await kind.state.create_property("b").set(turn, 2, CUSTOM)
    async with kind.turn() as turn:
        await kind.state.delete(turn, CUSTOM)
        assert await kind.state.load(turn, custom_key=CUSTOM) == {}
    assert await kind.stored() == {"a": 1}


async def test_distinct_custom_keys_never_share_state(memory):
    keys = [
        CustomKey("c", "a/b"),
        CustomKey("c", "a", "b"),
        CustomKey("c", "a%2Fb"),
        CustomKey("c/conversations/a", "b"),
        CustomKey("c", "a/conversations/b"),
        CustomKey("c", "a", "conversations/b"),
    ]
    number = ConversationState(memory).create_property("number")
    async with memory.turn("chat") as turn:
        assert [await number.get(turn, n, key) for n, key in enumerate(keys)] == [*range(6)]


@pytest.mark.parametrize("parts", [("", "a"), ("c", None), ("c", "a", ""), ("c", "a" * 1020)])
def test_a_custom_key_with_a_bad_part_is_refused(parts):
    with pytest.raises((TypeError, ValueError), match="must be"):
        CustomKey(*parts)


async def test_create_property_gives_an_accessor_for_that_property_which_loads_by_itself(kind):
    await kind.fill(a=1, b=2)
    a = kind.state.create_property("a")
    async with kind.turn() as turn:
        assert (a.name, await a.get(turn)) == ("a", 1)
    async with kind.turn() as turn:
        await a.set(turn, 5)
    assert await kind.stored() == {"a": 5, "b": 2}
    for _ in range(2):
        async with kind.turn() as turn:
            await a.delete(turn)
            assert await a.get(turn) is None
    assert await kind.stored() == {"b": 2}


async def test_property_accessors_provide_typed_access(memory):
    state = ConversationState(memory)
    cart = state.create_property("cart", Cart)
    async with memory.turn("chat") as turn:
        (await cart.get(turn, Cart)).items.append("tea")
    async with memory.turn("chat") as turn:
        assert await cart.get(turn) == Cart(["tea"])
        with pytest.raises(turnstate.UnsupportedValue):
            await cart.set(turn, "tea")
        keyed = state.create_property(turnstate.Key("other", Cart, default=Cart))
        assert await keyed.get(turn) == Cart()


@pytest.mark.parametrize("value", [0, False, "", [], None])
async def test_a_falsy_stored_value_read_with_a_default_is_the_stored_value(memory, value):
    setting = UserState(memory).create_property("setting")
    async with memory.turn("chat", user="ada") as turn:
        await setting.set(turn, value)
    async with memory.turn("chat", user="ada") as turn:
        found = await setting.get(turn, "default")
        assert (found, type(found)) == (value, type(value))
        await setting.delete(turn)
        assert turn.user == {}


async def test_a_default_is_copied_and_stored(kind):
    default = {"tags": []}
    async with kind.turn() as turn:
        (await kind.state.create_property("a").get(turn, default))["tags"].append("x")
        await kind.state.create_property("b").get(turn, 0)
    assert default == {"tags": []}
    assert await kind.stored() == {"a": {"tags": ["x"]}, "b": 0}


@pytest.mark.parametrize("where", ["turns", "branches"])
@pytest.mark.parametrize(
    ("steps", "expected"), [((0, 0), 5), ((1, 0), 6), ((0, 1), 6), ((1, 1), "conflict")]
)
async def test_storing_a_default_merges_as_a_read_does(memory, where, steps, expected):
    count = AgentState(memory, lambda _: "key").create_property("count")

    async def add(step, turn=None):
        turn = turn or turnstate.current()
        value = await count.get(turn, 5)
        if step:
            await count.set(turn, value + step)

    try:
        async with memory.turn("one") as turn:
            if where == "branches":
                await turnstate.fork(steps, add)
            else:
                await turnstate.fork(steps[:1], add)
                async with memory.turn("two") as other:
                    await add(steps[1], other)
    except turnstate.ConflictError:
        assert expected == "conflict"
    else:
        async with memory.turn("three") as turn:
            assert await count.get(turn) == expected


async def test_two_users_who_overlap_on_one_state_object_each_keep_their_own_data(store):
    state, together = UserState(store), asyncio.Barrier(2)
    name = state.create_property("name")

    async def talk(user):
        async with store.turn(f"with {user}", user=user) as turn:
            await state.load(turn)
            await together.wait()
            await name.set(turn, user)
            await together.wait()
            assert state.get(turn) == {"name": user}
            await state.save_changes(turn)

    await asyncio.gather(talk("ada"), talk("bo"))
    for user in ["ada", "bo"]:
        assert (await store.read(user=user)).user == {"name": user}


async def test_the_cache_is_on_the_turn_and_the_ready_made_states_are_its_scopes(memory):
    async with memory.turn("chat", user="ada") as turn:
        assert await ConversationState(memory).load(turn) is turn.conversation
        assert await UserState(memory).load(turn) is turn.user
        assert UserState(memory).get(turn.sync) is turn.user
    with pytest.raises(turnstate.TurnStateSealedError):
        UserState(memory).get(turn)


@pytest.mark.parametrize("per", ["conversation", "user"])
async def test_per_ties_a_state_to_its_owner_to_be_erased_with_them(memory, per):
    kind = Kind(memory, per)
    await kind.fill(a=1)
    async with memory.turn("another", user="bo") as turn:
        assert await kind.state.load(turn) == {}
    await (memory.delete("chat") if per == "conversation" else memory.erase_user("ada"))
    assert await kind.stored() == {}


async def test_a_storage_that_is_not_the_turns_store_is_refused(memory, open_store):
    async with memory.turn("chat") as turn:
        for other in [memory.namespace("tenant"), open_store("memory://")]:
            state = ConversationState(other)
            for call in [state.load, state.save_changes, state.clear, state.delete]:
                with pytest.raises(ValueError, match="another store or namespace"):
                    await call(turn)
        assert await ConversationState(memory.namespace("default")).load(turn) == {}


async def test_bad_arguments_are_refused_by_name(memory):
    with pytest.raises(TypeError, match="storage must"):
        ConversationState({})
    with pytest.raises(TypeError, match="storage_key must"):
        AgentState(memory, "key")
    with pytest.raises(ValueError, match="per must"):
        AgentState(memory, str, per="channel")
    with pytest.raises(ValueError, match="blank"):
        UserState(memory).create_property(" ")
    with pytest.raises(TypeError, match="context must"):
        await UserState(memory).load(object())
    async with memory.turn("chat") as turn:
        with pytest.raises(ValueError, match="needs a user"):
            await UserState(memory).load(turn)
        with pytest.raises(TypeError, match="storage key must"):
            await AgentState(memory, lambda turn: turn.user_id).load(turn)
        with pytest.raises(TypeError, match="custom_key must"):
            await ConversationState(memory).load(turn, custom_key="key")


def test_every_call_has_a_blocking_form(memory):
    state = AgentState(memory.sync, lambda _: "key")
    count = state.create_property("count", int).sync
    with memory.sync.turn("chat") as turn:
        count.set(turn, count.get(turn, 0) + 1)
        state.sync.save_changes(turn)
        count.delete(turn)
        assert state.sync.get(turn) == {}
        assert state.sync.load(turn, force=True) == {"count": 1}
        state.sync.clear(turn)
        assert count.get(turn) is None
        state.sync.delete(turn)
        assert memory.sync.read().scope("key", per="namespace") == {}


async def test_a_branch_has_its_own_view_and_only_the_winners_changes_are_kept(kind):
    changed = asyncio.Event()

    async def run(name):
        if name == "winner":
            await changed.wait()
            assert await kind.state.load(turn) == {}
        await kind.state.create_property(name).set(turn, True)
        changed.set()
        if name == "loser":
            await asyncio.Event().wait()

    async with kind.turn() as turn:
        await turnstate.race(["loser", "winner"], run)
    assert await kind.stored() == {"winner": True}


async def test_what_reaches_the_store_at_once_is_refused_in_a_branch(kind):
    async def branch():
        (await kind.state.load(turn))["a"] = 1
        for call in [kind.state.save_changes, kind.state.delete]:
            with pytest.raises(turnstate.BranchError):
                await call(turn)
        with pytest.raises(turnstate.BranchError, match="forced load"):
            await kind.state.load(turn, force=True)

    async with kind.turn() as turn:
        await turnstate.parallel(branch)
    assert await kind.stored() == {"a": 1}
