"""A turn commits whole, once, or not at all."""

import asyncio
import enum
import pickle
import time
from datetime import UTC, datetime, timedelta
from uuid import UUID

import pytest

import turnstate
from turnstate.operate import listing


def said(text):
    return {"role": "user", "content": text}


class Boom(Exception):
    pass


async def test_state_and_history_commit_together(store):
    async with store.turn("c", user="u") as turn:
        assert turnstate.current() is turn
        assert isinstance(turn, turnstate.TurnStateContainer)
        turn.conversation.setdefault("cart", []).append("tea")
        turn.user["language"] = "de"
        turn.history.append(said("hi"))
        assert (await store.read("c")).version == 0
    seen = await store.read("c", user="u")
    assert (seen.conversation, seen.user) == ({"cart": ["tea"]}, {"language": "de"})
    assert await seen.history.messages() == [said("hi")]
    assert seen.version == turn.version == 1


async def test_an_exception_leaves_nothing_and_does_not_use_up_the_id(store):
    with pytest.raises(Boom):
        async with store.turn("c", user="u", id="m") as turn:
            turn.conversation["a"] = turn.user["a"] = 1
            (await turn.scope("all", per="namespace"))["a"] = 1
            turn.history.append(said("hi"))
            raise Boom
    async with store.turn("c", user="u", id="m", wait=0) as turn:
        assert (turn.conversation, turn.user, len(turn.history), turn.version) == ({}, {}, 0, 0)
        assert await turn.scope("all", per="namespace") == {}


async def test_a_bad_value_put_in_place_fails_the_whole_commit(store):
    with pytest.raises(turnstate.UnsupportedValue, match=r"cart\[0\].added_by"):
        async with store.turn("c", user="u") as turn:
            turn.user["a"] = 1
            turn.conversation.setdefault("cart", []).append({"added_by": object()})
    async with store.turn("c", user="u", wait=0) as turn:
        assert (turn.user, turn.version) == ({}, 0)


async def test_a_turn_that_only_reads_or_assigns_the_same_writes_nothing(store):
    async with store.turn("c", user="u") as turn:
        turn.conversation.update(tags={"b", "a", 3}, n=float("nan"))
    async with store.turn("c", user="other") as turn:
        assert turn.conversation["tags"] == {"a", "b", 3}
        turn.conversation["n"] = turn.conversation["n"]
        assert not turn.conversation.is_dirty
    async with store.turn("new"):
        pass
    assert [(c.id, c.version) async for c in store.conversations()] == [("c", 1)]


async def test_a_redelivery_during_the_first_try_gets_its_result(store):
    runs = []

    async def deliver():
        try:
            async with store.turn("c", user="u", id="m") as turn:
                runs.append(1)
                await asyncio.sleep(0)
                turn.result = {"reply": ("ok", 1)}
            return "first"
        except turnstate.DuplicateTurn as earlier:
            return earlier.result

    assert await asyncio.gather(deliver(), deliver()) == ["first", {"reply": ("ok", 1)}]
    assert runs == [1]


async def test_a_turn_id_belongs_to_one_user_in_one_conversation(store):
    for conversation, user, id in [
        ("c", "u", "m"),
        ("c", "v", "m"),
        ("c", None, "m"),
        ("d", "u", "m"),
        ("c", "um", "x"),
        ("c", "u", "mx"),
    ]:
        async with store.turn(conversation, user=user, id=id) as turn:
            assert not turn.resumed
    assert (await store.read("c")).version == 5


async def test_a_turn_that_saved_and_failed_is_unfinished_until_resumed(store):
    with pytest.raises(Boom):
        async with store.turn("c", id="m") as turn:
            turn.history.append(said("question"))
            turn.result = "partial"
            await turn.save()
            turn.history.append(said("lost"))
            raise Boom
    with pytest.raises(turnstate.UnfinishedTurn, match="resume=True"):
        await store.turn("c", id="m").__aenter__()
    async with store.turn("c", id="m", resume=True) as turn:
        assert (turn.resumed, turn.result) == (True, "partial")
        assert await turn.history.messages() == [said("question")]
        turn.result = "whole"
    with pytest.raises(turnstate.DuplicateTurn) as caught:
        await store.turn("c", id="m", resume=True).__aenter__()
    assert caught.value.result == "whole"


async def test_a_save_with_nothing_to_save_does_not_use_up_the_id(store):
    with pytest.raises(Boom):
        async with store.turn("c", id="m") as turn:
            await turn.save()
            raise Boom
    async with store.turn("c", id="m") as turn:
        assert (turn.resumed, turn.version) == (False, 0)


async def test_values_taken_before_a_save_are_still_watched_after_it(store):
    async with store.turn("c") as turn:
        cart = turn.conversation.setdefault("cart", ["tea"])
        await turn.save()
        assert not turn.conversation.is_dirty
        cart.append("milk")
    assert (await store.read("c")).conversation == {"cart": ["tea", "milk"]}


