import codecs
import json
import signal
import time

import pytest

import turnstate
from tests.cli.support import chat, contents, json_lines, on_terminal, spawn
from tests.support.needs import data_file, data_rows
from turnstate.cli.importing import json_lines as reader

A, B = {"id": "a", "messages": chat(2)}, {"id": "b", "messages": chat(1, "coffee")}
BOTH = {"a": (2, A["messages"]), "b": (1, B["messages"])}


def test_real_conversations_come_back_equal_with_a_turn_for_each_exchange(cli, db):
    rows = data_rows("airline.jsonl")
    ran = cli("import", data_file("airline.jsonl"))
    assert ran == (0, "Imported 160 conversations: 1,287 turns, 4,652 messages.\n", "")
    assert contents(db) == {
        row["id"]: (sum(m["role"] == "user" for m in row["messages"]), row["messages"])
        for row in rows
    }


def test_an_import_is_what_turns_would_have_stored(cli, file_of, durable_url, open_store):
    messages = chat(130)  # more than the versions that are kept
    file = file_of({"id": "a", "user": "ada", "messages": messages})
    assert cli("import", file, "--store", durable_url).status == 0
    imported = open_store(durable_url).sync
    lived = imported.namespace("lived")
    for n in range(0, len(messages), 2):
        with lived.turn("a", user="ada") as turn:
            turn.history.extend(messages[n : n + 2])

    def timeless(store):
        records = map(json.loads, store.export())
        return [{k: v for k, v in r.items() if k not in ("time", "updated")} for r in records]

    assert timeless(imported) == timeless(lived)
    assert imported.read("a", at=40).history.messages() == messages[:80]
    assert list(imported.check()) == []
    assert imported.erase_user("ada").deleted == ["a"]


def test_running_it_again_changes_nothing(cli, db, file_of):
    file = file_of(A, B, {"id": 7, "messages": []})
    cli("import", file)
    before = list(db.export())
    assert "Already there: 3." in cli("import", file).out
    assert list(db.export()) == before
    assert contents(db) == BOTH | {"7": (1, [])}


def test_a_longer_version_adds_only_what_is_new(cli, db, file_of):
    cli("import", file_of({"id": "a", "messages": chat(2)[:3]}))
    reordered = [dict(reversed(message.items())) for message in chat(3)]
    ran = cli("import", file_of({"id": "a", "messages": reordered}))
    assert ran.out == "Imported 0 conversations and added to 1: 2 turns, 3 messages.\n"
    assert contents(db) == {"a": (4, chat(3))}


def test_a_conversation_that_has_gone_on_since_is_left_and_counted(cli, db, file_of):
    cli("import", file_of({"id": "a", "messages": chat(3)}))
    ran = cli("import", file_of(A))
    assert ran.status == 0 and "with later messages too: 1" in ran.out
    assert contents(db) == {"a": (3, chat(3))}


def test_adding_to_a_conversation_keeps_its_state_and_its_ttl(cli, path, open_store, file_of):
    store = open_store(path, ttl=3600).sync
    with store.turn("a") as turn:
        turn.conversation["cart"] = ["tea"]
        turn.history.extend([*chat(1), {"role": "user", "content": "never mind"}])
    with store.turn("a") as turn:
        turn.history.pop()
    assert cli("import", file_of(A)).status == 0
    assert store.read("a").history.messages() == A["messages"]
    assert store.read("a").conversation["cart"] == ["tea"]
    assert store.stats().expiring == 1


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"id": "a", "messages": [*chat(1), *chat(2, "other")]}, "its message 3 differs"),
        ({"id": "a", "user": "eve", "messages": chat(3)}, "not as 'eve''s"),
    ],
)
def test_a_different_conversation_under_a_stored_id_is_refused(cli, db, file_of, row, cause):
    cli("import", file_of(A))
    ran = cli("import", file_of(row, B))
    assert ran.status == 1 and "line 1: " in ran.err and cause in ran.err
    assert contents(db) == BOTH


