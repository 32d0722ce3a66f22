"""Export and restore: nothing lost, nothing mixed, and a bad file named by its line."""

import asyncio
import json
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import turnstate
from tests.operate import sample
from tests.operate.tools import collect, everything, exported, message, pause_before, say, texts
from turnstate import InvalidExport
from turnstate.format import builder
from turnstate.turn import documents


@pytest.fixture(scope="module")
def lines():
    with turnstate.open("memory://").sync as store:
        sample.fill(store)
        return list(store.export())


def test_an_export_is_the_same_bytes_after_every_backend(
    lines, open_store, sqlite_url, postgres_url, redis_url
):
    source = lines
    for url, key in ((sqlite_url, None), (postgres_url, sample.PUBLIC_KEY), (redis_url, None)):
        store = open_store(url, key=key, namespace="elsewhere").sync
        assert store.restore(source) == turnstate.Restored(4, 1, 1)
        assert list(store.export()) == lines
        assert store.restore(lines) == turnstate.Restored(unchanged=6)
        assert list(store.check()) == []
        source = store.export()


def test_plain_values_are_plain_json_that_is_safe_in_a_terminal(lines):
    assert lines[0] == b'{"turnstate": 1, "user": null}\n'
    assert b'{"type": "message", "value": {"role": "system", "content": "Be brief."}}\n' in lines
    text = b"".join(lines).decode()
    assert "漢字" in text
    assert text.replace("\n", "").isprintable()
    for line in lines:
        json.loads(line, parse_constant=pytest.fail)


def test_a_file_as_people_save_it_gives_the_same_store(lines, open_store):
    saved = [b"\xef\xbb\xbf" + lines[0], b"\r\n", *(line[:-1] + b"\r\n" for line in lines[1:])]
    for variant in ([*saved, b"  \n", b""], [line.decode().strip() for line in lines], lines * 2):
        store = open_store("memory://").sync
        store.restore(variant)
        assert list(store.export()) == lines


async def test_a_cut_off_export_is_told_and_leaves_only_whole_conversations(
    lines, open_store, monkeypatch
):
    monkeypatch.setattr(builder, "WRITE_BYTES", 1500)
    store = open_store("memory://")
    for count in range(len(lines)):
        partial = store.namespace(count)
        with pytest.raises(
            InvalidExport, match=f"cut off after line {count}\\." if count else "empty"
        ):
            await partial.restore(lines[:count])
        kept = (await collect(partial.export()))[1:-1]
        ends = [n for n, line in enumerate(lines[:count]) if b'"type": "done"' in line]
        assert kept == lines[1 : max(ends, default=0) + 1]
    assert await store.sweep() == 0


