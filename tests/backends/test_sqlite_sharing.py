"""How the SQLite backend shares its file: with other calls, connections, processes and forks."""

import asyncio
import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
from filelock import FileLock

from tests.support.sqlite import SPACE, add, connected, lease, names_in, process, run, value_of
from turnstate.backends import leases
from turnstate.backends.contract import Busy, Outcome, Write
from turnstate.backends.sqlite import opening, slots, tables, writer
from turnstate.errors import StorageError


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store.db"


@pytest.fixture
def statements(monkeypatch):
    """Every statement that the backend runs. `hooks` are called before each."""
    seen, connect = SimpleNamespace(texts=[], hooks=[]), opening.connect

    def traced(path):
        db = connect(path)
        db.set_trace_callback(lambda text: [f(text) for f in (seen.texts.append, *seen.hooks)])
        return db

    monkeypatch.setattr(opening, "connect", traced)
    return seen


async def test_commits_that_arrive_together_share_one_synced_transaction(
    path, statements, monkeypatch
):
    monkeypatch.setattr(writer, "_BATCH_SECONDS", 600)
    async with connected(path) as backend:
        statements.texts.clear()
        await asyncio.gather(*(backend.begin(lease(b"%d" % n), []) for n in range(50)))
        await asyncio.gather(*(add(backend, b"%d" % n) for n in range(50)))
        assert [text for text in statements.texts if text.startswith(("COMMIT", "PRAGMA"))] == [
            "PRAGMA synchronous = NORMAL",
            "COMMIT",
            "PRAGMA synchronous = FULL",
            "COMMIT",
        ]


async def test_renewals_take_few_statements_and_do_not_wait_for_slow_commits(path, statements):
    held = [lease(b"%d" % number, seconds=0.001) for number in range(1000)]
    async with connected(path) as backend:
        await asyncio.gather(*(backend.begin(one, []) for one in held))
        statements.hooks.append(lambda text: "INTO documents" in text and time.sleep(0.06))
        commits = [asyncio.create_task(add(backend, b"slow %d" % number)) for number in range(8)]
        await commits[0]
        statements.texts.clear()
        await backend.renew([one._replace(seconds=600) for one in held])
        assert not commits[-1].done()
        assert sum("UPDATE slots" in text for text in statements.texts) < 5
        await asyncio.gather(*commits)
        names = [one.names[0] for one in held[::37]]
        assert await backend.begin(lease(*names), []) == Busy(names)


async def test_a_commit_that_fails_half_way_leaves_nothing_and_fails_no_other(path):
    async with connected(path) as backend:
        with closing(sqlite3.connect(path)) as db:
            db.execute("""CREATE TRIGGER fault BEFORE INSERT ON cells WHEN new.value = x'00'
                BEGIN SELECT raise(FAIL, 'fault'); END""")
        calls = add(backend, b"a"), add(backend, b"b", b"\0"), add(backend, b"c")
        _, error, _ = await asyncio.gather(*calls, return_exceptions=True)
        assert isinstance(error, StorageError)
        assert await names_in(backend) == [b"a", b"c"]


async def test_every_write_and_checkpoint_runs_under_the_file_lock(path, statements, monkeypatch):
    monkeypatch.setattr(opening, "LOG_LIMIT", 50_000)
    locked = []

    def look(text):
        if text.strip().startswith(("BEGIN IMMEDIATE", "COMMIT", "PRAGMA wal_checkpoint")):
            try:
                with FileLock(f"{path}-lock", timeout=0):
                    locked.append((text, False))
            except TimeoutError:
                locked.append((text, True))

    statements.hooks.append(look)
    async with connected(path) as backend:
        held = lease(b"a")
        await backend.begin(held, [])
        await backend.renew([held])
        await backend.release(held)
        await backend.sweep(1)
        for number in range(20):
            await add(backend, b"%d" % number)
        assert any("wal_checkpoint" in text for text, _ in locked)
        await backend.scrub()
        before_close = len(locked)
    assert any("wal_checkpoint" in text for text, _ in locked[before_close:])
    assert all(held for _, held in locked)


async def test_the_log_does_not_grow_with_the_store(path):
    async with connected(path) as backend:
        for number in range(60):
            await add(backend, b"%d" % number, bytes(300_000))
            assert os.path.getsize(f"{path}-wal") < opening.LOG_LIMIT + 400_000


