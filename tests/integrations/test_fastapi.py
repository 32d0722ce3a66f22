"""Streamed replies under a real uvicorn: both kinds of generator, with and without middleware."""

import asyncio
import gc
import itertools
import threading
from contextlib import asynccontextmanager, suppress

import anyio
import httpx
import pytest
from fastapi import BackgroundTasks, FastAPI, HTTPException, Response
from fastapi.middleware.gzip import GZipMiddleware

import turnstate
from tests.support.web import serving
from turnstate.integrations import fastapi as integration
from turnstate.integrations.fastapi import AfterCommit, TurnResponse

notes = turnstate.RunVar(list)


class Bot:
    """Runs a script, a plain generator, as either kind. It waits by yielding an event."""

    def __init__(self, store, kind, layers):
        self.store, self.kind, self.options = store, kind, {}
        self.arrived, self.ended = asyncio.Semaphore(0), asyncio.Semaphore(0)
        self.errors, self.background = [], []
        self.loop = asyncio.get_running_loop()
        self.app = app = FastAPI()

        @app.post("/")
        def endpoint(tasks: BackgroundTasks, id: str | None = None, wait: float | None = None):
            tasks.add_task(lambda: self.background.append(store.current()))
            content = self.blocking() if kind == "sync" else self.asynchronous()
            self.loop.call_soon_threadsafe(self.arrived.release)
            return TurnResponse(store.turn("chat", id=id, wait=wait), content, **self.options)

        if layers > 1:
            app.add_middleware(GZipMiddleware, minimum_size=1)
        for _ in range(layers):
            app.middleware("http")(lambda request, call_next: call_next(request))

    def blocking(self):
        steps = self.script(turnstate.current())
        try:
            for step in steps:
                if isinstance(step, asyncio.Event):
                    asyncio.run_coroutine_threadsafe(step.wait(), self.loop).result(60)
                else:
                    yield step
        except GeneratorExit:
            if self.saves:
                turnstate.current().save()
            if not self.swallows:
                raise

    async def asynchronous(self):
        try:
            for step in self.script(turnstate.current()):
                if isinstance(step, asyncio.Event):
                    await step.wait()
                else:
                    yield step
        except asyncio.CancelledError:
            await asyncio.sleep(0)
            if self.saves:
                await turnstate.current().save()
            if not self.swallows:
                raise

    saves = swallows = False

    def script(self, turn):
        turn.conversation["n"] = count = turn.conversation.get("n", 0) + 1
        turn.result = f"number {count}"
        yield "number "
        yield str(count).encode()

    async def __call__(self, scope, receive, send):
        try:
            await self.app(scope, receive, send)
        except Exception as error:
            self.errors.append(error)
            raise
        finally:
            assert self.store.current() is None
            self.ended.release()

    async def state(self):
        """What is stored. It fails if the conversation is still held."""
        async with self.store.turn("chat", wait=0) as turn:
            return turn.conversation.to_dict()


@pytest.fixture(params=["async", "sync"])
def kind(request):
    return request.param


@pytest.fixture(params=[0, 1], ids=["bare", "middleware"])
def layers(request):
    return request.param


@pytest.fixture
async def bot(open_store, sqlite_url, kind, layers):
    return Bot(open_store(sqlite_url), kind, layers)


@asynccontextmanager
async def held(store):
    """Holds the conversation from a task of its own, whose context no request inherits."""
    entered, leave = asyncio.Event(), asyncio.Event()

    async def hold():
        async with store.turn("chat"):
            entered.set()
            await leave.wait()

    task = asyncio.create_task(hold())
    await entered.wait()
    try:
        yield
    finally:
        leave.set()
        await task


async def test_fifty_requests_at_once_all_apply_in_turn_and_wait_without_a_thread(bot):
    async with serving(bot) as client:
        async with held(bot.store):
            requests = asyncio.gather(*(client.post("/") for _ in range(50)))
            for _ in range(50):  # more than the pool has threads, and each endpoint needs one
                await bot.arrived.acquire()
            await anyio.to_thread.run_sync(int)
        replies = {response.text for response in await requests}
    assert replies == {f"number {n}" for n in range(1, 51)}
    assert await bot.state() == {"n": 50}
    assert bot.background == [None] * 50