async def test_changes_made_while_saves_are_under_way_are_each_stored_once(store):
    async with store.turn("c") as turn:
        shared = await turn.scope("all", per="namespace")

        async def step(n):
            for _ in range(n % 3):
                await asyncio.sleep(0)
            turn.history.append(said(str(n)))
            turn.conversation["n"] = turn.conversation.get("n", 0) + 1
            shared.modify("n", lambda count: count + 1, 0)
            await turn.save()

        await asyncio.gather(*map(step, range(20)))
    seen = await store.read("c")
    assert sorted(int(m["content"]) for m in await seen.history.messages()) == list(range(20))
    assert seen.conversation == await seen.scope("all", per="namespace") == {"n": 20}


async def test_after_commit_runs_once_the_turn_is_stored_and_has_let_go(store):
    seen = []

    async def look():
        async with store.turn("c", wait=0) as later:
            seen.append(later.conversation["a"])

    async with store.turn("c") as turn:
        turn.conversation["a"] = 1
        turn.after_commit(look)
        turn.after_commit(lambda: seen.append("plain"))
        await turn.save()
        assert seen == []
    assert seen == [1, "plain"]

    with pytest.raises(Boom):
        async with store.turn("c") as turn:
            turn.after_commit(seen.clear)
            raise Boom
    assert seen


async def test_a_failing_after_commit_says_that_the_turn_committed(store):
    ran = []
    with pytest.raises(ZeroDivisionError) as caught:
        async with store.turn("c") as turn:
            turn.conversation["a"] = 1
            turn.after_commit(lambda: 1 / 0)
            turn.after_commit(lambda: ran.append(1))
    assert "had committed" in caught.value.__notes__[0]
    assert (ran, (await store.read("c")).version) == ([1], 1)


async def test_after_the_turn_only_its_ids_can_be_used(store):
    async with store.turn(7, user=UUID(int=1)) as turn:
        state, history = turn.conversation, turn.history
        further = await turn.scope("x", per="member")
    assert (turn.conversation_id, turn.user_id) == ("7", str(UUID(int=1)))
    assert state.is_sealed
    for use in [lambda: state["a"], state.clear, further.to_dict, lambda: len(history)]:
        with pytest.raises(turnstate.TurnStateSealedError):
            use()
    for call in [turn.save, turn.delete, history.messages]:
        with pytest.raises(turnstate.TurnStateSealedError):
            await call()
    with pytest.raises(turnstate.NoActiveTurn):
        turnstate.current()


async def test_similar_ids_are_distinct_in_reading_listing_and_deleting(store):
    ids = ["john_doe", "john-doe", "a/b", "a:b", "abc ", "abc", "ABC", "%", "a\0b", "é" * 512]
    for id in ids:
        async with store.turn(id, user=id) as turn:
            turn.conversation["id"] = turn.user["id"] = id
    for n, id in enumerate(ids):
        assert [c.id async for c in store.conversations()] == ids[n:][::-1]
        assert [c.id async for c in store.conversations(user=id)] == [id]
        seen = await store.read(id, user=id)
        assert seen.conversation == seen.user == {"id": id}
        assert await store.delete(id)
    assert not await store.delete(ids[0])


@pytest.mark.parametrize("bad", ["", "x" * 1025, "é" * 513, "\ud800", b"x", 1.5, True, ["x"]])
def test_a_bad_id_is_refused_before_anything_is_written(bad, tmp_path):
    store = turnstate.open(tmp_path / "a.db")
    for use in [
        lambda: store.turn(bad),
        lambda: store.turn("c", user=bad),
        lambda: store.turn("c", id=bad),
        lambda: store.namespace(bad),
        lambda: store.sync.read(bad),
        lambda: store.sync.delete(bad),
    ]:
        with pytest.raises((ValueError, TypeError)):
            use()
    assert list(tmp_path.iterdir()) == []


async def test_a_string_enum_stands_for_its_value(open_store):
    class Room(str, enum.Enum):  # noqa: UP042 (its str() is not its value)
        LOBBY = "lobby"

    async with open_store("memory://").turn(Room.LOBBY) as turn:
        assert type(turn.conversation_id) is str
        assert turn.conversation_id == "lobby"


