"""What is particular to PostgreSQL. The conformance suite proves the rest."""

import asyncio
import os
import random
import signal
import subprocess
import traceback

import asyncpg
import pytest

from tests.support.bells import quiet
from tests.support.pgbouncer import pgbouncer
from tests.support.postgres import PostgresServer
from tests.support.proxy import Proxy
from turnstate.backends.contract import Busy, Disconnected, Lease, Load, Outcome, Span, Write
from turnstate.backends.postgres import PostgresBackend, schema
from turnstate.errors import StorageError, StoreNotFound
from turnstate.testing.conformance.bell import hears, settle

N = b"namespace"
UNHELD = Lease(N, [], b"none", 60)
ALL = [Span(b"", b"\xff")]


def lease_on(*names, seconds=60):
    return Lease(N, names, os.urandom(16), seconds)


def schema_of(url):
    return url.partition("schema=")[2].partition("&")[0]


async def turn(backend, *names):
    """Adds one to each name's head."""
    lease, waited = lease_on(*names), 0
    loads = [Load(name, ALL, [b"absent"]) for name in names]
    while isinstance(found := await backend.begin(lease, loads, waited=waited), Busy):
        await backend.watch(N, found.names, 0.02)
        waited += 0.02
    writes = [
        Write(
            name,
            old.stamp if old else b"",
            os.urandom(8),
            head=b"%d" % (int(old.head) + 1 if old else 1),
            updated=1,
            put={b"key": b"value"},
            tag=[b"tag"],
        )
        for name, old in zip(names, found, strict=True)
    ]
    assert await backend.commit(lease, writes, release=True) is Outcome.DONE


async def count(backend, name):
    (found,) = await backend.read(N, [Load(name)])
    return int(found.head) if found else 0


async def until(server, condition):
    async with asyncio.timeout(60):
        while await asyncio.to_thread(server.sql, f"select {condition}") != "t":
            await asyncio.sleep(0.01)


@pytest.fixture
async def connect():
    made = []

    async def connect(url, create=True):
        made.append(backend := PostgresBackend(url))
        await backend.connect(create=create)
        return backend

    yield connect
    for backend in made:
        await backend.close()


@pytest.fixture
async def outsider(postgres_server):
    connection = await asyncpg.connect(postgres_server.url())
    yield connection
    await connection.close()


@pytest.fixture(scope="module")
def pooler_port(postgres_server):
    with pgbouncer(postgres_server) as port:
        yield port


@pytest.fixture(params=["direct", "pgbouncer"])
def port(request, postgres_server):
    direct = request.param == "direct"
    return postgres_server.port if direct else request.getfixturevalue("pooler_port")


@pytest.fixture
def routed_url(postgres_url, postgres_server, port):
    return postgres_url.replace(f":{postgres_server.port}/", f":{port}/")


async def test_many_workers_can_create_one_store_at_once(routed_url, connect):
    backends = await asyncio.gather(*(connect(routed_url) for _ in range(10)))
    await asyncio.gather(*(turn(backend, b"a") for backend in backends))
    assert await count(backends[0], b"a") == 10


async def test_without_create_no_schema_is_made(postgres_url, postgres_server, connect):
    with pytest.raises(StoreNotFound):
        await connect(postgres_url, create=False)
    assert postgres_server.sql(f"select to_regnamespace('{schema_of(postgres_url)}')") == ""


@pytest.mark.parametrize(
    ("contents", "complaint"),
    [
        ("create table documents (mine text)", "not a turnstate store"),
        ("create table turnstate_format (mine text)", "not a turnstate store"),
        ("create table turnstate_format as select 99 as format", "newer format 99"),
    ],
)
async def test_a_foreign_or_newer_schema_is_refused_untouched(
    postgres_url, outsider, connect, contents, complaint
):
    name = schema_of(postgres_url)
    await outsider.execute(f"create schema {name}; set search_path = {name}; {contents}")
    with pytest.raises(StorageError, match=complaint):
        await connect(postgres_url)
    objects = f"select count(*) from pg_depend where refobjid = '{name}'::regnamespace"
    assert await outsider.fetchval(objects) == 1


