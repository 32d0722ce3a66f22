"""A store and an export of each format, as first written. Every release must read them."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import turnstate
from tests.memory.tools import Model
from tests.operate import sample
from turnstate.format import kinds, records

FIXTURES = Path(__file__).parents[1] / "fixtures"
FORMAT_1 = FIXTURES / "format_1.db"


@pytest.fixture(params=range(1, records.FORMAT + 1), ids="format {}".format)
def number(request):
    return request.param


@pytest.fixture
def path(number, tmp_path):
    return shutil.copy(FIXTURES / f"format_{number}.db", tmp_path)


@pytest.fixture
def lines(number):
    return (FIXTURES / f"format_{number}.jsonl").read_bytes().splitlines(keepends=True)


def assert_whole(store, number):
    assert list(store.check()) == []
    assert_has_format_1(store)
    if number >= 2:
        assert_has_memory_and_entries(store)
        assert_has_pending_work(store)


def assert_has_format_1(store):
    chat = store.read("chat", user="ann")
    for key, value in sample.VALUES.items():
        found = chat.conversation[key]
        assert found == value if key == "huge integer" else repr(found) == repr(value), key
    assert chat.conversation[sample.CART] == sample.Cart(["tea", "milk"])
    assert store.read("chat", at=1).conversation[sample.CART] == sample.Cart(["tea"])
    assert chat.user.to_dict() == {"language": "de"}
    for per in ("conversation", "user", "member", "namespace"):
        assert chat.scope("further", per=per).to_dict() == {"per": per}
    assert chat.history.messages() == sample.MESSAGES[:-1]
    assert "It rains in Oslo." in str(chat.history.window())

    with pytest.raises(turnstate.DuplicateTurn) as done, store.turn("chat", user="ann", id="first"):
        pass
    assert done.value.result == ("a", "tuple")
    with pytest.raises(turnstate.UnfinishedTurn), store.turn("chat", user="ann", id="unfinished"):
        pass

    spoke = [each["content"].split()[0] for each in store.read("group", at=5).history.messages()]
    assert spoke == ["ann", "bob", "None", "bob"]
    assert [each.rewound_to for each in store.log("group")] == [4, *[None] * 5]
    assert {"chat", "group", "a/b:c é\x00"} <= {each.id for each in store.conversations(user="ann")}
    with pytest.raises(turnstate.VersionUnavailable):
        store.read("forgotten", at=1)
    with store.turn("chat", user="ann") as turn:
        turn.history.append({"role": "assistant", "content": "And it can go on."})
    assert store.erase_user("ann").deleted == ["chat"]


def assert_has_memory_and_entries(store):
    titled = store.read("titled", user="dee")
    first, *kept = titled.history.entries()
    assert (first.time, first.user, first.meta) == (sample.LONG_AGO, "dee", {"id": 1})
    assert [each.message["content"] for each in kept] == [f"kept {n}" for n in range(40)]
    assert titled.user.to_dict() == {f"key {n}": -n for n in range(40)}
    assert titled.scope("polls", per="conversation").to_dict() == {"lunch": "soup"}
    metas = {each.id: each.meta for each in store.conversations(user="dee")}
    assert metas["titled"] == {"title": "Pets", "pinned": True}
    assert [hit.position for hit in store.search("rex", user="dee")] == [0]
    [note] = store.search("peanuts", user="dee")
    assert (note.key, note.meta) == ("allergy", {"sure": True})


def assert_has_pending_work(store):
    assert {
        (each.kind, each.payload) for each in store.pending("desk") if each.kind != "reply"
    } == {
        ("message", "poison"),
        ("message", "long " * 500),
        ("timer", "nudge"),
        ("question", "Refund?"),
        ("question", "Still there?"),
        ("answer", "yes"),
        ("turn", None),
    }
    assert not any(store.post("desk", "again", user="dee", id=id) for id in ("one", "two", "long"))
    with store.turn("desk", user="dee", id="paying") as turn:
        assert turn.step("pay", pytest.fail, 17) == {"paid": 17}
    for reply in list(store.pending("desk", kind="reply", parked=True)):  # as a restore leaves it
        store.retry(reply)
    handled, sent = [], []
    store.worker(lambda turn: handled.extend(turn.incoming), send=sent.append).drain()
    assert [(each.payload, each.question) for each in handled] == [
        ("yes", "Tea?"),
        ("long " * 500, None),
    ]
    assert [reply.user for reply in sent] == ["dee"]


def test_the_store_opens_whole(number, path, lines, open_store):
    store = open_store(path, create=False).sync
    assert list(store.export()) == lines
    assert store.read("past the kept versions", at=5).conversation["n"] == 4
    assert store.stats().expiring == 1
    assert_whole(store, number)


def test_its_encrypted_namespace_opens_whole(number, path, open_store):
    assert_whole(open_store(path, namespace="encrypted", key=sample.PUBLIC_KEY).sync, number)


def test_its_export_restores_whole(number, store, lines):
    store.sync.restore(lines)
    replies = b'"kind": "reply"'  # come parked
    assert [x for x in store.sync.export() if replies not in x] == [
        x for x in lines if replies not in x
    ]
    assert_whole(store.sync, number)


@pytest.mark.parametrize("number", [2])
def test_its_vectors_are_used_as_they_are(path, open_store):
    store = open_store(path, embed=(model := Model()).embedder).sync
    assert store.search("puppy", user="dee")[0].text == "My dog is called Rex."
    assert model.asked == ["puppy"]


@pytest.mark.parametrize("number", [records.FORMAT])
def test_the_newest_has_every_kind_of_document_and_record(path):
    with closing(sqlite3.connect(path)) as db:
        documents = {name[:1] for (name,) in db.execute("select name from documents")}
        cells = {key[:1] for (key,) in db.execute("select key from cells")}
    assert documents >= set(kinds.DOCUMENTS)
    assert cells == set(kinds.KINDS)
