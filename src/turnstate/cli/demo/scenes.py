"""Puts the bot through its four trials, and prints what the store holds after each."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from rich.text import Text

import turnstate
from turnstate.cli import terminal, transcript
from turnstate.cli.commands import FlagsCommand, app
from turnstate.cli.demo import bot
from turnstate.cli.terminal import Failure, glyph
from turnstate.sync import SyncStore

PROCESSES, MESSAGES = 5, 50
_DRINKS = ("sencha", "assam", "oolong", "rooibos", "darjeeling", "chai", "jasmine tea")
_BILL = 153
_LATE = ("message-51", "One matcha, please.")


class Holdings(NamedTuple):
    version: int
    messages: int
    cups: int
    points: int

    @classmethod
    def after(cls, turns: int) -> "Holdings":
        return cls(turns, 2 * turns, turns, 10 * turns)


class Bot:
    def __init__(self, stack: ExitStack, path: Path, *options: str) -> None:
        self.process = stack.enter_context(
            subprocess.Popen(
                [sys.executable, "-P", "-m", bot.__name__, path, *options],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,  # Ctrl-C is for the demo, which then ends its bots
            )
        )
        stack.callback(self.process.kill)

    def send(self, messages: Sequence[tuple[str, str]]) -> None:
        assert self.process.stdin
        self.process.stdin.write(json.dumps(messages).encode() + b"\n")
        self.process.stdin.flush()

    def answer(self) -> Any:
        assert self.process.stdout
        if not (line := self.process.stdout.readline()):
            raise Failure("One of the demo's processes ended early.")
        return json.loads(line)


@app.command(cls=FlagsCommand, rich_help_panel="Try")
def demo() -> None:
    """Watch a small bot go through a rush, a kill, a redelivery and a kill after a payment."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="turnstate-demo-"))
        path = Path(folder, "demo.db")
        terminal.show([transcript.heading("turnstate", "a turn is a transaction")])
        _tell(
            "A bot takes orders for tea. Each turn counts a cup in the conversation, gives the "
            "user 10 points, and stores the question and the reply. The model is scripted; the "
            "processes and the SQLite file are real.",
            margin="",
        )
        store = stack.enter_context(turnstate.open(path).sync)
        *bots, victim = [*(Bot(stack, path) for _ in range(PROCESSES)), Bot(stack, path, "stall")]
        for each in (*bots, victim):
            each.answer()
        _rush(store, bots)
        reply = _kill(store, victim, bots[0])
        cashiers = Bot(stack, path, "cashier", "stall"), Bot(stack, path, "cashier")
        _redeliver(store, bots[1], reply)
        _pay(store, path, *cashiers)
    terminal.show([Text()])
    _tell("The store was temporary and is gone. To see the commands, run: turnstate --help", "")


def _rush(store: SyncStore, bots: Sequence[Bot]) -> None:
    _scene(1, "Fifty messages at once")
    _tell(f"{len(bots)} processes get {MESSAGES // len(bots)} messages each, all for one chat.")
    orders = [
        (f"message-{n + 1}", f"One {_DRINKS[n % len(_DRINKS)]}, please.") for n in range(MESSAGES)
    ]
    started = time.monotonic()
    for number, each in enumerate(bots):
        each.send(orders[number :: len(bots)])
    replies = {answer["reply"] for each in bots for answer in each.answer()}
    seconds = time.monotonic() - started
    held = _look(store, last=2)
    _verdict(
        held == Holdings.after(MESSAGES) and len(replies) == MESSAGES,
        f"All {len(replies)} took their turn in {seconds:.1f} s, and no update was lost.",
    )