async def test_an_older_format_is_migrated_once(postgres_url, connect, monkeypatch):
    await turn(await connect(postgres_url), b"a")
    script, step = schema._script, "update documents set head = head || '0';"
    monkeypatch.setattr(schema, "STEPS", [*schema.STEPS, new := "next_format"])
    monkeypatch.setattr(schema, "_script", lambda n, s: step if n == new else script(n, s))
    backends = await asyncio.gather(*(connect(postgres_url) for _ in range(4)))
    assert await count(backends[0], b"a") == 10


async def make_format_1(url, connection):
    """A store of release 0.1, with one document and stand-ins for the routines that it calls."""
    name = schema_of(url)
    await connection.execute(
        f"""create schema {name}; set search_path = {name};
        {schema._script("format_1", name)}
        update turnstate_format set schema = '{name}';
        insert into documents (id, lock, namespace, name, stamp, head)
            values (nextval('document_ids'), 0, 'namespace', 'a', 's', '7');
        insert into cells values (1, 'old', 'words');
        analyze cells;
        create function read(bytea[]) returns int return 1;
        create function load() returns bytea return (select value from cells);
        create procedure commit_turns(bigint[]) begin atomic end;
        reset search_path"""
    )


def definitions(server, url):
    command = [server.binaries / "pg_dump", "-s", "-n", schema_of(url), server.url()]
    dump = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return [line for line in dump.replace(schema_of(url), "S").splitlines() if line[:1] != "\\"]


async def test_a_migration_that_was_killed_halfway_ends_equal_to_a_fresh_store(
    postgres_url, postgres_server, outsider, connect
):
    name, fresh = schema_of(postgres_url), postgres_server.new_url()
    await make_format_1(postgres_url, outsider)
    waiting = f"from pg_stat_activity where application_name = '{name}' and wait_event = 'relation'"
    async with outsider.transaction():
        await outsider.execute(f"select from {name}.cells")
        killed = asyncio.create_task(connect(f"{postgres_url}&application_name={name}"))
        await until(postgres_server, f"bool_or(pg_terminate_backend(pid)) {waiting}")
        with pytest.raises(Disconnected):
            await killed
    assert await outsider.fetchval(f"select format from {name}.turnstate_format") == 1
    backend = await connect(postgres_url, create=False)
    await turn(backend, b"a", b"b")
    (found,) = await backend.read(N, [Load(b"a", ALL)])
    assert (found.head, found.cells) == (b"8", {b"old": b"words", b"key": b"value"})
    await connect(fresh)
    assert definitions(postgres_server, postgres_url) == definitions(postgres_server, fresh)


async def test_the_catalog_keeps_no_sample_of_values(postgres_url, outsider, connect):
    await make_format_1(postgres_url, outsider)
    name = schema_of(postgres_url)
    sampled = f"select attname from pg_stats where schemaname = '{name}' and attname = 'value'"
    assert await outsider.fetch(sampled)
    await connect(postgres_url)
    await outsider.execute(f"analyze {name}.cells")
    assert not await outsider.fetch(sampled)


async def test_whoever_cannot_migrate_is_told_who_can(
    postgres_url, postgres_server, outsider, connect
):
    await make_format_1(postgres_url, outsider)
    name = schema_of(postgres_url)
    postgres_server.sql(
        f"""create role clerk login password 'clerk'; grant usage on schema {name} to clerk;
        grant select, insert, update, delete on all tables in schema {name} to clerk;
        grant usage on all sequences in schema {name} to clerk"""
    )
    clerk = f"{postgres_url}&user=clerk&password=clerk"
    with pytest.raises(StorageError, match="role that owns its tables"):
        await connect(clerk)
    with pytest.raises(StorageError, match="once on the primary"):
        await connect(f"{postgres_url}&options=-c%20default_transaction_read_only%3Don")
    await connect(postgres_url)
    await turn(await connect(clerk), b"a", b"b")


async def test_a_database_that_publishes_all_tables_takes_a_store(postgres_server, connect):
    postgres_server.sql("create database published owner turnstate")
    postgres_server.sql("create publication everything for all tables", database="published")
    backend = await connect(postgres_server.url("published"))
    await turn(backend, b"a")
    (found,) = await backend.read(N, [Load(b"a")])
    await backend.commit(UNHELD, [Write(b"a", found.stamp, b"")], release=False)
    assert await count(backend, b"a") == 0


