"""A process is killed in the middle of a job, or a connection is cut, and the job runs again."""

import signal
from urllib.parse import urlsplit

import pytest

import turnstate
from tests.faults.processes import Processes
from tests.operate import killed
from tests.operate.tools import collect, everything, exported, message, say, texts
from tests.support.proxy import Proxy
from turnstate.format import builder

LONG = [f"message {number}" for number in range(1000)]


def kill(*arguments):
    with Processes() as processes:
        process = processes.start(killed.run, *arguments)
        process.join(120)
        assert process.exitcode == -signal.SIGKILL


async def filled(store):
    for number in range(8):
        await say(store, f"chat {number}", "ann", f"hello {number}", id="t1", topic=number)
    await say(store, "long", "ann", *LONG)
    async with store.scope(per="user", user="ann") as state:
        state["name"] = "Ann"
    return await exported(store)


@pytest.mark.parametrize(("commit", "visible"), [(2, 3), (6, 8)], ids=["in batches", "staging"])
async def test_a_killed_restore_shows_no_half_and_finishes_when_run_again(
    durable_url, open_store, commit, visible
):
    data = await filled(open_store("memory://"))
    kill(durable_url, commit, "restore", [data.splitlines()])

    store = open_store(durable_url)
    assert len(await collect(store.conversations())) == visible
    assert await texts(store, "long") == await collect(store.check()) == []
    report = await store.restore(data.splitlines())
    assert (report.unchanged, report.conversations, report.users) == (visible, 9 - visible, 1)
    assert await exported(store) == data


async def test_a_killed_copy_leaves_nothing_for_the_next_turn(durable_url, open_store):
    store = open_store(durable_url)
    await say(store, "long", "ann", *LONG)
    kill(durable_url, 3, "copy", ["long", "new"])
    await say(store, "new", "bob", "anew")
    assert await texts(store, "new") == ["anew"]
    assert [each.id for each in await collect(store.conversations(user="ann"))] == ["long"]
    assert await collect(store.check()) == []


async def test_a_killed_erasure_leaves_a_whole_store_and_finishes_when_run_again(
    durable_url, open_store
):
    store = open_store(durable_url)
    await say(store, "alone", "ann", "zebra")
    for number in range(8):
        await say(store, "group", "bob", f"bob {number}")
        async with store.turn("group", user="ann") as turn:
            turn.history.append(message("zebra"))
            turn.user["animal"] = "zebra"
    kill(durable_url, 3, "erase_user", ["ann"])

    assert (await texts(store, "group")).count("zebra") == 5
    assert await collect(store.check()) == []
    async with store.turn("group", user="bob") as turn:
        assert await turn.history.compact(str, keep=1)
    await store.copy("group", "copy")
    assert (await store.erase_user("ann")).redacted == ["copy", "group"]
    assert b"zebra" not in await everything(store)
    assert await texts(store, "group") == [f"bob {number}" for number in range(8)]


async def test_a_killed_rotation_finishes_when_run_again(durable_url, open_store):
    old, new = turnstate.generate_key(), turnstate.generate_key()
    data = await filled(open_store(durable_url, key=old))
    kill(durable_url, 4, "reencrypt", [], [new, old])
    with pytest.raises(turnstate.EncryptionKeyError):
        await say(open_store(durable_url, key=new), "another", "bob", "too early")
    assert await open_store(durable_url, key=[new, old]).reencrypt() > 0
    assert await exported(open_store(durable_url, key=new)) == data


@pytest.mark.parametrize("server", ["postgres", "redis"])
async def test_a_commit_whose_answer_is_lost_counts_once(request, open_store, monkeypatch, server):
    monkeypatch.setattr(builder, "WRITE_BYTES", 3000)
    url = request.getfixturevalue(f"{server}_url")
    with Proxy(urlsplit(url).port) as proxy:
        store = open_store(proxy.url(url))
        await say(store, "chat", "bob", "hello", topic="trains")
        await say(store, "chat", "ann", *LONG, topic="boats")
        cuts = [proxy.cut_after(b"boats")]
        assert await store.copy("chat", "copy") == 2
        cuts += [proxy.cut_after(b"trains")]
        assert await store.rewind("chat", to=1) == 3
        cuts += [proxy.cut_after(b"trains")]
        other = store.namespace("other")
        assert (await other.restore(await collect(store.export()))).conversations == 2
        assert all(cut.happened.is_set() for cut in cuts)
        assert await texts(other, "copy") == ["hello", *LONG]
        assert (await other.read("chat")).version == 3
        await store.close()
