"""Proof that the torture test's checks of durable work can fail."""

import asyncio
import random

import pytest

from tests.faults import work_checker, work_load
from turnstate.format import layout
from turnstate.format.agenda import accepting, trying
from turnstate.format.agenda.agenda import Agenda
from turnstate.format.item import new_id
from turnstate.work import sending


def sometimes_drops(kind):
    def flaw(patch):
        accept, rng = accepting.accept, random.Random(0)

        def dropping(item, body, agenda):
            return (item.kind == kind and rng.random() < 0.3) or accept(item, body, agenda)

        patch(accepting, "accept", dropping)

    return flaw


def newest_first(kind):
    def flaw(patch):
        number = Agenda.next_number
        backwards = iter(range(10**9, 0, -1))
        patch(Agenda, "next_number", lambda a: next(backwards) if a.name[:1] == kind else number(a))

    return flaw


def forgets_ids(patch):
    accept = accepting.accept
    patch(
        accepting,
        "accept",
        lambda item, *rest: accept(item._replace(id=f"{item.time} {item.id}"), *rest),
    )


def new_id_at_each_try(patch):
    reply = sending.Reply
    patch(sending, "Reply", lambda *fields: reply(*fields)._replace(id=new_id()))


def forgets_steps(patch):
    patch(trying, "recorded_steps", lambda *_: [])


def fires_at_once(patch):
    accept = accepting.accept
    patch(
        accepting, "accept", lambda item, *rest: accept(item._replace(due=min(item.due, 1)), *rest)
    )


@pytest.mark.parametrize(
    ("flaw", "kind"),
    [
        (sometimes_drops("message"), "message lost"),
        (forgets_ids, "message doubled"),
        (newest_first(layout.INBOX), "message reordered"),
        (fires_at_once, "early timer"),
        (sometimes_drops("reply"), "reply lost"),
        (newest_first(layout.OUTBOX), "reply reordered"),
        (new_id_at_each_try, "reply id"),
        (forgets_steps, "step repeated"),
    ],
)
async def test_the_checker_catches_each_broken_promise(
    flaw, kind, open_store, tmp_path, monkeypatch
):
    async def kinds_found(seed):
        store, path = open_store("memory://"), tmp_path / f"{seed}.journal"
        with work_load.journal(path) as note:
            bot = work_load.Bot(store, note, seed, failures=0.3)
            await asyncio.gather(*map(bot.post_some, "abcd"))
            async with bot.worker():
                await asyncio.gather(*map(bot.post_some, "efgh"))
            found = await work_load.finish(store, note)
        events = work_checker.read_journals([path])
        return {finding.kind for finding in work_checker.check(events, *found)}

    assert await kinds_found("sound") == set()
    flaw(monkeypatch.setattr)
    for seed in range(50):  # a run this short can miss the moment that a flaw needs
        if kind in await kinds_found(seed):
            return
    pytest.fail(f"No {kind} was found.")
