"""Listing namespaces, and dropping one when a tenant leaves."""

import asyncio
import shutil

import pytest

import turnstate
from tests.operate.test_fixture import FORMAT_1
from tests.operate.tools import collect, expire, exported, overwrite, say, texts
from turnstate.backends.contract import Backend, Write
from turnstate.backends.memory import MemoryBackend


async def tenant(store, name):
    own = store.namespace(name)
    async with own.turn("chat", user="ann") as turn:
        turn.history.append({"role": "user", "content": f"secret of {name}"})
        turn.user["name"] = f"secret of {name}"
        (await turn.scope("totals", per="namespace"))["n"] = 1
    return own


async def test_only_namespaces_that_hold_something_are_listed(store):
    assert await collect(store.namespaces()) == []
    names = ["a", "a:", "{b}", "c*\n\x00", "茶"]
    for name in names:
        await say(store.namespace(name), "chat", "ann:", "hi")
    for name in ("deleted", "expired"):
        await say(store.namespace(name), "chat", None, "hi")
    await store.namespace("deleted").delete("chat")
    await expire(store.namespace("expired"), "chat")
    async with store.namespace("only held").turn("chat"):
        assert await collect(store.namespaces()) == sorted(names)


async def test_a_drop_takes_documents_of_every_kind_and_only_that_tenants(url, open_store):
    store = open_store(url, key=turnstate.generate_key())
    acme, other = await tenant(store, "acme"), await tenant(store, "acme2")
    before, counts = await exported(other), []
    for n in range(40):
        await say(acme, n, "bob", "hi")
    await overwrite(acme, b"cchat", head=b"damaged")
    async with acme.documents.holding([b"?kind"], []) as held:
        await held.write(Write(b"?kind", b"", b"stamp", b"head", 2**52 + 5, tag=[b"ann"]))
    assert await store.drop_namespace("acme", progress=counts.append)
    assert counts[-1] == 44
    assert [await acme.documents.scan(tag, b"", 9) for tag in (None, "ann", "bob")] == [[]] * 3
    assert await collect(store.namespaces()) == ["acme2"] and await exported(other) == before
    assert not await store.drop_namespace("acme")
    await say(acme, "chat", "ann", "back again")
    assert await texts(acme, "chat") == ["back again"]
    assert await acme.documents.read(b"k") is not None


async def test_a_drop_waits_for_a_running_turn_and_takes_what_it_wrote(store):
    acme = await tenant(store, "acme")
    begun = asyncio.Event()

    async def drop():
        await begun.wait()
        return await store.drop_namespace("acme")

    dropping = asyncio.create_task(drop())
    async with acme.turn("chat", user="bob") as turn:
        begun.set()
        await asyncio.wait([dropping], timeout=0.05)
        assert not dropping.done()
        (await turn.scope("late", per="namespace"))["n"] = 1
    assert await dropping and await collect(store.namespaces()) == []


def test_a_namespace_that_keeps_filling_is_not_reported_as_dropped(open_store):
    store = open_store("memory://").sync

    def write(_=0):
        with store.turn("chat") as turn:
            turn.conversation["n"] = 1

    write()
    with pytest.raises(turnstate.ConflictError, match="still being written"):
        store.drop_namespace("default", progress=write)


async def test_a_dropped_tenant_is_not_in_the_files_bytes(tmp_path, open_store):
    store = open_store(tmp_path / "store.db")
    await tenant(store, "globex")
    await say(acme := await tenant(store, "acme"), "old", None, "secret of acme")
    await expire(acme, "old")
    await store.drop_namespace("acme")
    files = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert b"acme" not in files and b"secret of globex" in files


def test_a_store_of_the_first_release_lists_its_namespaces(tmp_path, open_store):
    store = open_store(shutil.copy(FORMAT_1, tmp_path)).sync
    assert list(store.namespaces()) == ["default", "encrypted"]
    with pytest.raises(turnstate.EncryptionKeyError):
        store.drop_namespace("encrypted")
    assert store.drop_namespace("default") and list(store.namespaces()) == ["encrypted"]


async def test_a_backend_that_cannot_list_says_so_and_can_still_drop(open_store):
    class Earlier(MemoryBackend):
        namespaces = Backend.namespaces

    store = open_store(Earlier)
    acme = await tenant(store, "acme")
    with pytest.raises(turnstate.StorageError, match="cannot list"):
        await collect(store.namespaces())
    assert await store.drop_namespace("acme") and await texts(acme, "chat") == []
