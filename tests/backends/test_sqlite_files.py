"""What the SQLite backend does with the file system: creating, refusing, and failing."""

import asyncio
import os
import random
import sqlite3
import stat
import sys
from contextlib import ExitStack, closing

import pytest

import turnstate
from tests.support.sqlite import add, connected, names_in, process, run, value_of
from turnstate.errors import CorruptRecord, StorageError, StoreNotFound


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store.db"


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def sql(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


async def assert_refused_untouched(path, message):
    before = contents(path.parent)
    for create in (True, False):
        with pytest.raises(StorageError, match=message):
            async with connected(path, create):
                pass
        assert contents(path.parent) == before


async def test_only_the_owner_can_read_any_file(path):
    async with connected(path) as backend:
        await add(backend, b"a")
        modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in path.parent.iterdir()}
    assert modes == {f"store.db{end}": 0o600 for end in ("", "-wal", "-shm", "-lock")}


async def test_a_closed_store_is_whole_in_its_one_file_whatever_its_name(tmp_path):
    path, copy = tmp_path / "a b?mode=ro#%41 é.db", tmp_path / "copy.db"
    async with connected(path) as backend:
        await add(backend, b"a")
    assert set(os.listdir(tmp_path)) == {path.name, f"{path.name}-lock"}
    copy.write_bytes(path.read_bytes())
    async with connected(copy, create=False) as backend:
        assert await value_of(backend, b"a") == b"value"


async def test_closing_leaves_no_descriptor_open(path):
    async with connected(path.with_name("first.db")):
        pass
    before = len(os.listdir("/dev/fd"))
    async with connected(path) as one, connected(path) as two:
        await add(one, b"a")
        await two.scrub()
    assert len(os.listdir("/dev/fd")) <= before


@pytest.mark.parametrize("place", ["store.db", "no/folder.db", "empty.db"])
async def test_looking_for_a_store_creates_nothing(tmp_path, place):
    (tmp_path / "empty.db").touch()
    with pytest.raises(StoreNotFound):
        async with connected(tmp_path / place, create=False):
            pass
    assert contents(tmp_path) == {"empty.db": b""}


async def test_an_empty_file_becomes_a_store(path):
    path.touch()
    async with connected(path) as backend:
        await add(backend, b"a")
        assert await names_in(backend) == [b"a"]


async def test_a_missing_folder_is_named_and_connecting_works_once_it_is_there(tmp_path):
    with pytest.raises(StorageError, match=r"there is no folder .*absent"):
        async with connected(tmp_path / "absent" / "store.db"):
            pass
    with pytest.raises(StorageError, match="is not a file"):
        async with connected(tmp_path):
            pass
    (tmp_path / "absent").mkdir()
    async with connected(tmp_path / "absent" / "store.db") as backend:
        assert await names_in(backend) == []


@pytest.mark.parametrize(
    "content", [b"\n", b"id,text\n", b"id,text\n" * 2000, bytes(8192)], ids=len
)
async def test_a_file_that_is_no_database_is_refused_untouched(path, content):
    path.write_bytes(content)
    await assert_refused_untouched(path, "not a turnstate store")


@pytest.mark.parametrize(
    "script",
    [
        "CREATE TABLE notes (text)",
        "PRAGMA journal_mode = WAL; CREATE TABLE documents (text)",
        "PRAGMA application_id = 7",
    ],
)
async def test_another_programs_database_is_refused_untouched(path, script):
    sql(path, script)
    await assert_refused_untouched(path, "not a turnstate store")


async def test_another_programs_log_is_not_recovered_for_it(path):
    script = """
        db = sqlite3.connect(path)
        db.executescript("PRAGMA journal_mode = WAL; CREATE TABLE notes (text)")
        os._exit(0)
    """
    run(path, script)
    await assert_refused_untouched(path, "not a turnstate store")


async def test_a_newer_format_is_refused_untouched(path):
    async with connected(path):
        pass
    sql(path, "PRAGMA user_version = 3")
    os.remove(f"{path}-lock")
    await assert_refused_untouched(path, "newer format 3")


