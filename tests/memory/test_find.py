import asyncio
from datetime import UTC, datetime

import pytest

from tests.memory.tools import elsewhere
from tests.operate.tools import collect, message, pause_before, say
from turnstate.memory import find, reading
from turnstate.memory.passages import LONGEST


async def places(store, text, **options):
    return [(hit.conversation, hit.position) async for hit in store.find(text, **options)]


async def test_find_gives_each_message_with_the_phrase_the_latest_conversation_first(store):
    then = datetime(2020, 1, 1, tzinfo=UTC)
    await say(store, "old", "ann", "gone: order 17", "Where is ORDER\n17?", "17 in order")
    await say(store, "new", "bob", "order 17")
    async with store.turn("new", user="ann") as turn:
        turn.history.append(message("order 170", "assistant"), time=then, meta={"id": 1})
    async with store.turn("old") as turn:
        await turn.forget([0])
    assert await places(store, "Order 17") == [("old", 0), ("new", 0), ("new", 1)]
    assert await places(store, "order 17", user="bob") == [("new", 0)]
    [hit] = await collect(store.find("order 17", until=datetime(2021, 1, 1, tzinfo=UTC)))
    assert (hit.text, hit.role, hit.time, hit.meta) == ("order 170", "assistant", then, {"id": 1})
    await store.erase_user("bob")
    await store.rewind("old", to=2)
    assert await places(store, "order 17", since=hit.time) == [("old", 0), ("new", 0)]
    assert await places(store, "forgotten") == await places(store, "content") == []


@pytest.mark.parametrize(
    ("stored", "phrase"),
    [
        (message("Die STRASSE"), "straße"),
        (message("ß" * 3000 + " Привет, МИР " + "x" * 3000), "привет, мир"),
        (message("a (b*) \\d"), "(B*) \\d"),
        (message("我对花生过敏"), "花生"),
        ({"role": "model", "parts": [{"text": "a ref"}, {"text": "und is due"}]}, "refund"),
        ({"role": "tool", "tool_call_id": "1", "content": "card declined"}, "declined"),
        (message([{"type": "tool_use", "id": "1", "input": {"n": 48151}}], "assistant"), ": 48151"),
        (message("half \ud800 pair"), "half \ud800"),
        (message("300 \u212a, ﬁne ☃"), "300 k, fine ☃"),
        (message("CAFÉ au lait"), "café au"),
    ],
)
async def test_find_takes_any_text_as_text_in_any_letter_case(open_store, stored, phrase):
    store = open_store("memory://")
    async with store.turn("a") as turn:
        turn.history.extend([message("other"), stored])
    [hit] = await collect(store.find(phrase))
    assert phrase.casefold() in hit.text.casefold() and len(hit.text) <= LONGEST
    with pytest.raises(ValueError, match="empty"):
        store.find(" ")


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("İZMİR", "izmir"),
        ("İZMİR".lower(), "IZMIR"),
        ("ISPARTA", "\u0131sparta"),
        ("green\r\ntea", "\ufeffgreen tea"),
    ],
)
async def test_find_knows_turkish_letter_case_and_ignores_a_bom(open_store, text, phrase):
    await say(store := open_store("memory://"), "a", "ann", "coffee", text)
    assert [hit.text for hit in await collect(store.find(phrase))] == [text]


async def test_find_reads_the_commits_of_all_its_hits_together(open_store, monkeypatch):
    store, trips = open_store("memory://"), []
    for name in range(20):
        await say(store, name, "ann", "green\u2003tea", "tea, green")
    run = store.documents.run
    monkeypatch.setattr(store.documents, "run", lambda work: trips.append(work) or run(work))
    assert (len(await places(store, "green tea")), len(trips)) == (20, 3)


@pytest.mark.parametrize("trip", [2, 3])
async def test_find_gives_nothing_that_goes_between_its_reads(open_store, monkeypatch, trip):
    store = open_store("memory://")
    await say(store, "a", "ann", "her tea")
    await say(store, "a", "bob", "his tea")
    await say(store, "b", "ann", "more tea")
    finder = elsewhere(store)
    with pause_before(finder.documents, "run", monkeypatch, call=trip) as (reached, go):
        finding = asyncio.create_task(collect(finder.find("tea")))
        await asyncio.wait_for(reached.wait(), 30)
        await store.erase_user("ann")
        go.set()
        assert [(hit.text, hit.position) for hit in await finding] == [("his tea", 0)]


async def test_find_misses_and_repeats_nothing_while_others_write(open_store, monkeypatch):
    monkeypatch.setattr(find, "_PAGE", 2)
    monkeypatch.setattr(reading, "_CHUNKS_AT_ONCE", 2)
    store = open_store("memory://")
    for name in "abcde" + "e" * 4:
        await say(store, name, "ann", f"tea {name}")
    hits = store.find("tea")
    assert (await anext(hits)).conversation == "e"
    await say(store, "a", "ann", "coffee")
    await store.delete("b")
    async with store.turn("e") as turn:
        await turn.forget([4])
    assert [hit.conversation async for hit in hits] == [*"eeedca"]