async def test_a_blocking_reply_goes_on_while_the_thread_pool_is_full(open_store):
    bot, proceed = Bot(open_store("memory://"), "sync", 0), asyncio.Event()
    bot.script = lambda turn: ["a", proceed, "b", "c"]
    pool = anyio.to_thread.current_default_thread_limiter()
    async with serving(bot) as client, client.stream("POST", "/") as response:
        for borrower in range(40):
            await pool.acquire_on_behalf_of(borrower)
        proceed.set()
        assert await response.aread() == b"abc"
        pool.release_on_behalf_of(0)


async def test_a_second_delivery_while_the_first_streams_gets_the_stored_result(bot):
    proceed, count = asyncio.Event(), bot.script
    bot.script = lambda turn: itertools.chain([""], [proceed], count(turn))
    bot.options = {"headers": {"x-bot": "yes"}}
    async with serving(bot) as client, client.stream("POST", "/?id=m1") as first:
        second = asyncio.create_task(client.post("/?id=m1"))
        for _ in range(2):
            await bot.arrived.acquire()
        proceed.set()
        assert await first.aread() == (await second).content == b"number 1"
        assert (await second).headers["x-bot"] == "yes"
    assert await bot.state() == {"n": 1}
    assert len(bot.background) == 1


@pytest.mark.parametrize("kind", ["async"])
async def test_a_turn_that_cannot_be_entered_is_answered_with_a_status(bot):
    results = {"none": None, "json": {"a": 1}, "bytes": b"data: a\n\n", "text": "<b>"}
    for turn_id, result in results.items():
        async with bot.store.turn("chat", id=turn_id) as turn:
            turn.result = result
    with suppress(ZeroDivisionError):
        async with bot.store.turn("chat", id="half") as turn:
            turn.conversation["half"] = True
            await turn.save()
            raise ZeroDivisionError
    bot.options = {"media_type": "text/event-stream"}

    async def answer(query):
        response = await client.post(f"/?{query}")
        return response.status_code, response.headers["content-type"].split(";")[0], response.text

    async with serving(bot) as client:
        assert await answer("id=json") == (200, "application/json", '{"a":1}')
        assert await answer("id=bytes") == (200, "text/event-stream", "data: a\n\n")
        assert await answer("id=text") == (200, "text/plain", "<b>")
        assert (await answer("id=none"))[0] == (await answer("id=half"))[0] == 409
        async with held(bot.store):
            busy = await client.post("/?wait=0")
        assert (busy.status_code, busy.headers["retry-after"]) == (503, "1")
    assert bot.errors == bot.background == []


async def test_replay_and_the_apps_own_handlers_answer_instead(open_store):
    bot = Bot(open_store("memory://"), "async", 0)
    bot.app.add_exception_handler(turnstate.TurnBusy, lambda *_: Response(status_code=429))
    bot.options = {"replay": lambda result: Response(f"again: {result}")}
    async with serving(bot) as client:
        await client.post("/?id=m1")
        assert (await client.post("/?id=m1")).text == "again: number 1"
        async with held(bot.store):
            assert (await client.post("/?wait=0")).status_code == 429


async def test_an_error_before_the_first_chunk_is_an_ordinary_error_response(bot):
    def script(turn):
        turn.conversation["n"] = 1
        raise HTTPException(403)

    bot.script = script
    async with serving(bot) as client:
        assert (await client.post("/")).status_code == 403
    assert await bot.state() == {}


async def test_the_last_chunk_is_sent_only_after_the_commit(bot, monkeypatch):
    monkeypatch.setattr(integration, "HOLD_SECONDS", 60)
    app, seen = bot.app, []

    async def watched(scope, receive, send):
        async def look(message):
            if b"saved" in message.get("body", b""):
                seen.append((await bot.store.read("chat")).version)
            await send(message)

        await app(scope, receive, look)

    def script(turn):
        turn.conversation["n"] = 1
        yield from ["one ", "two ", "saved"]

    bot.app, bot.script = watched, script
    async with serving(bot) as client:
        assert (await client.post("/")).text == "one two saved"
    assert seen == [1]


@pytest.mark.parametrize("layers", [0, 1, 3])
@pytest.mark.parametrize("failing", ["commit", "generator"])
async def test_a_failed_turn_is_never_seen_as_a_complete_reply(bot, failing, caplog):
    proceed = asyncio.Event()
    bot.options = {"headers": {"content-length": "7"}}

    def script(turn):
        turn.conversation["n"] = []
        yield from ["working", proceed, AfterCommit("saved")]
        turn.conversation["n"].append(object() if failing == "commit" else 1 / 0)

    bot.script = script
    async with serving(bot) as client, client.stream("POST", "/") as response:
        chunks = response.aiter_text()
        assert await anext(chunks) == "working"
        proceed.set()
        with pytest.raises(httpx.RemoteProtocolError):
            await anext(chunks)
    assert await bot.state() == {}
    assert bot.background == []
    assert ("UnsupportedValue" if failing == "commit" else "ZeroDivisionError") in caplog.text


