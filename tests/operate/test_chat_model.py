"""Random moves of a chat app, on two stores, against plain lists and dicts."""

import random
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import pytest

from tests.operate.tools import message

USERS, CHATS = ["ann", "bob", "cat"], ["a", "b", "c", "d"]
THEN = datetime(2020, 1, 1, tzinfo=UTC)


@dataclass
class Chat:
    entries: list = field(default_factory=list)
    """Each is the text, the user, the meta, and the time if one was given."""
    meta: dict = field(default_factory=dict)
    """Each key's value and author."""
    past: dict = field(default_factory=dict)
    users: set = field(default_factory=set)


class App:
    def __init__(self, stores, seed):
        self.stores, self.random, self.chats, self.count = stores, random.Random(seed), {}, 0

    @property
    def store(self):
        return self.random.choice(self.stores)

    def word(self, user):
        self.count += 1
        return f"<{user} {self.count}>"

    def to_top(self, id):
        self.chats[id] = self.chats.pop(id, None) or Chat()
        return self.chats[id]

    def turn(self, id, user):
        chat, choice = self.to_top(id), self.random.choice
        chat.users.add(user)
        with self.store.turn(id, user=user) as turn:
            for _ in range(self.random.randint(1, 4)):
                if choice([0, 0, 0, 1]):
                    turn.history.truncate(n := self.random.randint(0, len(chat.entries) + 1))
                    del chat.entries[n:]
                text, meta = self.word(user), choice([None, {"id": self.word(user)}])
                time = choice([None, THEN + timedelta(seconds=self.count)])
                turn.history.append(message(text), meta=meta, time=time)
                chat.entries.append((text, user, meta, time))
                self.compare(turn.history, chat.entries)
                if choice([0, 0, 1]):
                    turn.save()
                    self.annotate(id, user)
            if choice([0, 0, 1]):
                turn.meta[key := choice("xyz")] = value = self.word(user)
                chat.meta[key] = value, user
            if choice([0] * 7 + [1]):
                turn.forget([n := self.random.randrange(len(chat.entries))])
                del chat.entries[n]
                chat.past.clear()
        chat.past[turn.version] = chat.entries.copy()

    def annotate(self, id, _):
        key, value = self.random.choice("xyz"), self.random.choice([None, self.word("app")])
        assert self.store.annotate(id, **{key: value}) == (id in self.chats)
        if id in self.chats:
            self.chats[id].meta[key] = value, None

    def copy(self, id, _):
        if id in self.chats and (free := [each for each in CHATS if each not in self.chats]):
            old = self.chats[id]
            n = self.random.choice([None, self.random.randint(0, len(old.entries) + 1)])
            self.store.copy(id, free[0], messages=n)
            users = {each.user for each in self.store.log(free[0])} - {None}
            assert {user for _, user, *_ in old.entries[:n]} <= users <= old.users
            meta = {key: each for key, each in old.meta.items() if each[1] in {None, *users}}
            past = old.past.copy() if n is None else {}
            self.chats[free[0]] = Chat(old.entries[:n], meta, past, users)

    def rewind(self, id, _):
        if id in self.chats and self.chats[id].past:
            chat = self.to_top(id)
            self.store.rewind(id, to=(to := self.random.choice(sorted(chat.past))))
            chat.entries = chat.past[to].copy()

    def delete(self, id, _):
        assert self.store.delete(id) == (self.chats.pop(id, None) is not None)

    def erase(self, _, user):
        self.store.erase_user(user)
        assert f"<{user} ".encode() not in b"".join(self.store.export())
        for id, chat in list(self.chats.items()):
            if chat.users == {user}:
                del self.chats[id]
            chat.users.discard(user)
            chat.entries = [each for each in chat.entries if each[1] != user]
            chat.past = {v: [e for e in then if e[1] != user] for v, then in chat.past.items()}
            chat.meta = {key: each for key, each in chat.meta.items() if each[1] != user}

    def move(self, *_):
        old, name = self.store, self.word("tenant")
        listed = [(*each, each.created_at) for each in old.conversations()]
        self.stores = [store.namespace(name) for store in self.stores]
        self.store.restore(old.export())
        assert [(*each, each.created_at) for each in self.store.conversations()] == listed
        for namespace in set(old.namespaces()) - {name}:
            assert old.drop_namespace(namespace)
        assert list(old.conversations()) == []

    def compare(self, history, expected):
        start, stop = (self.random.randint(-3, len(expected) + 2) for _ in range(2))
        for bounds in ((0, None), (start, stop)):
            found = [
                (at, (each["content"], user, meta, time if time.year == THEN.year else None))
                for at, each, time, user, meta in history.entries(*bounds)
            ]
            assert found == list(enumerate(expected))[slice(*bounds)]

    def verify(self):
        listed, after = [], None
        while page := list(self.store.conversations(limit=3, after=after)):
            listed, after = listed + page, page[-1].cursor
        assert [each.id for each in listed] == list(reversed(self.chats))
        for info in listed:
            chat, snapshot = self.chats[info.id], self.store.read(info.id)
            meta = {key: value for key, (value, _) in chat.meta.items() if value}
            assert info.meta == snapshot.meta == meta
            self.compare(snapshot.history, chat.entries)


def play(stores, seed, moves):
    app = App([store.sync for store in stores], seed)
    kinds = [app.turn, app.annotate, app.copy, app.rewind, app.delete, app.erase, app.move]
    for move in app.random.choices(kinds, [12, 3, 5, 3, 2, 2, 1], k=moves):
        move(app.random.choice(CHATS), app.random.choice(USERS))
        app.verify()
    assert list(app.store.check()) == []
    assert app.store.stats().messages == sum(len(chat.entries) for chat in app.chats.values())


@pytest.mark.parametrize("seed", range(4))
def test_a_chat_app_sees_what_lists_and_dicts_would_hold(open_store, seed):
    play([open_store("memory://")], seed, 80)


def test_so_does_one_that_runs_in_two_stores(durable_url, open_store):
    play([open_store(durable_url), open_store(durable_url)], 99, 40)
