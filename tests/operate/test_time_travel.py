"""`read(at=)`, `log`, `copy` and `rewind`, where the model's random runs do not reach."""

import asyncio

import pytest

import turnstate
from tests.operate.tools import collect, exported, message, pause_before, say, stored, texts
from turnstate import Marker
from turnstate.format import builder
from turnstate.turn.held import Held


async def test_the_last_100_versions_can_be_read_and_the_log_goes_back_to_the_first(store):
    for number in range(1, 131):
        await say(store, "chat", "ann", f"m{number}", count=number)

    assert (await store.read("chat", at=30)).conversation["count"] == 30
    assert await texts(store, "chat", at=30) == [f"m{n}" for n in range(1, 31)]
    for version in (29, 131, -1, 2**70):
        for call in (
            store.read("chat", at=version),
            store.rewind("chat", to=version),
            store.copy("chat", "new", at=version),
        ):
            with pytest.raises(turnstate.VersionUnavailable, match="oldest kept is 30"):
                await call

    log = await collect(store.log("chat"))
    assert [each.version for each in log] == list(range(130, 0, -1))
    values = [(each.changes[0].before, each.changes[0].after) for each in log]
    assert values[:100] == [(n - 1, n) for n in range(130, 30, -1)]
    assert values[100:] == [(Marker.UNKNOWN, Marker.UNKNOWN)] * 30
    assert await log[-1].messages() == [message("m1")]
    assert [each.version for each in await collect(store.log("chat", before=3))] == [2, 1]

    await store.copy("chat", "new", at=80)
    await store.delete("chat")
    assert (await store.read("new", at=30)).conversation["count"] == 30


async def test_the_log_says_what_each_commit_did_and_its_repr_shows_no_value(store):
    async with store.turn("chat", user="ann", id="t1") as turn:
        turn.history.append(message("secret question"))
        await turn.save()
        turn.user["language"] = "secret"
        (await turn.scope("notes", per="member"))["mood"] = "secret"
        (await turn.scope("totals", per="namespace"))["turns"] = 1
        turn.result = "secret" * 100
    await store.rewind("chat", to=0)

    rewind, final, save = await collect(store.log("chat"))
    assert (save.finished, save.message_count, save.turn_id, save.user) == (False, 1, "t1", "ann")
    assert (final.finished, final.result) == (True, "secret" * 100)
    assert {(c.per, c.scope, c.key): (c.before, c.after) for c in final.changes} == {
        ("user", None, "language"): (Marker.UNKNOWN, Marker.UNKNOWN),
        ("member", "notes", "mood"): (Marker.ABSENT, "secret"),
        ("namespace", "totals", "turns"): (Marker.UNKNOWN, Marker.UNKNOWN),
    }
    assert 0 < save.size < 600 < final.size
    assert (rewind.rewound_to, rewind.removed, rewind.user) == (0, 1, None)
    assert save.time < final.time < rewind.time
    assert "secret" not in repr([final, final.changes])
    assert await collect(store.log("unknown")) == []


async def test_a_log_stays_right_while_turns_commit(store):
    for number in range(1, 41):
        await say(store, "chat", "ann", count=number)
    seen = []
    async for each in store.log("chat"):
        seen.append(each.changes[0].after)
        await say(store, "chat", "ann", count=-each.version)
    assert seen == list(range(40, 0, -1))


async def test_a_log_entry_of_a_deleted_conversation_does_not_show_its_successor(store):
    await say(store, "chat", "ann", "old")
    [entry] = await collect(store.log("chat"))
    await store.delete("chat")
    await say(store, "chat", "bob", "new")
    with pytest.raises(turnstate.VersionUnavailable):
        await entry.messages()


async def test_a_rewind_keeps_user_state_and_turn_ids_and_can_itself_be_undone(store):
    await say(store, "chat", "ann", "one", step=1)
    async with store.turn("chat", user="ann", id="t2") as turn:
        turn.user["name"] = turn.result = "Ann"
        turn.history.append(message("two"))

    assert await store.rewind("chat", to=1) == 3
    assert await texts(store, "chat") == ["one"]
    assert (await store.read(user="ann")).user["name"] == "Ann"
    with pytest.raises(turnstate.DuplicateTurn):
        await say(store, "chat", "ann", "two", id="t2")
    await store.rewind("chat", to=2)
    assert await texts(store, "chat") == ["one", "two"]


