"""A store with every kind of value and record, for the export tests and the committed fixture.

`python -m tests.operate.sample tests/fixtures/format_N.db` writes a store of today's format, and
its export beside it. Add one for each new format, and never write an old one again: it stands for
the stores that users have.
"""

import sys
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import turnstate
from tests.memory.tools import Model

PUBLIC_KEY = b"a key for tests and nothing else"
LONG_AGO = datetime(2020, 3, 4, tzinfo=UTC)
VALUES = {
    "json": {"text": "é 漢字 🙂\n\x00\x1b\x85\u2028", "list": [1, -2.5, 1e300, -0.0, None, True]},
    "wide integers": [2**53 + 1, 2**64 - 1, -(2**63)],
    "huge integer": -(10**5000),
    "bytes": b"\x00\xff",
    "empty bytes": [b""],
    "containers": ((), {1, 2}, frozenset({"a"}), {1: "one", (2, 3): None}),
    "integer keys": {1: 2},
    "times": [
        datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
        datetime(2030, 1, 2, 3, 4, 5, 6, UTC),
        datetime(2030, 1, 2, tzinfo=timezone(timedelta(hours=5.5), "IST")),
        datetime(2030, 1, 2),
        date(2030, 1, 2),
        time(3, 4),
        timedelta(-1, 2, 3),
    ],
    "decimal": Decimal("1.10"),
    "uuid": UUID(int=7),
    "not finite": [float("nan"), float("inf")],
    "surrogates \ud83d\ude42": "\ud83d\ude42 \udc00",
    "": "",
}
MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "What is the weather in Oslo? " * 20},
    {"type": "function_call", "call_id": "c1", "name": "weather", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "c1", "output": "rain"},
    {"role": "assistant", "content": "Rain.", "audio": b"\x01\x02"},
    *({"role": ("user", "assistant")[n % 2], "content": f"message {n}"} for n in range(40)),
]


@dataclass
class Cart:
    items: list[str]


CART = turnstate.Key("cart", Cart, version=3, upgrade=lambda data, version: data)


def fill(store):
    """`store` is a blocking one."""
    with store.turn("chat", user="ann", id="first") as turn:
        turn.conversation.update(VALUES)
        turn.conversation[CART] = Cart(["tea"])
        turn.user["language"] = "de"
        for per in ("conversation", "user", "member", "namespace"):
            turn.scope("further", per=per)["per"] = per
        turn.history.extend(MESSAGES)
        turn.result = ("a", "tuple")
    with store.turn("chat", user="ann") as turn:
        turn.conversation[CART].items.append("milk")
        turn.history.compact(lambda _: "It rains in Oslo.", keep=10)
        turn.history.window(max_messages=4)
        turn.history.pop()
    with suppress(InterruptedError), store.turn("chat", user="ann", id="unfinished") as turn:
        turn.conversation["saved"] = True
        turn.save()
        raise InterruptedError

    for user in ("ann", "bob", "cy", None, "bob"):
        with store.turn("group", user=user) as turn:
            turn.conversation["speaker"] = str(user)
            turn.history.append({"role": "user", "content": f"{user} speaks"})
    store.rewind("group", to=4)
    store.erase_user("cy")
    store.copy("group", "a/b:c é\x00", at=2)

    with store.turn("forgotten", user="bob") as turn:
        turn.conversation["k"] = 1
        turn.save()
        turn.delete()


def fill_since_format_2(store):
    """Entries, meta, notes and their indexes, paged records, and pending work of every kind."""
    with store.turn("titled", user="dee") as turn:
        turn.meta["title"] = "Pets"
        turn.history.append(said("My dog is called Rex."), meta={"id": 1}, time=LONG_AGO)
        turn.scope("polls", per="conversation", authored=True)["lunch"] = "soup"
        turn.memory.add("Allergic to peanuts", key="allergy", meta={"sure": True})
        turn.user.update({f"key {n}": n for n in range(40)})
    for number in range(40):
        with store.turn("titled", user="dee") as turn:
            turn.user[f"key {number}"] = -number
            turn.history.extend([said(f"kept {number}"), said("popped")])
            turn.save()
            turn.history.pop()
    store.annotate("titled", pinned=True)
    store.index()

    def handle(turn):
        if turn.incoming[0].payload == "poison":
            raise turnstate.GiveUp
        turn.ask("Refund?", who=["mia"], key="refund")
        turn.ask("Still there?", timeout=timedelta(days=36_500))
        turn.send(turn.ask("Tea?"))

    for text in ("one", "two"):
        store.post("desk", text, user="dee", id=text)
    store.post("desk", "poison", user="eve", id="poison")
    store.worker(handle, merge=0.01).drain()
    [reply] = store.pending("desk", kind="reply")
    store.answer("desk", reply.payload, "yes", by="dee")
    store.post("desk", "long " * 500, user="dee", id="long")
    store.post("desk", "nudge", user="dee", at=datetime(2130, 1, 1, tzinfo=UTC), key="nudge")
    with suppress(InterruptedError), store.turn("desk", user="dee", id="paying") as turn:
        turn.step("pay", lambda amount: {"paid": amount}, 17)
        raise InterruptedError


def said(text):
    return {"role": "user", "content": text}


def write_fixture(path):
    path.touch(exist_ok=False)
    with turnstate.open(path, embed=Model().embedder).sync as store:
        fill(store)
        fill_since_format_2(store)
        for number in range(105):
            with store.turn("past the kept versions") as turn:
                turn.conversation["n"] = number
        with turnstate.open(path, ttl=timedelta(days=36_500)).sync as expiring:
            expiring.copy("group", "expiring")
        lines = list(store.export())
    encrypted = {"namespace": "encrypted", "key": PUBLIC_KEY}
    with turnstate.open(path, embed=Model().embedder, **encrypted).sync as store:
        fill(store)
        fill_since_format_2(store)
    path.with_suffix(".jsonl").write_bytes(b"".join(lines))
    for extra in path.parent.glob(f"{path.name}?*"):
        extra.unlink()


if __name__ == "__main__":
    write_fixture(Path(sys.argv[1]))
