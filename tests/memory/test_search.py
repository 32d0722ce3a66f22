import asyncio
import enum
import shutil
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

import turnstate
from tests.memory.tools import Model, elsewhere, found, traces, vector_bytes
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
)
from turnstate.format import layout
from turnstate.format.index import terms_key, vectors_key
from turnstate.memory import cache, embedding, keeping, reading
from turnstate.memory.passages import LONGEST


@pytest.fixture
def one(open_store):
    """For what is the same on every backend."""
    return open_store("memory://")


async def test_a_hit_says_who_said_it_where_and_when(store):
    then = datetime(2020, 5, 1, tzinfo=UTC)
    await say(store, "a", "bob", "I run marathons too")
    async with store.turn("a", user="ann") as turn:
        turn.history.append(message("I ran no race, but I like running"), meta={"id": 7}, time=then)
        turn.history.append(message("Runs are good for you", "assistant"))
    first, second = await elsewhere(store).search("RUN?", user="ann")
    expected = "I ran no race, but I like running", first.score, then, "user", "a", 1
    assert first == turnstate.Hit("message", *expected, None, {"id": 7})
    assert (second.role, second.position, second.meta) == ("assistant", 2, None)
    assert await store.search("run", user="ann") == [first, second]
    assert await store.search("run", user="ann", until=second.time) == [first]
    assert await store.search("run", user="ann", since=second.time) == [second]
    assert await store.search("run", user="ann", limit=1) == [first]
    assert await store.search("run", user="ann", kind="note") == []
    assert await store.namespace("other").search("run", user="ann") == []


async def test_system_thinking_and_tool_messages_are_no_memory(one):
    thought = {"type": "thinking", "thinking": "zebra", "signature": "s"}
    call = {"type": "tool_use", "id": "1", "name": "zebra", "input": {"a": "zebra"}}
    result = {"type": "tool_result", "tool_use_id": "1", "content": "zebra"}
    async with one.turn("a", user="ann") as turn:
        turn.history.append(message("zebra", "system"))
        turn.history.append(message([thought, {"type": "text", "text": "yak"}, call], "assistant"))
        turn.history.append(message([result]))
        turn.history.append({"role": "model", "parts": [{"text": "a y"}, {"text": "ak"}]})
    await say(one, "a", None, "zebra of nobody known")
    assert sorted(await found(one, "zebra yak")) == ["a yak", "yak"]


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("我对花生过敏", "花生"),
        ("東京でラーメンを食べた", "ﾗｰﾒﾝ"),
        ("강아지를 키워요", "강아지"),
        ("ฉันชอบกินข้าวผัด", "ข้าว"),
        ("Я люблю собак", "собака"),
        ("मुझे किताबें पसंद हैं", "किताब"),
        ("أحب القهوة", "قهوة"),
        ("un Café à Straßburg", "cafe"),
        ("un Café à Straßburg", "STRASSBURG"),
        ("买了iPhone15手机", "iphone15"),
        ("Łódź", "lodz"),
        ("ISPARTA", "\u0131sparta"),
        ("soft\xadware", "software"),
        ("٣٤٥ ريال", "345"),
        ("to be or not to be", "to be"),
        ("I love 🍕", "🍕"),
        ("half \ud800 pair", 'NEAR(pair* OR "\0\ud800 -x) %_\\'),
    ],
)
async def test_keywords_work_in_any_script_and_are_never_syntax(one, text, query):
    await say(one, "a", "ann", "other words", text, "别的话 और कुछ")
    assert await found(one, query) == [text]
    assert await found(one, " ?! ") == await found(one, "") == []


@pytest.mark.parametrize(
    ("query", "text", "other"),
    [
        ("花生", "我对花生过敏", "我是学生"),
        ("养猫", "我养了一只猫", "营养很好"),
        ("東京は？", "東京に住む", "京都に行く"),
        ("ラーメン", "味噌ラーメンが好き", "新しいメンバー"),
        ("コンピューター", "コンピュータを買う", "古いギター"),
        ("ピーナッツアレルギー", "アレルギーがあります", "古いギター"),
        ("我的猫叫什么", "猫很可爱", "天气不错"),
    ],
)
async def test_a_part_of_a_chinese_or_japanese_word_is_not_that_word(one, query, text, other):
    await say(one, "a", "ann", text, other)
    assert await found(one, query) == [text]


