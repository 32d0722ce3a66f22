"""Erasure and expiry: what goes, what stays, and that the bytes go too."""

import asyncio
import os
from types import SimpleNamespace

import pytest

import turnstate
from tests.operate.tools import (
    collect,
    everything,
    expire,
    exported,
    message,
    overwrite,
    pause_before,
    say,
    stored,
    texts,
)
from tests.support.sqlite import bytes_beside
from turnstate.engine import expiry
from turnstate.format import envelope, layout
from turnstate.operate import erase
from turnstate.turn.held import Held


async def leave_traces(store, conversation, user, word):
    """The word, in every place where a turn can put it."""
    async with store.turn(conversation, user=user, id=f"{word}-id") as turn:
        turn.history.extend([message(word), message(word * 500, "assistant"), message(word)])
        turn.user[f"{word}-key"] = word
        (await turn.scope(f"{word}-scope", per="user"))["k"] = word
        (await turn.scope(f"{word}-scope", per="member"))[f"{word}-key"] = word
        await turn.history.compact(lambda _: f"They said {word}.", keep=1)
        turn.result = word
    async with store.turn(conversation, user=user) as turn:
        (await turn.scope(f"{word}-scope", per="member"))[f"{word}-key"] = "changed"
        await turn.history.pop()


async def test_erasure_reaches_results_summaries_earlier_versions_and_copies(store):
    await say(store, "group", "bob", "first", id="b1", result="kept")
    await leave_traces(store, "group", "annika", "zebra")
    await say(store, "group", "bob", "last")
    await store.rewind("group", to=1)
    await store.rewind("group", to=4)
    await store.copy("group", "group copy")
    await leave_traces(store, "private", "annika", "zebra")
    async with store.turn("private") as turn:
        turn.history.append(message("a reminder about zebra", "assistant"))
    assert b"zebra" in await everything(store)

    report = await store.erase_user("annika")

    assert (report.deleted, report.redacted) == (["private"], ["group", "group copy"])
    assert (report.user_state, report.messages) == (True, 9)
    left = await everything(store)
    assert b"zebra" not in left
    assert b"annika" not in left
    assert layout.digest("annika") not in left
    assert await texts(store, "group") == await texts(store, "group copy") == ["first", "last"]
    assert await collect(store.conversations(user="annika")) == await collect(store.check()) == []
    with pytest.raises(turnstate.DuplicateTurn):
        await say(store, "group", "bob", id="b1")
    assert await store.erase_user("annika") == turnstate.Erasure("annika")


async def test_erasure_names_the_shared_values_that_stay(store):
    await say(store, "group", "bob", "hello")
    for conversation in ("group", "private"):
        async with store.turn(conversation, user="ann") as turn:
            turn.conversation["topic"] = "trains"
            (await turn.scope(f"{conversation} votes", per="namespace"))["yes"] = 1
    report = await store.erase_user("ann")
    assert report.shared_scopes == ["group votes", "private votes"]
    assert report.conversation_scopes == [("group", None)]
    assert (await store.read("group")).conversation["topic"] == "trains"


async def test_erasure_keeps_to_its_user_and_its_namespace(store):
    for user in ("ann", "ann ", "Ann", "an"):
        await say(store, f"with {user}", user, user)
    await say(store.namespace("other"), "with ann", "ann", "kept")
    assert (await store.erase_user("ann")).deleted == ["with ann"]
    assert len(await collect(store.conversations())) == 3
    assert await texts(store.namespace("other"), "with ann") == ["kept"]


async def test_a_user_who_comes_back_can_be_erased_again(store):
    await say(store, "group", "bob", "hello")
    for _ in range(2):
        await say(store, "group", "ann", "zebra", id="same")
        assert (await store.erase_user("ann")).redacted == ["group"]
    assert await texts(store, "group") == ["hello"]


