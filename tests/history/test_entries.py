"""Each message's time, user and meta, and cutting a history short."""

import json
from datetime import UTC, datetime, timedelta, timezone
from functools import partial

import pytest

import turnstate
from tests.operate.tools import collect, everything, exported, message, say, texts
from turnstate.backends.memory import MemoryBackend
from turnstate.format.codec import encode
from turnstate.operate.backfill import Conversation, Refused, Terms, backfill

THEN = datetime(2020, 5, 17, 9, 30, tzinfo=timezone(timedelta(hours=2)))


async def entries(store, conversation="chat", *bounds, at=None):
    return await (await store.read(conversation, at=at)).history.entries(*bounds)


async def group(store):
    for user in ("ann", "bob", "ann"):
        async with store.turn("chat", user=user) as turn:
            turn.history.append(message("plain"))
            turn.history.append(message("rated"), meta={"by": (f"meta-{user}",)}, time=THEN)


async def test_entries_are_the_same_before_and_after_a_save_and_a_commit(store):
    await say(store, "chat", "bob", "first")
    async with store.turn("chat", user="ann") as turn:
        turn.history.append(message("old"), meta={"id": {1}}, time=THEN)
        expected = turnstate.Entry(1, message("old"), THEN, "ann", {"id": {1}})
        assert await turn.history.entries(1) == [expected]
        await turn.save()
        await turnstate.parallel(lambda: turn.history.append(message("new"), meta=0))
        assert (await turn.history.entries())[1] == expected
        assert await turn.history.window() == list(map(message, ["first", "old", "new"]))
    last, _, first = await collect(store.log("chat"))
    assert store.sync.read("chat").history.entries() == [
        (0, message("first"), first.time, "bob", None),
        expected,
        (2, message("new"), last.time, "ann", 0),
    ]


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"time": THEN.replace(tzinfo=None)}, ValueError),
        ({"time": THEN.replace(year=1969)}, ValueError),
        ({"time": 1.5}, TypeError),
        ({"meta": object()}, turnstate.UnsupportedValue),
        ({"meta": "x" * 70_000}, turnstate.UnsupportedValue),
    ],
)
def test_a_bad_time_or_meta_is_refused_by_name_and_adds_nothing(open_store, options, error):
    with open_store("memory://").sync.turn("chat") as turn:
        with pytest.raises(error, match=next(iter(options))):
            turn.history.append(message("hi"), **options)
        assert turn.history.entries() == []


async def test_truncate_is_so_many_pops_and_a_rewind_brings_the_meta_back(store):
    await group(store)
    before = await entries(store)
    with store.sync.turn("chat") as turn:
        turn.history.truncate(9)
        with pytest.raises(ValueError, match="at least 0"):
            turn.history.truncate(-1)
        turn.history.truncate(3)
        turn.history.append(message("edited"))
    assert await texts(store, "chat") == ["plain", "rated", "plain", "edited"]
    assert [entry.meta for entry in await entries(store, "chat", 2)] == [None, None]
    assert await entries(store, at=3) == before
    await store.rewind("chat", to=3)
    assert await entries(store) == before


async def test_a_copy_and_an_export_keep_them(store):
    await group(store)
    await store.copy("chat", "copy")
    before, whole, own = await entries(store), store.namespace("whole"), store.namespace("own")
    await whole.restore(store.export())
    await own.restore(store.export(user="ann"))
    assert await entries(whole) == await entries(store, "copy") == before
    assert await exported(whole) == await exported(store)
    assert (await whole.restore(store.export())).unchanged == 2
    assert [each[1:] for each in await entries(own)] == [e[1:] for e in before if e.user == "ann"]
    assert b"meta-bob" not in await everything(own)


@pytest.mark.parametrize("bad", [{"offset": 2}, {"offset": 0, "time": "noon"}, [0]])
async def test_an_export_with_a_bad_byline_is_refused(open_store, bad):
    await group(store := open_store("memory://"))
    lines = [json.loads(line) async for line in store.export()]
    next(line for line in lines if "bylines" in line)["bylines"] = [bad]
    with pytest.raises(turnstate.InvalidExport, match=r"'bylines'|'time'"):
        await store.namespace("other").restore(map(json.dumps, lines))


async def test_meta_goes_for_good_with_its_message(store):
    await group(store)
    async with store.turn("chat", user="cat") as turn:
        turn.history.append(message("rated"), meta="meta-cat")
        await turn.forget([6])
    assert b"meta-cat" not in await everything(store)
    await store.erase_user("ann")
    assert b"meta-ann" not in await everything(store)
    assert [each.meta for each in await entries(store)] == [None, {"by": ("meta-bob",)}]
    assert await collect(store.check()) == []


async def test_a_message_that_is_added_again_keeps_its_user_and_time(open_store):
    await group(store := open_store("memory://"))
    before = [each[:4] for each in await entries(store)]
    for _ in range(2):
        async with store.turn("chat", user="cat") as turn:
            messages = await turn.history.messages()
            await turn.history.clear()
            turn.history.extend(messages)
    assert [each[:4] for each in await entries(store)] == before


async def test_a_slice_of_a_long_uneven_history_reads_few_commits(open_store):
    reads = []

    class Counting(MemoryBackend):
        async def read(self, namespace, loads):
            found = await super().read(namespace, loads)
            reads.append(sum(key[:1] == b"c" for each in found if each for key in each.cells))
            return found

    store, expected = open_store(Counting), []
    async with store.turn("chat") as turn:
        for version in range(1200):
            turn.conversation["n"] = version
            for _ in range(300 if version == 7 else version > 600):
                turn.history.append(message("hi"), meta=len(expected))
                expected.append(len(expected))
            await turn.save()
    for start in (0, 295, 500, 889):
        reads.clear()
        found = await entries(store, "chat", start, start + 10)
        assert [each.meta for each in found] == expected[start : start + 10]
        assert sum(reads) < 200 and sum(map(bool, reads)) <= 4
    assert [each.meta for each in await entries(store)] == expected


async def test_an_import_is_dated_by_its_messages_and_expires_from_the_last(url, open_store):
    store = open_store(url, ttl=timedelta(days=30))

    def load(id, times):
        raws = [encode(message(str(n))) for n in range(len(times))]
        wanted = Conversation("", id, "ann", raws, [2, len(times)], times)
        work = partial(backfill, store.documents, wanted, Terms())
        return store.documents.connector.submit(work).wait()

    first, last = (datetime.now(UTC) - timedelta(days=days) for days in (90, 2))
    await load("chat", [None, first, last, None])
    await load("stale", [first] * 3)
    assert [each.time for each in await entries(store)] == [first, first, last, last]
    assert await collect(store.conversations()) == [("chat", 2, last)]
    with pytest.raises(Refused, match=r"Message 2 .* no zone"):
        await load("bad", [first, first.replace(tzinfo=None), last])
