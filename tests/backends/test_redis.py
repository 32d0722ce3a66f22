"""What is particular to Redis in a call: scripts that cannot roll back, indexes, cost, wake-ups."""

import asyncio
import random

import pytest

from tests.support.proxy import Proxy
from tests.support.redis import RedisServer, cells_of, save, until, write
from turnstate.backends.contract import Busy, Lease, Load, Outcome, Write
from turnstate.backends.memory import MemoryBackend
from turnstate.backends.redis import backend as module
from turnstate.backends.redis.backend import STEPS
from turnstate.backends.redis.layout import locate
from turnstate.errors import CorruptRecord, StorageError, StoreNotFound

SHARD, SPACE = locate(b"ns")


@pytest.fixture
def run(redis_server, redis_url):
    return lambda *words: redis_server.command(*words, db=int(redis_url.rpartition("/")[2]))


@pytest.fixture
async def backend(connect_redis, redis_url):
    return await connect_redis(redis_url)


def everything(run):
    return {key: run("DUMP", key) for key in run("KEYS", "*")}


def statistic(run, name):
    return int(run("INFO").partition(f"\n{name}:".encode())[2].split()[0])


def lease(token, names=(b"doc",), seconds=60):
    return Lease(b"ns", names, token, seconds)


async def test_without_create_an_empty_database_stays_empty(connect_redis, redis_url, run):
    with pytest.raises(StoreNotFound):
        await connect_redis(redis_url, create=False)
    assert everything(run) == {}


@pytest.mark.parametrize(
    ("command", "value", "why"),
    [
        ("SET", len(STEPS) + 1, "newer"),
        ("SET", "x", "another program"),
        ("SADD", 1, "another program"),
    ],
)
async def test_a_newer_or_foreign_format_is_refused_untouched(
    connect_redis, redis_url, run, command, value, why
):
    run(command, "turnstate:format", value)
    before = everything(run)
    with pytest.raises(StorageError, match=why):
        await connect_redis(redis_url)
    assert everything(run) == before


async def test_deleting_and_sweeping_leave_only_the_format_and_the_keys_of_others(backend, run):
    run("SET", "doc", "theirs")
    many = [b"%d" % number for number in range(40)]
    await write(
        backend,
        Write(b"doc", b"", b"1", updated=5, put={b"k": b"v"}, tag=many),
        Write(b"old", b"", b"1", updated=5, expires=1, put={b"k": b"v"}, tag=[b"t"]),
    )
    await backend.begin(lease(b"a"), [])
    await backend.commit(lease(b"a"), [Write(b"doc", b"1", b"")], release=True)
    assert await backend.sweep(10) == 1
    assert sorted(run("KEYS", "*")) == [b"doc", b"turnstate:format"]
    assert run("GET", "doc") == b"theirs"


async def test_no_key_has_a_time_to_live_for_a_volatile_policy_to_evict(backend, run):
    await backend.begin(lease(b"a"), [])
    await write(backend, Write(b"doc", b"", b"1", b"", 5, 2**60, {b"k": b"v"}, tag=[b"t"]))
    assert {run("TTL", key) for key in run("KEYS", "*")} == {-1}


async def test_a_sweep_removes_only_long_dead_leases(backend, run, monkeypatch):
    await backend.begin(lease(b"a", [b"dead"], seconds=0), [])
    await backend.begin(lease(b"b", [b"live"]), [])
    await backend.sweep(1)
    assert run("HLEN", SHARD + b"leases") == 2
    monkeypatch.setattr(module, "DEAD_LEASE_SECONDS", 0)
    await backend.sweep(1)
    assert run("HKEYS", SHARD + b"leases") == [SPACE + b"live"]


@pytest.mark.parametrize(
    "key",
    [
        *(kind + SPACE + b"second" for kind in (b"cells:", b"order:", b"tags:")),
        *(kind + SPACE + tag for kind in (b"names:", b"recent:") for tag in (b"", b"t", b"new")),
        b"expiring",
    ],
)
async def test_a_key_of_the_wrong_type_stops_a_commit_before_its_first_write(backend, run, key):
    await write(backend, Write(b"second", b"", b"1", updated=1, put={b"k": b"v"}, tag=[b"t"]))
    run("SET", SHARD + key, "not ours")
    before = everything(run)
    with pytest.raises(CorruptRecord):
        await write(
            backend,
            Write(b"first", b"", b"1", put={b"k": b"v"}, tag=[b"t"]),
            Write(b"second", b"1", b"2", b"", 2, 2**60, {b"l": b"v"}, tag=[b"new"]),
        )
    assert everything(run) == before


@pytest.mark.parametrize("damage", [("HDEL", b"k"), ("HDEL", b""), ("HSET", b"", b"short")])
async def test_a_missing_cell_or_broken_header_is_reported_not_skipped(backend, run, damage):
    await save(backend, k=b"v", other=b"v")
    run(damage[0], SHARD + b"cells:" + SPACE + b"doc", *damage[1:])
    with pytest.raises(CorruptRecord):
        await cells_of(backend)


