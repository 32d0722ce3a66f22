"""Two users' messages, failures and redeliveries in any order, then an erasure, on each bot."""

import asyncio
import random
from contextlib import suppress

import pytest

from tests.frameworks import bots
from tests.frameworks.bots import GROUP, Message, exchange
from tests.frameworks.processes import PATIENCE, opened

WORDS = {"ann": "apricot", "bob": "blueberry"}


class Model:
    """Each message that was answered, with its exchange, in order."""

    def __init__(self, about):
        self._about, self.exchanges = about, {}

    def _in_chat_of(self, message):
        return [each for each in self.exchanges if each.conversation == message.conversation]

    def answer(self, message):
        if message not in self.exchanges:
            heard = [earlier.text for earlier in [*self._in_chat_of(message), message]]
            self.exchanges[message] = exchange(heard)
        return self.exchanges[message][-1][1]

    async def compare(self, bot, message):
        memory, chat = await bot.recall(*message[:2]), self._in_chat_of(message)
        assert memory.lines == [line for earlier in chat for line in self.exchanges[earlier]]
        assert memory.notes in (None, [each.text for each in chat])
        followed = chat if self._about.user_state_is_per_chat else self.exchanges
        own = [each.text for each in followed if each.user == message.user]
        assert memory.user_notes in (None, own)


def deliveries(dice, about):
    """Both users have the same message ids. Some messages never get through."""
    planned = []
    for user, word in WORDS.items():
        for n in range(6):
            chat = GROUP if about.groups and n % 3 else f"chat-{user}"
            message = Message(chat, user, f"id-{n}", f"{word} {user == 'bob':d}{n}")
            faults = dice.choices(["fails", "cancelled"], k=dice.randint(0, 2))
            arrives = [None] * dice.randint(0 if n > 3 and not about.resumes else 1, 2)
            if about.resumes:  # what was kept of a failed run is gone on from at once
                planned.append([(message, fault) for fault in faults + arrives[:1]])
                faults, arrives = [], arrives[1:]
            planned += [[(message, fault)] for fault in faults + arrives]
    dice.shuffle(planned)
    return [delivery for run in planned for delivery in run]


async def break_off(bot, script, message, fault):
    if fault == "fails":
        script.failing.add(message.text)
        with suppress(Exception):  # some frameworks raise it, and some answer with an error
            await bot.say(message)
        script.failing.clear()
        return
    script.stalling.add(message.text)
    run = asyncio.create_task(bot.say(message))
    await asyncio.wait_for(script.stalled.wait(), PATIENCE)
    run.cancel()
    await asyncio.wait([run])
    script.stalling.clear()
    script.stalled.clear()


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", bots.NAMES)
async def test_any_order_ends_as_the_model_does_and_an_erasure_takes_only_her_words(
    name, seed, tmp_path, script, open_store
):
    about = bots.load(name).ABOUT
    model, planned = Model(about), deliveries(random.Random(seed), about)
    chats = {message[:2]: message for message, _ in planned}.values()
    store = open_store(tmp_path / "store.db")

    async def stored():
        files = b"".join(file.read_bytes() for file in tmp_path.glob("store.db*"))
        return b"".join([line async for line in store.export()]), files

    async with opened(name, tmp_path, script) as bot:
        for message, fault in planned:
            is_new, asked = message not in model.exchanges, len(script.asked)
            if fault and is_new:
                await break_off(bot, script, message, fault)
            else:
                assert await bot.say(message) == model.answer(message)
            assert script.asked[asked:] == [message.text] * is_new
        for message in chats:
            await model.compare(bot, message)
        assert all(b"apricot" in each for each in await stored())

        await store.erase_user("ann")

        model.exchanges = {m: lines for m, lines in model.exchanges.items() if m.user == "bob"}
        export, files = await stored()
        assert b"apricot" not in export + files
        for lines in model.exchanges.values():
            assert all(text.encode() in export for _, text in lines)
        for message in chats:
            last = message._replace(id="last", text="cherry 9")
            assert await bot.say(last) == model.answer(last)
            await model.compare(bot, last)
