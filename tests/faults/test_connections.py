"""Connections cut around a commit, and servers that go away, on each backend that has a server."""

import asyncio
import time
import traceback
from urllib.parse import urlsplit

import pytest

import turnstate
from tests.faults import jobs
from tests.support.postgres import PostgresServer
from tests.support.proxy import Proxy
from tests.support.redis import RedisServer
from turnstate.format.records import RECEIPTS

COMMIT = jobs.COUNT.encode()


@pytest.fixture(params=["postgres", "redis"])
def url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def proxy(url):
    with Proxy(urlsplit(url).port) as proxy:
        yield proxy


@pytest.fixture
def flaky(proxy, url, open_store):
    """The same data as `store`, through the proxy."""
    return open_store(proxy.url(url), lease=0.3)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("turnstate.engine.database.PATIENCE_SECONDS", 0.3)


async def count(store, conversation="chat", **options):
    async with store.turn(conversation, user="ada", **options) as turn:
        jobs.count(turn)


@pytest.mark.parametrize("how", ["cut_before", "cut_after", "cut_and_delay"])
@pytest.mark.parametrize("saving", [False, True], ids=["commit", "save"])
async def test_a_commit_that_is_cut_off_is_applied_once(store, flaky, proxy, how, saving):
    announced = []
    async with flaky.turn("chat", user="ada") as turn:
        jobs.count(turn)
        (await turn.scope("totals", per="namespace")).modify("n", lambda n: n + 1, default=0)
        turn.after_commit(lambda: announced.append("saved"))
        cut = getattr(proxy, how)(COMMIT)
        if saving:
            await turn.save()
            assert await jobs.counts(store) == (1, 1, 1)
            jobs.count(turn)
    assert cut.happened.is_set()
    proxy.deliver()
    await jobs.until(cut.delivered.is_set)
    assert await jobs.counts(store) == (1 + saving,) * 3
    assert announced == ["saved"]
    async with store.turn("chat", user="ada") as turn:
        assert turn.version == 1 + saving
        assert (await turn.scope("totals", per="namespace"))["n"] == 1


async def with_another_between(proxy, cut, ours, theirs):
    """Run `ours`, and `theirs` between the cut and the moment that `ours` can ask what happened."""
    ours = asyncio.ensure_future(ours)
    await jobs.until(cut.happened.is_set)
    await theirs
    proxy.come_back()
    return await ours


@pytest.mark.parametrize("id", [None, "m1"])
async def test_a_commit_that_landed_is_reported_so_after_others(store, flaky, proxy, id):
    async def others():
        for _ in range(3):
            await count(store)

    cut = proxy.cut_after(COMMIT, stay_away=True)
    await with_another_between(proxy, cut, count(flaky, id=id), others())
    assert await jobs.counts(store) == (4, 4, 4)


async def test_a_commit_that_landed_is_not_denied_after_a_delete(store, flaky, proxy):
    async def start_afresh():
        await store.delete("chat")
        await count(store)

    cut = proxy.cut_after(COMMIT, stay_away=True)
    await with_another_between(proxy, cut, count(flaky), start_afresh())
    assert await jobs.counts(store) == (1, 1, 2)


async def test_a_commit_whose_every_trace_is_gone_is_called_unknown(store, flaky, proxy):
    async def bury():
        await store.delete("chat")
        for _ in range(RECEIPTS):
            await count(store, "another")

    await count(store)
    cut = proxy.cut_after(COMMIT, stay_away=True)
    with pytest.raises(turnstate.CommitUnknown):
        await with_another_between(proxy, cut, count(flaky), bury())


@pytest.mark.parametrize("id", [None, "m1"])
async def test_a_commit_that_never_arrived_is_not_mistaken_for_the_next(store, flaky, proxy, id):
    cut = proxy.cut_before(COMMIT, stay_away=True)
    with pytest.raises(turnstate.LeaseLost):
        await with_another_between(proxy, cut, count(flaky, id=id), count(store, id=id))
    assert await jobs.counts(store) == (1, 1, 1)


@pytest.mark.parametrize("landed", [False, True])
async def test_a_save_tells_the_truth_after_another_turn(store, flaky, proxy, landed):
    saved = []

    async def saving():
        async with flaky.turn("chat", user="ada") as turn:
            jobs.count(turn)
            await turn.save()
            saved.append(True)
            jobs.count(turn)

    cut = (proxy.cut_after if landed else proxy.cut_before)(COMMIT, stay_away=True)
    with pytest.raises(turnstate.LeaseLost):
        await with_another_between(proxy, cut, saving(), count(store))
    assert len(saved) == landed
    assert await jobs.counts(store) == (1 + landed,) * 3