async def test_a_new_document_inherits_nothing_from_an_evicted_one(backend, run):
    await write(backend, Write(b"doc", b"", b"1", b"", 9, 1, {b"old": b"v"}, tag=[b"t"]))
    run("DEL", SHARD + b"cells:" + SPACE + b"doc")
    await write(backend, Write(b"doc", b"", b"2", updated=3, put={b"new": b"v"}))
    assert await backend.sweep(10) == 0
    assert await cells_of(backend) == {b"new": b"v"}
    assert await backend.scan(b"ns", tag=b"t", after=b"", limit=9) == []
    assert await backend.recent(b"ns", tag=b"t", before=None, limit=9) == []
    assert len(await backend.recent(b"ns", tag=None, before=None, limit=9)) == 1


async def test_more_cells_than_lua_can_unpack_are_written_read_and_removed(backend):
    cells = {b"%05d" % number: b"%d" % number for number in range(20_001)}
    await write(backend, Write(b"doc", b"", b"1", put=cells))
    assert await cells_of(backend) == cells
    assert (await backend.read(b"ns", [Load(b"doc", keys=list(cells))]))[0].cells == cells
    await write(backend, Write(b"doc", b"1", b"2", remove=list(cells)[1:]))
    assert await cells_of(backend) == {b"00000": b"0"}


async def test_a_big_document_is_freed_off_the_servers_main_thread(backend, run):
    await save(backend, **{str(number): b"v" for number in range(2000)})
    before = statistic(run, "lazyfreed_objects")
    await write(backend, Write(b"doc", b"1", b""))
    await until(lambda: statistic(run, "lazyfreed_objects") >= before + 2)


async def test_a_commit_too_big_for_the_server_is_refused_before_it_is_sent(backend, monkeypatch):
    monkeypatch.setattr(module, "LARGEST_CALL", 2 << 20)
    with pytest.raises(StorageError, match="at most 2 MiB"):
        await save(backend, k=bytes(3 << 20))
    assert await cells_of(backend) is None


async def test_a_full_server_takes_whole_commits_or_none_and_can_be_emptied(connect_redis):
    with RedisServer() as server:
        backend = await connect_redis(server.new_url())
        used = statistic(server.command, "used_memory")
        server.command("CONFIG", "SET", "maxmemory", used + (8 << 20))
        big = {b"k": bytes(300_000)}
        with pytest.raises(StorageError, match="out of memory"):
            for count in range(100):
                await write(
                    backend, *(Write(b"%d-%d" % (count, i), b"", b"1", put=big) for i in range(3))
                )
        server.command("CONFIG", "SET", "maxmemory", 1)
        assert len(await backend.scan(b"ns", tag=None, after=b"", limit=999)) == 3 * count > 0
        held = lease(b"a", [b"0-0"])
        await backend.begin(held, [])
        assert await backend.commit(held, [Write(b"0-0", b"1", b"")], release=True) is Outcome.DONE


async def test_times_beyond_a_doubles_precision_come_back_exact(backend):
    await write(backend, Write(b"doc", b"", b"1", updated=2**60 + 1, expires=2**62 + 1))
    [found] = await backend.recent(b"ns", tag=None, before=(2**60 + 2, b""), limit=1)
    assert (found.updated, found.expires) == (2**60 + 1, 2**62 + 1)


async def test_listings_hold_as_documents_gain_and_lose_a_crowd_of_tags(backend):
    dice, reference, stamps = random.Random(1), MemoryBackend(), {}
    tags = [b"t%d" % number for number in range(32)]
    for step in range(300):
        name = b"doc%d" % dice.randrange(6)
        changed = dice.sample(tags, dice.choice([0, 2, 20]))
        cut = dice.randint(0, len(changed))
        stamp = b"%d" % step if dice.random() < 0.95 else b""
        change = Write(name, stamps.get(name, b""), stamp, updated=dice.randrange(5))
        stamps[name] = stamp
        tag, before = dice.choice(tags), dice.choice([None, (dice.randrange(5), name)])
        seen = []
        for each in (backend, reference):
            await write(each, change._replace(tag=changed[:cut], untag=changed[cut:]))
            recent = await each.recent(b"ns", tag=tag, before=before, limit=2)
            seen.append((recent, await each.scan(b"ns", tag=tag, after=b"", limit=9)))
        assert seen[0] == seen[1]


