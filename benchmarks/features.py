"""Every feature, written once for the async and the blocking store, and the store that they meet.

All of that store grows with its size: the chats, the long one's messages, keys and versions, and
its user's notes and timers. A feature is marked as `linear` if its job grows too.
"""

import asyncio
import inspect
import itertools
import random
from contextlib import asynccontextmanager

import turnstate
from turnstate import ChatHistoryProvider, InvokedContext, InvokingContext, UserState

CHATS, TURNS, NOTES = 100, 100, 50
"""At size 1. Each chat has three turns; `TURNS` is for the long one."""

FEATURES, LINEAR = {}, set()
numbers = itertools.count()
_chance = random.Random(17)
_LETTERS = ["etaoinshrdlucm"] * 8 + ["оеаинтсрвл", "的一是不了人我在有他"]
_WORDS = ["".join(_chance.choices(each, k=_chance.randint(2, 8))) for each in _LETTERS * 300]
_WEIGHTS = list(itertools.accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))
WORD = _WORDS[200]


def text(words):
    return " ".join(_chance.choices(_WORDS, cum_weights=_WEIGHTS, k=words))


def exchange():
    """In Anthropic's format, with a tool call."""
    call = {"type": "tool_use", "id": f"t{next(numbers)}", "name": "look", "input": {"q": text(3)}}
    result = {"type": "tool_result", "tool_use_id": call["id"], "content": text(60)}
    return [
        {"role": "user", "content": text(15)},
        {"role": "assistant", "content": [call]},
        {"role": "user", "content": [result]},
        {"role": "assistant", "content": text(40)},
    ]


async def fill(store, size):
    async def talk(conversation, user, turns):
        for n in range(turns):
            async with store.turn(conversation, user=user, id=n) as turn:
                turn.history.extend(exchange())
                turn.conversation[f"key {n}"] = turn.user[f"key {n}"] = text(5)
                turn.meta["title"] = text(3)

    chats = (talk(f"chat {n}", f"user {n // 10}", 3) for n in range(CHATS * size))
    await asyncio.gather(talk("long", "talker", TURNS * size), *chats)
    async with store.turn("long", user="talker") as turn:
        for n in range(NOTES * size):
            turn.memory.add(text(10), key=f"note {n}")
            turn.post("nudge", after=86_400, key=f"timer {n}")


async def done(result):
    return await result if inspect.isawaitable(result) else result


async def listed(items, most=None):
    if not hasattr(items, "__aiter__"):
        return list(itertools.islice(items, most))
    found = []
    async for item in items:
        found.append(item)
        if len(found) == most:
            break
    return found


@asynccontextmanager
async def within(context):
    if hasattr(context, "__aenter__"):
        async with context as entered:
            yield entered
    else:
        with context as entered:
            yield entered


def feature(*, linear=False):
    """Marks a function that prepares whatever it needs, and gives the coroutine that is timed."""

    def register(prepare):
        FEATURES[prepare.__name__.replace("_", " ")] = prepare
        if linear:
            LINEAR.add(prepare.__name__.replace("_", " "))

    return register


def call(name, what, *, linear=False):
    async def prepare(store):
        async def timed():
            result = await done(what(store))
            if hasattr(result, "__next__") or hasattr(result, "__anext__"):
                await listed(result)

        return timed()

    prepare.__name__ = name
    feature(linear=linear)(prepare)


def in_turn(name, what, *, linear=False):
    """A turn of the long chat that takes one exchange, after doing this."""

    async def turn(store):
        async with within(store.turn("long", user="talker", id=f"m{next(numbers)}")) as turn:
            await done(what(turn))
            turn.history.extend(EXCHANGES[next(numbers) % len(EXCHANGES)])

    call(name, turn, linear=linear)


EXCHANGES = [exchange() for _ in range(50)]
VISITS = turnstate.Key("visits", list[int], default=list)


async def _shared(turn):
    scope = await done(turn.scope("totals", per="namespace"))
    scope.modify("turns", lambda n: n + 1, default=0)


async def _provider(turn):
    twin, provider = getattr(turn, "asynchronous", turn), ChatHistoryProvider(max_tokens=8000)
    window = await provider.invoking(InvokingContext(twin, EXCHANGES[0][:1]))
    await provider.invoked(InvokedContext(twin, window, EXCHANGES[0][-1:]))


def _fork(turn):
    def branch(n):
        turnstate.current().conversation[f"branch {n}"] = next(numbers)

    async def in_task(n):
        branch(n)

    if isinstance(turn, turnstate.Turn):
        return turnstate.fork(range(4), in_task)
    return turnstate.sync.fork(range(4), branch)


