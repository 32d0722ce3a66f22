"""Encryption at rest: what is hidden, what is refused, and how keys change."""

import base64
import sys
from zlib import crc32

import pytest

import turnstate
from tests.operate.tools import collect, exported, message, overwrite, place_of, say, stored, texts
from tests.support.sqlite import bytes_beside
from turnstate import EncryptionKeyError
from turnstate.format.envelope import Envelope

OLD, NEW = turnstate.generate_key(), turnstate.generate_key()


async def fill(store):
    await say(store, "chat", "ann", "zebra", id="zebra-id", result="zebra", animal="zebra")
    async with store.turn("chat", user="ann") as turn:
        turn.conversation["animal"] = turn.user["animal"] = "zebra too"
        (await turn.scope("all", per="namespace"))["animal"] = "zebra"
        turn.history.extend(message(f"zebra {n}") for n in range(2000))
    return await exported(store)


async def test_no_value_reaches_the_file(tmp_path, open_store):
    store = open_store(path := tmp_path / "store.db", key=NEW)
    assert b"zebra" in await fill(store)
    assert b"zebra" not in bytes_beside(path)
    assert b"animal" in bytes_beside(path), "the docs say that key names stay readable"


@pytest.mark.parametrize(
    ("key", "says"), [(None, "is encrypted\\."), (NEW, "another key")], ids=["missing", "wrong"]
)
async def test_a_wrong_or_missing_key_is_an_error_even_for_a_new_conversation(
    durable_url, open_store, key, says
):
    right = open_store(durable_url, key=OLD)
    await say(right, "chat", "ann", "zebra")
    data, store = await exported(right), open_store(durable_url, key=key)

    async def change_a_scope():
        async with store.scope("all", per="namespace") as scope:
            scope["k"] = 1

    for call in (
        store.read("chat"),
        say(store, "chat", "ann", "hello"),
        say(store, "new", "bob", "hello"),
        change_a_scope(),
        collect(store.conversations()),
        collect(store.log("chat")),
        collect(store.check()),
        exported(store),
        store.stats(),
        store.erase_user("ann"),
        store.restore(data.replace(b'"chat"', b'"new"').splitlines()),
    ):
        with pytest.raises(EncryptionKeyError, match=says):
            await call
    assert await exported(right) == data
    await say(right, "chat", "ann", "nothing was left held")


async def test_a_key_is_refused_for_plain_data_until_that_is_asked_for(tmp_path, open_store):
    data = await fill(open_store(path := tmp_path / "store.db"))
    with pytest.raises(EncryptionKeyError, match=r"key=\[key, None\]"):
        await say(open_store(path, key=NEW), "new", "bob", "hello")
    assert await exported(open_store(path)) == data

    assert await open_store(path, key=[NEW, None]).reencrypt() > 60
    assert b"zebra" not in bytes_beside(path)
    assert await exported(open_store(path, key=NEW)) == data
    with pytest.raises(EncryptionKeyError):
        await say(open_store(path), "new", "bob", "hello")

    await open_store(path, key=[None, NEW]).reencrypt()
    assert await exported(open_store(path)) == data
    await say(open_store(path), "new", "bob", "hello")


async def test_a_rotation_ends_with_the_old_key_unneeded(durable_url, open_store):
    await fill(open_store(durable_url, key=OLD))
    both = open_store(durable_url, key=[NEW, OLD])
    async with both.turn("chat", user="ann") as turn:
        turn.user["during"] = turn.conversation["during"] = True
        assert await both.reencrypt() > 60
    assert await both.reencrypt() == 0
    new = open_store(durable_url, key=NEW)
    assert await exported(new) == await exported(both)
    assert await collect(new.check()) == []
    with pytest.raises(EncryptionKeyError):
        await say(open_store(durable_url, key=OLD), "new", "bob", "hello")


async def test_a_rotation_goes_past_damage_and_then_says_so(sqlite_url, open_store):
    old = open_store(sqlite_url, key=OLD)
    await say(old, "a", "ann", "one", k=1), await say(old, "b", "ann", "two")
    await overwrite(old, b"ca", put={b"Ak": b"damaged"})
    with pytest.raises(turnstate.CorruptRecord, match="'k' of conversation 'a'"):
        await open_store(sqlite_url, key=[NEW, OLD]).reencrypt()
    assert await texts(open_store(sqlite_url, key=NEW), "b") == ["two"]


