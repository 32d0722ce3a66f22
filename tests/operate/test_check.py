"""`check` names each damaged or missing record, and `stats` counts."""

import sqlite3
from contextlib import closing

import pytest

import turnstate
from tests.operate.tools import collect, exported, message, overwrite, place_of, say, stored
from turnstate.format import layout


async def fill(store, conversation="chat"):
    await say(store, conversation, "bob", "to be erased")
    for number in range(3):
        async with store.turn(conversation, user="ann", id=number) as turn:
            turn.conversation["k"] = turn.user["k"] = number
            turn.history.extend(message(f"secret {n}") for n in range(40))
            (await turn.scope("s", per="conversation"))["k"] = number
            await turn.history.compact(lambda _: "secret")
    await store.erase_user("bob")


async def test_each_damaged_record_is_named_once(store):
    await fill(store)
    assert await collect(store.check()) == []
    cells = (await stored(store, b"cchat")).cells
    assert {key[:1] for key in cells} == {b"A", b"B", b"C", b"c", b"i", b"m", b"s", b"u"}
    await overwrite(store, b"cchat", put={key: value + b"!" for key, value in cells.items()})
    await overwrite(store, b"uann", head=b"")

    found = await collect(store.check())
    assert [(each.kind, each.id) for each in found] == [
        *[("conversation", "chat")] * len(cells),
        ("user", "ann"),
    ]
    assert str(found[0]) == "The key 'k' of conversation 'chat' fails its checksum."
    assert "secret" not in str(found)
    assert (await store.stats()).unreadable == 2
    with pytest.raises(turnstate.CorruptRecord):
        await exported(store)


async def test_each_missing_record_is_noticed_and_fails_an_export(open_store):
    store = open_store("memory://")
    await fill(store)
    for key, value in (await stored(store, b"cchat")).cells.items():
        await overwrite(store, b"cchat", remove=[key])
        assert {each.id for each in await collect(store.check())} == {"chat"}, key
        if key[:1] != layout.TURN_ID:  # an export has them in the versions
            with pytest.raises(turnstate.CorruptRecord):
                await exported(store)
        await overwrite(store, b"cchat", put={key: value})
    assert await collect(store.check()) == []


@pytest.mark.parametrize("per", ["conversation", "user", "member"])
@pytest.mark.parametrize("lost", ["a", "ab"])
async def test_a_further_scope_that_lost_a_key_is_not_read_without_it(open_store, per, lost):
    source, store = open_store("memory://"), open_store("memory://")
    async with source.turn("chat", user="ann") as turn:
        (await turn.scope("cart", per=per)).update(a=1, b=2)
    await store.restore(source.export())
    at = layout.address(per, "cart", "chat", "ann")
    for each in (source, store):
        assert await collect(each.check()) == []
        await overwrite(each, at.document, remove=[layout.state_key(at.prefix, k) for k in lost])
        [damage] = await collect(each.check())
        assert str(damage).startswith("The scope 'cart' of")
        with pytest.raises(turnstate.CorruptRecord, match="counts 2 keys"):
            async with each.turn("chat", user="ann") as turn:
                await turn.scope("cart", per=per)


@pytest.mark.parametrize("payload", [b"\xc1", b"\x07", b"\x91\x01", b"\x92\x01\x02\x03"])
async def test_nonsense_under_a_good_checksum_is_damage_too(open_store, payload):
    store = open_store("memory://")
    await fill(store)
    keys = [layout.commit_key(2), layout.chunk_key(33), layout.undo_key(2), b"Cerased"]
    envelope = place_of(store).envelope(b"cchat")
    await overwrite(store, b"cchat", put={key: envelope.wrap(key, payload) for key in keys})
    assert len(await collect(store.check())) == len(keys)


async def test_a_check_goes_on_past_a_conversation_that_the_database_cannot_read(
    tmp_path, open_store
):
    store = open_store(tmp_path / "store.db")
    for name in "abcde":
        await say(store, name, "ann", "hello", k=1)
    await overwrite(store, b"ce", put={b"Ak": b""})
    with closing(sqlite3.connect(tmp_path / "store.db")) as db, db:
        db.execute("UPDATE cells SET value = NULL WHERE document = 3")
    done = []
    assert [each.id for each in await collect(store.check(progress=done.append))] == ["c", "e"]
    assert done == [1, 2, 3, 4, 5]


async def test_stats_count_what_is_there(url, open_store):
    store = open_store(url, ttl=3600, key=turnstate.generate_key())
    assert await store.stats() == turnstate.Stats()
    await fill(store)
    async with store.turn("small", user="cy") as turn:
        turn.history.extend([message("one"), message("two")])
        await turn.save()
        await turn.history.pop()
        (await turn.scope("all", per="namespace"))["k"] = 1
    await say(store.namespace("other"), "chat", "ann", "elsewhere")

    stats = await store.stats()
    assert (stats.conversations, stats.users, stats.shared_scopes) == (2, 1, 1)
    assert (stats.versions, stats.messages, stats.expiring) == (6, 121, 2)
    sizes = [
        len(document.head) + sum(len(key + value) for key, value in document.cells.items())
        for document in [
            await stored(store, name) for name in (b"cchat", b"csmall", b"uann", b"sall")
        ]
    ]
    assert (stats.largest_conversation, stats.largest_bytes) == ("chat", sizes[0])
    assert stats.total_bytes == sum(sizes)
