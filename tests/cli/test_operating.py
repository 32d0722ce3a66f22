import contextlib
import http.client
import json
import signal
import sqlite3
import sys
import time
from urllib.parse import urlsplit

import pytest

import turnstate
from tests.cli.support import contents, on_terminal, spawn

DESTROYING = [
    ["delete", "order"],
    ["rewind", "order", "--to", 1],
    ["erase-user", "ada"],
    ["sweep"],
    ["reencrypt"],
]


def test_sqlite_to_postgres_is_one_pipe(cli, shop, postgres_url):
    with shop.turn("typed") as turn:
        turn.conversation["seen"] = {(1, b"\xff"), "\ud800"}
    with spawn("export") as source:
        target = spawn("import", "-", "--store", postgres_url, stdin=source.stdout)
        out, err = target.communicate()
    assert (source.returncode, target.returncode, err) == (0, 0, b"")
    assert out == b"Restored 3 conversations, 1 user and 0 shared scopes.\n"
    assert cli("export", "--store", postgres_url).out.encode() == b"".join(shop.export())


def test_an_export_of_one_user_has_nobody_elses_words(cli, shop):
    ran = cli("export", "--user", "bob")
    assert ran.rows[0]["turnstate"] == 1 and "Hello" in ran.out and "assam" not in ran.out


def test_an_export_that_was_cut_off_is_an_error(cli, shop, tmp_path):
    (tmp_path / "cut").write_bytes(b"".join(list(shop.export())[:-1]))
    assert "cut off" in cli("import", tmp_path / "cut", "--namespace", "new").error


def test_the_bar_of_an_export_stays_out_of_its_output(shop, tmp_path):
    with open(tmp_path / "export", "wb") as file:
        status, screen = on_terminal("export", stdout=file)
    assert status == 0 and "Exporting" in screen
    assert (tmp_path / "export").read_bytes() == b"".join(shop.export())


def test_copy_makes_a_new_conversation_and_replaces_none(cli, shop):
    assert cli("copy", "order", "trial", "--at", 2).status == 0
    assert contents(shop)["trial"] == (2, shop.read("order", at=2).history.messages())
    assert "exists already" in cli("copy", "order", "other").error
    assert "no conversation" in cli("copy", "nobody", "new").error


def test_rewind_restores_a_version_as_a_new_one(cli, shop):
    assert "version 4 is as version 1" in cli("rewind", "order", "--to", 1, "--yes").out
    assert shop.read("order").conversation["drink"] == "assam"
    assert "rewound to version 1" in cli("log", "order").out


def test_a_conversation_that_expires_still_does_after_a_rewind_or_a_copy(cli, path, open_store):
    store = open_store(path, ttl=3600).sync
    for n in range(2):
        with store.turn("a") as turn:
            turn.conversation["n"] = n
    assert cli("rewind", "a", "--to", 1, "--yes").status == cli("copy", "a", "b").status == 0
    assert store.stats().expiring == 2


def test_delete_removes_one_conversation(cli, shop):
    assert cli("delete", "order", "--yes").status == 0
    assert list(contents(shop)) == ["other"]
    assert "no conversation" in cli("delete", "order", "--yes").error


def test_erase_user_says_what_went_and_what_stays(cli, shop):
    with shop.turn("other", user="ada") as turn:
        turn.history.append({"role": "user", "content": "Me too"})
        turn.scope("votes", per="namespace")["tea"] = 1
    out = cli("erase-user", "ada", "--yes").out
    assert all(part in out for part in ("7 messages", "'order'", "'other'", "scope 'votes'"))
    assert list(contents(shop)) == ["other"] and len(shop.read("other").history) == 1
    assert "Nothing is stored" in cli("erase-user", "ada", "--yes").out
    assert cli("erase-user", "bob", "--yes", "--json").rows[0]["deleted"] == ["other"]


def test_sweep_deletes_what_has_expired(cli, path, shop):
    with turnstate.open(path, ttl=0.5).sync as brief, brief.turn("brief") as turn:
        turn.conversation["n"] = 1
    while shop.read("brief").version:
        time.sleep(0.05)
    assert cli("sweep", "--yes").out == "Deleted 1 expired conversation.\n"