async def test_a_subscribers_unused_sequence_gives_no_document_anothers_cells(
    postgres_url, outsider, connect
):
    await make_format_1(postgres_url, outsider)
    backend = await connect(postgres_url)
    await outsider.execute(f"alter sequence {schema_of(postgres_url)}.document_ids restart")
    await turn(backend, b"b")
    assert (await backend.read(N, [Load(b"b", ALL)]))[0].cells == {b"key": b"value"}


async def test_a_role_needs_only_to_own_an_empty_schema(postgres_url, postgres_server, connect):
    postgres_server.sql("create role modest login password 'modest-secret'")
    url = "postgresql://modest:modest-secret@" + postgres_url.partition("@")[2]
    with pytest.raises(StorageError, match="CREATE SCHEMA"):
        await connect(url)
    postgres_server.sql(f"create schema {schema_of(url)} authorization modest")
    await turn(await connect(url), b"a")


async def test_a_renamed_store_keeps_to_its_own_tables(postgres_url, outsider, connect):
    await turn(await connect(postgres_url), b"a")
    name = schema_of(postgres_url)
    await outsider.execute(f'alter schema {name} rename to "{name}-Old"')
    new, renamed = await connect(postgres_url), await connect(postgres_url + "-Old")
    await turn(renamed, b"a")
    assert [await count(new, b"a"), await count(renamed, b"a")] == [0, 2]


async def test_begin_and_commit_are_one_round_trip_each(postgres_url, port, connect):
    with Proxy(port) as proxy:
        backend = await connect(proxy.url(postgres_url))
        await turn(backend, b"a", b"b")
        proxy.round_trips = 0
        await turn(backend, b"a", b"b")
        assert proxy.round_trips == 2


async def test_calls_that_arrive_together_share_a_transaction(postgres_url, outsider, connect):
    backend = await connect(postgres_url)
    await asyncio.gather(*(turn(backend, b"%d" % n) for n in range(50)))
    cells = f"select count(*), count(distinct xmin::text) from {schema_of(postgres_url)}.cells"
    assert tuple(await outsider.fetchrow(cells)) == (50, 1)


async def test_a_thousand_open_turns_need_a_small_pool(postgres_url, postgres_server, connect):
    name = schema_of(postgres_url)
    backend = await connect(f"{postgres_url}&application_name={name}&pool_size=2")
    leases = [lease_on(b"%d" % n) for n in range(1000)]
    assert await asyncio.gather(*(backend.begin(lease, []) for lease in leases)) == [[]] * 1000
    await backend.renew(leases)
    commits = (backend.commit(x, [Write(x.names[0], b"", b"1")], release=True) for x in leases)
    assert set(await asyncio.gather(*commits)) == {Outcome.DONE}
    ours = f"select count(*) from pg_stat_activity where application_name = '{name}'"
    assert 1 <= int(postgres_server.sql(ours)) <= 2


@pytest.mark.parametrize("isolation", ["read%5C%20committed", "serializable"])
async def test_contending_calls_neither_deadlock_nor_conflict(postgres_url, connect, isolation):
    url = f"{postgres_url}&options=-c%20default_transaction_isolation%3D{isolation}"
    backends = await asyncio.gather(*(connect(url) for _ in range(4)))
    names, chance = [b"%d" % n for n in range(12)], random.Random(1)

    async def work(backend):
        for _ in range(8):
            await turn(backend, *chance.sample(names, 2))
            await backend.renew([lease_on(*chance.sample(names, 12))])
        await backend.release(lease_on(*names, *(b"x%d" % n for n in range(300))))

    await asyncio.gather(*(work(backend) for backend in backends * 3))
    assert sum([await count(backends[0], name) for name in names]) == 12 * 8 * 2


async def test_a_commit_can_have_more_names_than_the_server_has_locks(postgres_url, connect):
    backend = await connect(postgres_url)
    writes = [Write(b"%d" % n, b"", b"1", b"1") for n in range(30_000)]
    assert await backend.commit(UNHELD, writes, release=False) is Outcome.DONE
    assert await count(backend, b"29999") == 1


