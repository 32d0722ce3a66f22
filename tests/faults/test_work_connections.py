"""Connections cut around a post, an answer, a claim, a step's record and a reply's end."""

import asyncio
from urllib.parse import urlsplit

import pytest

from tests.support.proxy import Proxy
from tests.work.support import Bot, is_done, listed, until
from turnstate.format.records import RECEIPTS

WORDS = "words that only one request spells out"
CUTS = ["cut_before", "cut_after", "cut_and_delay"]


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
    return open_store(proxy.url(url))


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("turnstate.engine.database.PATIENCE_SECONDS", 0.02)


async def delivered(proxy, cut):
    assert cut.happened.is_set()
    proxy.deliver()
    await until(cut.delivered.is_set)


@pytest.mark.parametrize("how", CUTS)
async def test_a_post_and_an_answer_that_are_cut_off_are_accepted_once(store, flaky, proxy, how):
    async with store.turn("c", user="u") as turn:
        question = turn.ask("Sure?")
    for accept in (
        lambda: flaky.answer("c", question, WORDS, by="u"),
        lambda: flaky.post("c", WORDS),
        lambda: flaky.post("c", WORDS, id="m"),
    ):
        cut = getattr(proxy, how)(WORDS.encode())
        assert await accept()
        await delivered(proxy, cut)
    assert await listed(store, "kind") == [("answer",), ("message",), ("message",)]


@pytest.mark.parametrize("meanwhile", ["handled", "buried"])
async def test_a_post_whose_receipt_is_gone_is_still_handled_once(store, flaky, proxy, meanwhile):
    bot, cut = Bot(), proxy.cut_after(WORDS.encode(), stay_away=True)
    posting = asyncio.ensure_future(flaky.post("c", WORDS))
    await until(cut.happened.is_set)
    if meanwhile == "handled":
        await bot.drain(store)
    later = [*range(RECEIPTS + 1)] if meanwhile == "buried" else []
    for number in later:
        await store.post("c", number)
    proxy.come_back()
    assert await posting
    await bot.drain(store, merge=0)
    assert (bot.turns, await listed(store)) == ([[WORDS, *later]], [])


@pytest.mark.parametrize("how", CUTS)
@pytest.mark.parametrize("what", ["claim", "record"])
async def test_a_claim_or_a_record_that_is_cut_off_costs_nothing(store, flaky, proxy, how, what):
    effects, tries = [], []

    async def handle(turn):
        tries.append((await listed(store, "attempts"))[0][0])
        await turn.step("pay", lambda: effects.append(1) or WORDS)
        await delivered(proxy, cut)
        if len(tries) == 1:
            raise KeyError

    await store.post("c", WORDS if what == "claim" else 0)
    cut = getattr(proxy, how)(WORDS.encode())
    await flaky.worker(handle, attempts=2, backoff=0).drain()
    assert (tries, effects, await listed(store)) == ([1, 2], [1], [])


async def test_an_outage_costs_no_try_although_another_worker_takes_over(
    store, proxy, url, open_store, impatient
):
    flaky, taken_over = open_store(proxy.url(url), lease=0.2), asyncio.Event()

    async def cut_off(turn):
        proxy.go_away()
        await taken_over.wait()

    async def take_over(turn):
        proxy.come_back()
        taken_over.set()
        await until(is_at_first_try)

    async def is_at_first_try():
        return await listed(store, "attempts") == [(1,)]

    await store.post("c", 1)
    async with flaky.worker(cut_off):
        await until(is_at_first_try)
        await store.worker(take_over, attempts=2, timeout=30).drain()
    assert await listed(store) == []


async def test_a_reply_that_went_out_during_an_outage_is_not_sent_again(
    store, proxy, url, open_store, impatient
):
    sent = []

    async def send(reply):
        sent.append(reply.attempt)
        if reply.attempt == 1:
            proxy.go_away()
            asyncio.get_running_loop().call_later(0.3, proxy.come_back)

    async with store.turn("c") as turn:
        turn.send(1)
    async with open_store(proxy.url(url), lease=0.5).worker(send=send):
        await until(lambda: is_done(store))
    assert sent == [1]
