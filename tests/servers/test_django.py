"""The manual's Django shop, on gunicorn with `ATOMIC_REQUESTS`, killed between its two commits."""

import contextlib
import sqlite3

import httpx
import pytest

from tests.servers.deployment import Deployment, until


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("django")
    url = str(folder / "agent.db")
    with Deployment(folder, url, lease=1, DJANGO_SETTINGS_MODULE="settings") as site:
        site.client = site.gunicorn("--preload", "django_entry:app")
        yield site


def send(site, view, text, chat=None):
    return site.client.post(f"/{view}/{chat or view}/m1", data={"text": text})


def orders(site, item):
    with contextlib.closing(sqlite3.connect(site.folder / "shop.db")) as shop:
        return [id for [id] in shop.execute("select id from shop_order where item = ?", [item])]


def test_a_keyed_step_leaves_one_row_and_one_turn_after_a_kill_between_them(site):
    with pytest.raises(httpx.TransportError):
        send(site, "buy", "die-1")
    [order] = orders(site, "die-1")
    assert site.store.read("buy").version == 0

    until(lambda: send(site, "buy", "die-1").status_code != 429)
    assert send(site, "buy", "die-1").json() == {"result": order}
    assert orders(site, "die-1") == site.store.read("buy").conversation["orders"] == [order]


@pytest.mark.parametrize(("view", "rows"), [("turn_in_atomic", 0), ("atomic_in_turn", 2)])
def test_the_other_arrangements_lose_or_repeat_rows_as_the_manual_says(site, view, rows):
    with pytest.raises(httpx.TransportError):
        send(site, view, f"die-{view}")
    until(lambda: send(site, view, f"die-{view}").is_success)
    assert (len(orders(site, f"die-{view}")), site.store.read(view).version) == (rows, 1)


def test_a_step_that_the_request_could_undo_is_refused(site):
    assert send(site, "step_in_atomic", "cake").status_code == 500
    assert orders(site, "cake") == list(site.store.pending("step_in_atomic")) == []


def test_a_worker_uses_the_orm_for_what_was_posted_on_commit(site):
    assert send(site, "post", "bad", "failed").status_code == 500
    assert send(site, "post", "tea").is_success
    assert site.start("turnstate", "work", "shop.worker:make", "--drain").wait(60) == 0
    assert [site.store.outcome("post", "m1", user=7).result] == orders(site, "tea")
    assert site.store.outcome("failed", "m1", user=7).status == "unknown"


THREADS = """
import django, turnstate
from django.db import connections

django.setup()
store, used = turnstate.open("memory://").sync, []

def query(*_):
    used.append(connections["default"])
    used[-1].ensure_connection()

def handle(turn):
    query()
    turnstate.sync.parallel(query)
    turn.after_commit(query)
    turn.send(1)

def send(reply):
    query()
    raise turnstate.GiveUp

store.post("c", 1)
store.worker(handle, send=send).drain()
assert [each.connection for each in used] == [None] * 4, used
"""


def test_no_thread_of_ours_ends_with_a_connection_of_djangos_open(site):
    (site.folder / "threads.py").write_text(THREADS)
    assert site.start("threads").wait(60) == 0