in_turn("turn", lambda turn: turn.conversation.update(n=next(numbers)))
in_turn("typed key", lambda turn: turn.user[VISITS].append(1))
in_turn("shared scope", _shared)
in_turn("last 40", lambda turn: turn.history.messages(last=40))
in_turn("entries", lambda turn: turn.history.entries(-40))
in_turn("all messages", lambda turn: turn.history.messages(), linear=True)
in_turn("window", lambda turn: turn.history.window(max_tokens=8000))
in_turn("translated", lambda turn: turn.history.window(max_tokens=8000, format="openai-chat"))
in_turn("provider", _provider)
in_turn("regenerate", lambda turn: turn.history.truncate(len(turn.history) - 4))
in_turn("fork", _fork)
in_turn("step", lambda turn: turn.step("pay", int, 1))
in_turn("timer", lambda turn: turn.post("nudge", after=86_400, key="timer 0"))
in_turn("question", lambda turn: turn.ask("Sure?", key="sure"))
in_turn("note", lambda turn: turn.memory.add(text(10), key="note 0"))
in_turn("all notes", lambda turn: turn.memory.list(), linear=True)
in_turn("search in a turn", lambda turn: turn.memory.everywhere.search(WORD), linear=True)

call("read", lambda store: store.read("long", user="talker"))
call("read at a version", lambda store: _read_earlier(store), linear=True)
call("log of 20", lambda store: listed(store.log("long"), 20))
call("chat list", lambda store: store.conversations(limit=20))
call("a user's chats", lambda store: store.conversations(user="user 3", limit=20))
call("annotate", lambda store: store.annotate("long", seen=next(numbers)))
call("outcome", lambda store: store.outcome("long", 7, user="talker"))
call("search", lambda store: store.search(WORD, user="user 3"))
call("search the long chat", lambda store: store.search(WORD, user="talker"), linear=True)
call("find for a user", lambda store: store.find(WORD, user="user 3"))
call("find", lambda store: store.find("nowhere"), linear=True)
call("pending", lambda store: store.pending(), linear=True)
call("namespaces", lambda store: store.namespaces())
call("sweep", lambda store: store.sweep())
call("export a user", lambda store: store.export(user="user 3"))
call("export", lambda store: store.export(), linear=True)
call("check", lambda store: store.check(), linear=True)
call("stats", lambda store: store.stats(), linear=True)


async def _read_earlier(store):
    return await done(store.read("long", at=(await done(store.read("long"))).version - 20))


@feature()
async def agent_state(store):
    visits = UserState(getattr(store, "asynchronous", store)).create_property("count", int)

    async def timed():
        async with within(store.turn("long", user="talker")) as turn:
            await visits.set(turn, await visits.get(turn, 0) + 1)

    return timed()


@feature()
async def post_handle_and_send(store):
    def handle(turn):
        turn.history.extend(EXCHANGES[0])
        turn.send("reply")

    async def handle_in_task(turn):
        handle(turn)

    async def timed():
        await done(store.post("long", "hello", user="talker"))
        await done(worker.drain())

    if isinstance(store, turnstate.Store):
        worker = store.worker(handle_in_task, send=lambda reply: asyncio.sleep(0))
    else:
        worker = store.worker(handle, send=id)
    return timed()


def on_a_copy(name, what):
    async def prepare(store):
        await done(store.delete("copy"))
        version = await done(store.copy("long", "copy"))

        async def timed():
            await done(what(store, version))

        return timed()

    prepare.__name__ = name
    feature(linear=True)(prepare)


async def _in_copy(store, what):
    async with within(store.turn("copy", user="talker")) as turn:
        await done(what(turn))


on_a_copy("rewind", lambda store, version: store.rewind("copy", to=version - 5))
on_a_copy("forget", lambda store, _: _in_copy(store, lambda turn: turn.forget([0])))
on_a_copy("compact", lambda store, _: _in_copy(store, lambda t: t.history.compact(str, keep=20)))
on_a_copy("delete", lambda store, _: store.delete("copy"))


@feature(linear=True)
async def copy(store):
    async def timed():
        await done(store.copy("long", "copy"))

    await done(store.delete("copy"))
    return timed()


@feature()
async def erase_a_user(store):
    async def timed():
        await done(store.erase_user("leaver"))

    await done(store.delete("copy"))
    for n in range(5):
        async with within(store.turn(f"leaving {n}", user="leaver")) as turn:
            turn.history.extend(EXCHANGES[n])
    return timed()


@feature(linear=True)
async def restore_and_drop_a_namespace(store):
    async def timed():
        await done(store.namespace("other").restore(lines))
        await done(store.drop_namespace("other"))

    lines = await listed(store.export())
    return timed()