async def test_a_refused_commit_fails_alone_and_shows_no_value(postgres_url, outsider, connect):
    backend = await connect(postgres_url)
    await outsider.execute(f"alter table {schema_of(postgres_url)}.cells add check (key <> 'bad')")
    writes = [Write(key, b"", b"1", b"1", put={key: b"private"}) for key in (b"a", b"bad", b"c")]
    commits = (backend.commit(UNHELD, [write], release=False) for write in writes)
    first, error, last = await asyncio.gather(*commits, return_exceptions=True)
    assert first is last is Outcome.DONE and type(error) is StorageError
    assert error.__context__ is None and await count(backend, b"bad") == 0
    shown = "".join(traceback.format_exception(error))
    assert "private" not in shown and b"private".hex() not in shown


@pytest.mark.parametrize("isolation", ["read%5C%20committed", "serializable"])
async def test_commits_that_fail_late_in_a_batch_leave_no_trace(postgres_url, connect, isolation):
    backend = await connect(
        f"{postgres_url}&options=-c%20default_transaction_isolation%3D{isolation}"
    )
    names = [b"first", b"stale", b"lost", b"last"]
    await turn(backend, *names)
    first, stale, lost, last = leases = [lease_on(name) for name in names]
    writes = []
    for lease, name in zip(leases, names, strict=True):
        (old,) = await backend.begin(lease, [Load(name)])
        writes.append(Write(name, old.stamp, b"new", b"2", put={b"key": b"new"}))
    outcomes = await asyncio.gather(
        backend.commit(first, [writes[0]], release=True),
        backend.commit(stale, [writes[1], Write(b"absent", b"old", b"new")], release=True),
        backend.commit(lost._replace(names=[b"lost", b"unheld"]), [writes[2]], release=True),
        backend.commit(last, [writes[3]], release=True),
    )
    assert outcomes == [Outcome.DONE, Outcome.STALE, Outcome.LEASE_LOST, Outcome.DONE]
    found = await backend.read(N, [Load(name, ALL) for name in names])
    changed, unchanged = (b"2", {b"key": b"new"}), (b"1", {b"key": b"value"})
    assert [(d.head, d.cells) for d in found] == [changed, unchanged, unchanged, changed]
    assert await backend.begin(lease_on(*names), []) == Busy([b"stale", b"lost"])


async def test_a_refused_claim_keeps_none_of_its_free_names(postgres_url, outsider, connect):
    backend = await connect(postgres_url)
    await turn(backend, b"free")
    await backend.begin(lease_on(b"held"), [])
    assert await backend.begin(lease_on(b"free", b"absent", b"held"), []) == Busy([b"held"])
    rows = f"select name, holder is not null from {schema_of(postgres_url)}.documents"
    assert dict(await outsider.fetch(rows)) == {b"free": False, b"held": True}


async def test_a_retry_waits_for_its_earlier_attempt(
    postgres_url, postgres_server, outsider, connect
):
    name = schema_of(postgres_url)
    url = f"{postgres_url}&application_name={name}"
    waiting = (
        "count(*) = {} from pg_stat_activity "
        f"where application_name = '{name}' and wait_event_type = 'Lock'"
    )
    with Proxy(postgres_server.port) as proxy:
        backend = await connect(proxy.url(url))
        lease, writes = lease_on(b"a"), [Write(b"a", b"", b"1", b"1", put={b"k": b"v"})]
        await backend.begin(lease, [])
        async with outsider.transaction():
            await outsider.execute(f"lock table {name}.cells in share mode")
            first = asyncio.create_task(backend.commit(lease, writes, release=True))
            await until(postgres_server, waiting.format(1))
            proxy.go_away()
            with pytest.raises(Disconnected) as caught:
                await first
            assert caught.value.maybe_applied
            proxy.come_back()
            retry = asyncio.create_task(backend.commit(lease, writes, release=True))
            await until(postgres_server, waiting.format(2))
        assert await retry is Outcome.LEASE_LOST
        assert await count(backend, b"a") == 1


async def test_idle_connections_that_the_server_dropped_are_replaced(
    postgres_url, postgres_server, connect
):
    name = schema_of(postgres_url)
    backend = await connect(f"{postgres_url}&application_name={name}")
    await turn(backend, b"a")
    ours = f"from pg_stat_activity where application_name = '{name}'"
    assert "t" in postgres_server.sql(f"select pg_terminate_backend(pid) {ours}")
    await until(postgres_server, f"count(*) = 0 {ours}")
    await turn(backend, b"a")