async def test_many_processes_open_a_new_file_together(path):
    script = """
        print("ready")
        for round in sys.stdin:
            async with connected(path + round.strip()) as backend:
                await add(backend, b"%d" % os.getpid())
            print("done")
    """
    with ExitStack() as stack:
        children = [stack.enter_context(process(path, script)) for _ in range(5)]
        assert [child.stdout.readline() for child in children] == ["ready\n"] * 5
        for number in range(20):
            for child in children:
                print(number, file=child.stdin, flush=True)
            assert [child.stdout.readline() for child in children] == ["done\n"] * 5
            async with connected(f"{path}{number}", create=False) as backend:
                assert len(await names_in(backend)) == 5


async def test_a_file_that_another_process_creates_just_after_we_looked_is_used(path, monkeypatch):
    look = os.stat

    def look_and_be_overtaken(name, **options):
        try:
            return look(name, **options)
        finally:
            if name == str(path):
                path.touch()

    monkeypatch.setattr(os, "stat", look_and_be_overtaken)
    async with connected(path) as backend:
        await add(backend, b"a")
        assert await names_in(backend) == [b"a"]


def test_a_read_only_place_is_a_clear_error_and_works_once_it_is_writable(path):
    script = """
        import shutil, tempfile
        from turnstate.errors import StorageError
        async with connected(path) as backend:
            await add(backend, b"a")
        with open(path, "rb") as file:
            stored = file.read()
        if os.getuid() == 0:  # permissions do not bind root
            os.setuid(65534)
        with tempfile.TemporaryDirectory(dir="/tmp") as folder:
            old, new = f"{folder}/old.db", f"{folder}/new.db"
            with open(old, "wb") as file:
                file.write(stored)
            for place, closed in [(new, folder), (old, folder), (old, old)]:
                os.chmod(closed, 0o500)
                try:
                    async with connected(place):
                        pass
                except StorageError as error:
                    print(str(error).replace(folder, ""))
                os.chmod(closed, 0o700)
                assert os.listdir(folder) == ["old.db"], os.listdir(folder)
            async with connected(old) as backend:
                await add(backend, b"b")
                assert await names_in(backend) == [b"a", b"b"]
    """
    errors = run(path, script).splitlines()
    assert [error.split(":")[0] for error in errors] == [
        f"Cannot use /{name}.db" for name in ("new", "old", "old")
    ]
    assert all("Permission denied" in error or "must be writable" in error for error in errors)


@pytest.mark.parametrize("limit", [0, 10_000])
def test_a_store_that_a_full_disk_cut_short_is_created_later(path, limit):
    script = f"""
        from resource import RLIM_INFINITY, RLIMIT_FSIZE, setrlimit
        from turnstate.errors import StorageError
        setrlimit(RLIMIT_FSIZE, ({limit}, RLIM_INFINITY))
        backend = SQLiteBackend(path)
        try:
            await backend.connect(create=True)
        except StorageError as error:
            print(error)
        setrlimit(RLIMIT_FSIZE, (RLIM_INFINITY, RLIM_INFINITY))
        await backend.connect(create=True)
        await add(backend, b"a")
    """
    assert "full" in run(path, script)


async def test_a_full_disk_fails_only_what_does_not_fit_and_leaves_nothing_held(path):
    script = """
        from resource import RLIM_INFINITY, RLIMIT_FSIZE, setrlimit
        async with connected(path) as backend:
            held = lease(b"held")
            await backend.begin(held, [])
            setrlimit(RLIMIT_FSIZE, (300_000, RLIM_INFINITY))
            sizes = {b"before": 1, b"big": 10**6, b"beside": 1}
            calls = [add(backend, name, b"value" * size) for name, size in sizes.items()]
            _, error, _ = await asyncio.gather(*calls, return_exceptions=True)
            print(type(error).__name__, error)

            setrlimit(RLIMIT_FSIZE, (0, RLIM_INFINITY))
            errors = await asyncio.gather(
                add(backend, b"none"), backend.release(held), return_exceptions=True
            )
            assert all(errors) and await value_of(backend, b"before") == b"value"

            setrlimit(RLIMIT_FSIZE, (RLIM_INFINITY, RLIM_INFINITY))
            assert await backend.begin(lease(b"held"), []) == []
            await add(backend, b"later")
    """
    error = run(path, script)
    assert error.startswith("StorageError") and "full" in error
    async with connected(path) as backend:
        assert await names_in(backend) == [b"before", b"beside", b"later"]


