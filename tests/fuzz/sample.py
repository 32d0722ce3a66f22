"""A small store with every kind of record, and all that a program can do with it."""

from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

import turnstate
from tests.history.shapes import CHAT, chat, step
from tests.memory.tools import Model

_SAID = datetime(2024, 3, 5, tzinfo=UTC)


def opened():
    return turnstate.open("memory://", embed=Model().embedder, wait=0).sync


def begin(store):
    for user in ("cy", "bob", "ann"):
        with store.turn("chat", user=user, id="first") as turn:
            turn.conversation.update({f"key {n}": n for n in range(9)})
            turn.history.extend(chat(1))
    store.erase_user("cy")


def go_on(store):
    with store.turn("chat", user="ann", id="second") as turn:
        turn.conversation.update({f"key {n}": (n, _SAID) for n in range(18)})
        turn.user["language"], turn.meta["title"], turn.result = "de", "Tea", "done"
        for per in ("conversation", "user", "member", "namespace"):
            turn.scope("further", per=per)["per"] = per
        turn.history.append({"role": "user", "content": "My dog"}, meta={"a": 1}, time=_SAID)
        turn.history.extend([*step(CHAT), *chat(4)])
        turn.history.derive("topic", "tea", covers=1)
        turn.memory.add("Has a puppy", key="pet", ttl=10**6)
        turn.send("A reply")
        turn.ask("Sure?", key="sure")
    with store.turn("chat", user="ann") as turn:
        turn.history.compact(lambda _: "Of dogs.", keep=6)
        turn.history.window(max_messages=3)
        turn.history.pop()
    store.post("chat", "long " * 300, user="ann", id="queued")
    store.post("chat", "later", user="ann", after=10**6, key="timer")
    with suppress(InterruptedError), store.turn("chat", user="ann", id="unfinished") as turn:
        turn.step("pay", lambda: "paid")
        raise InterruptedError
    store.index()


def _read(store, at=None):
    snapshot = store.read("chat", user="ann", at=at)
    snapshot.conversation.to_dict(), snapshot.user.to_dict(), snapshot.meta.to_dict()
    for per in ("conversation", "user", "member", "namespace"):
        snapshot.scope("further", per=per).to_dict()
    snapshot.history.entries(), snapshot.history.derived()


def _log(store):
    for version in store.log("chat"):
        [(change.before, change.after) for change in version.changes], version.messages()


def _search(store):
    try:
        store.search("dog", user="ann")
    except ValueError as error:  # ours too: such damage looks like a change of model
        assert "The embedder's vectors differ in length" in str(error)


def _turn(store, id):
    with store.turn("chat", user="ann", id=id) as turn:
        turn.step("pay", lambda: "paid")
        turn.history.window(max_messages=3), turn.history.window(), turn.memory.list()
        turn.history.pop()
        turn.history.extend(chat(1))
        turn.conversation["key 1"] = id
        turn.cancel("timer")


def _work(store):
    for item in list(store.pending()):
        store.retry(item), store.answer("chat", item.id, "yes", by="ann"), store.drop(item)


def _forget(store):
    with store.turn("chat", user="ann") as turn:
        turn.forget(range(len(turn.history))[:1])


def calls(store):
    """Those that only read come first."""
    return [
        lambda: list(store.check()),
        partial(_read, store),
        partial(_read, store, at=3),
        lambda: list(store.export()),
        lambda: list(store.export(user="ann")),
        lambda: list(store.conversations(user="ann")),
        partial(_log, store),
        lambda: list(store.find("dog")),
        partial(_search, store),
        store.stats,
        partial(store.copy, "chat", "start", messages=5),
        partial(_turn, store, "second"),
        partial(_turn, store, "unfinished"),
        partial(store.annotate, "chat", title="Coffee"),
        partial(_work, store),
        partial(store.rewind, "chat", to=3),
        partial(_forget, store),
        partial(store.erase_user, "bob"),
    ]


def use(store):
    """Makes each call, and gives those of our errors that they raised."""
    errors = []
    for call in calls(store):
        try:
            call()
        except turnstate.TurnstateError as error:
            errors.append(error)
    return errors
