"""What the tests of operating share: quick turns, and a way under the store to its records."""

import asyncio
import os
from contextlib import contextmanager

from turnstate.backends.contract import Lease, Load, Outcome, Span, Write
from turnstate.format import layout


def message(text, role="user"):
    return {"role": role, "content": text}


async def say(store, conversation, user, *texts, id=None, result=None, **state):
    async with store.turn(conversation, user=user, id=id) as turn:
        turn.history.extend(map(message, texts))
        turn.conversation.update(state)
        turn.result = result


async def texts(store, conversation, at=None):
    snapshot = await store.read(conversation, at=at)
    return [each["content"] for each in await snapshot.history.messages()]


async def collect(items):
    return [item async for item in items]


async def exported(store, **options):
    return b"".join(await collect(store.export(**options)))


def place_of(store):
    return store.documents


async def stored(store, name):
    """The document as the backend has it."""
    return await place_of(store).read(name, [Span(b"\0", b"\xff")])


async def everything(store):
    """Every record of the namespace, unwrapped, so that no word hides in a compressed one."""
    place, found = place_of(store), []
    async for names in place.names():
        for name in names:
            document, envelope = await stored(store, name), place.envelope(name)
            found.append(name)
            for key, value in {b"": document.head, **document.cells}.items():
                found += [key, envelope.unwrap(key, value)]
    return b"\n".join(found)


async def overwrite(store, name, **changes):
    """Change a document behind the store's back. The new stamp gets it past every cache."""

    async def write(database):
        [now] = await database.read(store._namespace, [Load(name)])
        write = Write(name, now.stamp, os.urandom(8), now.head, now.updated, now.expires)
        lease = Lease(store._namespace, (), b"token", 1)
        outcome = await database.backend.commit(lease, [write._replace(**changes)], release=False)
        assert outcome is Outcome.DONE

    await place_of(store).run(write)


async def expire(store, conversation):
    """Move its time to expire into the past, in place of waiting for it."""
    await overwrite(store, layout.conversation_name(conversation), expires=1000)


@contextmanager
def pause_before(owner, name, monkeypatch, *, call=1):
    """Stop the `call`th call of an async method until `go` is set. Gives `(reached, go)`."""
    reached, go, original, calls = asyncio.Event(), asyncio.Event(), getattr(owner, name), []

    async def paused(*arguments, **options):
        calls.append(None)
        if len(calls) == call:
            reached.set()
            await go.wait()
        return await original(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(owner, name, paused)
        yield reached, go