def test_one_can_delete_on_a_full_disk_and_then_write_again(path):
    script = """
        import resource, turnstate
        from turnstate.backends.sqlite.reserve import Reserve

        def leave_free(size):  # no file can be written past this
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

        def spend(self, spend=Reserve.spend):
            before = os.path.getsize(f"{path}-lock")
            spend(self)
            leave_free(before - os.path.getsize(f"{path}-lock"))

        async def say(user, text):
            async with store.turn(user, user=user) as turn:
                turn.history.append({"role": "user", "content": text})

        Reserve.spend = spend
        async with turnstate.open(path) as store:
            for user in ("ann", "bob"):
                await say(user, os.urandom(10_000).hex())
            await store.sweep()
            leave_free(0)
            print(await store.delete("ann"))
            leave_free(0)
            print((await store.erase_user("bob")).deleted)
            leave_free(0)
            await say("cy", os.urandom(10_000).hex())
    """
    assert run(path, script).split() == ["True", "['bob']"]


@pytest.mark.parametrize("damage", ["overwritten", "cut short"])
async def test_a_damaged_file_is_an_error_and_stays_as_it_is(path, damage):
    async with connected(path) as backend:
        await asyncio.gather(*(add(backend, b"%d" % n, b"v" * 500) for n in range(100)))
    whole = path.read_bytes()
    damaged = whole[:-8192] + (b"\xa5" * 8192 if damage == "overwritten" else b"")
    path.write_bytes(damaged)
    with pytest.raises(CorruptRecord, match="is damaged"):
        async with connected(path) as backend:
            for number in range(100):
                assert await value_of(backend, b"%d" % number) == b"v" * 500
    assert path.read_bytes() == damaged

    path.write_bytes(whole)
    async with connected(path) as backend:
        assert await value_of(backend, b"99") == b"v" * 500


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_huge_value_is_stored_and_read_with_no_spare_copy(path):
    script = """
        def peak():
            with open("/proc/self/status") as status:
                return int(status.read().split("VmHWM:")[1].split()[0]) * 1024
        async with connected(path) as backend:
            value = b"0123456789" * 4_000_000
            before = peak()
            await add(backend, b"a", value)
            written = peak()
            assert await value_of(backend, b"a") == value
            print((written - before) // len(value), (peak() - before) // len(value))
    """
    assert run(path, script) == "0 1"


async def test_a_lost_long_value_is_an_error_not_an_absent_cell(path):
    async with connected(path) as backend:
        await add(backend, b"a", bytes(1000))
        sql(path, "DELETE FROM long_values")
        with pytest.raises(CorruptRecord):
            await value_of(backend, b"a")


async def test_nothing_is_committed_to_files_that_were_deleted(path):
    async with connected(path) as backend:
        for file in path.parent.iterdir():
            file.unlink()
        with pytest.raises(StorageError, match="moved or deleted"):
            await add(backend, b"a")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_no_second_sqlite_is_loaded(path):
    script = """
        def libraries():
            with open("/proc/self/maps") as maps:
                names = {os.path.basename(line.split()[-1]) for line in maps}
            return {name for name in names if "sqlite" in name or "apsw" in name}
        async with connected(path) as backend:
            await add(backend, b"a")
            print(*libraries())
    """
    assert all(name.startswith(("_sqlite3.", "libsqlite3.")) for name in run(path, script).split())


def test_a_value_that_each_turn_rewrites_leaves_no_holes_among_the_messages(tmp_path):
    chance = random.Random(1)
    with turnstate.open(tmp_path / "store.db").sync as store:
        for _ in range(400):
            with store.turn("chat") as turn:
                turn.history.append({"role": "user", "content": chance.randbytes(700)})
                turn.conversation["cart"] = chance.randbytes(400)
    assert (tmp_path / "store.db").stat().st_size < 2 * 400 * 700
