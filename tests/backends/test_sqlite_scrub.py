"""After a scrub, nothing that was deleted is in any of the store's files."""

import asyncio
import os
import random
import re
import sqlite3
from contextlib import closing, nullcontext

import pytest

from tests.support.sqlite import SPACE, add, bytes_beside, connected, delete, lease, process
from turnstate.backends.contract import Load, Outcome, Span, Write
from turnstate.backends.sqlite import checkpoint, opening, scrubber


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store.db"


class Churn:
    """Random writes and deletes, in which every name, tag, key and value has a word of its own."""

    def __init__(self, seed):
        self.random, self.words, self.documents = random.Random(seed), 0, {}

    def word(self, times=1):
        self.words += 1
        return b"<%07d>" % self.words * times

    def write(self, name):
        chance = self.random
        expect = b"s" if name in self.documents else b""
        if expect and chance.random() < 0.1:
            del self.documents[name]
            return Write(name, expect, b"")
        _, cells, tags = self.documents.get(name, (b"", {}, []))
        keys = chance.sample(list(cells), chance.randint(0, len(cells) // 2))
        remove, replace = keys[1:], keys[:1]
        fresh = [chance.randbytes(1) + self.word() for _ in range(chance.randint(1, 12))]
        put = {key: self.word(chance.choice([1, 3, 9, 17, 40, 90, 600])) for key in replace + fresh}
        cells = {key: value for key, value in cells.items() if key not in remove} | put
        head, tag = self.word(chance.randint(1, 9)), self.word()
        self.documents[name] = head, cells, [*tags, tag]
        return Write(name, expect, b"s", head, chance.randint(1, 999), None, put, remove, [tag])

    async def run(self, *backends, rounds=25):
        for _ in range(rounds):
            names = self.random.sample(list(self.documents), min(30, len(self.documents)))
            names += [self.random.randbytes(1) + self.word(3) for _ in range(6)]
            backend, held = self.random.choice(backends), lease(*names)
            await backend.begin(held, [])
            writes = [self.write(name) for name in names]
            assert await backend.commit(held, writes, release=True) is Outcome.DONE

    def remnants(self, path):
        words = re.compile(rb"<\d{7}>").findall
        return set(words(bytes_beside(path))) - set(words(repr(self.documents).encode()))

    async def assert_intact(self, backend, path):
        loads = [Load(name, [Span(b"", b"\xff\xff")]) for name in self.documents]
        assert [(found.head, found.cells) for found in await backend.read(SPACE, loads)] == [
            document[:2] for document in self.documents.values()
        ]
        with closing(sqlite3.connect(path)) as db:
            assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@pytest.mark.parametrize("seed", range(3))
async def test_no_deleted_word_is_left_and_no_other_is_harmed(path, monkeypatch, seed):
    monkeypatch.setattr(opening, "LOG_LIMIT", 1 << 20)
    churn = Churn(seed)
    async with connected(path) as one, connected(path) as two:
        for rounds in (25, 1, 1, 10, 1, 1):
            await churn.run(one, two, rounds=rounds)
            await one.scrub()
            assert not churn.remnants(path)
        await churn.assert_intact(two, path)


async def test_later_writes_do_not_bring_scrubbed_words_back(path):
    churn = Churn(0)
    async with connected(path) as backend:
        for _ in range(3):
            await churn.run(backend, rounds=20)
            await backend.scrub()
            touches = [
                Write(name, b"s", b"s", head, put={key[:1]: b"" for key in cells})
                for name, (head, cells, _) in churn.documents.items()
            ]
            await backend.commit(lease(), touches, release=False)
            assert not churn.remnants(path)


@pytest.mark.parametrize("auto_vacuum", ["NONE", "FULL"])
async def test_what_another_programs_checkpoint_left_is_found(path, monkeypatch, auto_vacuum):
    monkeypatch.setattr(checkpoint, "STEP", 50)
    monkeypatch.setattr(opening, "LOG_LIMIT", 1 << 30)
    churn = Churn(0)
    async with connected(path) as backend:
        with closing(sqlite3.connect(path)) as db:
            db.executescript(f"PRAGMA auto_vacuum = {auto_vacuum}; VACUUM")
            await backend.scrub()
            await churn.run(backend, rounds=40)
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        assert churn.remnants(path), "secure_delete alone leaves some, or these tests prove nothing"
        await backend.scrub()
        assert not churn.remnants(path)
        await churn.assert_intact(backend, path)


async def test_a_scrub_reads_only_the_pages_that_changed_even_after_reopening(path, monkeypatch):
    async with connected(path) as backend:
        await asyncio.gather(*(add(backend, b"%d" % n, bytes(2000)) for n in range(2000)))
    pages, wipe = [], checkpoint._wipe_gaps
    monkeypatch.setattr(checkpoint, "_wipe_gaps", lambda *a: (pages.extend(a[2]), wipe(*a)))
    async with connected(path) as backend:
        await delete(backend, b"7")
        await backend.scrub()
        assert 0 < len(pages) < 20 < 1000 < os.path.getsize(path) / opening.PAGE_SIZE


@pytest.mark.parametrize("reopened", [False, True])
async def test_bytes_that_a_reader_keeps_are_reported_and_go_after_it(path, monkeypatch, reopened):
    monkeypatch.setattr(scrubber, "READER_WAIT", 0.01)
    script = """
        db = sqlite3.connect(path, isolation_level=None)
        db.execute("BEGIN")
        print(len(db.execute("SELECT * FROM cells").fetchall()))
        input()
    """
    async with connected(path) as backend:
        await add(backend, b"a", b"my secret")
        with process(path, script) as reader:
            assert reader.stdout.readline() == "1\n"
            await delete(backend, b"a")
            assert await backend.scrub() is True
            await add(backend, b"meanwhile")
            if reopened:
                await backend.close()
            assert b"my secret" in bytes_beside(path)
        async with connected(path) if reopened else nullcontext(), asyncio.timeout(60):
            while b"my secret" in bytes_beside(path):
                await asyncio.sleep(0.05)


async def test_a_sweep_scrubs_an_expired_document_that_a_turn_got_to_first(path):
    async with connected(path) as backend:
        expired = Write(b"a", b"", b"stamp", expires=1, put={b"key": b"my secret"})
        await backend.commit(lease(), [expired], release=False)
        assert await backend.begin(lease(b"a"), [Load(b"a")]) == [None]
        assert await backend.sweep(10) == 0
        assert b"my secret" not in bytes_beside(path)