async def test_a_long_message_is_one_hit_with_the_part_that_matches(one):
    await say(one, "a", "ann", "Filler goes here. " * 300 + "The key is under the mat. " * 50)
    [text] = await found(one, "where is the key?")
    assert "under the mat" in text and len(text) <= LONGEST


async def test_a_month_that_the_query_names_ranks_higher(one):
    for month in (3, 5, 7):
        async with one.turn(month, user="ann") as turn:
            turn.history.append(message("a trip"), time=datetime(2023, month, 9, tzinfo=UTC))
    for query, month in ("my trip in May 2023", 5), ("trip 2023-03", 3), ("may I see a trip", 7):
        assert (await one.search(query, user="ann"))[0].time.month == month


async def test_a_cached_index_ranks_as_a_new_one_does(one):
    await say(one, "large", "ann", *["coffee"] * 300)
    for number in range(20):
        await say(one, "ab"[number % 2], "ann", *(f"tea {n % 7} {n}" for n in range(number)))
        await say(one, number, "ann", f"tea for {number}")
        if number % 9 == 8:
            await one.delete(number - 1)
            await one.rewind("a", to=1)
        warm, cold = [await s.search("tea 3", user="ann", limit=999) for s in (one, elsewhere(one))]
        assert {(h.conversation, h.position): h.score for h in warm} == pytest.approx(
            {(h.conversation, h.position): h.score for h in cold}
        )


async def test_what_a_turn_has_popped_is_not_found_in_that_turn(one):
    await say(one, "a", "ann", "tea first", "tea second")
    async with one.turn("a", user="ann") as turn:
        await turn.history.pop()
        for memory in turn.memory, turn.memory.everywhere:
            assert [hit.text for hit in await memory.search("tea")] == ["tea first"]
        assert len(await found(one, "tea")) == 2
    assert await found(one, "tea") == ["tea first"]
    await one.rewind("a", to=1)
    assert len(await found(one, "tea")) == 2


async def forget(store):
    async with store.turn("a", user="ann") as turn:
        await turn.forget([1])


async def expire_and_sweep(store):
    await expire(store, "a")
    await store.sweep()


REMOVALS = {
    "forget": forget,
    "erase": lambda store: store.erase_user("ann"),
    "delete": lambda store: store.delete("a"),
    "expire": expire_and_sweep,
}


@pytest.mark.parametrize("how", REMOVALS)
async def test_what_is_removed_for_good_leaves_no_words_or_vectors(store, how):
    await say(store, "a", "bob", "his dog")
    await say(store, "a", "ann", "her secret")
    searcher = elsewhere(store, model := Model())
    await searcher.index()
    assert await found(searcher, "secret", limit=1) == ["her secret"]
    assert await traces(store, "her secret") == (True, True)
    await REMOVALS[how](store)
    assert await traces(store, "her secret") == (False, False)
    assert await found(searcher, "secret") == []
    if how in ("forget", "erase"):
        assert await found(elsewhere(store, model), "puppy", user="bob") == ["his dog"]
        assert model.asked.count("his dog") == 1


@pytest.mark.parametrize("how", REMOVALS)
@pytest.mark.parametrize("trip", range(1, 11))
async def test_a_search_that_is_under_way_does_not_bring_them_back(one, how, trip, monkeypatch):
    await say(one, "a", "bob", "his dog")
    await say(one, "a", "ann", "her secret")
    searcher = elsewhere(one, Model())
    with pause_before(searcher.documents, "run", monkeypatch, call=trip) as (reached, go):
        searching = asyncio.create_task(found(searcher, "secret"))
        await asyncio.wait_for(reached.wait(), 30)
        await REMOVALS[how](one)
        go.set()
        assert await searching == []
    assert await traces(one, "her secret") == (False, False)


async def test_an_index_that_is_stored_while_a_turn_runs_goes_with_what_it_forgets(store):
    await say(store, "a", "ann", "her secret")
    async with store.turn("a", user="ann") as turn:
        await elsewhere(store, Model()).index()
        assert await traces(store, "her secret") == (True, True)
        await turn.forget([0])
    assert await traces(store, "her secret") == (False, False)


async def test_indexing_changes_nothing_that_users_see(store):
    await say(store, "a", "ann", "tea")
    before = await exported(store), await collect(store.conversations())
    assert (await store.stats()).index_bytes == 0
    steps = []
    assert await elsewhere(store, Model()).index(progress=steps.append) == 1
    assert (await exported(store), await collect(store.conversations())) == before
    assert (await store.stats()).index_bytes > 0 and steps == [1]
    assert await collect(store.check()) == []


