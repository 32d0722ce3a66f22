"""Durable work as each contender does it: steps in a row, and messages from post to send."""

import asyncio
import sqlite3
import threading
import time
import uuid
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from dbos import DBOS, SetEnqueueOptions, SetWorkflowID
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.func import entrypoint, task

import turnstate

STEPS, CHATS, MESSAGES = 100, 64, 5
PATIENCE = 120

DBOS_POLL_SECONDS = 0.05
DBOS_POSTERS = 4
"""No other mix of 1, 10 or 50 ms and 1, 4 or 16 threads that was tried was clearly faster."""


def effect(number):
    return {"order": number, "receipt": f"receipt-{number}"}


def seconds_a_step(step):
    started = time.perf_counter()
    for number in range(STEPS):
        assert step(number) == effect(number)
    return (time.perf_counter() - started) / STEPS


class Channel:
    """Takes one round's replies, and checks that each conversation's come once and in order."""

    def __init__(self):
        self.chats = [uuid.uuid4().hex for _ in range(CHATS)]
        self._got, self._done = defaultdict(list), threading.Event()
        self._lock, self._left = threading.Lock(), CHATS * MESSAGES
        self._started = time.perf_counter()

    def send(self, chat, receipt):
        with self._lock:
            self._got[chat].append(receipt["order"])
            self._left -= 1
            if not self._left:
                self._done.set()

    def seconds_a_message(self):
        assert self._done.wait(PATIENCE)
        seconds = time.perf_counter() - self._started
        assert self._got == {chat: list(range(MESSAGES)) for chat in self.chats}
        return seconds / (CHATS * MESSAGES)


class Ours:
    def __init__(self, store):
        self._store = store

    def steps(self):
        async def run():
            async with self._store.turn(uuid.uuid4().hex, id="message") as turn:
                started = time.perf_counter()
                for number in range(STEPS):
                    assert await turn.step(f"pay:{number}", effect, number) == effect(number)
                return (time.perf_counter() - started) / STEPS

        return asyncio.run(run())

    def messages(self):
        async def handle(turn):
            turn.send(await turn.step("pay", effect, turn.incoming[0].payload))

        async def send(reply):
            channel.send(reply.conversation, reply.payload)

        async def post(chat):
            for number in range(MESSAGES):
                await self._store.post(chat, number, user=chat, id=f"m{number}")

        async def run():
            async with self._store.worker(handle, send=send):
                await asyncio.gather(*map(post, channel.chats))
                return await asyncio.to_thread(channel.seconds_a_message)

        channel = Channel()
        return asyncio.run(run())


class Dbos:
    """Blocking workflows, which are its faster kind, on a queue with a partition for each chat."""

    def __init__(self):
        step = DBOS.step(name="effect")(effect)

        @DBOS.step()
        def send(chat, receipt):
            self._channel.send(chat, receipt)

        @DBOS.workflow()
        def steps():
            return seconds_a_step(step)

        @DBOS.workflow()
        def handle(chat, number):
            send(chat, step(number))

        @DBOS.workflow()
        def nothing():
            pass

        self.steps, self._handle, self._nothing = steps, handle, nothing

    @contextmanager
    def queue(self):
        """Only for its own rounds, since the polling would slow the others down."""
        # A limit of exactly 1 has it take from all partitions in one statement.
        DBOS.register_queue(
            "chats", partition_concurrency=1, polling_interval_sec=DBOS_POLL_SECONDS
        )
        with SetEnqueueOptions(queue_partition_key="first"):
            DBOS.enqueue_workflow("chats", self._nothing).get_result()  # it is being polled
        yield
        DBOS.delete_queue("chats")

    def messages(self):
        def post(number, chat):
            with SetWorkflowID(f"{chat}:{number}"), SetEnqueueOptions(queue_partition_key=chat):
                DBOS.enqueue_workflow("chats", self._handle, chat, number)

        def post_all(chats):
            for number in range(MESSAGES):
                for chat in chats:
                    post(number, chat)

        self._channel = channel = Channel()
        with ThreadPoolExecutor(DBOS_POSTERS) as pool:
            list(pool.map(post_all, (channel.chats[n::DBOS_POSTERS] for n in range(DBOS_POSTERS))))
        return channel.seconds_a_message()


class LangGraph:
    def __init__(self, saver):
        paying = task(effect)

        @entrypoint(checkpointer=saver)
        def flow(_):
            return seconds_a_step(lambda number: paying(number).result())

        self._flow = flow

    def steps(self):
        """The whole run counts, since a task's record is written after its result is given."""
        config, started = {"configurable": {"thread_id": uuid.uuid4().hex}}, time.perf_counter()
        self._flow.invoke("go", config, durability="sync")
        return (time.perf_counter() - started) / STEPS


@contextmanager
def ours(backend, place):
    store = turnstate.open(place)
    with store.sync:
        store.sync.read("first")
        yield Ours(store)


@contextmanager
def dbos(backend, place):
    if backend == "sqlite":
        with closing(sqlite3.connect(place)) as db:  # faster than its default, and as durable
            db.execute("PRAGMA journal_mode = WAL")
        place = f"sqlite:///{place}"
    DBOS(config={"name": "bench", "system_database_url": place, "log_level": "ERROR"})
    try:
        contender = Dbos()
        DBOS.launch()
        yield contender
    finally:
        DBOS.destroy(destroy_registry=True, workflow_completion_timeout_sec=10)


@contextmanager
def langgraph(backend, place):
    with (SqliteSaver if backend == "sqlite" else PostgresSaver).from_conn_string(place) as saver:
        saver.setup()
        yield LangGraph(saver)


CONTENDERS = {"turnstate": ours, "DBOS": dbos, "LangGraph": langgraph}