async def test_a_process_frozen_in_a_commit_stops_only_writes_and_not_for_ever(path, monkeypatch):
    script = """
        from turnstate.backends.sqlite import tables
        async with connected(path) as backend:
            await add(backend, b"first")
            commit = tables.commit
            def freeze(*arguments):
                outcome = commit(*arguments)
                os.kill(os.getpid(), signal.SIGSTOP)
                return outcome
            tables.commit = freeze
            await add(backend, b"frozen")
    """
    with process(path, script) as child:
        os.waitpid(child.pid, os.WUNTRACED)
        async with connected(path):
            pass
        async with connected(path) as backend:
            with monkeypatch.context() as patch:
                patch.setattr(writer, "PATIENCE", 0.2)
                with pytest.raises(StorageError, match=r"holds .*store.db-lock, and may be frozen"):
                    await add(backend, b"refused")

            waiting = asyncio.create_task(add(backend, b"waited"))
            await asyncio.sleep(0.05)
            assert await names_in(backend) == [b"first"] and not waiting.done()
            child.send_signal(signal.SIGCONT)
            await waiting
            assert await names_in(backend) == [b"first", b"frozen", b"waited"]


async def test_a_write_waits_for_another_programs_transaction_without_blocking_reads(path):
    async with connected(path) as backend:
        with closing(sqlite3.connect(path)) as db:
            db.execute("BEGIN IMMEDIATE")
            waiting = asyncio.create_task(add(backend, b"a"))
            await asyncio.sleep(0.05)
            assert await names_in(backend) == [] and not waiting.done()
        await waiting
        assert await names_in(backend) == [b"a"]


@pytest.mark.parametrize("survivor", ["store", "application"])
async def test_closing_one_store_keeps_the_locks_of_the_other_connections(path, survivor):
    # A process that finds no lock on the file takes itself for the last, and deletes the log.
    visit = "sqlite3.connect(path).execute('SELECT * FROM tags').connection.close()"
    async with connected(path) as backend:
        with closing(sqlite3.connect(path)) as db:
            db.execute("SELECT * FROM tags").fetchall()
            async with connected(path) as other:
                await add(other, b"a")
                await other.scrub()
            db.close() if survivor == "store" else await backend.close()
            run(path, visit)
            assert os.path.exists(f"{path}-wal")


async def test_a_fork_in_the_middle_of_commits_loses_nothing(path):
    script = """
        import threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # of forking beside a thread
        started, stop, added = threading.Event(), threading.Event(), []

        async def parent():
            async with connected(path) as backend:
                while not stop.is_set():
                    await add(backend, b"parent %d" % len(added))
                    added.append(1)
                    started.set()

        async def child(number, go):
            inherited = [os.path.realpath(f"/dev/fd/{number}") for number in range(99)]
            assert not any(name.startswith(f"{path}-") for name in inherited)
            async with connected(path) as backend:
                await add(backend, b"early %d" % number)
                os.read(go, 1)  # the parent has closed: with inherited locks, it deleted our log
                await add(backend, b"late %d" % number)
                os._exit(0)

        def fork_children():
            engine = threading.Thread(target=asyncio.run, args=[parent()])
            engine.start()
            go, signal_go = os.pipe()
            children = []
            for number in range(6):
                started.clear()
                assert started.wait(60)
                if not (pid := os.fork()):
                    try:
                        asyncio.run(child(number, go))
                    finally:
                        os._exit(1)
                children.append(pid)
            stop.set()
            engine.join()
            os.write(signal_go, bytes(6))
            assert [os.waitpid(pid, 0)[1] for pid in children] == [0] * 6

        await asyncio.to_thread(fork_children)
        print(len(added))
    """
    added = int(run(path, script))
    async with connected(path) as backend:
        assert len(await names_in(backend)) == added + 12


async def test_a_process_that_forgets_to_close_leaves_a_closed_file(path):
    run(path, "b = SQLiteBackend(path); await b.connect(create=True); await add(b, b'a')")
    assert not os.path.exists(f"{path}-wal")
    async with connected(path) as backend:
        assert await value_of(backend, b"a") == b"value"


async def test_a_waiter_sleeps_through_other_commits_and_wakes_at_the_release(path, monkeypatch):
    monkeypatch.setattr(leases, "RESERVATION_SECONDS", 600)
    script = """
        async with connected(path) as backend:
            held = lease(b"a", seconds=600)
            await backend.begin(held, [])
            print("held")
            input()
            await add(backend, b"other")
            await backend.renew([held])
            print("renewed")
            input()
            await backend.release(held)
    """
    with process(path, script) as child:
        assert child.stdout.readline() == "held\n"
        async with connected(path) as backend:
            mine = lease(b"a")
            assert await backend.begin(mine, []) == Busy([b"a"])
            watching = asyncio.create_task(backend.watch(SPACE, [b"a"], 600))
            print(file=child.stdin, flush=True)
            assert child.stdout.readline() == "renewed\n"
            await asyncio.sleep(0.05)
            assert not watching.done()
            print(file=child.stdin, flush=True)
            await asyncio.wait_for(watching, 60)
            assert await backend.begin(mine, []) == []


