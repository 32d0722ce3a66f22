"""Pending work under deletion, erasure, expiry, copies, exports, checks and encryption."""

import asyncio
from contextlib import suppress

import pytest

import turnstate
from tests.operate.tools import collect, everything, exported, overwrite, stored
from tests.work.support import Bot, listed


async def fill(store, user):
    """One of each kind of work, every payload with the user's words."""
    words = f"words of {user}"
    async with store.turn("c", user=user) as turn:
        turn.send(words)
        turn.post(words * 200, after=600, key="timer")
        turn.ask(words, who=["ann", "bob"])
        question = turn.ask(words, who=["ann", "bob"], timeout=600)
    assert await store.answer("c", question, words, by="bob" if user == "ann" else "ann")
    await store.post("c", words, user=user, id="posted")
    with suppress(KeyError):
        async with store.turn("c", user=user, id="unfinished") as turn:
            await turn.step("s", lambda: (words,))
            raise KeyError


@pytest.fixture
async def full(store):
    for user in ("ann", "bob"):
        await fill(store, user)
    assert len(await listed(store)) == 12
    return store


async def test_deleting_a_conversation_takes_its_work_and_a_copy_or_rewind_does_not(full):
    await full.copy("c", "copy")
    await full.rewind("c", to=0)
    assert await listed(full, "conversation") == [("c",)] * 12
    assert await full.delete("c")
    assert await listed(full) == []
    await full.post("only work", 1)
    assert await full.delete("only work")


async def test_erasing_a_user_takes_their_work_and_their_name_from_others(full):
    before = await listed(full)
    hers = await exported(full, user="ann")
    assert b"words of bob" not in hers and hers.count(b'"type": "work"') == 6
    assert (await full.erase_user("ann")).pending == 6
    assert await listed(full) == [item for item in before if item.user == "bob"]
    assert b"ann" not in await everything(full)
    assert await full.documents.scan("ann", b"", 9) == []
    [question] = await listed(full, kind="question")
    assert not await full.answer("c", question.id, 1, by="ann")


async def test_an_export_restores_all_work_with_its_replies_parked(full, open_store):
    other, bot = open_store("memory://", key=turnstate.generate_key()), Bot()
    assert (await other.restore(full.export())).inboxes == 1
    assert await exported(other) == await exported(full)
    assert (await other.restore(full.export())).unchanged == 1
    assert await listed(other, parked=False) == [i for i in await listed(full) if i.kind != "reply"]
    assert await listed(other, "kind", "error", parked=True) == [("reply", "Restored")] * 2
    assert await collect(other.check()) == []
    async with other.turn("c", user="ann", id="unfinished") as turn:
        assert await turn.step("s", pytest.fail) == ("words of ann",)
        turn.cancel("timer")
    await bot.drain(other)
    assert (len(bot.turns), await listed(other, "user", kind="timer")) == (4, [("bob",)])


async def test_check_names_each_damaged_or_missing_record_of_an_agenda(open_store):
    store = open_store("memory://")
    await fill(store, "ann")
    for key, value in (await stored(store, b"wc")).cells.items():
        for damage in ({"remove": [key]}, {"put": {key: value + b"!"}}):
            await overwrite(store, b"wc", **damage)
            assert [(each.kind, each.id) for each in await collect(store.check())][:1] == [
                ("inbox", "c")
            ]
            await overwrite(store, b"wc", put={key: value})
    assert await collect(store.check()) == []


async def test_work_is_encrypted_and_its_key_can_be_rotated(tmp_path, open_store):
    old, new, path = turnstate.generate_key(), turnstate.generate_key(), tmp_path / "store.db"
    await fill(open_store(path, key=old), "ann")
    assert not any(b"words of" in file.read_bytes() for file in tmp_path.glob("store.db*"))
    with pytest.raises(turnstate.EncryptionKeyError):
        await open_store(path).post("other", 1)
    with pytest.raises(turnstate.EncryptionKeyError):
        await open_store(path, key=new).worker(print).drain()
    await open_store(path, key=[new, old]).reencrypt()
    assert len(await listed(open_store(path, key=new))) == 6


@pytest.mark.parametrize("beside_live_work", [False, True])
async def test_expiry_takes_only_what_nobody_will_handle_or_send(url, open_store, beside_live_work):
    store, bot = open_store(url, ttl=0.3), Bot()

    async def give_up(turn):
        raise turnstate.GiveUp

    await store.post("c", "parked")
    await store.worker(give_up).drain()
    async with store.turn("c", user="u") as turn:
        question = turn.ask("with no timeout")
        if beside_live_work:
            turn.send("live")
            turn.post("live")
    await asyncio.sleep(0.35)
    assert await listed(store, "payload") == [("live",)] * 2 * beside_live_work
    assert not await store.answer("c", question, 1, by="u")
    assert await store.post("c", "new")
    await store.sweep()
    await bot.drain(store)
    assert bot.turns == [["live"]] * beside_live_work + [["new"]]
    assert (await store.stats()).work_bytes == 0


async def test_parked_work_that_a_store_with_no_ttl_drops_still_expires(tmp_path, open_store):
    store, operator = open_store(tmp_path / "a.db", ttl=0.3), open_store(tmp_path / "a.db")

    async def give_up(turn):
        raise turnstate.GiveUp

    await store.post("c", "parked", user="ann", id="m")
    await store.worker(give_up).drain()
    for item in await listed(operator):
        await operator.drop(item)
    await asyncio.sleep(0.35)
    assert (await store.stats()).work_bytes == 0