async def test_a_plain_record_in_an_encrypted_store_is_refused(url, open_store):
    store = open_store(url, key=NEW)
    await say(store, "chat", "ann", admin=False)
    plain = Envelope(None, b"default", b"cchat").wrap(b"Aadmin", b"\xc3")
    await overwrite(store, b"cchat", put={b"Aadmin": plain})
    with pytest.raises(EncryptionKeyError, match="'admin' of conversation 'chat' is not encrypted"):
        await store.read("chat")
    assert [damage.id for damage in await collect(store.check())] == ["chat"]


@pytest.mark.parametrize("origin", ["key", "conversation", "namespace", "bit", "flag", "cut"])
async def test_a_record_that_was_moved_or_changed_fails_even_with_its_checksum_fixed(
    open_store, origin
):
    store = open_store("memory://", key=NEW)
    await say(store, "chat", "ann", admin=False, other=True)
    await say(store, "other", "ann", admin=True)
    await say(store.namespace("other"), "chat", "ann", admin=True)
    cells = (await stored(store, b"cchat")).cells
    own = cells[b"Aadmin"]
    record = {
        "key": cells[b"Aother"],
        "conversation": (await stored(store, b"cother")).cells[b"Aadmin"],
        "namespace": (await stored(store.namespace("other"), b"cchat")).cells[b"Aadmin"],
        "bit": own[:-1] + bytes([own[-1] ^ 1]),
        "flag": bytes([own[0] | 1]) + own[1:],
        "cut": own[:12],
    }[origin]
    seed = place_of(store).envelope(b"cchat")._seed ^ record[0]
    checksum = crc32(record[5:], crc32(b"Aadmin", seed)).to_bytes(4)
    await overwrite(store, b"cchat", put={b"Aadmin": record[:1] + checksum + record[5:]})
    with pytest.raises(turnstate.CorruptRecord, match="fails authentication"):
        await store.read("chat")


def test_equal_values_are_encrypted_differently(open_store):
    envelope = place_of(open_store("memory://", key=NEW)).envelope(b"cchat")
    assert len({envelope.wrap(b"Ak", b"same")[9:21] for _ in range(100)}) == 100


async def test_a_key_is_the_same_in_each_form_that_a_secret_manager_gives(sqlite_url, open_store):
    raw = b"\xfb\xff" * 16
    await say(open_store(sqlite_url, key=raw), "chat", "ann", "one")
    forms = base64.b64encode(raw), base64.urlsafe_b64encode(raw).decode() + "\r\n"
    for key in (*forms, forms):
        assert await texts(open_store(sqlite_url, key=key), "chat") == ["one"]


@pytest.mark.parametrize(
    "key", ["", "hunter2", "hunter2é" * 4, pytest.param(NEW[:-5], id="cut"), [], [None], 7, [[NEW]]]
)
def test_what_is_no_key_is_refused_at_once_and_not_shown(key):
    with pytest.raises((ValueError, TypeError), match="key") as refusal:
        turnstate.open("memory://", key=key)
    assert "hunter2" not in str(refusal.value)
    assert NEW[:20] not in str(refusal.value)


def test_without_cryptography_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "cryptography.exceptions", None)
    with pytest.raises(EncryptionKeyError, match=r"turnstate\[encryption\]"):
        turnstate.open("memory://", key=NEW)


async def test_a_damaged_first_conversation_does_not_let_a_key_take_over(sqlite_url, open_store):
    plain = open_store(sqlite_url)
    for conversation in "ab":
        await say(plain, conversation, None, "hello")
    await overwrite(plain, b"ca", head=b"damaged")
    with pytest.raises(turnstate.EncryptionKeyError, match="not encrypted"):
        await say(open_store(sqlite_url, key=turnstate.generate_key()), "c", None, "hello")
    await say(open_store(sqlite_url), "b", None, "still mine")
