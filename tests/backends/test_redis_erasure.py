"""Erased words leave the append-only file, at a pace that the server can bear."""

import asyncio

import pytest

import turnstate
from tests.support.redis import RedisServer, save, until, write
from turnstate.backends.contract import Lease, Write
from turnstate.backends.redis import RedisBackend, rewrites
from turnstate.engine import expiry


@pytest.fixture
def server():
    with RedisServer() as server:
        yield server


def asked_for(server):
    stats = server.command("INFO", "commandstats").partition(b"cmdstat_bgrewriteaof:calls=")[2]
    return int(stats.partition(b",")[0] or 0)


def is_clean(server):
    return not server.logs(b"her words") and b"aof_rewrite_in_progress:0" in server.command("INFO")


async def erase(backend):
    await save(backend, k=b"her words")
    await write(backend, Write(b"doc", b"1", b""))
    return await backend.scrub()


async def test_bytes_are_said_to_remain_only_until_they_are_gone(server, connect_redis):
    backend = await connect_redis(server.new_url())
    assert await erase(backend)
    await until(lambda: is_clean(server))
    await save(backend, b"other", k=b"v")
    assert not await backend.scrub()


async def test_many_erasures_by_many_workers_share_a_rewrite_that_any_sweep_starts(
    server, connect_redis, monkeypatch
):
    monkeypatch.setattr(rewrites, "LEAST_REST_SECONDS", 3600)
    url = server.new_url()
    *workers, other = [await connect_redis(url) for _ in range(4)]
    for backend in workers * 10:
        assert await erase(backend)
    await other.sweep(1)
    assert asked_for(server) == 1
    await until(lambda: b"aof_rewrite_in_progress:0" in server.command("INFO"))
    assert server.logs(b"her words")
    assert await other.scrub()
    server.command("HSET", "turnstate:rewrite", "not_before", 0)
    await other.sweep(1)
    await until(lambda: is_clean(server))
    assert asked_for(server) == 2


async def test_a_store_with_a_ttl_rewrites_nothing_while_nothing_expires(server, monkeypatch):
    monkeypatch.setattr(expiry, "SWEEP_SECONDS", 0.01)
    sweeps, sweep = [], RedisBackend.sweep
    monkeypatch.setattr(RedisBackend, "sweep", lambda *given: sweeps.append(1) or sweep(*given))
    async with turnstate.open(server.new_url(), ttl=3600) as store, asyncio.timeout(60):
        while len(sweeps) < 4:
            async with store.turn("chat") as turn:
                turn.conversation["sweeps"] = len(sweeps)
    assert asked_for(server) == 0


async def test_an_expired_document_that_a_turn_met_leaves_at_the_next_sweep(server, connect_redis):
    backend = await connect_redis(server.new_url())
    await write(backend, Write(b"doc", b"", b"1", expires=1, put={b"k": b"her words"}))
    await backend.begin(Lease(b"ns", [b"doc"], b"token", 60), [])
    assert await backend.sweep(1) == 0
    await until(lambda: is_clean(server))


@pytest.mark.parametrize("rules", ["-@dangerous +info +config|get", "-@dangerous"])
async def test_a_user_who_may_not_rewrite_erases_and_is_warned_once(
    server, connect_redis, caplog, monkeypatch, rules
):
    monkeypatch.setattr(rewrites, "LEAST_REST_SECONDS", 0)
    server.command("ACL", "SETUSER", "bot", "on", ">pw", "~turnstate:*", "+@all", *rules.split())
    url = server.new_url().replace("://", "://bot:pw@") + "?accept=hidden-settings"
    backend = await connect_redis(url)
    assert [await erase(backend), await erase(backend), await backend.scrub()] == [True] * 3
    assert caplog.text.count("until BGREWRITEAOF") == 1


async def test_a_server_without_an_append_only_file_is_not_given_one(connect_redis):
    with RedisServer(appendonly="no") as server:
        assert not await erase(await connect_redis(server.new_url() + "?accept=lost-writes"))
        assert asked_for(server) == 0