async def test_a_copy_from_before_the_erased_turns_does_not_hide_its_own_next_messages(store):
    for user in ("bob", "ann", "bob"):
        await say(store, "group", user, user)
    await store.erase_user("ann")
    await store.copy("group", "copy", at=1)
    await say(store, "copy", "bob", "next")
    assert await texts(store, "copy") == ["bob", "next"]
    assert await collect(store.check()) == []


async def test_another_process_does_not_serve_erased_words_from_its_cache(durable_url, open_store):
    bot, operator = open_store(durable_url), open_store(durable_url)
    await say(bot, "group", "bob", "hello")
    await say(bot, "group", "ann", "zebra")
    earlier = await open_store(durable_url).read("group")
    await operator.erase_user("ann")
    async with bot.turn("group", user="bob") as turn:
        assert await turn.history.window() == [message("hello")]
    with pytest.raises(turnstate.VersionUnavailable):
        await earlier.history.messages()


async def test_erasure_gets_past_damage_and_names_it(store):
    for conversation in ("a", "b", "c"):
        await leave_traces(store, conversation, "ann", "zebra")
    await overwrite(store, b"uann", head=b"damaged")
    await overwrite(store, b"cb", put={layout.commit_key(1): b"damaged"})
    with pytest.raises(turnstate.CorruptRecord, match=r"damaged conversations: 'b'\."):
        await store.erase_user("ann")
    await store.delete("b")
    assert await everything(store) == b""


async def test_erasure_reads_none_of_other_users_conversations(open_store, monkeypatch):
    store, read = open_store("memory://"), set()
    for number in range(20):
        await say(store, f"chat {number}", f"user {number}", "hello")
    original = envelope.Envelope.unwrap
    monkeypatch.setattr(
        envelope.Envelope, "unwrap", lambda e, *rest: read.add(e.document) or original(e, *rest)
    )
    await store.erase_user("user 7")
    assert read == {b"cchat 7"}


async def test_erasure_waits_for_a_first_turn_that_no_tag_tells_of_yet(store, monkeypatch):
    with pause_before(erase, "delete", monkeypatch) as (reached, go):
        async with store.turn("new", user="ann") as turn:
            erasing = asyncio.create_task(store.erase_user("ann"))
            await reached.wait()
            go.set()
            turn.user["word"] = "zebra"
            turn.history.append(message("zebra"))
        assert (await erasing).deleted == ["new"]
    assert await everything(store) == b""


async def test_a_turn_has_its_own_user_erased_after_its_commit(store):
    async with store.turn("chat", user="ann") as turn:
        turn.history.append(message("Forget me."))
        with pytest.raises(turnstate.AlreadyHeld):
            await store.erase_user("ann")
        turn.after_commit(lambda: store.erase_user("ann"))
    assert await everything(store) == b""


@pytest.mark.parametrize("write", [1, 2], ids=["before it is staged", "before it is published"])
async def test_a_copy_that_races_an_erasure_keeps_none_of_the_words(store, monkeypatch, write):
    await say(store, "group", "bob", "hello")
    await say(store, "group", "ann", "zebra")
    with pause_before(Held, "write", monkeypatch, call=write) as (reached, go):
        copying = asyncio.create_task(store.copy("group", "zz copy"))
        await reached.wait()
        erasing = asyncio.create_task(store.erase_user("ann"))
        while len((await store.read("group")).history) > 1:
            await asyncio.sleep(0.01)
        if write == 1:
            await erasing
        go.set()
        await asyncio.gather(copying, erasing)
    assert await texts(store, "zz copy") == ["hello"]
    assert b"zebra" not in await everything(store)


async def test_a_copy_made_behind_the_erasures_scan_is_found(store, monkeypatch):
    await say(store, "chat", "ann", "zebra")
    with pause_before(Held, "write", monkeypatch) as (reached, go):
        erasing = asyncio.create_task(store.erase_user("ann"))
        await reached.wait()
        await store.copy("chat", "a copy")
        go.set()
        assert (await erasing).deleted == ["a copy", "chat"]