def nested(depth):
    return b'{"id": "x", "messages": [{"role": "user"}, {"a": %b}]}' % (b"[" * depth + b"]" * depth)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"id": "x", "messages": [', "Not valid JSON"),
        (b'{"id": "caf\xe9", "messages": []}', "not UTF-8"),
        (b'{"id": "x", "messages": [], "messages": [{}]}', "same key twice"),
        (b'{"id": "\\ud800", "messages": []}', "surrogate"),
        (b'{"id": "x", "messages": [{"n": %b}]}' % (b"1" * 5000), "too many digits"),
        (nested(250), "Message 2 is nested over the limit"),
        (nested(100_000), "nested too deep"),
        ([A], "not a list"),
        ({"id": "x"}, '"messages" is missing'),
        ({"id": "", "messages": []}, "1 to 1,024 bytes"),
        ({"id": 1.5, "messages": []}, '"id" must be text'),
        ({"id": "x", "user": True, "messages": []}, '"user" must be text'),
        ({"id": "x", "messages": "hi"}, '"messages" must be a list'),
        ({"id": "x", "messages": [*chat(5), "bye"]}, "Message 11 must be an object"),
        (A, "The id 'a' was used already, by line 1"),
        ({"id": "a", "messages": chat(3)}, "The id 'a' was used already, by line 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_is_named_and_the_good_ones_go_in(cli, db, file_of, line, cause):
    ran = cli("import", file_of(A, b"", line, B))
    named, _ = ran.err.splitlines()
    assert ran.status == 1 and named.startswith("error: line 3: ") and cause in named
    assert contents(db) == BOTH


def test_a_line_over_the_limit_is_one_bad_line(cli, db, file_of, monkeypatch):
    monkeypatch.setattr(reader, "MAX_LINE_BYTES", 300)
    ran = cli("import", file_of(A, {"id": "x", "messages": chat(50)}, b"?", B))
    assert "line 2: It is over the limit" in ran.err and "line 3: Not valid JSON" in ran.err
    assert contents(db) == BOTH


@pytest.mark.parametrize(
    "saved",
    [
        lambda clean: codecs.BOM_UTF8 + clean,
        lambda clean: clean.replace(b"\n", b"\r\n"),
        lambda clean: clean.replace(b"\n", b"\r"),
        lambda clean: b"\n" + clean.replace(b"\n", b"\n \n\n"),
        lambda clean: clean.rstrip(),
    ],
    ids=["bom", "crlf", "cr", "blank lines", "no last newline"],
)
def test_a_file_as_people_save_it_gives_the_same_store(cli, shop, tmp_path, saved):
    for name, clean in {"lines": json_lines(A, B), "export": b"".join(shop.export())}.items():
        (tmp_path / name).write_bytes(saved(clean))
        assert cli("import", tmp_path / name, "--namespace", name).status == 0
    assert contents(shop.namespace("lines")) == BOTH
    assert contents(shop.namespace("export")) == contents(shop)


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        (b"\n", "the input is empty"),
        (b"id,role,content\n" + b"1,user,Hi\n" * 50, "a CSV table"),
        (b"Buy tea.\nBuy milk.\n", "plain text"),
        (b"<!doctype html>\n<p>Hi\n", "HTML"),
        (b"PAR1\x15\0\n\n\1", "Parquet"),
        (json_lines(*chat(30)), "single messages"),
        (json.dumps(chat(2), indent=2).encode(), "single messages"),
        (json_lines(*[{"prompt": "Hi", "completion": "Hello"}] * 3), "'prompt', 'completion'"),
        (json.dumps({"conversations": [A, B]}).encode(), "wrapped in an object"),
        (b"[]", "the input is empty"),
        (json_lines(A).decode().encode("utf-16"), "UTF-8"),
        (b"SQLite format 3\0", "--from openai-agents"),
        (None, "No such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_of_another_kind_is_one_error_and_creates_no_store(cli, path, raw, cause):
    if raw is not None:
        path.with_name("input").write_bytes(raw)
    assert cause in cli("import", path.with_name("input")).error
    assert not path.exists()


def test_a_field_that_is_not_imported_is_pointed_out_once(cli, file_of):
    ran = cli("import", file_of(A | {"rating": "ada"}, B | {"user_id": "bob"}))
    assert (ran.status, ran.err) == (0, "note: line 1: The field 'rating' is not imported.\n")


def test_a_kill_leaves_whole_conversations_and_a_second_run_finishes(cli, db, file_of):
    rows = [{"id": f"c{n}", "messages": chat(20, n)} for n in range(150)]
    whole = {row["id"]: (20, row["messages"]) for row in rows}
    assert contents(db) == {}
    with spawn("import", "-") as process:
        process.stdin.write(json_lines(*rows[:-1]))
        process.stdin.flush()
        while not next(db.conversations(), None):
            assert process.poll() is None
            time.sleep(0.002)
        process.kill()
    left = contents(db)
    assert left == {id: whole[id] for id in left} != whole
    assert cli("import", file_of(*rows)).status == 0
    assert contents(db) == whole


def test_ctrl_c_while_it_waits_for_input_is_quiet(db):
    assert contents(db) == {}
    with spawn("import", "-") as process:
        process.stdin.write(json_lines(A))
        process.stdin.flush()
        while not db.read("a").version:
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        assert (process.wait(), process.stderr.read()) == (130, b"")


def test_it_waits_for_a_running_turn_and_does_not_overwrite_it(db):
    with db.turn("a") as turn:
        turn.history.extend(chat(1, "live"))
        process = spawn("import", "-")
        process.stdin.write(json_lines(A, B))
        process.stdin.flush()
        while not db.read("b").version:
            assert process.poll() is None
            time.sleep(0.01)
    assert b"message 1 differs" in process.communicate()[1]
    assert db.read("a").history.messages() == chat(1, "live")


def test_a_terminal_gets_a_progress_bar(path, file_of):
    status, screen = on_terminal("import", file_of(A, B))
    assert status == 0 and "Importing" in screen and "━" in screen


def test_an_encrypted_store_takes_nothing_without_its_key(cli, path, file_of, monkeypatch):
    monkeypatch.setenv("TURNSTATE_KEY", key := turnstate.generate_key())
    assert cli("import", file_of(A)).status == 0
    monkeypatch.delenv("TURNSTATE_KEY")
    assert "TURNSTATE_KEY" in cli("import", file_of(B)).error
    with turnstate.open(path, key=key).sync as store:
        assert contents(store) == {"a": BOTH["a"]}
