"""Whose a value, a message or a summary is, for erasure and for a user's export."""

import json
import sqlite3
from contextlib import closing

import pytest

import turnstate
from tests.operate.tools import collect, everything, message, say, texts
from turnstate.backends.memory import MemoryBackend
from turnstate.backends.sqlite import scrubber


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


async def test_words_of_nobody_known_are_not_hers_and_the_report_names_their_conversation(store):
    for number in range(40):
        await say(store, "lobby", None, f"stranger {number}")
    await say(store, "lobby", "ann", "ann-1")
    await say(store, "private", "ann", "ann-2")
    async with store.turn("private") as turn:
        turn.history.append(message("A reminder.", "assistant"))
    hers = await exported(store, "ann")
    assert "ann-1" in hers and "A reminder." in hers and "stranger" not in hers

    erased = await store.erase_user("ann")

    assert (erased.deleted, erased.redacted) == (["private"], ["lobby"])
    assert (erased.unattributed, erased.messages) == (["lobby"], 2)
    assert await texts(store, "lobby") == [f"stranger {number}" for number in range(40)]


async def test_authored_keys_of_nobody_known_keep_a_conversation_that_has_no_messages(store):
    await put(store, None, a="stranger")
    await put(store, "ann", b="ann-1")
    assert (await store.erase_user("ann")).unattributed == ["group"]
    assert await steps(store) == {"a": "stranger"}


async def replace(store, user, edit):
    async with store.turn("group", user=user) as turn:
        before = await turn.history.messages()
        await turn.history.clear()
        turn.history.extend(edit(before))
        await turn.forget()


@pytest.mark.parametrize("editor", ["ann", "bob", None])
@pytest.mark.parametrize(("gone", "left"), [("ann", "bob"), ("bob", "ann")])
async def test_messages_that_are_added_again_stay_their_authors(store, editor, gone, left):
    for user in ("ann", "bob"):
        await say(store, "group", user, f"{user}-old", f"{user}-new", "yes")
    summary = message("ann-old and bob-old", "system")
    await replace(store, editor, lambda before: [summary, *before[1:3], *before[4:]])
    await replace(store, editor, list)
    theirs = await exported(store, gone)
    assert f"{gone}-new" in theirs and f"{left}-" not in theirs

    erased = await store.erase_user(gone)

    assert (erased.redacted, erased.unattributed) == (["group"], [])
    assert await texts(store, "group") == [f"{left}-new", "yes"]
    assert f"{gone}-".encode() not in await everything(store)
    await (other := store.namespace("other")).restore(store.export())
    assert await exported(other) == await exported(store)
    await other.erase_user(left)
    assert f"{left}-".encode() not in await everything(other)


async def test_words_of_nobody_known_do_not_become_hers_when_her_turn_adds_them_again(store):
    await say(store, "group", None, "stranger")
    await replace(store, "ann", lambda before: [*before, message("ann-1")])
    assert (await store.erase_user("ann")).unattributed == ["group"]
    assert await texts(store, "group") == ["stranger"]


async def test_the_same_words_after_a_fresh_start_are_their_new_speakers(store):
    await say(store, "group", "ann", "hello")
    async with store.turn("group", user="bob") as turn:
        await turn.history.clear()
        turn.history.append(message("hello"))
    await store.erase_user("ann")
    assert await texts(store, "group") == ["hello"]


async def test_a_providers_summary_goes_with_anyone_who_spoke_before_it(store):
    await say(store, "group", "ann", "ann-1")
    async with store.turn("group", user="bob") as turn:
        recap = [{"type": "compaction", "content": "She said ann-1."}]
        turn.history.extend([message("bob-1"), message(recap, "assistant")])
    await say(store, "group", "cy", "cy-1")
    assert (await store.erase_user("cy")).messages == 1
    assert (await store.erase_user("ann")).messages == 2
    assert await texts(store, "group") == ["bob-1"]


@pytest.mark.parametrize("wrong", [{"offset": 5}, {"stop": 9}, {"is_summary": "no"}])
async def test_a_byline_that_does_not_fit_is_refused_by_restore(open_store, wrong):
    store = open_store("memory://")
    await say(store, "group", "ann", "ann-1")
    await replace(store, "bob", list)
    records = list(map(json.loads, (await exported(store)).splitlines()))
    [[byline]] = [each["bylines"] for each in records if "bylines" in each]
    byline.update(wrong)
    with pytest.raises(turnstate.InvalidExport, match="bylines"):
        await store.namespace("other").restore(map(json.dumps, records))


async def test_a_forgotten_reply_goes_from_its_turns_result_and_other_results_stay(store):
    for id, reply, result in [
        ("1", "PIN 1234", "PIN 1234"),
        ("2", '{"pin": "1234"}', {"pin": "1234"}),
        ("3", "PIN 1234", "receipt"),
    ]:
        async with store.turn("chat", user="ann", id=id) as turn:
            turn.history.append(message(reply, "assistant"))
            await turn.save()
            turn.result = result
    async with store.turn("chat", user="ann", id="4") as turn:
        turn.history.append(message("Was it 1234?", "assistant"))
        turn.result = "Was it 1234?"
        await turn.forget(range(4))

    assert [each.result async for each in store.log("chat") if each.result] == ["receipt"]
    assert b"1234" not in await everything(store)
    with pytest.raises(turnstate.DuplicateTurn):
        await say(store, "chat", "ann", id="1")
    assert await collect(store.check()) == []


async def test_beside_a_long_reader_erasure_and_deletion_say_that_bytes_remain(
    tmp_path, open_store, monkeypatch, caplog
):
    monkeypatch.setattr(scrubber, "READER_WAIT", 0)
    store = open_store(path := tmp_path / "store.db")
    for user in ("ann", "bob", "cy"):
        await say(store, user, user, "hello")
    with closing(sqlite3.connect(path, isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM sqlite_master").fetchall()
        assert await store.delete("bob")
        assert [each.levelname for each in caplog.records if each.name == "turnstate"] == [
            "WARNING"
        ]
        erased = await store.erase_user("ann")
        assert (erased.deleted, erased.bytes_remain) == (["ann"], True)
    assert not (await store.erase_user("cy")).bytes_remain


async def test_forgetting_reads_only_what_came_since_the_last_time(open_store):
    cells, documents = [], {}

    class Counting(MemoryBackend):
        async def read(self, namespace, loads):
            found = await super().read(namespace, loads)
            cells[-1] += sum(len(each.cells) for each in found if each)
            return found

    store = open_store(lambda: Counting(documents))
    for number in range(30):
        cells.append(0)
        await say(store, "group", "ann", f"old {number}", "kept")
        await replace(store, "bob", lambda before: before[-1:])
    assert 0 < cells[-1] <= cells[3]
    async with store.turn("group") as turn:  # it was there the last time, and was not hidden then
        await turn.history.pop()
    async with store.turn("group") as turn:
        await turn.forget()
    left = await exported(store)
    assert "old " not in left and "kept" not in left
