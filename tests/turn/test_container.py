"""`TurnStateContainer`, on its own and as the base of a turn."""

import pytest

import turnstate
from turnstate import TurnState, TurnStateContainer


def container(**options):
    scopes = {"conversation": TurnState({"a": 1}), "user": TurnState({"b": 2})}
    return TurnStateContainer(**scopes, conversation_id="c", user_id="u", **options)


def test_constructor_arguments_are_keyword_only():
    with pytest.raises(TypeError):
        TurnStateContainer(TurnState(), "c")


def test_conversation_and_its_id_are_required_and_the_rest_default_to_none():
    with pytest.raises(TypeError):
        TurnStateContainer(conversation=TurnState())
    bare = TurnStateContainer(conversation=TurnState(), conversation_id="c")
    assert (bare.user, bare.user_id, bare._deleter, bare._saver) == (None,) * 4


async def test_conversation_is_always_present_and_user_is_none_without_one(store):
    async with store.turn("c") as turn:
        assert (turn.conversation, turn.user, turn.user_id) == ({}, None, None)
        with pytest.raises(ValueError, match="no user"):
            turn.user = {"a": 1}


@pytest.mark.parametrize("name", ["conversation_id", "user_id"])
async def test_the_ids_are_read_only(open_store, name):
    async with open_store("memory://").turn("c", user="u") as turn:
        for holder in (container(), turn):
            with pytest.raises(AttributeError):
                setattr(holder, name, "other")


async def test_the_saver_reads_the_identity_back_off_the_container():
    saved = []

    async def saver(it):
        saved.append((it.conversation_id, it.user_id, it.conversation.to_dict()))

    it = container()
    it.conversation, it._saver = TurnState({"new": 1}), saver
    await it.save()
    assert saved == [("c", "u", {"new": 1})]


async def test_rebinding_a_scope_replaces_its_contents_under_the_same_identity(store):
    async with store.turn("c", user="u") as turn:
        turn.conversation["old"] = turn.user["old"] = 1
    async with store.turn("c", user="u") as turn:
        with pytest.raises(turnstate.UnsupportedValue):
            turn.conversation = {"a": 1, "bad": object()}
        turn.conversation = turn.conversation
        assert turn.conversation == {"old": 1}
        turn.conversation, turn.user = TurnState({"a": 1}), {"b": [2]}
        turn.user["b"].append(3)
    seen = await store.read("c", user="u")
    assert (seen.conversation, seen.user) == ({"a": 1}, {"b": [2, 3]})


async def test_delete_calls_the_deleter_and_then_clears_both_scopes():
    seen = []

    async def deleter():
        seen.append(it.conversation.to_dict())

    it = container(_deleter=deleter)
    await it.delete()
    assert (seen, it.conversation, it.user) == ([{"a": 1}], {}, {})


async def test_delete_removes_both_scopes_at_once_and_commits_nothing_else(store):
    message = {"role": "user", "content": "stays"}
    async with store.turn("c", user="u") as turn:
        turn.conversation["a"] = turn.user["a"] = 1
        turn.history.append(message)
    with pytest.raises(KeyError):
        async with store.turn("c", user="u", id="m") as turn:
            turn.conversation["unsaved"] = 1
            turn.history.append({"role": "user", "content": "not committed"})
            await turn.delete()
            assert turn.conversation == turn.user == {}
            raise KeyError
    async with store.turn("c", user="u", id="m") as turn:
        assert turn.conversation == turn.user == {}
        assert await turn.history.messages() == [message]
    with pytest.raises(turnstate.VersionUnavailable):
        await store.read("c", at=1)


async def test_the_scopes_stay_mutable_after_a_delete(store):
    async with store.turn("c", user="u") as turn:
        turn.conversation["a"] = 1
        await turn.save()
        await turn.delete()
        turn.conversation["b"] = 2
    assert (await store.read("c")).conversation == {"b": 2}


def test_seal_makes_later_access_to_every_scope_raise():
    it = container()
    it.seal()
    for scope in (it.conversation, it.user):
        assert scope.is_sealed
        with pytest.raises(turnstate.TurnStateSealedError):
            scope.get("a")
    assert (it.conversation_id, it.user_id) == ("c", "u")


async def test_a_turn_that_was_sealed_early_still_commits_what_it_had(store):
    async with store.turn("c") as turn:
        turn.conversation["a"] = 1
        turn.seal()
        with pytest.raises(turnstate.TurnStateSealedError):
            await turn.delete()
        assert (await turn.scope("later", per="conversation")).is_sealed
    assert (await store.read("c")).conversation == {"a": 1}
