"""Any series of moves leaves a store's durable work as it leaves a plain model's."""

import random
import time
from collections import defaultdict
from contextlib import suppress
from itertools import count

import pytest

import turnstate
from tests.work.model import ATTEMPTS, Chat

# Time passes in hours and all is due at half past, so the real clock's part changes nothing.
HOUR = 3600
TTL = 2.5 * HOUR

MOVES = []


def one_of(*values):
    return lambda rng: rng.choice(values)


def several(draw, least, most):
    return lambda rng: [draw(rng) for _ in range(rng.randint(least, most))]


chats, names, users = one_of(*"cccd"), one_of("ann", "bob"), one_of("ann", "ann", "bob", None)
ids, keys, flags = one_of("1", "2"), one_of(None, "k", "l"), one_of(False, True)
delays, places = one_of(None, None, 0.5 * HOUR, 1.5 * HOUR), one_of(*range(12))


def scripts(rng):
    """What a payload has the bot do, and the same for its reply."""
    own, reply = (
        {"fails": rng.random() < 0.2, "step": flags(rng), "long": "x" * rng.choice([0, 1100])}
        for _ in range(2)
    )
    return own, rng.choice([reply, None])


def orders(rng):
    name, *draws = rng.choice(
        [
            ("send", scripts),
            ("post", scripts, chats, delays, keys),
            *[("ask", scripts, several(names, 1, 2), keys, delays)] * 2,
            ("cancel", one_of("k", "l")),
        ]
    )
    return name, *(draw(rng) for draw in draws)


def move(weight, **draws):
    def register(method):
        MOVES.extend([(method, draws)] * weight)
        return method

    return register


class Failure(Exception):
    pass


