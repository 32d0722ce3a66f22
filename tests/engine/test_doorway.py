"""The engine's loop loses no work from other threads, and keeps answering while it is busy."""

import asyncio
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from turnstate.engine.doorway import Doorway

PATIENCE = 30


@contextmanager
def running():
    doorway = Doorway()
    loop = asyncio.SelectorEventLoop(doorway)
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield doorway, loop
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def keep_busy(loop):
    loop.call_soon(keep_busy, loop)


def test_work_that_comes_as_the_loop_falls_asleep_is_not_missed():
    arrived = threading.Event()
    with running() as (doorway, _):
        # Answers leave between the loop's last look for work and its sleep.
        doorway.post(lambda: doorway.leaving.append(lambda: doorway.post(arrived.set)))
        assert arrived.wait(PATIENCE)


def test_every_thread_gets_each_of_its_answers():
    def ask(_):
        for _ in range(500):
            answered = threading.Event()
            doorway.post(lambda answered=answered: doorway.leaving.append(answered.set))
            if not answered.wait(PATIENCE):
                return False
        return True

    with running() as (doorway, _), ThreadPoolExecutor(4) as threads:
        assert all(threads.map(ask, range(4)))


def test_a_loop_that_never_sleeps_still_takes_work_answers_and_reads_its_sockets():
    answered, read = threading.Event(), threading.Event()
    near, far = socket.socketpair()
    with near, far, running() as (doorway, loop):
        doorway.post(lambda: (keep_busy(loop), loop.add_reader(near, read.set)))
        doorway.post(lambda: doorway.leaving.append(answered.set))
        assert answered.wait(PATIENCE)
        far.send(b"x")
        assert read.wait(PATIENCE)


def test_the_last_rounds_answers_leave_when_the_loop_closes():
    doorway, answers = Doorway(), []
    loop = asyncio.SelectorEventLoop(doorway)
    doorway.leaving.append(lambda: answers.append("done"))
    loop.close()
    assert answers == ["done"]
