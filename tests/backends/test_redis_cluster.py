"""A real cluster of two primaries, reached by a plain URL of the first."""

import asyncio
from contextlib import contextmanager
from functools import partial

import pytest

from tests.support.bells import quiet
from tests.support.redis import RedisServer, cells_of, retried, save, until, write
from tests.support.servers import free_port
from tests.work.test_model import Clock, play
from turnstate.backends.contract import Busy, Disconnected, Lease, Outcome, Write
from turnstate.backends.redis import backend as module
from turnstate.backends.redis.layout import locate
from turnstate.errors import StorageError
from turnstate.testing.conformance.bell import hears

NAMESPACES = [b"ns", b"{", b"}{", b"{}", b"{a}b", b"\0\xff\r\n", *(b"%d" % n for n in range(20))]


def is_up(node):
    return b"cluster_state:ok" in node.command("CLUSTER", "INFO")


def url_of(node):
    return f"redis://127.0.0.1:{node.port}"


def new_node():
    return RedisServer(
        cluster_enabled="yes", cluster_port=free_port(), databases=1, repl_diskless_sync_delay=0
    )


def meet(node, other):
    node.command("CLUSTER", "MEET", "127.0.0.1", other.port, other.settings["cluster_port"])


@contextmanager
def two_primaries():
    with new_node() as first, new_node() as second:
        for index, node in enumerate([first, second]):
            node.command("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
            node.command("CLUSTER", "ADDSLOTSRANGE", index * 8192, index * 8192 + 8191)
        meet(first, second)
        yield [first, second]


@pytest.fixture(scope="module")
def cluster():
    with two_primaries() as nodes:
        yield nodes


@pytest.fixture
async def nodes(cluster):
    await until(lambda: all(map(is_up, cluster)))
    for node in cluster:
        node.command("FLUSHALL")
    return cluster


def keys_of(node):
    return node.command("KEYS", "turnstate:{*")


async def test_a_ring_on_any_node_is_heard(nodes, connect_redis):
    backend, other = [await connect_redis(url_of(node)) for node in nodes]
    await quiet(backend, *NAMESPACES)
    for namespace in NAMESPACES:
        await other.ring(namespace)
        assert await hears(backend, namespace)


async def test_namespaces_of_any_bytes_spread_over_nodes_and_are_all_swept(nodes, connect_redis):
    backend = await connect_redis(url_of(nodes[0]))
    leases = [Lease(namespace, [b"}doc{"], b"token", 60) for namespace in NAMESPACES]
    for lease in leases:
        await backend.begin(lease, [])
    await backend.renew(leases)
    for lease in leases:
        kept = Write(b"}doc{", b"", b"1", updated=1, put={b"k": lease.namespace}, tag=[b"{t}"])
        await backend.commit(lease, [kept, Write(b"old", b"", b"1", expires=1)], release=True)
    assert all(map(keys_of, nodes))
    other = await connect_redis(url_of(nodes[1]), create=False)
    assert await other.sweep(100) == len(NAMESPACES)
    for namespace in NAMESPACES:
        assert await cells_of(other, b"}doc{", namespace) == {b"k": namespace}
        assert len(await other.recent(namespace, tag=b"{t}", before=None, limit=9)) == 1


async def test_namespaces_on_every_node_are_listed_and_dropped_to_the_last_key(nodes, open_store):
    store, names = open_store(url_of(nodes[0])), sorted(map(str, range(12)))
    for name in names:
        async with store.namespace(name).turn("chat", user="ann") as turn:
            turn.user["n"] = 1
    assert all(map(keys_of, nodes))
    assert list(open_store(url_of(nodes[1])).sync.namespaces()) == names
    for name in names[:3]:
        assert await store.drop_namespace(name)
    assert [name async for name in store.namespaces()] == names[3:]
    left = b" ".join(key for node in nodes for key in keys_of(node))
    assert [locate(name.encode())[1] in left for name in names] == [False] * 3 + [True] * 9


def test_durable_work_follows_its_model(nodes, monkeypatch):
    play(url_of(nodes[0]), 7, Clock(monkeypatch.setattr), moves=80)


async def test_a_cluster_has_only_database_zero(nodes, connect_redis):
    with pytest.raises(StorageError, match=r"cluster mode|DB index"):
        await connect_redis(url_of(nodes[0]) + "/1")


async def test_a_moving_slot_pauses_its_namespace_and_loses_nothing(nodes, connect_redis):
    backend = await connect_redis(url_of(nodes[0]))
    held = Lease(b"ns", [b"doc"], b"token", 60)
    await save(backend, k=b"v")
    await backend.begin(held, [])
    source, target = nodes if keys_of(nodes[0]) else nodes[::-1]
    slot = source.command("CLUSTER", "KEYSLOT", locate(b"ns")[0])
    source_id, target_id = (node.command("CLUSTER", "MYID") for node in (source, target))
    target.command("CLUSTER", "SETSLOT", slot, "IMPORTING", source_id)
    source.command("CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
    change = [Write(b"doc", b"1", b"2", put={b"l": b"w"})]
    for key in keys_of(source):
        source.command("MIGRATE", "127.0.0.1", target.port, key, 0, 30_000)
        for call in (cells_of(backend), backend.commit(held, change, release=True)):
            with pytest.raises(Disconnected, match="moving") as caught:
                await call
            assert not caught.value.maybe_applied
    await write(backend, Write(b"old", b"", b"1", expires=1), namespace=b"elsewhere")
    assert await backend.sweep(9) == 1
    for node in (target, source):
        node.command("CLUSTER", "SETSLOT", slot, "NODE", target_id)
    assert await backend.commit(held, change, release=True) is Outcome.DONE
    assert await cells_of(backend) == {b"k": b"v", b"l": b"w"}


async def test_waiters_are_woken_from_any_node(nodes, connect_redis, monkeypatch):
    monkeypatch.setattr(module, "RESERVATION_SECONDS", 60)
    holder, waiter = [await connect_redis(url_of(node)) for node in nodes]
    for namespace in NAMESPACES:
        await holder.begin(held := Lease(namespace, [b"doc"], b"a", 60), [])
        assert isinstance(await waiter.begin(held._replace(token=b"b"), []), Busy)
        watching = asyncio.create_task(waiter.watch(namespace, [b"doc"], 99))
        await holder.release(held)
        await asyncio.wait_for(watching, 30)


async def test_a_replica_takes_over_from_the_dead_node_that_the_url_names(connect_redis):
    with two_primaries() as (primary, survivor), new_node() as replica:
        meet(primary, replica)
        meet(survivor, replica)
        await until(lambda: all(map(is_up, [primary, survivor, replica])))
        replica.command("CLUSTER", "REPLICATE", primary.command("CLUSTER", "MYID"))
        await until(lambda: b"master_link_status:up" in replica.command("INFO"))
        backend = await connect_redis(url_of(primary))
        leases = [Lease(namespace, [b"doc"], b"token", 60) for namespace in NAMESPACES]
        for lease in leases:
            await save(backend, namespace=lease.namespace, k=b"v")
            await backend.begin(lease, [])
        await until(lambda: sorted(keys_of(replica)) == sorted(keys_of(primary)))
        primary.crash()
        replica.command("CLUSTER", "FAILOVER", "TAKEOVER")
        for lease in leases:
            assert await retried(partial(backend.commit, lease, [], release=True)) is Outcome.DONE
            assert await cells_of(backend, namespace=lease.namespace) == {b"k": b"v"}