@pytest.mark.parametrize("command", DESTROYING, ids=lambda command: command[0])
def test_without_a_terminal_or_yes_nothing_is_destroyed(cli, shop, command, monkeypatch):
    before = list(shop.export())
    monkeypatch.setenv("TURNSTATE_KEY", f"{turnstate.generate_key()},plain")
    assert "--yes" in cli(*command).error
    assert list(shop.export()) == before


def test_on_a_terminal_only_a_yes_goes_on(shop):
    status, screen = on_terminal("delete", "order", typed="\n")
    assert status == 1 and "Delete 'order' for good" in screen and "order" in contents(shop)
    assert on_terminal("delete", "order", typed="y\n")[0] == 0
    assert "order" not in contents(shop)


def test_stats_counts_what_is_there(cli, shop):
    [stats] = cli("stats", "--json").rows
    assert (stats["conversations"], stats["versions"], stats["messages"]) == (2, 4, 7)
    assert ["Messages", "7"] in [line.split() for line in cli("stats").out.splitlines()]


def test_check_names_damage_and_delete_still_removes_it(cli, shop, path):
    assert cli("check").out.startswith("No damage")
    shop.close()
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE documents SET head = x'000000000000' WHERE name = ?", [b"corder"])
    ran = cli("check")
    assert "conversation 'order'" in ran.out and "1 problem" in ran.error
    assert json.loads(cli("check", "--json").out)["id"] == "order"
    assert "damaged" in cli("show", "order").error
    assert cli("delete", "order", "--yes").status == cli("check").status == 0


def test_reencrypt_encrypts_and_then_rotates(cli, shop, monkeypatch):
    old, new = turnstate.generate_key(), turnstate.generate_key()
    before = cli("export").out
    assert "TURNSTATE_KEY" in cli("reencrypt", "--yes").error
    for keys in (f"{old},plain", f"{new}, {old}"):
        monkeypatch.setenv("TURNSTATE_KEY", keys)
        assert cli("reencrypt", "--yes").status == 0
    monkeypatch.setenv("TURNSTATE_KEY", new)
    assert cli("export").out == before
    for wrong in (old, "hunter2", " "):
        monkeypatch.setenv("TURNSTATE_KEY", wrong)
        error = cli("show", "order").error
        assert "TURNSTATE_KEY" in error and old not in error and "hunter2" not in error


def test_ui_names_its_extra_when_that_is_missing(cli, shop, monkeypatch):
    for ours in ("turnstate.ui", "turnstate.ui.server"):
        monkeypatch.delitem(sys.modules, ours, raising=False)
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "turnstate[ui]" in cli("ui").error


def test_ui_serves_the_store_until_ctrl_c(shop):
    with spawn("ui", "--port", 0) as process:
        try:
            url = urlsplit(process.stdout.readline().split()[-1].decode())
            with contextlib.closing(http.client.HTTPConnection(url.netloc)) as browser:
                browser.request("GET", url.path)
                assert b"order" in browser.getresponse().read()
        finally:
            process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == (b"", 130)


def test_namespaces_are_listed_and_one_is_dropped_only_when_asked_twice(cli, shop):
    with shop.namespace("acme\x1b").turn("chat") as turn:
        turn.conversation["n"] = 1
    assert cli("namespaces").out.splitlines() == [r"acme\x1b", "default"]
    assert "--yes" in cli("drop-namespace", "default").error
    assert cli("drop-namespace", "acme\x1b", "--yes").status == 0
    assert cli("namespaces", "--json").rows == [{"name": "default"}]
    assert "no namespace 'acme'" in cli("drop-namespace", "acme", "--yes").error


def test_erase_user_names_words_of_nobody_known_and_bytes_that_remain(cli, shop, monkeypatch):
    async def long_reader(self):
        return True

    with shop.turn("order") as turn:
        turn.history.append({"role": "user", "content": "Who am I?"})
    monkeypatch.setattr("turnstate.backends.sqlite.SQLiteBackend.scrub", long_reader)
    out = cli("erase-user", "ada", "--yes").out
    assert "may be theirs:\n  'order'" in out and "bytes remain" in out