async def test_another_process_reads_the_stored_index_and_not_the_messages(store, monkeypatch):
    monkeypatch.setattr(reading, "_CHUNKS_AT_ONCE", 7)
    for start in range(0, 900, 45):
        await say(store, "a" if start else "b", "ann", *(f"n{start + n}" for n in range(45)))
    await store.index("ann")
    read, spoken = [], reading.spoken
    monkeypatch.setattr(reading, "spoken", lambda raw: read.append(raw) or spoken(raw))
    [hit] = await elsewhere(store).search("n899", user="ann")
    assert (hit.position, len(read)) == (854, 1)


async def test_a_damaged_index_is_reported_and_made_anew(one):
    await say(one, "a", "ann", "my dog")
    await elsewhere(one, Model()).index()
    await overwrite(one, b"ca", put={terms_key(0): b"damage", vectors_key(0): b"damage"})
    assert len(await collect(one.check())) == 2
    assert await found(elsewhere(one, Model()), "puppy") == ["my dog"]
    assert await collect(one.check()) == []


async def test_a_store_that_cannot_be_written_is_searched_all_the_same(one, monkeypatch):
    async def refuse(*_):
        raise turnstate.StorageError("read only")

    await say(one, "a", "ann", "tea")
    monkeypatch.setattr(keeping, "_send", refuse)
    assert await found(one, "tea") == ["tea"]
    with pytest.raises(turnstate.StorageError):
        await one.index()


async def test_under_encryption_no_index_is_readable_and_keys_rotate(sqlite_url, open_store):
    old, new, model = turnstate.generate_key(), turnstate.generate_key(), Model()
    store = open_store(sqlite_url, key=old, embed=model.embedder)
    await say(store, "a", "ann", "my dog")
    await store.index()
    cells = (await stored(store, b"ca")).cells
    assert vector_bytes("my dog") in await everything(store)
    assert vector_bytes("my dog") not in cells[vectors_key(0)] and b"ann" not in cells[terms_key(0)]
    await open_store(sqlite_url, key=[new, old]).reencrypt()
    assert await found(open_store(sqlite_url, key=new, embed=model.embedder), "pet") == ["my dog"]
    assert model.asked == ["my dog", "pet"]
    with pytest.raises(turnstate.EncryptionKeyError):
        await found(open_store(sqlite_url), "dog")


async def test_each_text_is_embedded_once_and_never_by_a_commit(store):
    first = elsewhere(store, model := Model())
    async with first.turn("a", user="ann") as turn:
        turn.history.extend([message("my dog"), message("my car")])
        turn.memory.add("peanuts")
    assert model.asked == []
    assert await found(first, "puppy", limit=1) == ["my dog"]
    await say(first, "a", "ann", "a vehicle")
    assert await found(elsewhere(store, model), "allergy", limit=1) == ["peanuts"]
    assert await found(first, "pet", limit=1) == ["my dog"]
    texts = ["a vehicle", "my car", "my dog", "peanuts"]
    assert sorted(set(model.asked) - {"puppy", "allergy", "pet"}) == texts
    assert len(model.asked) == 7
    await elsewhere(store, other := Model("another")).index()
    assert sorted(other.asked) == texts


async def test_searches_at_once_embed_a_text_once_and_a_blocking_one_waits_for_no_loop(one):
    await say(one, "a", "ann", "my dog")
    store = elsewhere(one, model := Model())
    assert await asyncio.gather(*(found(store, "pet") for _ in range(5))) == [["my dog"]] * 5
    assert model.asked.count("my dog") == 1
    async with store.indexes.cache.updating(b"default", "ann"):
        assert len(store.sync.search("pet", user="ann")) == 1


async def test_a_search_embeds_a_bounded_number_and_finds_the_rest_by_keyword(one):
    await say(one, "a", "ann", "old dog", *(f"filler {n}" for n in range(600)))
    store = elsewhere(one, model := Model())
    assert await found(store, "old", limit=1) == ["old dog"]
    assert len(model.asked) == embedding.AT_ONCE + 1 and "old dog" not in model.asked
    await elsewhere(one, model).index("ann")
    assert await found(store, "puppy", limit=1) == ["old dog"]
    assert len(model.asked) == 601 + 2