async def test_a_failed_after_commit_function_leaves_the_reply_whole(bot):
    threads = []

    def fail():
        threads.append(threading.current_thread())
        raise ZeroDivisionError

    def script(turn):
        turn.conversation["n"] = 1
        turn.after_commit(fail)
        yield from [AfterCommit("!"), "saved"]

    bot.script = script
    async with serving(bot) as client:
        assert (await client.post("/")).text == "saved!"
    assert await bot.state() == {"n": 1}
    assert [type(error) for error in bot.errors] == [ZeroDivisionError]
    assert (threads == [threading.current_thread()]) == (bot.kind == "async")


async def test_a_client_that_hangs_up_while_it_waits_holds_nothing(bot):
    async with serving(bot) as client, held(bot.store):
        requests = [asyncio.create_task(client.post("/")) for _ in range(5)]
        for _ in requests:
            await bot.arrived.acquire()
        for request in requests:
            request.cancel()
        for _ in requests:
            await bot.ended.acquire()
    assert await bot.state() == {}
    assert bot.errors == bot.background == []


@pytest.mark.parametrize("manner", ["ignores", "swallows", "saves"])
async def test_a_hang_up_during_the_stream_keeps_only_what_was_saved(bot, manner):
    def script(turn):
        turn.conversation["partial"] = True
        yield from itertools.repeat("word " * 100)

    bot.script = script
    setattr(bot, manner, True)
    async with serving(bot) as client:
        async with client.stream("POST", "/") as response:
            assert response.status_code == 200
        await bot.ended.acquire()
    assert await bot.state() == ({"partial": True} if manner == "saves" else {})
    assert bot.errors == bot.background == []


@pytest.mark.parametrize("kind", ["async"])
async def test_a_hang_up_interrupts_a_generator_that_waits_for_its_model(bot):
    def script(turn):
        turn.conversation["partial"] = True
        yield from ["thinking", asyncio.Event()]

    bot.script, bot.saves = script, True
    async with serving(bot) as client:
        async with client.stream("POST", "/"):
            pass
        await bot.ended.acquire()
    assert await bot.state() == {"partial": True}


@pytest.mark.parametrize("layers", [0])
@pytest.mark.parametrize("ending", ["cancelled", "OSError"])
async def test_a_request_that_the_server_ends_holds_and_logs_nothing(bot, ending, caplog):
    bot.script = lambda turn: itertools.repeat("word")
    content = bot.blocking() if bot.kind == "sync" else bot.asynchronous()

    async def send(message):
        if ending == "OSError":
            raise BrokenPipeError
        scope.cancel()
        await asyncio.sleep(0)

    with anyio.CancelScope() as scope:
        await TurnResponse(bot.store.turn("chat"), content)({}, asyncio.Event().wait, send)
    assert await bot.state() == {}
    gc.collect()  # which is when asyncio logs a task's error that nobody asked for
    assert caplog.text == ""


@pytest.mark.parametrize("layers", [0])
async def test_a_response_that_is_never_sent_holds_nothing(bot):
    content = bot.blocking() if bot.kind == "sync" else bot.asynchronous()
    response = TurnResponse(bot.store.turn("chat"), content)
    await asyncio.sleep(0)
    assert (await bot.state(), response.status_code) == ({}, 200)


async def test_the_turn_and_its_run_last_through_the_generator_and_leak_nowhere(bot):
    def script(turn):
        for letter in "abc":
            assert turnstate.current() is turn
            notes.value.append(letter)
            yield str(len(notes.value))

    bot.script = script
    async with serving(bot) as client:
        assert [(await client.post("/")).text for _ in range(2)] == ["123", "123"]
    assert bot.background == [None, None]
    with pytest.raises(turnstate.NoActiveRun):
        await anyio.to_thread.run_sync(lambda: notes.value)


def test_wrong_arguments_are_refused_with_advice(open_store):
    store = open_store("memory://")
    with pytest.raises(TypeError, match="would take up a thread"):
        TurnResponse(store.sync.turn("chat"), (letter for letter in "a"))
    with pytest.raises(TypeError, match="must be a generator"):
        TurnResponse(store.turn("chat"), "text")
