"""A primary with a real synchronous standby: what counts as done, and failing over."""

import asyncio

import pytest

import turnstate
from tests.backends.test_postgres import UNHELD, N, count, turn, until
from tests.backends.test_postgres import connect as connect
from tests.support.postgres import PostgresPair
from turnstate.backends.contract import Disconnected, Write
from turnstate.errors import Unreachable

WAITING = "from pg_stat_activity where wait_event = 'SyncRep'"


@pytest.fixture(scope="module")
def pair():
    with PostgresPair(fsync="off") as pair:
        yield pair


async def commit_unconfirmed(pair, backend):
    write = Write(b"a", b"", b"1", b"1")
    commit = asyncio.create_task(backend.commit(UNHELD, [write], release=False))
    await until(pair.primary, f"bool_or(pg_cancel_backend(pid)) {WAITING}")
    with pytest.raises(Disconnected, match="standby") as caught:
        await commit
    assert caught.value.maybe_applied and await count(backend, b"a") == 1


async def test_a_cancelled_wait_is_no_success_until_the_standby_confirms(pair, connect):
    backend = await connect(pair.new_url() + "&options=-c%20client_min_messages%3Derror")
    pair.standby.freeze()
    try:
        await commit_unconfirmed(pair, backend)
        confirmation = asyncio.create_task(backend.confirm(N))
        await until(pair.primary, f"bool_or(pg_cancel_backend(pid)) {WAITING}")
        await until(pair.primary, f"count(*) > 0 {WAITING}")
        assert not confirmation.done()
    finally:
        pair.standby.thaw()
    await confirmation


async def test_a_new_primary_does_not_confirm_what_the_old_one_showed(pair, connect):
    backend = await connect(pair.new_url())
    pair.standby.crash()
    await commit_unconfirmed(pair, backend)
    pair.primary.crash()
    pair.promote()
    pair.rebuild()
    with pytest.raises(Unreachable, match="failed over") as caught:
        await backend.confirm(N)
    assert not isinstance(caught.value, Disconnected)
    assert await count(backend, b"a") == 0
    await backend.confirm(N)


async def test_turns_go_on_past_a_frozen_first_host(pair, connect):
    url = pair.new_url() + "&connect_timeout=2&command_timeout=2"
    await turn(used := await connect(url), b"a")
    pair.primary.freeze()
    pair.promote()
    pair.primary.sql("alter system reset synchronous_standby_names")
    pair.primary.sql("select pg_reload_conf()")
    try:
        error, new = await asyncio.gather(count(used, b"a"), connect(url), return_exceptions=True)
        assert isinstance(error, Disconnected)
        await turn(used, b"a")
        await turn(new, b"a")
        assert await count(new, b"a") == 3
    finally:
        pair.standby.crash()
        pair.start()


async def test_a_deposed_primary_is_not_believed_that_a_commit_failed(pair, open_store):
    store = open_store(pair.new_url() + "&connect_timeout=1&command_timeout=1", lease=0.2)
    async with store.turn("chat") as first:
        first.conversation["n"] = 1
    pair.primary.freeze()
    pair.promote()
    try:
        await store.read("chat")  # moves on to the new primary
        # The commit reaches the new primary, waits for a standby, and is then sent to the old one.
        with pytest.raises(turnstate.CommitUnknown):
            async with store.turn("chat") as second:
                second.conversation["n"] = 2
                pair.standby.thaw()
    finally:
        pair.standby.crash()
        pair.rebuild()
    assert (await store.read("chat")).conversation == {"n": 2}