def _kill(store: SyncStore, victim: Bot, successor: Bot) -> str:
    _scene(2, "A process is killed mid-turn")
    victim.send([_LATE])
    seen = victim.answer()
    victim.process.kill()
    victim.process.wait()
    _tell(
        f"Process {victim.process.pid} takes {_LATE[0]}, counts cup {seen['cups']} and appends "
        "the question. Before its model answers, it is killed with no chance to clean up."
    )
    _verdict(_look(store) == Holdings.after(MESSAGES), "Nothing of the half turn was kept.")
    terminal.show([Text()])
    _tell(f"The channel tries again. Process {successor.process.pid} takes over the conversation.")
    successor.send([_LATE])
    [answer] = successor.answer()
    held = _look(store, last=2)
    _verdict(held == Holdings.after(MESSAGES + 1), "This time the whole turn was kept.")
    return str(answer["reply"])


def _redeliver(store: SyncStore, other: Bot, reply: str) -> None:
    _scene(3, "A message is redelivered")
    other.send([_LATE])
    [answer] = other.answer()
    _tell(
        f"The channel missed the reply, and sends {_LATE[0]} once more. Process "
        f'{other.process.pid} gets DuplicateTurn, with the stored reply: "{answer["reply"]}"'
    )
    unchanged = _look(store) == Holdings.after(MESSAGES + 1)
    _verdict(
        unchanged and answer == {"reply": reply, "duplicate": True},
        "The model was not called, and nothing was counted twice.",
    )


def _pay(store: SyncStore, path: Path, victim: Bot, successor: Bot) -> None:
    _scene(4, "A process is killed between a payment and its commit")
    for each in (victim, successor):
        each.answer()
    store.post(bot.CHAT, _BILL, user=bot.USER, id="message-52")
    victim.send([])
    receipt = victim.answer()
    victim.process.kill()
    victim.process.wait()
    _tell(
        f"The bill is posted to the inbox. Process {victim.process.pid}, a worker, charges the "
        f"card ${_BILL} in a step and gets receipt {receipt}. It is killed before it can commit."
    )
    _verdict(_books(store, path) == (1, 0, 1), "The card is charged, and the message still waits.")
    terminal.show([Text()])
    successor.send([])
    sent = successor.answer()
    _tell(
        f"Nobody sends it again. Process {successor.process.pid} finds it, gets the step's "
        f'recorded receipt, commits, and sends: "{" ".join(sent)}"'
    )
    _verdict(
        _books(store, path) == (1, _BILL, 0) and len(sent) == 1 and receipt in sent[0],
        "The card was charged once, and the reply went out.",
    )


def _books(store: SyncStore, path: Path) -> tuple[int, ...]:
    books = {
        "charges": len(bot.ledger(path).read_text().splitlines()),
        "paid": store.read(bot.CHAT).conversation.get("paid", 0),
        "pending": len(list(store.pending())),
    }
    terminal.show([Text(), *_figures("books", books), Text()])
    return tuple(books.values())


def _figures(title: str, counts: dict[str, int]) -> list[Text]:
    figures = (Text.assemble((f"{k} ", "dim"), (str(n), "bold")) for k, n in counts.items())
    return list(transcript.beside(title, "blue", [Text("   ").join(figures)]))


def _look(store: SyncStore, last: int = 0) -> Holdings:
    now = store.read(bot.CHAT, user=bot.USER)
    held = Holdings(now.version, len(now.history), now.conversation["cups"], now.user["points"])
    lines = _figures("store", held._asdict())
    terminal.show(transcript.message_lines(now.history.messages(last), fold=False))
    terminal.show([*lines, Text()] if last else [Text(), *lines, Text()])
    return held


def _scene(number: int, title: str) -> None:
    terminal.show([Text(), Text.assemble((f"{number}. ", "dim"), (title, "bold"))])


def _tell(story: str, margin: str = "   ") -> None:
    for line in Text(story).wrap(terminal.out, min(terminal.out.width, 88) - len(margin)):
        line.rstrip()
        terminal.show([Text.assemble(margin, line)])
    sys.stdout.flush()


def _verdict(holds: bool, promise: str) -> None:
    if not holds:
        raise Failure(f"The store broke a promise. It should be that: {promise}")
    terminal.show([Text(f"   {glyph('✓', 'ok:')} {promise}", "green")])
