"""Whose a value, a message or a summary is, for erasure and for a user's export."""

import pytest


async def exported(store, user=None):
    return b"".join([line async for line in store.export(user=user)]).decode()


async def put(store, user, *, authored=True, **values):
    async with store.turn("group", user=user) as turn:
        (await turn.scope("steps", per="conversation", authored=authored)).update(values)


async def steps(store, chat="group", at=None):
    return dict(await (await store.read(chat, at=at)).scope("steps", per="conversation"))


async def test_keys_of_an_authored_scope_go_with_their_author_from_every_version_and_copy(store):
    await put(store, "ann", a="ann-1", b="ann-2")
    await put(store, "bob", b="bob-1", c="bob-2")
    await put(store, "ann", c="ann-3")
    await store.copy("group", "copy")
    hers = await exported(store, "ann")
    assert "ann-1" in hers and "ann-3" in hers and "bob-" not in hers

    erased = await store.erase_user("ann")

    assert erased.conversation_scopes == []
    assert "ann-" not in await exported(store)
    for chat in ("group", "copy"):
        versions = [await steps(store, chat, at) for at in (1, 2, 3)]
        assert versions == [{}, {"b": "bob-1", "c": "bob-2"}, {"b": "bob-1"}]
    assert [damage async for damage in store.check()] == []


async def test_a_key_is_still_its_authors_after_a_rewind_and_a_restore(store):
    await put(store, "ann", a="ann-1")
    await put(store, "bob", a="bob-1")
    await store.rewind("group", to=1)
    other = store.namespace("other")
    await other.restore(store.export())

    await other.erase_user("ann")
    await store.erase_user("bob")

    assert [await steps(other, at=at) for at in (1, 2, 3)] == [{}, {"a": "bob-1"}, {}]
    assert [await steps(store, at=at) for at in (1, 2, 3)] == [{"a": "ann-1"}, {}, {"a": "ann-1"}]
    assert [damage async for damage in other.check()] == []


async def test_in_an_ordinary_scope_only_her_current_values_stay(store):
    await put(store, "ann", authored=False, a="ann-old", b="ann-current")
    await put(store, "bob", authored=False, a="bob-1")

    erased = await store.erase_user("ann")

    assert erased.conversation_scopes == [("group", "steps")]
    assert await steps(store) == {"a": "bob-1", "b": "ann-current"}
    assert "ann-old" not in await exported(store)


async def test_only_a_conversations_scope_can_be_authored(store):
    async with store.turn("group", user="ann") as turn:
        with pytest.raises(ValueError, match="per conversation"):
            await turn.scope("steps", per="namespace", authored=True)