class Machine:
    def __init__(self, root, ttl, clock):
        self.root, self.store, self.clock = root, root, clock
        self.numbers, self.mended, self.questions = count(), set(), []
        self.chats = {name: Chat(ttl) for name in "cd"}

    def payload(self, script):
        own, reply = script
        return own | {"n": next(self.numbers), "reply": reply and self.payload((reply, None))}

    def is_broken(self, payload):
        return bool(payload and payload["fails"] and payload["n"] not in self.mended)

    @move(
        10,
        chat=chats,
        user=users,
        script=scripts,
        id=one_of(None, "1", "2"),
        after=delays,
        key=keys,
    )
    def post(self, chat, user, script, id, after, key):
        payload = self.payload(script)
        accepted = self.store.post(chat, payload, user=user, id=id, after=after, key=key)
        assert accepted == self.chats[chat].post(user, payload, id, after, key)

    @move(3, chat=chats, user=users, some=several(scripts, 2, 3))
    def post_a_few(self, chat, user, some):
        for script in some:
            self.post(chat, user, script, None, None, None)

    @move(7, chat=chats, user=users, some=several(orders, 1, 3))
    def give_orders(self, chat, user, some):
        with self.store.turn(chat, user=user) as turn:
            for name, *arguments in some:
                getattr(self, f"_{name}")(turn, self.chats[chat], user, *arguments)
        self.chats[chat].commit(user)

    def _send(self, turn, model, user, script):
        turn.send(payload := self.payload(script))
        model.send(user, payload)

    def _post(self, turn, _, user, script, to, after, key):
        turn.post(payload := self.payload(script), to=to, after=after, key=key)
        self.chats[to].post(user, payload, None, after, key)

    def _ask(self, turn, model, user, script, who, key, timeout):
        id = turn.ask(payload := self.payload(script), who=who, key=key, timeout=timeout)
        model.ask(user, payload, id, who, key, timeout)
        self.questions.append((turn.conversation_id, id))

    def _cancel(self, turn, model, user, key):
        turn.cancel(key)
        model.cancel(user, key)

    @move(5, place=places, by=names, script=scripts)
    def answer(self, place, by, script):
        if self.questions:
            (chat, id), value = (
                self.questions[~(place // 4) % len(self.questions)],
                self.payload(script),
            )
            won = self.store.answer(chat, id, value, by=by)
            assert won == self.chats[chat].answer(id, value, by)

    @move(3, chat=chats, user=users, id=ids, fails=flags)
    def step_in_a_plain_turn(self, chat, user, id, fails):
        model, ran = self.chats[chat], []
        if (user, id) in model.committed:
            with pytest.raises(turnstate.DuplicateTurn), self.store.turn(chat, user=user, id=id):
                pass
            return
        with suppress(Failure), self.store.turn(chat, user=user, id=id) as turn:
            turn.step("s", lambda: ran.append(1))
            if fails:
                turn.send("rolled back")
                raise Failure
        assert len(ran) == model.step(user, id)
        if not fails:
            model.commit(user, id)

    @move(6, merges=flags)
    def drain(self, merges):
        seen = defaultdict(lambda: ([], [], []))

        async def handle(turn):
            (turns, effects, _), first = seen[turn.conversation_id], turn.incoming[0].payload
            if first and first["step"]:
                await turn.step("s", lambda: effects.append(first))
            if first and first["reply"]:
                turn.send(first["reply"])
            if any(self.is_broken(each.payload) for each in turn.incoming):
                raise Failure
            user = turn.user_id
            turns.append(
                [(e.kind, user, e.payload, e.key, e.question, e.by) for e in turn.incoming]
            )

        async def send(reply):
            if self.is_broken(reply.payload):
                raise Failure
            seen[reply.conversation][2].append((reply.user, reply.payload))

        merge = 0 if merges else None
        self.store.worker(handle, send=send, merge=merge, attempts=ATTEMPTS, backoff=0).drain()
        for name, model in self.chats.items():
            assert seen[name] == model.drain(merges, self.is_broken)

    def _pick(self, place, **filters):
        """Something pending, with its chat's model and the model's own item for it."""
        listed = sorted(self.store.pending(**filters), key=lambda each: _number(each.payload))
        for item in listed[place % (len(listed) or 1) :][:1]:
            model = self.chats[item.conversation]
            if item.kind == "turn":
                yield item, model, model.find(item.user, item.id)
            else:
                yield item, model, next(e for e in model.work if e.payload == item.payload)

    @move(4, place=places, mends=flags)
    def retry(self, place, mends):
        for item, model, work in self._pick(place, parked=True):
            self.mended.update([item.payload["n"]] * mends)
            assert self.store.retry(item) == model.retry(work)

    @move(2, place=places)
    def drop(self, place):
        for item, model, work in self._pick(place):
            assert self.store.drop(item)
            model.drop(work)

    @move(1, user=names)
    def erase(self, user):
        self.store.erase_user(user)
        for model in self.chats.values():
            model.erase(user)

    @move(1, chat=chats)
    def delete(self, chat):
        self.store.delete(chat)
        self.chats[chat].delete()

    @move(4, hours=one_of(1, 1, 2), sweeps=flags)
    def wait(self, hours, sweeps):
        self.clock.ahead += hours * HOUR
        if sweeps:
            self.store.sweep()
        for model in self.chats.values():
            model.wait(hours * HOUR)

    @move(1)
    def export_and_restore(self):
        lines, self.store = (
            list(self.store.export()),
            self.root.namespace(f"restored {next(self.numbers)}"),
        )
        self.store.restore(lines)
        for model in self.chats.values():
            model.restore()

    def compare(self):
        listed = [
            (e.conversation, e.kind, e.user, e.key, _number(e.payload), e.parked, e.attempts)
            for e in self.store.pending()
        ]
        expected = [
            (name, e.kind, e.user, e.key, _number(e.payload), e.is_parked, e.attempts)
            for name, model in self.chats.items()
            for e in model.work
            if e.kind != "gone"
        ]
        assert sorted(listed, key=repr) == sorted(expected, key=repr)


def _number(payload):
    return -1 if payload is None else payload["n"]


class Clock:
    ahead = 0

    def __init__(self, patch):
        real = time.time_ns
        patch(time, "time_ns", lambda: real() + self.ahead * 10**9)
        patch(time, "time", lambda: time.time_ns() / 1e9)


def play(url, seed, clock, moves=150):
    # A server has a clock of its own, by which nothing would expire.
    ttl = TTL if seed % 2 and url.startswith(("memory", "sqlite")) else None
    with turnstate.open(url, ttl=ttl).sync as store:
        rng, machine = random.Random(seed), Machine(store, ttl, clock)
        for method, draws in rng.choices(MOVES, k=moves):
            arguments = {name: draw(rng) for name, draw in draws.items()}
            print(method.__name__, arguments)  # shown if it fails
            method(machine, **arguments)
            machine.compare()
        assert list(machine.store.check()) == []


@pytest.mark.parametrize("seed", range(6))
def test_any_moves_leave_the_store_as_they_leave_the_model(seed, monkeypatch):
    play("memory://", seed, Clock(monkeypatch.setattr))


def test_each_durable_backend_follows_the_model_too(durable_url, monkeypatch):
    play(durable_url, 7, Clock(monkeypatch.setattr), moves=80)