@pytest.mark.parametrize("answer", [[], [[1.0], [1.0]], [[float("nan")]], None, [["a"]], [[]]])
async def test_an_embedder_that_answers_wrongly_is_named(open_store, answer):
    async def embed(texts):
        return answer

    with pytest.raises(ValueError, match="embedder 'odd'"):
        await found(open_store("memory://", embed=turnstate.Embedder("odd", embed)), "x")


async def test_vectors_of_another_length_under_the_same_name_are_refused(one):
    await say(one, "a", "ann", "tea")
    await elsewhere(one, model := Model()).index()
    model.embedder = turnstate.Embedder("topics", lambda texts: [[1, 2]] * len(texts))
    with pytest.raises(ValueError, match="another name"):
        await found(elsewhere(one, model), "tea")


async def test_a_model_that_was_given_the_wrong_name_spoils_no_index(one):
    await say(one, "a", "ann", "my dog")
    await elsewhere(one, Model()).index()
    await say(one, "b", "ann", "my car")
    (wrong := Model()).embedder = turnstate.Embedder("topics", lambda texts: [[1]] * len(texts))
    for call in found(elsewhere(one, wrong), "pet"), elsewhere(one, wrong).index():
        with pytest.raises(ValueError, match="another name"):
            await call
    assert await found(elsewhere(one, Model()), "vehicle", limit=1) == ["my car"]


@pytest.mark.parametrize("error", [ConnectionError, asyncio.CancelledError])
async def test_what_was_embedded_before_a_failure_is_not_embedded_again(one, error):
    await say(one, "a", "ann", *(texts := [f"filler {n}" for n in range(100)]))
    model, errors = Model(), [None, None, error]

    async def embed(texts):
        if errors and errors.pop(0):
            raise error
        return model.embed(texts)

    model.embedder = turnstate.Embedder("flaky", embed)
    with pytest.raises(error):
        await found(store := elsewhere(one, model), "7")
    assert await found(store, "7", limit=1) == ["filler 7"]
    assert sorted(model.asked) == sorted([*texts, "7", "7"])


async def test_an_embedder_is_given_only_text_that_can_be_sent(one):
    await say(one, "a", "ann", "dog \ud83d")
    assert await found(elsewhere(one, model := Model()), "pet \ud83d") == ["dog \ud83d"]
    assert model.asked == ["pet ?", "dog ?"]


async def test_a_dropped_namespace_leaves_no_index_in_memory(one):
    await say(other := one.namespace("other"), "a", "ann", "tea")
    assert await found(other, "tea") == ["tea"]
    await one.drop_namespace("other")
    assert (one.indexes.cache.weight, await found(other, "tea")) == (0, [])


async def test_an_erased_user_leaves_no_index_in_memory_however_the_id_is_spelled(one):
    user = enum.Enum("User", {"ANN": "ann"}, type=str).ANN
    await say(one, "a", user, "tea")
    assert await found(one, "tea") == ["tea"]
    await one.erase_user(user)
    assert one.indexes.cache.weight == 0


async def test_the_cache_of_indexes_is_bounded(one, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 50_000)
    for user in map(str, range(30)):
        await say(one, user, user, "tea")
        assert await found(one, "tea", user=user) == ["tea"]
    assert 25_000 < one.indexes.cache.weight <= 50_000


async def test_conversations_of_the_first_release_are_searchable(tmp_path, open_store):
    shutil.copy(Path(__file__).parents[1] / "fixtures" / "format_1.db", path := tmp_path / "s.db")
    store, looked = open_store(path), 0
    async for info in store.conversations():
        for entry in (await (await store.read(info.id)).history.entries())[:5]:
            text = entry.message.get("content")
            if entry.user and entry.message.get("role") == "user" and isinstance(text, str):
                hits, looked = await store.search(text, user=entry.user, limit=500), looked + 1
                assert (info.id, entry.position) in [(h.conversation, h.position) for h in hits]
    assert looked and await collect(store.check()) == []
    assert any(
        key[:1] == layout.TERMS for key in (await stored(store, b"c" + info.id.encode())).cells
    )


def test_all_but_search_works_without_numpy():
    program = """if True:
        import sys, turnstate
        assert "numpy" not in sys.modules
        sys.modules["numpy"] = None
        store = turnstate.open("memory://").sync
        with store.turn("a", user="ann") as turn:
            turn.history.append({"role": "user", "content": turn.memory.add("x", key="tea")})
        print(len(list(store.find("tea"))))
        store.search("tea", user="ann")
    """
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert run.stdout == "1\n" and "For turnstate[search], run" in run.stderr
