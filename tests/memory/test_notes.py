import json
from datetime import UTC, datetime, timedelta

import pytest

import turnstate
from tests.memory.tools import Model, elsewhere, found, traces
from tests.operate.tools import collect, everything, exported, say
from tests.support.sqlite import bytes_beside
from turnstate.memory import corpus
from turnstate.turn import memory


async def keys(memory):
    return [note.key for note in await memory.list()]


async def test_a_note_commits_with_its_turn_and_outlasts_its_conversation(store):
    with pytest.raises(ZeroDivisionError):
        async with store.turn("a", user="ann") as turn:
            turn.memory.add("Likes olives")
            raise ZeroDivisionError
    async with store.turn("a", user="ann") as turn:
        assert turn.memory.add("Allergic to nuts", key="allergy") == "allergy"
        turn.memory.add("Allergic to peanuts", key="allergy", meta={"sure": True})
        assert [hit.key for hit in await turn.memory.search("allergic")] == ["allergy"]
        assert await found(store, "allergic") == []
    await store.delete("a")
    [hit] = await store.search("what am I allergic to? olives?", user="ann")
    assert (hit.kind, hit.text, hit.conversation) == ("note", "Allergic to peanuts", "a")
    async with store.memory("ann") as own:
        note = turnstate.Note("allergy", hit.text, hit.time, {"sure": True})
        assert (await own.get("allergy"), await own.list()) == (note, [note])
    assert await found(store, "allergic", user="bob") == []


async def test_a_group_learns_nothing_from_private_chats(store):
    async with store.turn("private", user="ann") as turn:
        turn.memory.add("secret note", key="k")
        turn.history.append({"role": "user", "content": "secret words"})
    await say(store, "group", "bob", "secret of another")
    await say(store, "group", "ann", "no secret here")
    async with store.turn("group", user="ann") as turn:
        assert [hit.text for hit in await turn.memory.search("secret")] == ["no secret here"]
        assert (await turn.memory.get("k"), await turn.memory.list()) == (None, [])
        assert len(await turn.memory.everywhere.search("secret")) == 3
        assert await keys(turn.memory.everywhere) == ["k"]
        turn.memory.everywhere.remove("k")
        assert await turn.memory.everywhere.get("k") is None
        assert await turn.memory.everywhere.search("note") == []
    assert b"secret note" not in await everything(store)


async def test_turns_that_hold_no_user_keep_each_others_notes(url, open_store):
    store = open_store(url)
    async with store.turn("a", user="ann", hold_user=False) as first:
        first.memory.add("one", key="1")
        async with store.turn("b", user="ann", hold_user=False) as second:
            second.memory.add("two", key="2")
            second.user["seen"] = True
    async with store.memory("ann") as own:
        assert await keys(own) == ["1", "2"]
    assert (await store.read(user="ann")).user == {"seen": True}


async def test_notes_follow_saves_and_branches(open_store):
    store = open_store("memory://")

    async def branch(name):
        own = turnstate.current().memory
        own.add(name, key=name)
        assert {"before", name} <= {*await keys(own)}
        if name == "loser":
            raise ZeroDivisionError

    with pytest.raises(KeyError):
        async with store.turn("a", user="ann") as turn:
            turn.memory.add("before", key="before")
            await turnstate.race(["winner"], branch)
            with pytest.raises(ZeroDivisionError):
                await turnstate.fork(["loser"], branch)
            await turn.save()
            assert not turn.transaction.has_changes()
            turn.memory.add("late", key="late")
            raise KeyError
    async with store.memory("ann") as own:
        assert await keys(own) == ["before", "winner"]
    with pytest.raises(turnstate.TurnStateSealedError):
        turn.memory.add("after the end")


async def test_a_users_memory_joins_the_running_turn_whoever_that_is_for(store):
    with pytest.raises(ZeroDivisionError):
        async with store.turn("a", user="ann"), store.memory("bob") as his:
            his.add("lost")
            raise ZeroDivisionError
    async with store.turn("a", user="ann"):
        async with store.memory("bob") as his:
            his.add("kept")
        assert await found(store, "kept", user="bob") == []
    assert await found(store, "lost kept", user="bob") == ["kept"]
    async with store.memory("nobody") as theirs:
        theirs.remove("k")
    assert b"nobody" not in await everything(store)


