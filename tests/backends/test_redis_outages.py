"""Restarts, failovers and broken connections: bounded, truthful about what was applied, mended."""

import asyncio
import signal

import pytest

from tests.support.proxy import Proxy
from tests.support.redis import RedisServer, cells_of, retried, save, until
from turnstate.backends.contract import Disconnected, Lease, Outcome, Write
from turnstate.backends.redis.backend import STEPS
from turnstate.errors import StorageError


@pytest.fixture
def server():
    with RedisServer() as server:
        yield server


async def failure(call):
    with pytest.raises(Disconnected) as caught:
        await call
    return caught.value


async def test_a_commit_outlives_a_crash_and_the_same_backend_goes_on(server, connect_redis):
    backend = await connect_redis(server.new_url())
    await save(backend, k=b"v")
    server.crash()
    await failure(cells_of(backend))
    assert not (await failure(save(backend, b"lost"))).maybe_applied
    server.start()
    assert await retried(lambda: cells_of(backend)) == {b"k": b"v"}


async def test_a_crash_keeps_a_renewed_lease_and_revives_no_replaced_one(server, connect_redis):
    backend = await connect_redis(server.new_url())
    old, new = Lease(b"ns", [b"doc"], b"old", 0), Lease(b"ns", [b"doc"], b"new", 60)
    long = Lease(b"ns", [b"other"], b"long", 60)
    await backend.begin(old, [])
    await backend.begin(long, [])
    await backend.renew([old, long])
    await backend.begin(new, [])
    await backend.commit(new, [Write(b"doc", b"", b"1")], release=False)
    server.crash()
    server.start()
    assert await retried(lambda: backend.commit(old, [], release=True)) is Outcome.LEASE_LOST
    for held in (new, long):
        assert await backend.commit(held, [], release=True) is Outcome.DONE


async def test_scripts_that_the_server_forgot_are_sent_again(server, connect_redis):
    backend = await connect_redis(server.new_url())
    server.command("SCRIPT", "FLUSH")
    assert await save(backend, k=b"v") is Outcome.DONE


async def test_a_dropped_idle_connection_is_replaced_without_an_error(server, connect_redis):
    backend = await connect_redis(server.new_url())
    server.command("CLIENT", "KILL", "TYPE", "normal")
    await asyncio.sleep(0.05)
    assert await save(backend, k=b"v") is Outcome.DONE


async def test_a_new_connection_checks_the_format_and_settings_again(server, connect_redis):
    backend = await connect_redis(server.new_url())

    async def after(*change):
        server.command(*change)
        server.command("CLIENT", "KILL", "TYPE", "normal")
        await retried(lambda: cells_of(backend))

    await after("FLUSHALL")
    assert int(server.command("GET", "turnstate:format")) == len(STEPS)
    with pytest.raises(StorageError, match="newer"):
        await after("INCR", "turnstate:format")
    with pytest.raises(StorageError, match="appendfsync no"):
        await after("CONFIG", "SET", "appendfsync", "no")


async def test_a_server_that_is_loading_is_waited_for_not_refused(server, connect_redis):
    backend = await connect_redis(url := server.new_url())
    await asyncio.gather(*(save(backend, b"%d" % number, k=b"v") for number in range(500)))
    server.stop()
    server.settings["key-load-delay"] = 500
    starting = asyncio.create_task(asyncio.to_thread(server.start))
    said = set()
    while not starting.done():
        try:
            await connect_redis(url)
        except Disconnected as error:
            said.add((str(error).partition(" ")[2], error.maybe_applied))
        await asyncio.sleep(0.02)
    assert ("is loading its data.", False) in said
    assert await retried(lambda: cells_of(backend, b"99")) == {b"k": b"v"}


async def test_a_demoted_primary_serves_nothing_and_its_successor_is_found(server, connect_redis):
    with RedisServer() as successor, Proxy(server.port) as endpoint:
        backend = await connect_redis(endpoint.url(server.new_url()))
        server.command("REPLICAOF", "127.0.0.1", successor.port)
        for call in (cells_of(backend), save(backend, k=b"v")):
            error = await failure(call)
            assert "replica" in str(error)
            assert not error.maybe_applied
        endpoint.server_port = successor.port
        assert await save(backend, k=b"v") is Outcome.DONE


async def test_a_frozen_server_fails_calls_in_bounded_time(server, connect_redis):
    backend = await retried(lambda: connect_redis(server.new_url() + "?socket_timeout=0.3"))
    await retried(lambda: cells_of(backend))
    server.process.send_signal(signal.SIGSTOP)
    async with asyncio.timeout(30):
        assert (await failure(save(backend, b"sent", k=bytes(20 << 20)))).maybe_applied
        assert not (await failure(save(backend, b"unsent"))).maybe_applied
    server.process.send_signal(signal.SIGCONT)
    assert await retried(lambda: cells_of(backend, b"unsent")) is None


@pytest.mark.parametrize(("cut", "stored"), [("cut_before", None), ("cut_after", {b"k": b"word"})])
async def test_a_cut_commit_is_reported_as_maybe_applied_and_never_sent_again(
    redis_server, redis_url, connect_redis, cut, stored
):
    with Proxy(redis_server.port) as proxy:
        backend = await connect_redis(proxy.url(redis_url))
        getattr(proxy, cut)(b"word")
        assert (await failure(save(backend, k=b"word"))).maybe_applied
        assert await cells_of(backend) == stored


async def test_closing_ends_calls_under_way_and_leaves_no_connection(server, connect_redis):
    backend = await connect_redis(server.new_url() + "?socket_timeout=100")
    await backend.watch(b"ns", [b"doc"], 0.05)
    server.process.send_signal(signal.SIGSTOP)
    call = asyncio.create_task(cells_of(backend))
    await asyncio.sleep(0.01)
    await asyncio.wait_for(backend.close(), 30)
    await failure(call)
    server.process.send_signal(signal.SIGCONT)
    await until(lambda: len(server.command("CLIENT", "LIST").splitlines()) == 1)
