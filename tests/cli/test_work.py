"""`work`, `pending`, `retry` and `drop`, and pending work in the other commands."""

import signal
import sys
from datetime import datetime, timedelta, timezone

import pytest

from tests.cli.support import on_terminal, spawn

BOT = """
import asyncio, functools, os, sys, time, turnstate
store = turnstate.open(os.environ["TURNSTATE_STORE"])

def blocking_handle(turn):
    [it] = turn.incoming
    if it.payload == "bad":
        raise KeyError(0) from ValueError("\\x1b[2J")
    print("handling")
    if it.payload == "slow":
        sys.stdin.readline()
    if it.payload == "stuck":
        time.sleep(3600)
    turn.history.append({"role": "user", "content": it.payload})

async def handle(turn):
    await asyncio.to_thread(blocking_handle, turn)

worker = store.worker(handle, attempts=1)
blocking = store.sync.worker(blocking_handle, attempts=1)

async def make():
    return worker

@functools.cache
def make_blocking():
    return asyncio.run(make())  # which, like Django's ORM, refuses to run on a loop
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop" / "__init__.py").touch()
    (tmp_path / "shop" / "bot.py").write_text(BOT)
    (tmp_path / "shop" / "main.py").write_text("from .bot import make")
    (tmp_path / "faulty.py").write_text("import not_installed_anywhere")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONSAFEPATH", "1")  # as for the installed command
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    for name in ("shop", "shop.bot"):
        sys.modules.pop(name, None)


def wait_for(stream, words):
    while words not in (line := stream.readline()):
        assert line


@pytest.mark.parametrize(("name", "stop"), [("worker", "SIGTERM"), ("blocking", "SIGINT")])
def test_a_signal_lets_the_running_turn_commit(db, folder, name, stop):
    db.post("c", "slow")
    with spawn("work", f"shop.bot:{name}") as process:
        wait_for(process.stdout, b"handling")
        process.send_signal(signal.Signals[stop])
        wait_for(process.stderr, b"Stopping")
        _, log = process.communicate(b"\n")
    assert process.returncode == 0 and b"Traceback" not in log
    assert (len(db.read("c").history), list(db.pending())) == (1, [])


def test_a_second_signal_gives_the_work_back_and_costs_no_try(db, folder):
    db.post("c", "stuck")
    with spawn("work", "shop.bot:blocking") as process:
        wait_for(process.stdout, b"handling")
        process.send_signal(signal.SIGINT)
        wait_for(process.stderr, b"Stopping")
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert (process.returncode, [item.attempts for item in db.pending()]) == (0, [0])


def test_a_function_in_a_file_makes_the_worker_and_its_log_is_shown_as_text(db, folder):
    db.post("c", "bad", id="m1")
    process = spawn("work", "shop/main.py:make", "--drain")
    log = process.communicate()[1].decode()
    assert process.returncode == 0
    assert "'m1'" in log and "is parked" in log and r"ValueError: \x1b[2J" in log


def test_a_plain_function_that_makes_the_worker_runs_outside_the_loop(cli, db, folder):
    db.post("c", "hi")
    assert cli("work", "shop.bot:make_blocking", "--drain")[0] == 0
    assert list(db.pending()) == []


def test_what_is_no_worker_is_named(cli, db, folder):
    for address, words in {
        "shop.bot": "MODULE:NAME",
        "shop.absent:worker": "no module 'shop.absent'",
        "absent.py:worker": "no file",
        "shop.bot:absent": "has no 'absent'",
        "shop.bot:store": "a Store, not a worker",
    }.items():
        assert words in cli("work", address).error
    assert "--store" in cli("--store", "other.db", "work", "shop.bot:worker").error
    status, _, err = cli("work", "faulty:worker")
    assert status == 1 and 'faulty.py", line 1' in err and "not_installed_anywhere" in err


@pytest.fixture
def troubled(db):
    """Parked: Ann's m1 in two chats and Bob's in one. Waiting: a timer, a question and a reply."""

    def fail(turn):
        raise (KeyError if turn.user_id == "ann" else OSError)()

    for conversation, user in [("a", "ann"), ("a", "bob"), ("b", "ann")]:
        db.post(conversation, f"from {user}\x1b", user=user, id="m1")
    db.worker(fail, attempts=1).drain()
    with db.turn("a", user="ann") as turn:
        turn.post("nudge", after=3600, key="n")
        turn.send(turn.ask("Sure?"))
    return db


def test_pending_says_what_waits_and_why(cli, troubled):
    assert cli("pending", "b").out.splitlines() == [
        "b",
        "   parked │ message m1  user ann",
        "          │ after try 1: KeyError",
        r'          │ "from ann\u001b"',
    ]
    shown = cli("pending").out
    assert all(words in shown for words in ("scheduled │ timer", "for an answer", "for a worker"))
    assert [row["kind"] for row in cli("pending", "--json", "--kind", "reply").rows] == ["reply"]
    [row] = cli("pending", "--json", "--parked", "--user", "bob").rows
    assert (row["conversation"], row["error"], row["payload"]) == ("a", "OSError", "from bob\x1b")
    assert cli("pending", "nowhere").out == "Nothing is pending.\n"
    assert "'timer'" in cli("pending", "--kind", "tmer").error


def test_retry_takes_one_item_or_all_that_match(cli, troubled):
    def parked():
        return [(item.conversation, item.user) for item in troubled.pending(parked=True)]

    assert cli("retry").status == 2
    assert "2 items match" in cli("retry", "a", "m1").error
    assert "Nothing pending" in cli("retry", "a", "m2").error
    assert "scheduled" in cli("retry", "a", "--kind", "timer").error
    assert cli("retry", "b", "m1").out == "To be tried again: 1 message.\n"
    assert parked() == [("a", "ann"), ("a", "bob")]
    cli("retry", "--all", "--error", "OSError")
    assert parked() == [("a", "ann")]
    assert cli("retry", "--all").out == "To be tried again: 1 message.\n"


def test_drop_asks_and_takes_only_what_matches(cli, troubled):
    assert "--yes" in cli("drop", "--all").error
    assert "Drop 3 messages for good" in on_terminal("drop", "--all", "--parked", typed="n\n")[1]
    assert cli("drop", "a", "m1", "--user", "bob", "-y").out == "Dropped 1 message.\n"
    assert cli("drop", "--all", "--parked", "-y").out == "Dropped 2 messages.\n"
    assert [item.kind for item in troubled.pending()] == ["timer", "question", "reply"]


def test_stats_a_restore_and_an_erasure_count_pending_work(cli, troubled, tmp_path):
    rows = [line.split() for line in cli("stats").out.splitlines()]
    assert ["Inboxes", "2"] in rows and ["Outboxes", "1"] in rows
    assert ["pending", "work"] in [row[:2] for row in rows]
    (export := tmp_path / "export.jsonl").write_bytes(b"".join(troubled.export()))
    said = cli("import", export, "--namespace", "new").out
    assert "pending work: 2 conversations" in said and "now parked: 1 conversation." in said
    assert "may have been sent" in cli("pending", "--namespace", "new", "--kind", "reply").out
    assert "1 item of their pending work" in cli("erase-user", "bob", "-y").out


def test_show_lists_pending_work_also_before_a_first_turn(cli, troubled):
    assert "scheduled" in cli("show", "a").out
    assert "after try 1: KeyError" in cli("show", "b").out


def test_a_timer_at_the_end_of_time_can_be_listed_and_dropped(cli, db):
    db.post("c", "never", at=datetime.max.replace(tzinfo=timezone(timedelta(hours=-5))))
    assert "never" in cli("pending")[1]
    assert "1 timer" in cli("drop", "c", "--yes")[1]


def test_a_kind_and_an_error_match_in_any_letter_case(cli, db):
    db.post("c", "hi", id="m1")
    db.worker(lambda turn: 1 / 0, attempts=1).drain()
    assert "m1" in cli("pending", "--kind", "Message", "--error", "zerodivisionerror")[1]