async def test_a_turn_reads_only_the_notes_that_it_asks_for(open_store, sqlite_url, monkeypatch):
    async with open_store(sqlite_url).memory("ann") as own:
        for number in range(50):
            own.add("note", key=number)
    opened, unwrap = [], turnstate.format.envelope.Envelope.unwrap
    monkeypatch.setattr(
        "turnstate.format.envelope.Envelope.unwrap",
        lambda self, key, stored: opened.append(key) or unwrap(self, key, stored),
    )
    async with open_store(sqlite_url).turn("a", user="ann") as turn:
        turn.memory.add("new")
        assert (await turn.memory.everywhere.get(7)).key == "7"
    assert set(opened) == {b"", b"n7"}


async def test_a_note_that_has_expired_is_not_found_and_is_removed(store, monkeypatch):
    store = elsewhere(store, Model())
    async with store.memory("ann") as own:
        own.add("parked on level three", key="k", ttl=60)
    assert await found(store, "parked") == ["parked on level three"]

    class Later(datetime):
        @staticmethod
        def now(zone):
            return datetime.now(UTC) + timedelta(seconds=61)

    monkeypatch.setattr(corpus, "datetime", Later)
    monkeypatch.setattr(memory, "datetime", Later)
    async with store.memory("ann") as own:
        assert (await own.get("k"), await own.search("parked")) == (None, [])
    assert b"parked" not in await everything(store)
    assert await traces(store, "parked on level three") == (False, False)


async def test_an_expired_note_is_wiped_from_a_sqlite_file(tmp_path, open_store):
    store = open_store(path := tmp_path / "store.db")
    async with store.memory("ann") as own:
        own.add("parked", ttl=1e-6)
    assert b"parked" in bytes_beside(path)
    assert await found(store, "parked") == []
    assert b"parked" not in bytes_beside(path)


async def test_notes_are_exported_restored_checked_and_erased(store):
    async with store.turn("a", user="ann") as turn:
        turn.memory.add("Allergic to peanuts", key="k", meta={"at": (1, b"x")})
    hits = await store.search("peanuts", user="ann")
    other, lines = store.namespace("other"), (await exported(store, user="ann")).splitlines()
    await other.restore(lines)
    assert await other.search("peanuts", user="ann") == hits != []
    assert await collect(other.check()) == []
    assert (await other.stats()).users == 1

    bad = json.dumps({"type": "memory", "key": "k", "value": {"text": 1}})
    with pytest.raises(turnstate.InvalidExport, match="not a note"):
        await store.namespace("bad").restore([bad if b'"memory"' in x else x for x in lines])
    await store.erase_user("ann")
    assert (await found(store, "peanuts"), await everything(store)) == ([], b"")


async def test_a_workers_turn_has_a_memory_which_its_steps_only_read(store):
    seen = []

    async def handle(turn):
        turn.memory.add(turn.incoming[0].payload)
        seen.append(await turn.step("look", lambda: keys(turn.memory)))
        with pytest.raises(turnstate.StepError):
            await turn.step("note", turn.memory.add, "from within")

    await store.post("a", "likes tea", user="ann")
    await store.post("b", "tea for later", user="ann", after=1000)
    await store.worker(handle).drain()
    [hit] = await store.search("tea within", user="ann")
    assert (hit.text, seen) == ("likes tea", [[hit.key]])
    assert (await collect(store.find("tea")), await store.index()) == ([], 1)


def test_memory_blocks_under_the_blocking_store(open_store):
    store = open_store("memory://", embed=Model().embedder).sync
    with store.turn("a", user="ann") as turn:
        turn.history.append({"role": "user", "content": "my dog"})
        key = turn.memory.add("a car")
        assert turn.memory.everywhere.get(key) == turn.memory.list()[0]
    with store.memory("ann") as own:
        assert own.search("vehicle", limit=1)[0].key == key
        own.remove(key)
    assert store.index() == 1
    assert [hit.text for hit in store.search("puppy", user="ann")] == ["my dog"]
    assert [hit.text for hit in store.find("MY DOG")] == ["my dog"]


async def test_mistakes_are_refused_by_name(open_store):
    store = open_store("memory://")
    async with store.turn("a") as turn:
        with pytest.raises(ValueError, match="user="):
            turn.memory.add("whose?")
    async with store.turn("a", user="ann") as turn:
        with pytest.raises(TypeError, match="text"):
            turn.memory.add({"text": 1})
        with pytest.raises(turnstate.UnsupportedValue, match="meta"):
            turn.memory.add("x", meta=object())
        with pytest.raises(ValueError, match="key"):
            turn.memory.add("x", key="")
    for options in {"user": None}, {"limit": -1}, {"kind": "notes"}, {"since": datetime.now()}:
        with pytest.raises((TypeError, ValueError), match=next(iter(options))):
            await store.search("x", **{"user": "ann", **options})
    with pytest.raises(TypeError, match="Embedder"):
        turnstate.open("memory://", embed=len)