async def test_in_silence_every_call_ends_and_says_if_it_was_sent(
    postgres_url, postgres_server, connect
):
    await connect(postgres_url)
    with Proxy(postgres_server.port) as proxy:
        backend = await connect(proxy.url(postgres_url) + "&command_timeout=2&connect_timeout=2")
        await turn(backend, b"a")
        proxy.go_silent()
        writes = [Write(b"%d" % n, b"", b"1", b"1") for n in range(3000)]
        calls = [backend.commit(UNHELD, [write], release=False) for write in writes]
        async with asyncio.timeout(30):
            errors = await asyncio.gather(*calls, return_exceptions=True)
        assert {type(error) for error in errors} == {Disconnected}
        assert errors[0].maybe_applied and not errors[-1].maybe_applied
        proxy.come_back()
        await turn(backend, b"a")
        found = await backend.read(N, [Load(write.name) for write in writes])
        assert all(error.maybe_applied for error, d in zip(errors, found, strict=True) if d)


async def test_a_crash_loses_no_commit_and_a_forgotten_lease_cannot_write(connect):
    with PostgresServer(synchronous_commit="off", autovacuum="off") as server:
        url = server.new_url()
        backend = await connect(url)
        await turn(backend, b"a")
        await turn(backend, b"a")
        lease = lease_on(b"a")
        # From here on, only a transaction that waits for the disk reaches it.
        writers = "from pg_stat_activity where backend_type in ('walwriter', 'background writer')"
        for pid in server.sql(f"select pid {writers}").split():
            os.kill(int(pid), signal.SIGSTOP)
        await turn(backend, b"b")
        (seen,) = await backend.begin(lease, [Load(b"a")])
        server.crash()
        with pytest.raises(Disconnected):
            await count(backend, b"a")
        await asyncio.to_thread(server.start)
        assert [await count(backend, b"a"), await count(backend, b"b")] == [2, 1]
        late = Write(b"a", seen.stamp, b"late")
        assert await backend.commit(lease, [late], release=True) is Outcome.LEASE_LOST


async def test_a_release_wakes_every_waiter_even_one_that_is_not_yet_watching(
    postgres_url, connect
):
    holder, waiter = await connect(postgres_url), await connect(postgres_url)
    async with asyncio.timeout(60):
        await waiter.watch(N, [b"other"], 600)  # ends once it is listening
        held, first, second = (lease_on(schema_of(postgres_url).encode()) for _ in range(3))
        await holder.begin(held, [])
        assert await waiter.begin(first, [], waited=9) == Busy(list(held.names))
        assert await waiter.begin(second, []) == Busy(list(held.names))
        watches = [asyncio.create_task(waiter.watch(N, held.names, 600)) for _ in range(2)]
        await asyncio.sleep(0.05)
        assert not any(watch.done() for watch in watches)
        await holder.commit(held, [Write(held.names[0], b"", b"1")], release=True)
        await asyncio.gather(*watches)
        await waiter.watch(N, held.names, 600)


async def test_a_ring_through_any_route_reaches_a_listener_on_any(
    postgres_url, routed_url, connect
):
    direct, routed = await connect(postgres_url), await connect(routed_url)
    await quiet(direct, N)
    await routed.ring(N)
    assert await hears(direct, N)
    await settle(routed, N)
    await direct.ring(N)
    assert await hears(routed, N)


async def test_a_ring_in_another_schema_wakes_nobody(postgres_url, postgres_server, connect):
    backend, stranger = await connect(postgres_url), await connect(postgres_server.new_url())
    await quiet(backend, N, b"later")
    await stranger.ring(N)
    await backend.ring(b"later")
    assert await hears(backend, b"later")
    assert not await backend.listen(N, 0)


async def test_nothing_is_left_listening_behind_a_pooler(
    postgres_url, postgres_server, pooler_port, connect
):
    url = postgres_url.replace(f":{postgres_server.port}/", f":{pooler_port}/")
    backend = await connect(url)
    await backend.watch(N, [b"a"], 0.5)
    connection = await asyncpg.connect(url.partition("?")[0])
    for _ in range(6):  # each of the pooler's connections in turn
        assert await connection.execute("select pg_listening_channels()") == "SELECT 0"
    await connection.close()


