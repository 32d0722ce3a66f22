"""Our backends' bells: silent while nothing comes, and never deaf."""

import asyncio
from urllib.parse import urlsplit

import pytest

from tests.support.bells import quiet
from tests.support.proxy import Proxy
from tests.work.support import Bot, until
from turnstate.backends import factory_for
from turnstate.backends.postgres import wakeups as postgres_wakeups
from turnstate.backends.redis import wakeups as redis_wakeups
from turnstate.testing.conformance.bell import hears
from turnstate.work import dispatcher


@pytest.fixture
async def connect():
    made = []

    async def connect(url):
        made.append(backend := factory_for(url)())
        await backend.connect(create=True)
        return backend

    yield connect
    for backend in made:
        await backend.close()


async def test_a_ring_is_heard_once_and_only_in_its_namespace(url, connect):
    backend = await connect(url)
    other = backend if url == "memory://" else await connect(url)
    await quiet(backend, b"a", b"b")
    await other.ring(b"a")
    assert await hears(backend, b"a")
    assert not await backend.listen(b"a", 0.03)
    assert not await backend.listen(b"b", 0.03)


@pytest.mark.parametrize("server", ["postgres", "redis"])
async def test_no_ring_is_lost_while_the_connection_is(server, request, connect, monkeypatch):
    monkeypatch.setattr(postgres_wakeups, "_RETRY_SECONDS", 0.01)
    monkeypatch.setattr(redis_wakeups, "_PAUSE_AFTER_FAILURE", 0.01)
    url = request.getfixturevalue(f"{server}_url")
    with Proxy(urlsplit(url).port) as proxy:
        backend, other = await connect(proxy.url(url)), await connect(url)
        await quiet(backend, b"a", b"b")
        proxy.round_trips = 0
        assert not await backend.listen(b"a", 0.15)
        assert proxy.round_trips == 0

        proxy.go_away()
        assert await hears(backend, b"a")
        await backend.listen(b"b", 0)
        await other.ring(b"b")
        proxy.come_back()
        await quiet(backend, b"a")
        assert await backend.listen(b"b", 0)

        await other.ring(b"a")
        assert await hears(backend, b"a")


async def test_an_idle_worker_is_woken_by_another_stores_post(durable_url, open_store, monkeypatch):
    monkeypatch.setattr(dispatcher, "LOOK_SECONDS", 600)
    bot, webhook = Bot(), open_store(durable_url)
    async with open_store(durable_url).worker(bot.handle, send=bot.send):
        for count in (1, 2, 3):
            await asyncio.sleep(0.05)
            await webhook.post("chat", count)
            await until(lambda: len(bot.replies) == count)  # noqa: B023
    assert bot.turns == [[1], [2], [3]]
