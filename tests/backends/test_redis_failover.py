"""Replicas and real Sentinels: a commit that returned is on the next primary."""

import asyncio
import re
import signal
from functools import partial

import pytest

from tests.support.bells import quiet
from tests.support.redis import RedisServer, cells_of, retried, save, until, write
from turnstate.backends.contract import Disconnected, Write
from turnstate.testing.conformance.bell import hears


@pytest.fixture
async def pair():
    with (
        RedisServer(repl_diskless_sync_delay=0) as primary,
        RedisServer(replicaof=f"127.0.0.1 {primary.port}") as replica,
    ):
        await until(lambda: b"master_link_status:up" in replica.command("INFO"))
        primary.command("SET", "other", "1")
        await until(lambda: re.search(rb"online,offset=[1-9]", primary.command("INFO")))
        yield primary, replica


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


async def test_erased_words_leave_the_files_of_primary_and_replica(pair, connect_redis):
    def has_words(server):
        try:
            files = (server.folder / "appendonlydir").iterdir()
            return any(b"her words" in file.read_bytes() for file in files)
        except FileNotFoundError:
            return True

    backend = await connect_redis(pair[0].new_url())
    await retried(lambda: save(backend, k=b"her words"))
    await until(lambda: all(map(has_words, pair)))
    await retried(lambda: write(backend, Write(b"doc", b"1", b"")))
    await backend.scrub()
    async with asyncio.timeout(60):
        while any(map(has_words, pair)):
            await backend.sweep(1)
            await asyncio.sleep(0.2)


async def test_a_sentinel_failover_loses_no_acknowledged_commit(pair, connect_redis):
    primary, replica = pair
    sentinel = RedisServer()
    config = sentinel.folder / "sentinel.conf"
    config.write_text(f"sentinel monitor bots 127.0.0.1 {primary.port} 1\n")
    sentinel.arguments = [config, "--sentinel"]
    sentinel.settings = {n: sentinel.settings[n] for n in ("bind", "port", "dir", "logfile")}
    with sentinel:
        backend = await connect_redis(f"redis+sentinel://127.0.0.1:{sentinel.port}/bots/3")
        await until(lambda: any(b"ok" in r for r in sentinel.command("SENTINEL", "SLAVES", "bots")))
        await quiet(backend, b"ns")
        sentinel.command("SENTINEL", "FAILOVER", "bots")
        names = []
        async with asyncio.timeout(60):
            while str(replica.port).encode() not in sentinel.command("SENTINEL", "MASTER", "bots"):
                names.append(b"%d" % len(names))
                await retried(partial(save, backend, names[-1], k=b"v"))
                await asyncio.sleep(0.02)
        primary.crash()
        assert names
        for name in names:
            assert await retried(partial(cells_of, backend, name)) == {b"k": b"v"}
        assert await hears(backend, b"ns")  # it may have missed a ring
        await quiet(backend, b"ns")
        await backend.ring(b"ns")
        assert await hears(backend, b"ns")