@pytest.mark.parametrize(
    "options", [{"lease": 0}, {"wait": -1}, {"ttl": "1h"}, {"max_hold": float("nan")}]
)
def test_a_bad_time_is_refused_by_name(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        turnstate.open("memory://", **options)


async def test_namespaces_share_nothing(store):
    other = store.namespace("other")
    async with store.turn("c", user="u", id="m") as turn:
        turn.conversation["a"] = turn.user["a"] = 1
        (await turn.scope("all", per="namespace"))["a"] = 1
        await turn.save()
        async with other.turn("c", user="u", id="m", wait=0) as theirs:
            assert theirs.conversation == theirs.user == {}
            assert await theirs.scope("all", per="namespace") == {}
            assert (store.current(), other.current("c")) == (turn, theirs)
            assert other.current("d") is None
    await other.delete("c")
    assert [c.id async for c in other.conversations()] == []
    assert (await store.read("c")).conversation == {"a": 1}


async def test_order_and_versions_ignore_a_clock_that_runs_backwards(open_store, monkeypatch):
    store = open_store("memory://")
    readings = iter(range(10**18, 0, -(10**9)))
    monkeypatch.setattr(time, "time_ns", lambda: next(readings))
    for id in "abca":
        async with store.turn(id) as turn:
            turn.history.append(said(str(turn.version)))
    assert [(c.id, c.version) async for c in store.conversations()] == [
        ("a", 2),
        ("c", 1),
        ("b", 1),
    ]
    assert await (await store.read("a")).history.messages() == [said("0"), said("1")]


async def test_listing_gives_each_conversation_once_while_turns_go_on(store, monkeypatch):
    monkeypatch.setattr(listing, "PAGE", 3)
    for n in range(10):
        async with store.turn(n, user="u", id="first"):
            pass
    listed = []
    async for info in store.conversations():
        assert abs(info.updated_at - datetime.now(UTC)) < timedelta(minutes=5)
        listed.append(info.id)
        async with store.turn(len(listed) % 10, id=info.id):
            pass
    assert sorted(listed) == [str(n) for n in range(10)]


async def test_a_snapshot_keeps_its_version_and_cannot_be_written(store):
    async with store.turn("c") as turn:
        turn.history.extend([said("a"), said("b")])
        (await turn.scope("x", per="conversation"))["n"] = 1
    await store.close()  # so that nothing is cached
    seen = await store.read("c")
    async with store.turn("c") as turn:
        await turn.history.clear()
        turn.history.append(said("c"))
        (await turn.scope("x", per="conversation"))["n"] = 2
    assert await seen.history.messages() == [said("a"), said("b")]
    assert await seen.scope("x", per="conversation") == {"n": 1}
    assert seen.user is None
    for write in [lambda: seen.conversation.update(a=1), lambda: seen.history.append(said("x"))]:
        with pytest.raises(turnstate.ReadOnlyError):
            write()


async def test_a_snapshot_never_shows_a_later_conversation_of_the_same_id(store):
    async with store.turn("c") as turn:
        turn.history.append(said("old"))
    await store.close()
    seen = await store.read("c")
    await store.delete("c")
    async with store.turn("c") as turn:
        turn.history.append(said("new"))
    with pytest.raises(turnstate.VersionUnavailable, match="deleted"):
        await seen.history.messages()


async def test_one_store_sees_what_another_changed(durable_url, open_store):
    stores = [open_store(durable_url), open_store(durable_url)]
    for n in range(6):
        async with stores[n // 2 % 2].turn("c", user="u") as turn:
            member = await turn.scope("x", per="member")
            assert turn.conversation.get("n", 0) == turn.user.get("n", 0) == member.get("n", 0) == n
            assert await turn.history.messages() == [said("yes")] * n
            turn.conversation["n"] = turn.user["n"] = member["n"] = n + 1
            turn.history.append(said("yes"))


async def test_no_error_or_repr_shows_a_stored_value(open_store):
    store = open_store("memory://")
    async with store.turn("c", user="u", id="m") as turn:
        turn.conversation["a"] = turn.result = "secret"
        turn.history.append(said("secret"))
        shown = [turn, turn.conversation, turn.history, turn.sync, store, store.sync]
        assert "secret" not in repr(shown)
    with pytest.raises(turnstate.DuplicateTurn) as caught:
        await store.turn("c", user="u", id="m").__aenter__()
    assert "secret" not in repr([caught.value, await store.read("c"), store.sync.read("c")])


def test_a_plain_with_is_told_what_to_write():
    with (
        pytest.raises(TypeError, match=r"store\.sync\.turn"),
        turnstate.open("memory://").turn("c"),
    ):
        pass


async def test_a_save_keeps_a_result_that_is_the_only_change(open_store):
    store = open_store("memory://")
    with pytest.raises(Boom):
        async with store.turn("c", id="m") as turn:
            turn.conversation["a"] = 1
            await turn.save()
            turn.result = "charged"
            await turn.save()
            await turn.save()
            raise Boom
    async with store.turn("c", id="m", resume=True) as turn:
        await turn.save()
        assert (turn.result, turn.version) == ("charged", 2)


async def test_a_failed_after_commit_function_hides_no_cancellation(open_store):
    async def cancelled():
        asyncio.current_task().cancel()
        await asyncio.sleep(0)

    async def handle():
        async with open_store("memory://").turn("c") as turn:
            turn.after_commit(lambda: 1 / 0)
            turn.after_commit(cancelled)

    with pytest.raises(asyncio.CancelledError) as caught:
        await asyncio.create_task(handle())
    assert "ZeroDivisionError" in caught.value.__notes__[0]


def test_pickling_a_store_says_what_to_do_instead(open_store):
    with pytest.raises(TypeError, match="Pass its URL"):
        pickle.dumps(open_store("memory://"))
