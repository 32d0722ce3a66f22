"""State that a group has in common comes back whole, and loses only an erased user's parts."""

import copy
import random

import pytest

from turnstate.integrations.shares import Shares


async def change(store, user, edit):
    async with store.turn("group", user=user) as turn:
        old = turn.conversation.get("outline", ["value", {}])
        scope = await turn.scope("words", per="conversation", authored=True)
        edit(state := Shares(scope).whole(copy.deepcopy(old)))
        turn.conversation["outline"] = Shares(scope).split(state, old, user, lambda v: "type" in v)


async def stored(store):
    group = await store.read("group")
    return Shares(await group.scope("words", per="conversation")).whole(
        group.conversation["outline"]
    )


@pytest.mark.parametrize("seed", range(6))
async def test_any_edits_come_back_and_an_erasure_takes_just_her_words(open_store, seed):
    store, dice, model = open_store("memory://"), random.Random(seed), {}

    def edit(state, word, place, action):
        inner = state.setdefault("inner", {}) if place else state
        inner["count"] = inner.get("count", 0) + 1
        items = inner.setdefault("items", [])
        if action == "pop" and items:
            del items[len(items) // 2]
        elif action == "add":
            items += [word, {"text": word}]
        elif action == "vote":
            inner[word] = True
        else:
            inner[action] = word

    for n in range(30):
        user = dice.choice(["ann", "bob", None])
        how = (
            f"{user}-{n}",
            dice.random() < 0.5,
            dice.choice(["pop", "add", "add", "vote", "topic"]),
        )
        edit(model, *how)
        await change(store, user, lambda state, how=how: edit(state, *how))
        assert repr(await stored(store)) == repr(model)

    def without_hers(value):
        if type(value) is list:
            return [item for item in value if "ann-" not in repr(item)]
        if type(value) is not dict:
            return value
        left = {key: without_hers(item) for key, item in value.items() if "ann-" not in key}
        return {key: item for key, item in left.items() if not str(item).startswith("ann-")}

    await store.erase_user("ann")
    assert b"ann-" not in b"".join([line async for line in store.export()])
    assert await stored(store) == without_hers(model)
    await change(store, "ann", lambda state: state["items"].append("again"))
    assert (await stored(store))["items"] == [*without_hers(model)["items"], "again"]


async def test_an_equal_item_is_its_own_authors_and_an_object_stays_in_one_piece(open_store):
    store = open_store("memory://")
    await change(store, "ann", lambda s: s.update(said=["yes"], cart={"type": "cart", "a": "tea"}))
    await change(store, "bob", lambda s: (s["said"].append("yes"), s["cart"].update(b="milk")))
    await store.erase_user("ann")
    assert await stored(store) == {
        "said": ["yes"],
        "cart": {"type": "cart", "a": "tea", "b": "milk"},
    }