def test_a_lost_or_repeated_line_is_noticed(lines, open_store):
    store = open_store("memory://").sync
    for number in range(len(lines)):
        for changed in (lines[:number] + lines[number + 1 :], lines[: number + 1] + lines[number:]):
            with pytest.raises(InvalidExport):
                store.namespace(f"{number} {len(changed)}").restore(changed)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"type": "message", "value": "secret', "not JSON"),
        (b'["secret"]', "not a JSON object"),
        (b'{"type": "\xff"}', "not UTF-8"),
        ('{"type": "secret"}'.encode("utf-16"), "UTF-16"),
        (b"[" * 100_000, "nested too deep"),
        (b'{"type": "secret"}', "'type' has no place"),
        (b'{"type": "state", "key": "k"}', "no 'value'"),
        (b'{"type": "state", "key": "k", "value_packed": "wQ=="}', "damaged"),
        (b'{"type": "state", "key": 1, "value": "secret"}', "'key' must be a string"),
        (b'{"type": "note", "key": "summary", "value": "secret"}', "not such a note"),
        (b'{"type": "message", "value": {"content": "secret"}}', "no version counts"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_is_named_by_number_and_cause(lines, open_store, line, cause):
    with pytest.raises(InvalidExport, match=f"^Line 4 cannot be restored.*{cause}") as error:
        open_store("memory://").sync.restore([*lines[:2], b"\n", line, *lines[2:]])
    assert "secret" not in str(error.value)


def test_another_kind_of_file_or_a_newer_format_is_refused(open_store):
    store = open_store("memory://").sync
    with pytest.raises(InvalidExport, match="starts with"):
        store.restore([b'{"id": "chat", "messages": []}'])
    with pytest.raises(InvalidExport, match="format 2"):
        store.restore([b'{"turnstate": 2}'])
    with pytest.raises(TypeError, match="takes lines"):
        store.restore("export.jsonl")


@settings(max_examples=150)
@given(st.data())
def test_an_edited_field_is_refused_or_gives_a_sound_store(lines, data):
    records = [json.loads(line) for line in lines]
    kind = data.draw(st.sampled_from(sorted({record.get("type", "") for record in records})))
    record = data.draw(st.sampled_from([each for each in records if each.get("type", "") == kind]))
    odd = [None, -1, 0, 1, 2**70, 1.5, "", "x", "\ud800", [], [[5, 900]], [["a"]], {}, True]
    record[data.draw(st.sampled_from(sorted(record)))] = data.draw(st.sampled_from(odd))
    with turnstate.open("memory://").sync as store:
        try:
            store.restore(map(json.dumps, records))
        except InvalidExport:
            assert list(store.check()) == []
            return
        assert list(store.check()) == []
        for each in store.conversations():
            store.read(each.id).history.window()
            assert len([version.messages() for version in store.log(each.id)]) == each.version
        store.namespace("again").restore(store.export())


@pytest.mark.parametrize("write_bytes", [500, 10**6], ids=["staged", "batched"])
async def test_other_data_is_kept_and_named_and_the_rest_is_restored(
    lines, store, monkeypatch, write_bytes
):
    monkeypatch.setattr(builder, "WRITE_BYTES", write_bytes)
    async with store.turn("chat", user="ann") as turn:
        turn.history.append(message("mine"))
        turn.user["language"] = "fr"
    with pytest.raises(turnstate.AlreadyExists, match=r"Conversation 'chat'; User 'ann'\."):
        await store.restore(lines)
    assert await texts(store, "chat") == ["mine"]
    assert len(await texts(store, "group")) == 3

    await store.delete("chat")
    async with store.scope(per="user", user="ann") as state:
        state.clear()
    assert await store.restore(lines) == turnstate.Restored(1, 1, unchanged=4)
    assert await collect(store.export()) == lines


async def test_a_restore_waits_for_an_open_turn_and_does_not_fail_it(lines, store, monkeypatch):
    with pause_before(turnstate.operate.restore._Restorer, "_alone", monkeypatch) as (reached, go):
        async with store.turn("group") as turn:
            restoring = asyncio.create_task(store.restore(lines))
            await reached.wait()
            go.set()
            turn.history.append(message("mine"))
        with pytest.raises(turnstate.AlreadyExists, match=r"for 1 of.*'group'"):
            await restoring
    assert await texts(store, "group") == ["mine"]


async def test_expiry_moves_along_and_what_has_expired_is_left_out(open_store):
    source, target = open_store("memory://", ttl=3600), open_store("memory://")
    await say(source, "a", "ann", "one"), await say(source, "b", "ann", "two")
    records = [json.loads(line) for line in await collect(source.export())]
    records[1]["expires"] = "2001-01-01T00:00:00Z"
    assert await target.restore(map(json.dumps, records)) == turnstate.Restored(1, expired=1)
    await source.delete("a")
    assert await exported(target) == await exported(source)


async def test_one_users_export_has_nothing_that_another_user_left_behind(store):
    for conversation in ("group", "once a group"):
        await say(store, conversation, "ann", "mine", id="a1", result="my result")
    await say(store, "group", "bob", "zebra", id="zebra", result="zebra", zebra="zebra")
    await say(store, "group", None, "about the zebra")
    await say(store, "once a group", "cy", zebra="zebra")
    await store.erase_user("cy")
    async with store.turn("group", user="ann") as turn:
        turn.history.append(message("mine too"))
        await turn.history.compact(str, keep=1)
        (await turn.scope("all", per="namespace"))["k"] = "zebra"

    data = await exported(store, user="ann")
    assert b"zebra" not in data
    assert b"bob" not in data
    assert b"my result" in data
    await (theirs := store.namespace("theirs")).restore(data.splitlines())
    assert await texts(theirs, "group") == ["mine", "mine too"]


@pytest.mark.parametrize("how", ["erased from", "deleted"])
async def test_a_conversation_that_changes_under_an_export_is_withdrawn(store, how):
    await say(store, "chat", "ann", "zebra")
    await say(store, "chat", "bob", *(f"m{n}" for n in range(1000)))
    lines = []
    async for line in store.export():
        lines.append(line)
        if b"zebra" in line:
            await (store.delete("chat") if how == "deleted" else store.erase_user("ann"))
    await (other := store.namespace("other")).restore(lines)
    assert await exported(other) == await exported(store)
    assert b"zebra" not in await everything(other)


def test_memory_does_not_grow_with_a_conversations_length(tmp_path, open_store, monkeypatch):
    monkeypatch.setattr(builder, "WRITE_BYTES", 20_000)
    monkeypatch.setattr(documents, "_MOST_CELLS", 16)
    store, peaks = open_store(tmp_path / "store.db").sync, []
    for count in (2000, 8000):
        source, target = store.namespace(count), store.namespace(-count)
        with source.turn("chat", user="ann") as turn:
            turn.history.extend(message(f"{n} " * 50) for n in range(count))
        tracemalloc.start()
        target.restore(source.export())
        assert list(target.check()) == []
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] * 1.5
