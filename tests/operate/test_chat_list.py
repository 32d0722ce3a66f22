"""A conversation's meta, pages of the list, and copies from a message."""

import asyncio
import json
import pickle
import shutil

import pytest

import turnstate
from tests.operate.test_fixture import FORMAT_1
from tests.operate.tools import (
    collect,
    everything,
    exported,
    message,
    overwrite,
    pause_before,
    say,
    stored,
    texts,
)
from turnstate.backends.contract import Write
from turnstate.backends.memory import MemoryBackend
from turnstate.format import layout
from turnstate.turn.held import Held


async def meta_of(store, conversation="chat"):
    [listed] = [each.meta async for each in store.conversations() if each.id == conversation]
    assert (await store.read(conversation)).meta == listed
    return listed


async def titled(store, user, conversation="chat", **meta):
    async with store.turn(conversation, user=user) as turn:
        turn.history.append(message(f"I am {user}"))
        turn.meta.update(meta)


async def test_annotate_merges_and_moves_nothing(url, open_store):
    store = open_store(url, ttl=3600)
    assert not await store.annotate("chat", title="Too early")
    await titled(store, "ann", title="Tea", owner="ann")
    await say(store, "later", "ann", "hi")
    listed, before = await collect(store.conversations()), await stored(store, b"cchat")
    assert store.sync.annotate("chat", title=None, tags=("a",), absent=None)
    assert await meta_of(store) == {"owner": "ann", "tags": ("a",)}
    assert await collect(store.conversations(user="ann")) == listed
    assert (await stored(store, b"cchat"))[3:] == before[3:]


async def test_a_turns_meta_commits_with_it_through_saves_and_branches(store):
    with pytest.raises(KeyError):
        async with store.turn("chat") as turn:
            turn.meta["tags"] = ["saved"]
            await turn.save()
            turn.meta["title"] = "Lost"
            raise KeyError
    async with store.turn("chat") as turn:
        turn.meta["tags"].append("in place")
        await turnstate.parallel(lambda: turn.meta.update(a=1), lambda: turn.meta.update(b=2))
    with store.sync.turn("chat") as turn:
        assert turn.meta["a"] == 1  # which makes no version
    assert await meta_of(store) == {"tags": ["saved", "in place"], "a": 1, "b": 2}
    assert (await store.read("chat")).version == 2


async def test_too_much_meta_is_refused_and_changes_nothing(open_store):
    await titled(store := open_store("memory://"), "ann", title="x" * 3000, tags=[])
    with pytest.raises(turnstate.UnsupportedValue, match="4 KiB"):
        await store.annotate("chat", more="x" * 3000)
    with pytest.raises(turnstate.UnsupportedValue, match="4 KiB"):
        async with store.turn("chat") as turn:
            with pytest.raises(turnstate.UnsupportedValue, match="4 KiB"):
                turn.meta["more"] = "x" * 3000
            assert "more" not in turn.meta
            turn.meta["tags"].append("x" * 3000)
    assert await meta_of(store) == {"title": "x" * 3000, "tags": []}


async def test_a_running_turn_and_annotations_keep_each_others_changes(durable_url, open_store):
    store, other = open_store(durable_url), open_store(durable_url)
    async with store.turn("chat", user="ann") as turn:
        turn.history.extend([message("old"), message("kept")])
        (await turn.scope("further", per="conversation"))["n"] = 1
    async with other.turn("chat", user="ann") as turn:
        turn.meta["title"] = "From the turn"
        await store.annotate("chat", title="Earlier", a=1)
        (await turn.scope("further", per="conversation"))["n"] += 1
        await turn.save()
        await store.annotate("chat", b=2)
        await turn.forget([0])
        await other.annotate("chat", c=3)
        turn.user["n"] = 1
    for each in (store, other):
        assert await meta_of(each) == {"title": "From the turn", "a": 1, "b": 2, "c": 3}
        assert await texts(each, "chat") == ["kept"]
    assert await collect(store.check()) == []


