"""What a torture worker does: deliver messages as turns that append to lists, and keep a journal.

Each *attempt* to deliver a message appends a value of its own, so that the store's lists say
exactly which attempts took effect.
"""

import asyncio
import itertools
import json
import random
import time
import zlib
from functools import partial
from pathlib import Path
from typing import NamedTuple

import turnstate
from tests.faults.broken import broken_backend

LIST = "appended-values"
"""The state key. Of a turn's requests only its commit spells it out, so the proxy looks for it."""

LEASE_SECONDS = 0.25
TASKS = 4
LIST_LENGTH = 25
"""At about this length all move on to new conversations and users, so turns cost the same."""


class Message(NamedTuple):
    conversation: str
    user: str
    shared: str | None
    """A scope that nobody holds, which one message in ten also appends to."""


def message(seed, keys, number):
    """`keys` is how many conversations, and how many users, are in use at a time."""
    rng, generation = random.Random(f"{seed} {number}"), number // (keys * LIST_LENGTH)
    return Message(
        f"c{generation}-{rng.randrange(keys)}",
        f"u{generation}-{rng.randrange(keys)}",
        f"s{generation}" if rng.random() < 0.1 else None,
    )


def digest(values):
    """Stands for a list in the journal."""
    return [len(values), zlib.crc32(" ".join(values).encode())]


async def lists_of(view):
    """The lists in a turn or a snapshot."""
    return {
        "state": view.conversation.get(LIST, []),
        "history": [each["content"] for each in await view.history.messages()],
        "user": view.user.get(LIST, []),
    }


class Abort(Exception):
    """A handler's own failure."""


async def handle(turn, value, shared, note, rng):
    note(saw={name: digest(seen) for name, seen in (await lists_of(turn)).items()})
    turn.conversation.setdefault(LIST, []).append(value)
    await asyncio.sleep(rng.random() * 0.002)
    turn.user.setdefault(LIST, []).append(value)
    turn.history.append({"role": "user", "content": value})
    turn.result = value
    if shared:
        scope = await turn.scope(shared, per="namespace")
        scope.modify("values", lambda values: [*values, value], default=[])
    if rng.random() < 0.1:
        await turn.save()
        note(saved=True)
    if rng.random() < 0.01:
        raise Abort


class Worker(NamedTuple):
    url: str
    flaw: object
    seed: int
    keys: int
    journal: Path
    slot: int
    issued: object
    """Shared memory, as is `acknowledged`. Each worker writes only its slot: no lock to die in."""
    acknowledged: object

    async def run(self):
        with self.journal.open("ab", buffering=0) as file:
            await self._work(lambda **line: file.write(json.dumps(line).encode() + b"\n"))

    async def _work(self, note):
        place = partial(broken_backend, self.url, self.flaw) if self.flaw else self.url
        store = turnstate.open(place, lease=LEASE_SECONDS)
        rng = random.Random(f"{self.seed} {self.journal.stem}")
        values = (f"{self.journal.stem}.{count}" for count in itertools.count())

        async def task():
            while True:
                newest, dice = max(self.issued), rng.random()
                # Recent enough to be still running, or to have died with its worker.
                number = max(0, newest - rng.randrange(40))
                if dice < 0.04:
                    await self._look(store, note, number)
                    continue
                if dice > 0.12:
                    number = self.issued[self.slot] = newest + 1
                while not await self._deliver(store, note, rng, number, next(values)):
                    await asyncio.sleep(0.01)

        await asyncio.gather(*(task() for _ in range(TASKS)))

    async def _deliver(self, store, note, rng, number, value):
        """Try once, and say whether the message is known to be in the store."""
        conversation, user, shared = message(self.seed, self.keys, number)
        note = partial(note, value=value, message=number)
        try:
            async with store.turn(conversation, user=user, id=number, resume=True) as turn:
                if not turn.resumed:
                    await handle(turn, value, shared, note, rng)
                result = turn.result
        except turnstate.DuplicateTurn as earlier:
            note(outcome="DuplicateTurn", result=earlier.result)
        except Exception as error:
            note(**failure(error))
            return False
        else:
            outcome = "resumed" if turn.resumed else "acknowledged"
            note(outcome=outcome, result=result, at=time.monotonic())
            self.acknowledged[self.slot] += not turn.resumed
        return True

    async def _look(self, store, note, number):
        conversation, user, _ = message(self.seed, self.keys, number)
        note = partial(note, message=number, at=time.monotonic())
        try:
            lists = await lists_of(await store.read(conversation, user=user))
        except Exception as error:
            note(**failure(error))
        else:
            note(outcome="snapshot", saw={name: digest(seen) for name, seen in lists.items()})


def run_together(workers):
    async def all_of_them():
        await asyncio.gather(*(worker.run() for worker in workers))

    asyncio.run(all_of_them())


def failure(error):
    """Name an error by the promise that it makes. One that no fault explains is a finding."""
    if not isinstance(error, turnstate.CorruptRecord):
        for kind in (Abort, turnstate.LeaseLost, turnstate.CommitUnknown, turnstate.StorageError):
            if isinstance(error, kind):
                return {"outcome": kind.__name__}
    return {"outcome": "unexpected", "error": repr(error)}