async def test_the_second_waiter_wakes_to_reserve_when_the_first_has_the_name(path, monkeypatch):
    monkeypatch.setattr(leases, "RESERVATION_SECONDS", 600)
    held, first, second = lease(b"a"), lease(b"a"), lease(b"a")
    async with connected(path) as one, connected(path) as two:
        await one.begin(held, [])
        await one.begin(first, [], waited=100)
        await two.begin(second, [])
        watching = asyncio.create_task(two.watch(SPACE, [b"a"], 600))
        await one.release(held)
        await asyncio.sleep(0.05)
        assert not watching.done()
        assert await one.begin(first, [], waited=100) == []
        await asyncio.wait_for(watching, 60)


@pytest.mark.parametrize(
    ("wall", "steady", "held"),
    [
        pytest.param(3600, 1, True, id="clock set forward"),
        pytest.param(-3600, 1, True, id="clock set back"),
        pytest.param(-3600, 61, False, id="clock set back, lease over"),
        pytest.param(120, -(10**6), False, id="reboot"),
        pytest.param(-(10**9), -(10**6), False, id="reboot with no clock battery"),
        pytest.param(1, 10**6, True, id="container with a steady clock of its own"),
    ],
)
async def test_a_lease_lasts_its_time_when_one_clock_jumps(path, monkeypatch, wall, steady, held):
    async with connected(path) as backend:
        await backend.begin(lease(b"a", seconds=60), [])
        clocks = SimpleNamespace(
            time=lambda: time.time() + wall, monotonic=lambda: time.monotonic() + steady
        )
        monkeypatch.setattr(slots, "time", clocks)
        assert isinstance(await backend.begin(lease(b"a"), []), Busy) == held


async def test_a_call_costs_the_same_in_a_store_ten_times_as_large(path, monkeypatch):
    monkeypatch.setattr(tables, "_FEW_TAGGED", 20)
    steps, connect = [], opening.connect

    def counted(path):
        db = connect(path)
        db.set_progress_handler(lambda: steps.append(1), 1)
        return db

    async def cost(backend, start, stop):
        writes = [
            Write(b"%05d" % n, b"", b"s", b"", n + 1, 2**60, {b"k": bytes(200)}, (), tags)
            for n in range(start, stop)
            for tags in [[b"all", b"rare" if n < 5 else b"%d" % n]]
        ]
        await backend.commit(lease(), writes, release=False)
        steps.clear()
        for tag in (None, b"all", b"rare"):
            for before in (None, (stop // 2, b"")):
                found = await backend.recent(SPACE, tag=tag, before=before, limit=4)
                top = 5 if tag == b"rare" else before[0] - 1 if before else stop
                assert [document.updated for document in found] == list(range(top, top - 4, -1))
            assert len(await backend.scan(SPACE, tag=tag, after=b"", limit=4)) == 4
        held = lease(writes[-1].name)
        await backend.begin(held, [])
        await backend.renew([held])
        await value_of(backend, b"absent")
        gone = Write(writes[-1].name, b"s", b"")
        assert await backend.commit(held, [gone], release=True) is Outcome.DONE
        await backend.sweep(10)
        return len(steps)

    monkeypatch.setattr(opening, "connect", counted)
    async with connected(path) as backend:
        assert await cost(backend, 0, 200) * 1.1 > await cost(backend, 200, 2000)


async def test_a_common_tag_is_listed_whole_when_its_documents_are_not_the_latest(
    path, monkeypatch
):
    monkeypatch.setattr(tables, "_FEW_TAGGED", 3)
    tagged = [n for n in range(1, 200) if n < 40 or n % 50 == 0]
    writes = [Write(b"%d" % n, b"", b"s", b"", n, tag=[b"t"] * (n in tagged)) for n in range(200)]
    async with connected(path) as backend:
        await backend.commit(lease(), writes, release=False)
        listed, before = [], None
        while page := await backend.recent(SPACE, tag=b"t", before=before, limit=2):
            listed += [document.updated for document in page]
            before = page[-1].updated, page[-1].name
    assert listed == tagged[::-1]


@pytest.mark.skipif(sys.platform != "linux", reason="others have no locks that outlast a close")
@pytest.mark.parametrize("after", ["nothing", "another connection", "a fork"])
async def test_reading_the_files_in_the_same_process_loses_no_commit(path, after):
    async with connected(path) as backend:
        if after == "another connection":
            async with connected(path):
                pass
        elif after == "a fork":
            subprocess.run(["true"], preexec_fn=lambda: None, check=True)
        await add(backend, b"first")
        for file in path.parent.iterdir():
            file.read_bytes()
        run(path, "async with connected(path) as backend: await add(backend, b'second')")
        await add(backend, b"third")
        assert await names_in(backend) == [b"first", b"second", b"third"]
    assert sorted(file.name for file in path.parent.iterdir()) == ["store.db", "store.db-lock"]