async def test_racing_annotations_and_turns_lose_nothing(durable_url, open_store):
    stores = [open_store(durable_url) for _ in range(3)]
    await say(stores[0], "chat", "ann", "hi")
    await asyncio.gather(
        *(stores[n % 3].annotate("chat", **{f"a{n}": n}) for n in range(30)),
        *(titled(stores[n % 2], "ann", **{f"t{n}": n}) for n in range(10)),
    )
    assert len(await meta_of(stores[2])) == 40 and len(await texts(stores[2], "chat")) == 11


@pytest.mark.parametrize("job", ["rewind", "erase", "delete"])
async def test_an_annotation_does_not_stop_an_operators_write(store, job, monkeypatch):
    await titled(store, "ann", title="Ann's words")
    await titled(store, "bob")
    call, method, expected = {
        "rewind": (lambda: store.rewind("chat", to=1), "write", ["title", "owner", "pinned"]),
        "erase": (lambda: store.erase_user("ann"), "write", ["pinned"]),
        "delete": (lambda: store.delete("chat"), "delete", []),
    }[job]
    with pause_before(Held, method, monkeypatch) as (reached, go):
        running = asyncio.create_task(call())
        await reached.wait()
        assert await store.annotate("chat", owner="ann", pinned=True)
        go.set()
        await running
    assert list((await store.read("chat")).meta) == sorted(expected)


async def test_a_users_meta_is_in_their_export_and_goes_with_them_after_a_restore(store):
    await titled(store, "17", title="Ann's words")
    await titled(store, "bob", topic="Bob's words")
    await store.annotate("chat", owner=17, unread=17)
    own, whole = store.namespace("own"), store.namespace("whole")
    await own.restore(store.export(user=17))
    assert await meta_of(own) == {"title": "Ann's words", "owner": 17}
    await whole.restore(store.export())
    assert await exported(whole) == await exported(store)
    await whole.erase_user(17)
    assert await meta_of(whole) == {"topic": "Bob's words", "unread": 17}
    assert layout.digest("17") not in await everything(whole)


async def test_meta_is_encrypted_and_follows_a_new_key(tmp_path, open_store):
    path, old, new = tmp_path / "store.db", turnstate.generate_key(), turnstate.generate_key()
    async with (store := open_store(path, key=old)).turn("chat") as turn:
        turn.meta["title"] = "secret"
        turn.history.append(message("hi"), meta="secret")
    await store.annotate("chat", other="secret")
    assert not any(b"secret" in each.read_bytes() for each in tmp_path.iterdir())
    with pytest.raises(turnstate.EncryptionKeyError):
        await open_store(path).annotate("chat", title="plain")
    await open_store(path, key=[new, old]).reencrypt()
    assert await meta_of(open_store(path, key=new)) == {"title": "secret", "other": "secret"}


async def test_check_names_meta_that_cannot_be_decoded(open_store):
    await titled(store := open_store("memory://"), "ann")
    envelope, document = store.documents.envelope(b"cchat"), await stored(store, b"cchat")
    head = envelope.head(document.head)._replace(meta={"title": [b"\xd9", b""]})
    await overwrite(store, b"cchat", head=envelope.pack(b"", head))
    [damage] = await collect(store.check())
    assert damage.problem.startswith("The header of conversation 'chat'")


@pytest.mark.parametrize("bad", [{}, ["title"], [{"key": "title"}], [{"key": 1, "value": 1}]])
async def test_an_export_with_bad_meta_is_refused(open_store, bad):
    await titled(store := open_store("memory://"), "ann")
    lines = [json.loads(line) async for line in store.export()]
    lines[1]["meta"] = bad
    with pytest.raises(turnstate.InvalidExport, match="Line 2"):
        await store.namespace("other").restore(map(json.dumps, lines))


async def test_pages_have_no_chat_twice_and_no_other_kind_of_document(store):
    ids = [f"chat/{n} é" for n in range(7)]
    for id in reversed(ids):
        await say(store, id, "ann", "hi")
    async with store.documents.holding([b"?due"], []) as held:
        await held.write(Write(b"?due", b"", b"stamp", b"", layout.DUE_FLOOR, tag=[b"ann"]))
    first = await collect(store.conversations(user="ann", limit=3))
    assert [each.id for each in first] == ids[:3]
    for id in (ids[1], ids[4]):
        await say(store, id, "ann", "again")
    await store.delete(ids[2])
    for options in ({"user": "ann", "limit": 3}, {}):
        later = store.sync.conversations(after=first[-1].cursor, **options)
        assert [each.id for each in later] == [ids[3], *ids[5:]]
    assert await collect(store.conversations(limit=0)) == []


