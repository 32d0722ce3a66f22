"""Real conversations come back equal, a turn costs what it touches, and damage is named."""

import asyncio
import copy

import pytest

import turnstate
from tests.support.needs import data_rows
from tests.support.turns import Metered
from turnstate.backends.memory import MemoryBackend
from turnstate.history.transcript import split_exchanges


async def test_the_airline_conversations_replayed_all_at_once_come_back_equal(store):
    rows = data_rows("airline.jsonl")

    async def replay(row):
        for n, exchange in enumerate(split_exchanges(row["messages"])):
            async with store.turn(row["id"], user=row["id"], id=n) as turn:
                turn.history.extend(exchange)

    await asyncio.gather(*map(replay, rows))
    await store.close()  # so that nothing is cached
    assert len(rows) == 160
    for row in rows:
        assert await (await store.read(row["id"])).history.messages() == row["messages"]


async def test_folding_the_restaurant_dialogues_gives_each_labelled_state(store):
    async def fold(row):
        for step in row["turns"]:
            async with store.turn(row["id"]) as turn:
                turn.conversation.update(step["change"])
            assert (await store.read(row["id"])).conversation == step["state"]

    await asyncio.gather(*map(fold, data_rows("restaurant.jsonl")))


async def test_odd_messages_come_back_unchanged_and_equal_ones_are_all_kept(store):
    messages = [{"role": "user", "content": text} for text in ["yes"] * 3 + ["\0", "\ud83d"]]
    messages.append({"role": "user", "content": "long " * 100_000})
    async with store.turn("c") as turn:
        turn.history.extend(messages * 20)
    await store.close()
    history = (await store.read("c")).history
    assert await history.messages(last=33) == (messages * 20)[-33:]
    assert await history.messages() == messages * 20


@pytest.mark.parametrize("cached", [True, False])
async def test_a_turn_moves_as_many_bytes_at_12000_messages_as_at_100(open_store, cached):
    backend = Metered()
    store = open_store(lambda: backend)
    exchange = [{"role": "user", "content": "question"}, {"role": "assistant", "content": "answer"}]

    async def turn_on(conversation, id):
        async with store.turn(conversation, user="u", id=id) as turn:
            await turn.history.messages(last=40)
            turn.history.extend(exchange)
            turn.conversation["last"] = turn.user["last"] = id

    async def cost(length):
        async with store.turn(length) as turn:
            turn.history.extend(exchange * (length // 2 - 50))
        for n in range(50):
            await turn_on(length, n)
        if not cached:
            await store.close()
        backend.calls = backend.moved = 0
        await turn_on(length, "measured")
        assert backend.calls == (2 if cached else 3)
        return backend.moved

    assert await cost(12_000) <= await cost(100) * 1.1


async def test_untouched_keys_are_not_rewritten(open_store):
    backend = Metered()
    store = open_store(lambda: backend)
    async with store.turn("c") as turn:
        turn.conversation.update({str(n): "x" * 1000 for n in range(1000)})
    backend.moved = 0
    async with store.turn("c") as turn:
        turn.conversation["n"] = len(turn.conversation["5"])
    assert backend.moved < 200


def flip(cells, key):
    cells[key] = cells[key][:-1] + bytes([cells[key][-1] ^ 1])


def misplace(cells, key):
    cells[key] = cells[b"Aother"]


def lose(cells, key):
    del cells[key]


@pytest.mark.parametrize("damage", [flip, misplace, lose])
@pytest.mark.parametrize("kind", [b"Acart", b"m", b"c"])
async def test_a_damaged_record_is_an_error_and_stays_as_it_is(open_store, kind, damage):
    documents = {}
    store = open_store(lambda: MemoryBackend(documents))
    async with store.turn("chat", id="first") as turn:
        turn.conversation.update(cart="secret", other=1)
        turn.history.append({"role": "user", "content": "secret"})
    await store.close()
    stored = documents[b"default"][b"cchat"]
    damage(stored.cells, next(key for key in stored.order if key.startswith(kind)))
    stored.order[:] = sorted(stored.cells)
    before = copy.deepcopy(documents)

    with pytest.raises(turnstate.CorruptRecord, match="conversation 'chat'") as caught:
        async with store.turn("chat", id="first" if kind == b"c" else "second") as turn:
            await turn.history.messages()
    assert "secret" not in str(caught.value)
    assert documents == before
    assert await store.delete("chat")