@pytest.mark.parametrize("how", ["erase", "erase from a group", "delete", "sweep", "turn"])
async def test_the_words_are_gone_from_the_sqlite_files(tmp_path, open_store, monkeypatch, how):
    monkeypatch.setattr(envelope, "_WORTH_COMPRESSING", 2**40)  # so that a search can find them
    store = open_store(path := tmp_path / "store.db")
    if how == "erase from a group":
        await say(store, "chat", "bob", "hello")
    for number in range(15):
        await say(store, f"other {number}", "bob", os.urandom(40 * number).hex())
        async with store.turn("chat", user="ann", id=f"zebra{number}") as turn:
            turn.history.append(message("zebra " * 20 * number**2))
            (await turn.scope("zebra", per="member"))[f"zebra{number % 3}"] = f"zebra{number}"
            turn.result = "zebra"
            await turn.history.compact(lambda _: "about a zebra", keep=1)
    assert b"zebra" in bytes_beside(path)

    if how.startswith("erase"):
        await store.erase_user("ann")
    elif how == "delete":
        await store.delete("chat")
    else:
        await expire(store, "chat")
        if how == "turn":
            await say(store, "chat", "bob", "anew")
        await store.sweep()
    assert b"zebra" not in bytes_beside(path)


async def test_erasure_takes_an_expired_conversation_that_no_sweep_has_reached(
    tmp_path, open_store
):
    store = open_store(path := tmp_path / "store.db")
    await say(store, "chat", "ann", "zebra")
    await expire(store, "chat")
    await store.erase_user("ann")
    assert b"zebra" not in bytes_beside(path)


async def test_a_commit_renews_the_time_to_expire_and_a_read_does_not(url, open_store):
    store = open_store(url, ttl=3600)
    await say(store, "chat", "ann", "one")
    first = await stored(store, b"cchat")
    assert first.expires - first.updated == pytest.approx(3600e6, abs=60e6)
    await texts(store, "chat"), await say(store, "chat", "ann"), await exported(store)
    assert (await stored(store, b"cchat")).expires == first.expires
    await say(store, "chat", "ann", "two")
    assert (await stored(store, b"cchat")).expires > first.expires


async def test_a_held_conversation_and_user_state_do_not_expire(url, open_store):
    store = open_store(url, ttl=0.001)
    async with store.turn("chat", user="ann", id="t1") as turn:
        turn.user["name"] = "Ann"
        turn.history.append(message("one"))
        await turn.save()
        await asyncio.sleep(0.05)
        assert await store.sweep() == 0
        assert await texts(store, "chat") == ["one"]
    await asyncio.sleep(0.05)
    async with store.turn("chat", user="ann", id="t1") as turn:
        assert (turn.version, len(turn.history), turn.user["name"]) == (0, 0, "Ann")


async def test_the_sweep_needs_no_cron_job(url, open_store, monkeypatch):
    swept, original = [], expiry.sweep

    async def sweep(database, **options):
        swept.append(await original(database, **options))

    monkeypatch.setattr(expiry, "SWEEP_SECONDS", 0.02)
    monkeypatch.setattr(expiry, "sweep", sweep)
    store = open_store(url, ttl=0.001)
    await say(store, "chat", "ann", "one")
    await say(store.namespace("other"), "chat", "ann", "one")
    async with asyncio.timeout(60):
        while sum(swept) < 2:
            await asyncio.sleep(0.01)
    assert sum(swept) == 2


async def test_a_short_ttl_does_not_make_redis_sweep_its_shards_each_second(
    redis_url, open_store, monkeypatch
):
    pauses = []

    async def sleep(seconds):
        pauses.append(seconds)
        await asyncio.Event().wait()

    monkeypatch.setattr(expiry, "asyncio", SimpleNamespace(sleep=sleep))
    await say(open_store(redis_url, ttl=5), "chat", "ann")
    async with asyncio.timeout(60):
        while not pauses:
            await asyncio.sleep(0.01)
    assert pauses == [60]
