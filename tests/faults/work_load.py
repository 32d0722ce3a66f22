"""The torture test's bot: it posts, handles, takes steps, sets timers and sends, with a journal.

Each message has a name, and so has each try of a turn. A turn appends what it was for to a list.
"""

import asyncio
import itertools
import json
import logging
import random
import time
import zlib
from contextlib import contextmanager, suppress

import turnstate
from tests.faults import workload
from tests.faults.workload import LEASE_SECONDS, LIST, LIST_LENGTH, Abort, failure

POSTERS = 2
BACKLOG = 4
TIMER_SECONDS = 0.02
_DRAIN_SECONDS = 90


def open_store(url):
    return turnstate.open(url, namespace="bots", lease=LEASE_SECONDS)


def has_step(name):
    return zlib.crc32(name.encode()) % 3 > 0


def follow_up(name):
    """The name of the timer that this message's turn sets, if any."""
    return f"after {name}" if zlib.crc32(name.encode()) % 10 == 0 else None


class Bot:
    """All that it stores spells out `LIST`, so the proxy cuts posts, claims and records too."""

    def __init__(self, store, note, name, failures=0.02):
        self._store, self._note, self._failures = store, note, failures
        self._rng = random.Random(name)
        self._names = (f"{name}.{count}" for count in itertools.count())
        self.committed = lambda: None

    def worker(self):
        options = {"merge": 0, "interrupt": True, "attempts": 10**6, "backoff": 0, "limit": 8}
        return self._store.worker(self._handle, send=self._send, **options)

    async def post_some(self, conversation):
        """A few messages in a row, unless the conversation has a backlog."""
        with self._noting_errors(), suppress(turnstate.StorageError):
            if len([item async for item in self._store.pending(conversation)]) < BACKLOG:
                user = f"{conversation}-{self._rng.randrange(2)}"
                for _ in range(self._rng.randint(1, 4)):
                    await self._post(conversation, user)
        await asyncio.sleep(0.02)

    async def _post(self, conversation, user):
        name, has_id = next(self._names), self._rng.random() < 0.5
        after = TIMER_SECONDS if self._rng.random() < 0.1 else None
        payload = {LIST: name, "due": after and time.time() + after}
        options = {"user": user, "id": name if has_id else None, "after": after}
        self._note("posting", name=name, conversation=conversation, is_timer=bool(after))
        await self._store.post(conversation, payload, **options)
        self._note("accepted", name=name)
        if has_id and self._rng.random() < 0.3:
            await asyncio.sleep(self._rng.random() * 0.02)
            await self._store.post(conversation, payload, **options)
            self._note("redelivered")

    async def _handle(self, turn):
        names, this = [each.payload[LIST] for each in turn.incoming], next(self._names)
        if any(time.time() < (each.payload["due"] or 0) for each in turn.incoming):
            self._note("early", name=names[0])
        with self._noting_errors():
            if has_step(names[0]):
                await self._step(turn, names, this)
            await self._dawdle()
            if not turn.resumed:
                turn.conversation.setdefault(LIST, []).append({"try": this, "names": names})
                for part in ("a", "b")[: self._rng.randint(1, 2)]:
                    turn.send({LIST: this + part})
                    turn.conversation[LIST][-1].setdefault("replies", []).append(this + part)
                for timer in filter(None, map(follow_up, names)):
                    due = time.time() + TIMER_SECONDS
                    turn.post({LIST: timer, "due": due}, after=TIMER_SECONDS)
            if self._rng.random() < 0.1:
                await turn.save()
                await self._dawdle()
            turn.after_commit(self.committed)

    async def _step(self, turn, names, this):
        def effect(_):
            self._note("effect", name=names[0], called=called)
            return {LIST: this}

        called = time.monotonic()
        receipt = await turn.step("pay", effect, names)
        is_replay = receipt[LIST] != this
        self._note("replayed" if is_replay else "recorded", name=names[0], receipt=receipt[LIST])

    async def _send(self, reply):
        facts = {"name": reply.payload[LIST], "id": reply.id, "conversation": reply.conversation}
        self._note("sending", **facts)
        await self._dawdle()
        self._note("sent", **facts)

    async def _dawdle(self):
        await asyncio.sleep(self._rng.random() * 0.002)
        if self._rng.random() < self._failures:
            raise Abort

    @contextmanager
    def _noting_errors(self):
        try:
            yield
        except turnstate.TurnStateSealedError:  # it was interrupted
            raise
        except Exception as error:
            if failure(error)["outcome"] == "unexpected":
                self._note("unexpected", error=repr(error))
            raise


@contextmanager
def journal(path):
    with path.open("ab", buffering=0) as file:

        def note(event, **facts):
            line = {"event": event, "at": time.monotonic(), **facts}
            file.write(json.dumps(line).encode() + b"\n")

        yield note


class Worker(workload.Worker):
    async def run(self):
        logging.disable(logging.WARNING)  # of each try that fails
        with journal(self.journal.with_suffix(".events")) as note:
            await self._work(note)

    async def _work(self, note):
        bot = Bot(open_store(self.url), note, self.journal.stem)
        rng = random.Random(f"{self.seed} {self.journal.stem}")

        def committed():
            self.acknowledged[self.slot] += 1

        async def poster():
            while True:
                generation = sum(self.acknowledged) // (self.keys * LIST_LENGTH)
                await bot.post_some(f"c{generation}-{rng.randrange(self.keys // 3)}")

        bot.committed = committed
        async with bot.worker():
            await asyncio.gather(*(poster() for _ in range(POSTERS)))


async def finish(store, note):
    """Do what is left. Gives each conversation's list, and the work that would not go."""
    worker = Bot(store, note, "last", failures=0).worker()
    with suppress(TimeoutError):
        async with asyncio.timeout(_DRAIN_SECONDS):
            while [item async for item in store.pending(parked=False)]:
                await worker.drain()
    ids = [each.id async for each in store.conversations()]
    lists = {each: (await store.read(each)).conversation.get(LIST, []) for each in ids}
    return lists, [item async for item in store.pending()] + [bad async for bad in store.check()]
