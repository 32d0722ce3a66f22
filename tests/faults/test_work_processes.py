"""Workers that are really killed: around a step, after a save, in a send, and by a message."""

import asyncio
import json
import multiprocessing
import os
import signal

import pytest

import turnstate
from tests.faults.processes import Processes
from tests.work.support import listed, until


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def serve(url, journal, moment):
    """Notes each moment that it passes, and dies at the one given."""

    def reach(name, *facts):
        with journal.open("a") as file:
            print(json.dumps([name, *facts]), file=file)
        if name == moment:
            die()

    async def handle(turn):
        payloads = [each.payload for each in turn.incoming]
        await turn.step("pay", reach, "effect", payloads, turn.idempotency_key("pay"))
        reach("recorded")
        if not turn.resumed:
            turn.conversation.setdefault("seen", []).append(payloads)
            turn.send(payloads)
            await turn.save()
        reach("saved")
        turn.after_commit(lambda: reach("committed"))

    async def send(reply):
        reach("sent", reply.payload, reply.id)

    store = turnstate.open(url, lease=0.2).sync
    if moment in (None, "sent"):
        store.worker(handle, merge=0).drain()
        store.worker(send=send).drain()
    else:
        store.worker(handle, merge=0).drain()


async def exit_code(function, *arguments):
    with Processes() as processes:
        process = processes.start(function, *arguments)
        await until(lambda: not process.is_alive())
        return process.exitcode


@pytest.mark.parametrize("moment", ["effect", "recorded", "saved", "committed", "sent"])
async def test_a_kill_repeats_only_what_was_not_yet_recorded(
    sqlite_url, open_store, tmp_path, moment
):
    store, journal = open_store(sqlite_url), tmp_path / "journal"
    for payload in "ab":
        await store.post("c", payload, user="u")
    assert await exit_code(serve, sqlite_url, journal, moment) == -signal.SIGKILL
    await store.post("c", "later", user="u")
    assert await exit_code(serve, sqlite_url, journal, None) == 0
    lines, turns = list(map(json.loads, journal.read_text().splitlines())), [["a", "b"], ["later"]]
    for name in ("effect", "sent"):
        calls = [facts for each, *facts in lines if each == name]
        assert [payloads for payloads, _ in calls] == turns[:1] * (moment == name) + turns
        assert len({key for _, key in calls}) == 2
    assert ((await store.read("c")).conversation["seen"], await listed(store)) == (turns, [])


def serve_poison(url, attempts):
    running = set()

    async def handle(turn):
        running.add(turn.conversation_id)
        await asyncio.sleep(0.05)  # for the others to begin
        if turn.conversation_id == "poison":
            die()
        while "poison" in running:
            await asyncio.sleep(1)
        await asyncio.sleep(0.1)

    turnstate.open(url, lease=0.1).sync.worker(handle, attempts=attempts).drain()


@pytest.mark.parametrize(("attempts", "failures"), [(1, 0), (3, 0), (4, 2)])
async def test_a_message_that_kills_every_worker_is_parked_and_no_bystander(
    sqlite_url, open_store, attempts, failures
):
    store, tries = open_store(sqlite_url), []

    async def fail(turn):
        tries.append(1)
        raise KeyError if len(tries) <= failures else turnstate.LeaseLost("costs no try")

    await store.post("worn", 0)
    async with store.worker(fail, attempts=attempts, backoff=0):
        await until(lambda: len(tries) > failures)
    for conversation in ("poison", "bystander"):
        await store.post(conversation, 0)
    deaths = 0
    while await exit_code(serve_poison, sqlite_url, attempts):
        deaths += 1
        assert deaths <= max(attempts, 2)
    assert await listed(store, "conversation", "error", "parked") == [
        ("poison", "WorkerDied", True)
    ]


def terminate_a_child_under_run():
    async def handle(turn):
        forking = multiprocessing.get_context("fork")
        ready = forking.Event()
        if not (child := os.fork()):
            ready.set()
            signal.alarm(20)
            while True:
                signal.pause()
        ready.wait()
        os.kill(child, signal.SIGTERM)
        os._exit(os.WTERMSIG(os.waitpid(child, 0)[1]))

    store = turnstate.open("memory://").sync
    store.post("c", 1)
    store.worker(handle).run()


async def test_a_child_that_a_handler_forks_still_ends_at_sigterm():
    assert await exit_code(terminate_a_child_under_run) == signal.SIGTERM