@pytest.mark.parametrize("how", ["cut_before", "cut_after"])
async def test_a_merge_that_is_cut_off_counts_once_beside_another(store, flaky, proxy, how):
    async def add(store, conversation):
        async with store.turn(conversation, user="ada", hold_user=False) as turn:
            turn.user.modify(jobs.COUNT, lambda n: n + 1, default=0)

    cut = getattr(proxy, how)(COMMIT, stay_away=True)
    await with_another_between(proxy, cut, add(flaky, "one"), add(store, "another"))
    assert await jobs.counts(store) == (0, 0, 2)


async def test_a_begin_whose_answer_is_lost_does_not_wait_for_itself(proxy, url, open_store):
    store = open_store(proxy.url(url), lease=600)
    await count(store, "warm up")
    cut = proxy.cut_after(b"the chat")
    await count(store, "the chat", wait=30)
    assert cut.happened.is_set()
    assert await jobs.counts(store, "the chat") == (1, 1, 2)


@pytest.mark.parametrize("landed", [False, True])
async def test_a_redelivery_settles_an_unknown_commit(store, flaky, proxy, landed, impatient):
    announced = []
    with pytest.raises(turnstate.CommitUnknown):
        async with flaky.turn("chat", user="ada", id="m1") as turn:
            jobs.count(turn)
            turn.after_commit(lambda: announced.append("saved"))
            (proxy.cut_after if landed else proxy.cut_before)(COMMIT, stay_away=True)
    assert announced == []
    proxy.come_back()
    if landed:
        with pytest.raises(turnstate.DuplicateTurn):
            await count(flaky, id="m1")
    else:
        await count(flaky, id="m1")
    assert await jobs.counts(store) == (1, 1, 1)


@pytest.fixture(params=["postgres", "redis"])
def guarded(request):
    """A server of the test's own, and its URL, which has a password."""
    if request.param == "postgres":
        with PostgresServer() as server:
            yield server, server.new_url()
    else:
        with RedisServer(requirepass="redis-s3cret") as server:
            yield server, server.new_url().replace("://", "://:redis-s3cret@")


async def assert_turns_fail_soon(store, url):
    started = time.monotonic()
    # Queued turns must not each wait out the one before.
    errors = await asyncio.gather(*(count(store) for _ in range(100)), return_exceptions=True)
    assert time.monotonic() - started < 20
    for error in errors:
        assert isinstance(error, turnstate.StorageError)
        assert not isinstance(error, turnstate.CommitUnknown)
    shown = "".join([repr(store), repr(errors), *traceback.format_exception(errors[0])])
    assert not (password := urlsplit(url).password) or password not in shown


async def test_a_store_fails_soon_without_its_server_and_works_when_it_is_back(
    guarded, open_store, impatient, caplog
):
    server, url = guarded
    used, unused = open_store(url), open_store(url)
    await count(used)
    server.crash()
    await assert_turns_fail_soon(used, url)
    await assert_turns_fail_soon(unused, url)
    server.start()
    await count(used)
    await count(unused)
    assert await jobs.counts(used) == (3, 3, 3)
    assert urlsplit(url).password not in caplog.text


async def test_a_store_fails_soon_when_its_server_goes_silent(proxy, url, open_store, impatient):
    timeouts = "&command_timeout=1&connect_timeout=1" if "?" in url else "?socket_timeout=1"
    used, unused = (open_store(proxy.url(url) + timeouts, lease=0.3) for _ in range(2))
    await count(used)
    proxy.go_silent()
    await asyncio.gather(assert_turns_fail_soon(used, url), assert_turns_fail_soon(unused, url))
    proxy.come_back()
    await asyncio.gather(count(used), count(unused))
    assert await jobs.counts(used) == (3, 3, 3)


async def test_an_open_turn_commits_after_its_server_has_crashed_and_returned(guarded, open_store):
    server, url = guarded
    store = open_store(url, lease=120)
    async with store.turn("chat", user="ada") as turn:
        jobs.count(turn)
        server.crash()
        restart = asyncio.create_task(asyncio.to_thread(server.start))
    await restart
    assert await jobs.counts(store) == (1, 1, 1)