async def test_a_page_is_one_call_for_as_many_as_it_shows(open_store):
    calls = []

    class Counting(MemoryBackend):
        async def recent(self, namespace, **page):
            calls.append(page["limit"])
            return await super().recent(namespace, **page)

    backend = Counting()
    store = open_store(lambda: backend)
    for n in range(230):
        await titled(store, "ann", n, title=str(n))
    backend.read = backend.scan = None
    page = await collect(store.conversations(limit=205))
    rest = await collect(store.conversations(limit=20, after=page[-1].cursor))
    assert [int(each.meta["title"]) for each in page + rest] == list(range(229, 4, -1))
    assert calls == [200, 5, 20]


@pytest.mark.parametrize("after", ["", "chat", "é", "A" * 20, "_" * 11 + "GM", 5])
def test_a_bad_cursor_is_refused(open_store, after):
    with pytest.raises((ValueError, TypeError), match="cursor"):
        open_store("memory://").conversations(after=after)


async def test_an_item_is_still_a_tuple_of_three(open_store):
    await titled(store := open_store("memory://"), "ann", title="Tea")
    [info] = await collect(store.conversations())
    id, version, updated_at = info
    assert {info} == {(id, version, updated_at)} == {turnstate.ConversationInfo(*info)}
    assert list(info._asdict()) == ["id", "version", "updated_at"]
    for same in (pickle.loads(pickle.dumps(info)), info._replace(version=2)):
        assert (same.meta, same.cursor) == ({"title": "Tea"}, info.cursor)


def test_conversations_of_format_1_are_dated_and_take_a_title(tmp_path, open_store):
    store = open_store(shutil.copy(FORMAT_1, tmp_path)).sync
    assert store.annotate("chat", title="Old")
    with store.turn("chat", user="ann") as turn:
        turn.history.append(message("new"))
        assert turn.history.entries(0, 1)[0].user == "ann"
    listed = list(store.conversations())
    assert listed[0].meta == {"title": "Old"} and list(store.check()) == []
    assert [each.created_at for each in listed] == [[*store.log(e.id)][-1].time for e in listed]


async def test_a_copy_from_a_message_has_nothing_else_and_is_erased_alike(store):
    async with store.turn("chat", user="ann", id="m1") as turn:
        turn.history.extend([message("one"), message("two")])
        turn.history.append(message("hidden"), meta="hidden")
        turn.conversation["hidden"] = turn.result = "hidden"
        turn.meta["title"] = "Tea"
    async with store.turn("chat", user="bob") as turn:
        await turn.history.pop()
        turn.history.extend([message("three"), message("hidden")])
    async with store.turn("chat", user="cat") as turn:
        turn.meta["topic"] = "hidden"
        for n in range(layout.KEPT_VERSIONS):
            turn.conversation["n"] = n
            await turn.save()
    await store.copy("chat", "edit", messages=3)
    expected = await (await store.read("chat")).history.entries(0, 3)
    await store.delete("chat")
    assert await (await store.read("edit")).history.entries() == expected
    assert b"hidden" not in await everything(store) and await collect(store.check()) == []
    [info] = await collect(store.conversations(user="bob"))
    assert (info.meta, info.created_at) == ({"title": "Tea"}, info.updated_at)
    await say(store, "edit", "ann", "again", id="m1")
    await store.erase_user("ann")
    assert await texts(store, "edit") == ["three"]


@pytest.mark.parametrize("says_more", [False, True])
async def test_a_turn_that_sets_the_meta_that_it_first_saw_replaces_an_annotation(store, says_more):
    async with store.turn("chat") as turn:
        turn.meta["title"] = "Tea"
    async with store.turn("chat") as turn:
        turn.meta["title"] = "Tea"
    assert turn.version == 1
    async with store.turn("chat") as turn:
        await store.annotate("chat", title="Coffee", pinned=True)
        turn.meta["title"] = "Tea"
        if says_more:
            turn.conversation["n"] = 1
    assert (await store.read("chat")).meta == {"title": "Tea", "pinned": True}