async def test_a_commit_and_a_page_cost_little_among_many_tags_and_documents(backend, run):
    await write(
        backend,
        *(Write(b"%d" % n, b"", b"1", updated=n + 1, tag=[b"busy"]) for n in range(1000)),
        Write(b"group", b"", b"1", updated=1, tag=[b"user%d" % n for n in range(1000)]),
    )
    before = statistic(run, "total_commands_processed")
    await write(backend, Write(b"group", b"1", b"2", updated=2))
    for tag, count in [(b"busy", 3), (b"user7", 1)]:
        assert len(await backend.recent(b"ns", tag=tag, before=None, limit=3)) == count
        assert len(await backend.scan(b"ns", tag=tag, after=b"", limit=3)) == count
    assert statistic(run, "total_commands_processed") - before < 100


async def test_a_page_is_full_even_behind_thousands_of_expired_documents(backend):
    expired = [Write(b"m%d" % n, b"", b"1", updated=5, expires=1) for n in range(7500)]
    ends = [Write(b"a", b"", b"1", updated=1), Write(b"z", b"", b"1", updated=9)]
    await write(backend, *expired, *ends)
    by_name = await backend.scan(b"ns", tag=None, after=b"", limit=2)
    assert [document.name for document in by_name] == [b"a", b"z"]
    assert await backend.recent(b"ns", tag=None, before=None, limit=2) == by_name[::-1]
    assert await backend.sweep(250) == 250


@pytest.mark.parametrize("at_once", [1, 16])
async def test_begin_and_commit_are_one_round_trip_each_shared_by_those_that_come_together(
    connect_redis, redis_server, redis_url, at_once
):
    with Proxy(redis_server.port) as proxy:
        backend = await connect_redis(proxy.url(redis_url))
        leases = [lease(b"token%d" % n, [b"%d" % n]) for n in range(at_once)]
        proxy.round_trips = 0
        await asyncio.gather(*(backend.begin(held, [Load(held.names[0])]) for held in leases))
        assert proxy.round_trips == 1
        outcomes = await asyncio.gather(
            *(backend.commit(h, [Write(h.names[0], b"", b"1")], release=True) for h in leases)
        )
        assert (proxy.round_trips, set(outcomes)) == (2, {Outcome.DONE})


async def test_a_turn_that_writes_nothing_waits_for_no_disk_and_publishes_nothing(backend, run):
    await until(lambda: not statistic(run, "aof_rewrite_in_progress"))
    run("CONFIG", "RESETSTAT")
    before = statistic(run, "aof_current_size")
    await backend.begin(lease(b"a"), [Load(b"doc")])
    await backend.release(lease(b"a"))
    assert statistic(run, "aof_current_size") == before
    assert b"cmdstat_publish" not in run("INFO", "commandstats")


@pytest.fixture
async def waiter(connect_redis, redis_url, run, monkeypatch):
    """A second backend, already listening, whose reservations outlast a loaded machine's pauses."""
    monkeypatch.setattr(module, "RESERVATION_SECONDS", 60)
    waiter = await connect_redis(redis_url)
    await waiter.watch(b"ns", [b"other"], 0)
    channel = "turnstate:released:" + redis_url.rpartition("/")[2]
    await until(lambda: run("PUBSUB", "NUMSUB", channel)[1])
    await waiter.watch(b"ns", [b"other"], 0.05)
    return waiter


async def test_a_release_elsewhere_wakes_the_waiter_for_that_name_only(backend, waiter):
    for name in (b"doc", b"another"):
        await backend.begin(lease(b"a", [name]), [])
        assert isinstance(await waiter.begin(lease(b"b", [name]), []), Busy)
    ours, other = (asyncio.create_task(waiter.watch(b"ns", [n], 99)) for n in (b"doc", b"another"))
    await backend.commit(lease(b"a"), [], release=True)
    await asyncio.wait_for(ours, 30)
    assert not other.done()
    await backend.release(lease(b"a", [b"another"]))
    await asyncio.wait_for(other, 30)


async def test_a_release_between_the_refusal_and_the_watch_is_not_missed(backend, waiter):
    await backend.begin(lease(b"a"), [])
    await waiter.begin(lease(b"b"), [])
    bystander = asyncio.create_task(waiter.watch(b"ns", [b"later"], 99))
    await backend.begin(lease(b"a", [b"later"]), [])
    await backend.begin(lease(b"c", [b"later"]), [])
    await backend.release(lease(b"a", [b"doc", b"later"]))
    await asyncio.wait_for(bystander, 30)
    await asyncio.wait_for(waiter.watch(b"ns", [b"doc"], 99), 30)


async def test_the_second_waiter_is_woken_to_take_the_first_ones_reservation(backend, waiter):
    await backend.begin(lease(b"a"), [])
    await backend.begin(lease(b"first"), [], waited=50)
    await backend.release(lease(b"a"))
    assert isinstance(await waiter.begin(lease(b"second"), []), Busy)
    await waiter.watch(b"ns", [b"doc"], 0.05)
    watching = asyncio.create_task(waiter.watch(b"ns", [b"doc"], 99))
    assert await backend.begin(lease(b"first"), [], waited=50) == []
    await asyncio.wait_for(watching, 30)