async def test_a_rewind_waits_for_the_open_turn(store):
    await say(store, "chat", "ann", "one")
    async with store.turn("chat") as turn:
        with pytest.raises(turnstate.AlreadyHeld):
            await store.rewind("chat", to=1)
        rewinding = asyncio.create_task(store.rewind("chat", to=1))
        await store.read("chat")
        turn.history.append(message("two"))
    assert await rewinding == 3
    assert (await texts(store, "chat", at=2), await texts(store, "chat")) == (
        ["one", "two"],
        ["one"],
    )


async def test_a_store_without_ttl_makes_no_conversation_permanent(open_store, durable_url):
    async def ttl_of(name):
        document = await stored(operator, name)
        return document.expires and round((document.expires - document.updated) / 60e6) * 60

    bot, operator = open_store(durable_url, ttl=3600), open_store(durable_url)
    await say(bot, "chat", "ann", "one")
    await say(bot, "chat", "bob", "two")
    await operator.rewind("chat", to=1)
    await operator.copy("chat", "copy")
    await operator.erase_user("bob")
    assert await ttl_of(b"cchat") == await ttl_of(b"ccopy") == 3600

    longer = open_store(durable_url, ttl=7200)
    await longer.copy("chat", "longer")
    await longer.rewind("chat", to=1)
    assert await ttl_of(b"cchat") == await ttl_of(b"clonger") == 7200

    await say(operator, "lasting", "ann", "one")
    await operator.copy("lasting", "lasting too")
    assert await ttl_of(b"clasting too") is None


async def test_a_turn_can_copy_its_own_conversation_as_last_committed(store):
    await say(store, "chat", "ann", "one")
    async with store.turn("chat", user="ann") as turn:
        turn.history.append(message("two"))
        assert await store.copy("chat", "fork") == 1
    assert await texts(store, "fork") == ["one"]
    assert [each.id for each in await collect(store.conversations(user="ann"))] == ["chat", "fork"]


async def test_nobody_sees_half_a_copy_and_a_turn_waits_for_the_whole(store, monkeypatch):
    monkeypatch.setattr(builder, "WRITE_BYTES", 1000)
    said = [f"m{n}" for n in range(500)]
    await say(store, "chat", "ann", *said)
    before = await exported(store)

    with pause_before(Held, "write", monkeypatch, call=3) as (reached, go):
        copying = asyncio.create_task(store.copy("chat", "new"))
        await reached.wait()
        assert await store.documents.scan(None, b"cchat", 1)
        assert (await store.read("new")).version == 0
        assert [each.id for each in await collect(store.conversations(user="ann"))] == ["chat"]
        assert await exported(store) == before
        assert await collect(store.check()) == await collect(store.log("new")) == []
        assert await store.sweep() == 0
        await say(store, "chat", "bob", "later")
        waiting = asyncio.create_task(say(store, "new", "ann", "last"))
        go.set()
        await asyncio.gather(copying, waiting)
    assert await texts(store, "new") == [*said, "last"]


async def test_a_copy_whose_source_is_deleted_meanwhile_leaves_nothing(store, monkeypatch):
    await say(store, "chat", "ann", "one")
    with pause_before(Held, "write", monkeypatch) as (reached, go):
        copying = asyncio.create_task(store.copy("chat", "new"))
        await reached.wait()
        await store.delete("chat")
        go.set()
        with pytest.raises(turnstate.VersionUnavailable, match="'chat' does not exist"):
            await copying
    assert await store.sweep() == 0
    assert await collect(store.conversations()) == []


@pytest.mark.parametrize("version", ["1", 1.0, True])
async def test_a_version_is_a_whole_number(open_store, version):
    store = open_store("memory://").sync
    for call in (
        lambda: store.read("chat", at=version),
        lambda: store.copy("chat", "new", at=version),
        lambda: store.rewind("chat", to=version),
        lambda: store.log("chat", before=version),
    ):
        with pytest.raises(TypeError, match="must be a version number"):
            call()
