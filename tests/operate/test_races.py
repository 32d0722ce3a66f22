"""Every operation at once with running turns, from two stores as from two processes."""

import asyncio
import contextlib
import itertools

import pytest

import turnstate
from tests.operate.tools import collect, everything, exported, message, texts
from turnstate.format import builder

OLD, NEW = turnstate.generate_key(), turnstate.generate_key()


class Said(list):
    allowed = 0
    """Turns pause here, or on a slow machine they would run past the versions that are kept."""


async def talk(store, conversation, user, stop, said):
    """Keeps `last` equal to the newest message, so that a torn conversation shows."""
    for number in itertools.count():
        async with store.turn(conversation, user=user, id=number) as turn:
            turn.conversation["last"] = text = f"{user} {number}"
            turn.user["last"] = text
            turn.history.append(message(text))
        said.append(text)
        while len(said) >= said.allowed and not stop.is_set():
            await asyncio.sleep(0.002)
        if stop.is_set():
            return


@contextlib.asynccontextmanager
async def chatter(store, *users):
    stop, said = asyncio.Event(), Said()
    async with asyncio.TaskGroup() as group:
        for user in users:
            group.create_task(talk(store, "chat", user, stop, said))
        await more(said)
        yield said
        stop.set()


async def more(said):
    wanted, said.allowed = len(said) + 3, len(said) + 35
    while len(said) < wanted:
        await asyncio.sleep(0.002)


async def assert_whole(store, conversation):
    snapshot = await store.read(conversation)
    with contextlib.suppress(turnstate.VersionUnavailable):  # deleted since
        newest = [each["content"] for each in await snapshot.history.messages(last=1)]
        assert newest == list(snapshot.conversation.values())


@pytest.fixture
def stores(url, open_store):
    bot = open_store(url, key=[OLD, NEW])
    return bot, bot if url == "memory://" else open_store(url, key=[NEW, OLD])


async def test_copies_exports_and_checks_beside_turns_are_whole(stores, monkeypatch):
    monkeypatch.setattr(builder, "WRITE_BYTES", 4000)
    bot, operator = stores
    async with chatter(bot, "ann", "bob") as said:
        for number in range(3):
            await operator.copy("chat", number)
            await assert_whole(operator, number)
            elsewhere = operator.namespace(number)
            await elsewhere.restore(operator.export())
            await assert_whole(elsewhere, "chat")
            assert await collect(operator.check()) == await collect(elsewhere.check()) == []
            await operator.reencrypt()
            await more(said)
    history = await texts(bot, "chat")
    assert sorted(history) == sorted(said)
    copied = await texts(bot, 2)
    assert copied == history[: len(copied)] != []


async def test_rewinds_beside_turns_lose_no_commit(stores):
    bot, operator = stores
    async with chatter(bot, "ann", "bob") as said:
        for _ in range(5):
            to = (await operator.read("chat")).version - 1
            version = await operator.rewind("chat", to=to)
            assert await texts(operator, "chat", at=version) == await texts(operator, "chat", at=to)
            await more(said)
            await assert_whole(operator, "chat")
    assert (await bot.read("chat")).version == len(said) + 5


async def test_erasures_beside_turns_take_all_that_came_before_and_nothing_of_others(stores):
    bot, operator = stores
    async with chatter(bot, "ann", "bob") as said:
        for _ in range(3):
            await more(said)
            before = {text for text in said if text.startswith("ann")}
            await operator.erase_user("ann")
            assert not before & {*await texts(operator, "chat")}
    await operator.erase_user("ann")
    assert await texts(bot, "chat") == [text for text in said if text.startswith("bob")]
    assert b'"user": "ann"' not in await exported(bot)
    assert await collect(bot.check()) == []


async def test_deletes_beside_turns_leave_whole_conversations(stores):
    bot, operator = stores
    async with chatter(bot, "ann", "bob") as said:
        for _ in range(4):
            before = set(said)
            await operator.delete("chat")
            await more(said)
            assert not before & {*await texts(operator, "chat")}
            await assert_whole(operator, "chat")
    assert await collect(bot.check()) == []


async def test_expiry_and_sweeps_beside_turns_fail_no_turn(url, open_store):
    bot = open_store(url, ttl=0.002)
    async with chatter(bot, "ann", "bob") as said:
        while len(said) < 30:
            await bot.sweep()
            await assert_whole(bot, "chat")
            assert await collect(bot.check()) == []
    await asyncio.sleep(0.05)
    await bot.sweep()
    assert b"cchat" not in await everything(bot)


@pytest.mark.parametrize("comes_back", [False, True])
@pytest.mark.parametrize("into", ["history", "user", "scope block"])
async def test_what_was_read_of_a_user_is_not_stored_after_their_erasure(store, into, comes_back):
    async with store.scope(per="user", user="ann") as ann:
        ann["address"] = "Elm Street"

    async def erase():
        await store.erase_user("ann")
        if comes_back:
            async with store.scope(per="user", user="ann") as ann:
                ann["is_new"] = True

    async def work():
        if into == "scope block":
            async with store.scope(per="user", user="ann") as ann:
                ann["ships_to"] = ann["address"]
                await erase()
            return
        async with store.turn("chat", user="ann", hold_user=False) as turn:
            if into == "history":
                turn.history.append(message(turn.user["address"]))
            else:
                turn.user["ships_to"] = turn.user["address"]
            await erase()

    with pytest.raises(turnstate.ConflictError, match="was erased"):
        await work()
    assert b"Elm" not in b"".join(await collect(store.export()))


async def test_turns_that_only_read_an_unheld_user_commit_beside_those_that_change_them(store):
    async def work(number):
        async with store.turn(number, user="ann", hold_user=False) as turn:
            turn.conversation["saw"] = turn.user.get("name")
            if number % 2 == 0:
                turn.user.modify("n", lambda n: n + 1, 0)

    await work(0)
    await asyncio.gather(*map(work, range(1, 21)))
    assert (await store.read(user="ann")).user["n"] == 11
    assert len(await collect(store.conversations())) == 21