async def test_no_setting_is_left_behind_a_pooler(
    postgres_url, postgres_server, pooler_port, connect
):
    url = postgres_url.replace(f":{postgres_server.port}/", f":{pooler_port}/")
    await turn(await connect(url), b"a")
    connection = await asyncpg.connect(url.partition("?")[0])
    for _ in range(6):  # each of the pooler's connections in turn
        changed = "select where current_setting('enable_seqscan') = 'off'"
        assert await connection.execute(changed) == "SELECT 0"
    await connection.close()


@pytest.mark.parametrize("analyzed", [False, True])
async def test_plans_made_on_empty_tables_read_little_of_full_ones(
    postgres_url, postgres_server, connect, analyzed
):
    name, rows = schema_of(postgres_url), 10_000
    await (await connect(postgres_url)).close()
    for table in ("documents", "cells", "tags"):
        postgres_server.sql(f"alter table {name}.{table} set (autovacuum_enabled = off)")
        if analyzed:
            postgres_server.sql(f"vacuum analyze {name}.{table}")
    backend = await connect(f"{postgres_url}&pool_size=1&application_name={name}")

    async def everything(key):
        await turn(backend, key)
        await turn(backend, key)
        await backend.begin(held := lease_on(key, key + b"absent"), [])
        await backend.begin(refused := lease_on(key, key + b"free"), [], insist=True)
        await backend.renew([held])
        await backend.release(refused)
        (found,) = await backend.read(N, [Load(key, ALL)])
        for tag in (None, b"tag"):
            await backend.recent(N, tag=tag, before=None, limit=5)
            await backend.scan(N, tag=tag, after=b"", limit=5)
        last = Write(key, found.stamp, b"last", expires=1, remove=[b"key"], untag=[b"tag"])
        await backend.commit(held, [last], release=True)
        assert await backend.sweep(5) == 1

    await everything(b"early")
    postgres_server.sql(
        f"""set search_path = {name};
        insert into documents (id, lock, namespace, name, stamp, updated, expires)
            select -n, n, 'namespace', int4send(n), 's', n, 9e18 from generate_series(1, {rows}) n;
        insert into cells select -n, 'key', '' from generate_series(1, {rows}) n;
        insert into tags select -n, 'tag', int4send(n) from generate_series(1, {rows}) n"""
    )
    await everything(b"late")
    await backend.close()

    tables = f"from pg_stat_user_tables where schemaname = '{name}'"
    await until(postgres_server, f"n_tup_del >= 2 {tables} and relname = 'tags'")
    await until(
        postgres_server, f"count(*) = 0 from pg_stat_activity where application_name = '{name}'"
    )
    indexes = tables.replace("tables", "indexes")
    total = f"select (select sum(seq_tup_read) {tables}) + (select sum(idx_tup_read) {indexes})"
    assert 0 < int(postgres_server.sql(total)) < rows / 10


async def test_a_page_of_a_common_tag_does_not_read_all_its_documents(
    postgres_url, outsider, connect
):
    backend = await connect(postgres_url)
    writes = [
        Write(b"%d" % n, b"", b"s", updated=n, tag=[b"tag"] if n % 10 and n < 2000 else [])
        for n in range(1, 3200)
    ]
    writes[1500] = writes[1500]._replace(expires=1)
    await backend.commit(lease_on(), writes, release=False)
    listed, before = [], None
    while page := await backend.recent(N, tag=b"tag", before=before, limit=200):
        listed += [each.name for each in page]
        before = page[-1].updated, page[-1].name
    assert listed == [each.name for each in reversed(writes) if each.tag and not each.expires]

    name = schema_of(postgres_url)
    async with outsider.transaction():
        tag = await outsider.fetchval(f"select tag from {name}.tags limit 1")
        await outsider.fetch(f"select * from {name}.list_recent($1, $2, 1000, '', 20)", N, tag)
        read = await outsider.fetchval(
            "select idx_tup_fetch + seq_tup_read from pg_stat_xact_user_tables "
            f"where relid = '{name}.documents'::regclass"
        )
    assert 20 <= read < 100
