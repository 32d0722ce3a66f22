"""Replicas and real Sentinels: a commit that returned is on the next primary."""

import asyncio
import re
import signal
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import pytest
import redis

from tests.support.bells import quiet
from tests.support.redis import RedisSentinel, RedisServer, cells_of, retried, save, until, write
from turnstate.backends.contract import Disconnected, Outcome, Write
from turnstate.backends.redis import rewrites
from turnstate.errors import StorageError
from turnstate.testing.conformance.bell import hears

LOGIN = {"requirepass": "secret", "masterauth": "secret"}


@contextmanager
def two_servers(**settings):
    with (
        RedisServer(repl_diskless_sync_delay=0, **settings) as primary,
        RedisServer(**settings) as replica,
    ):
        yield primary, replica


async def follow(primary, replica):
    replica.command("REPLICAOF", "127.0.0.1", primary.port)
    await until(lambda: b"master_link_status:up" in replica.command("INFO"))
    primary.command("SET", "other", "1")
    await until(lambda: re.search(rb"online,offset=[1-9]", primary.command("INFO")))


@pytest.fixture
async def pair():
    with two_servers() as servers:
        await follow(*servers)
        yield servers


async def test_a_replica_that_has_just_come_is_waited_for(connect_redis):
    with two_servers() as (primary, replica):
        url = primary.new_url()
        patient, hasty = [await connect_redis(url + f"?socket_timeout={s}") for s in (60, 2)]
        await retried(lambda: save(hasty, b"alone"))
        await follow(primary, replica)
        assert await save(patient, k=b"v") is Outcome.DONE
        assert len(replica.command("KEYS", "*cells:*")) == 2
        replica.process.send_signal(signal.SIGSTOP)
        with pytest.raises(Disconnected, match="did not confirm"):
            await save(hasty, b"late")


async def test_a_commit_that_no_replica_has_is_not_acknowledged(pair, connect_redis):
    primary, replica = pair
    url = primary.new_url() + "?socket_timeout=2"
    backend = await retried(lambda: connect_redis(url))
    replica.process.send_signal(signal.SIGSTOP)
    for call in (save(backend, k=b"v"), backend.confirm(b"ns")):
        with pytest.raises(Disconnected, match="did not confirm") as caught:
            await call
        assert caught.value.maybe_applied
    replica.crash()
    await retried(lambda: backend.confirm(b"ns"))


async def test_erased_words_leave_the_files_of_primary_and_replica(
    pair, connect_redis, monkeypatch
):
    def has_words(server):
        return server.logs(b"her words")

    monkeypatch.setattr(rewrites, "LEAST_REST_SECONDS", 0)
    backend = await connect_redis(pair[0].new_url())
    await retried(lambda: save(backend, k=b"her words"))
    await until(lambda: all(map(has_words, pair)))
    await retried(lambda: write(backend, Write(b"doc", b"1", b"")))
    await backend.scrub()
    async with asyncio.timeout(60):
        while any(map(has_words, pair)):
            await backend.sweep(1)
            await asyncio.sleep(0.2)


def url_of(sentinels, query="sentinel_password=watch"):
    hosts = ",".join(f"127.0.0.1:{each.port}" for each in sentinels)
    return f"redis+sentinel://:secret@{hosts}/bots/3?{query}"


def new_sentinel(primary):
    # A failover that a loaded machine made it give up can be asked for again soon.
    lines = ("sentinel auth-pass bots secret", "sentinel failover-timeout bots 10000")
    return RedisSentinel(primary, *lines, requirepass="watch")


def is_primary(server):
    with suppress(redis.ConnectionError):  # a Sentinel cuts off its clients as it promotes it
        return b"role:master" in server.command("INFO")
    return False


async def promote(replica, sentinel):
    """It refuses until it has heard from the replica, and may give up half way."""
    async with asyncio.timeout(60):
        while not is_primary(replica):
            with suppress(redis.ResponseError):
                sentinel.command("SENTINEL", "FAILOVER", "bots")
            await asyncio.sleep(0.05)


async def test_a_sentinel_failover_loses_no_acknowledged_commit(connect_redis):
    """Of three Sentinels, the first is away, and the second is not the one that acts."""
    with two_servers(**LOGIN) as (primary, replica), ExitStack() as stack:
        await follow(primary, replica)
        sentinels = [stack.enter_context(new_sentinel(primary)) for _ in range(3)]
        sentinels[0].crash()
        backend, names = await retried(lambda: connect_redis(url_of(sentinels))), []

        async def commit():
            names.append(b"%d" % len(names))
            await retried(partial(save, backend, names[-1], k=b"v"))

        await commit()
        await quiet(backend, b"ns")
        promoting = asyncio.create_task(promote(replica, sentinels[2]))
        while not promoting.done():
            await commit()
            await asyncio.sleep(0.005)
        await promoting
        await commit()
        primary.crash()
        for name in names:
            assert await retried(partial(cells_of, backend, name)) == {b"k": b"v"}
        assert await hears(backend, b"ns")  # it may have missed a ring
        await quiet(backend, b"ns")
        await backend.ring(b"ns")
        assert await hears(backend, b"ns")


async def test_a_worker_that_never_saw_the_replica_does_not_commit_to_the_old_primary(
    connect_redis,
):
    with two_servers(**LOGIN) as (primary, replica), new_sentinel(primary) as sentinel:
        backend = await retried(lambda: connect_redis(url_of([sentinel])))
        await retried(lambda: save(backend, b"before", k=b"v"))
        await follow(primary, replica)
        sentinel.crash()  # It looks for replicas as it starts, and then only every ten seconds.
        sentinel.start()
        await promote(replica, sentinel)
        await retried(lambda: save(backend, b"after", k=b"v"))
        primary.crash()
        for name in (b"before", b"after"):
            assert await retried(partial(cells_of, backend, name)) == {b"k": b"v"}


async def test_a_frozen_sentinel_is_passed_over_and_a_wrong_login_or_name_is_named(connect_redis):
    with RedisServer(**LOGIN) as primary, new_sentinel(primary) as a, new_sentinel(primary) as b:
        a.process.send_signal(signal.SIGSTOP)
        backend = await retried(lambda: connect_redis(url_of([a, b]) + "&socket_timeout=1"))
        await retried(lambda: save(backend, k=b"v"))
        assert await retried(lambda: cells_of(backend)) == {b"k": b"v"}
        for wrong, why in [
            (url_of([b], ""), "sentinel_password"),
            (url_of([b], "sentinel_password=other"), "sentinel_password"),
            (url_of([b]).replace("bots", "cats"), "No such master"),
        ]:
            with pytest.raises(StorageError, match=why):
                await retried(partial(connect_redis, wrong))
