"""What holds for every command."""

import os
import re
import signal
import socket
import subprocess
from importlib.metadata import version

import pytest
import typer

from tests.cli.support import COMMAND, chat, spawn
from tests.support.needs import ROOT
from turnstate.cli.app import app


def test_store_and_namespace_go_before_or_after_the_command(cli, tmp_path, file_of):
    store, namespace = ["--store", tmp_path / "other.db"], ["--namespace", "shop"]
    cli(*store, "import", file_of({"id": "a", "messages": []}), *namespace)
    for arguments in (
        [*store, *namespace, "ls"],
        ["ls", *store, *namespace],
        ["--store", "wrong.db", "--namespace", "wrong", "ls", *store, *namespace],
    ):
        assert [row["id"] for row in cli(*arguments, "--json").rows] == ["a"]
    assert cli(*store, "ls", "--json").rows == []


def test_a_negative_number_is_an_id_and_no_option(cli, file_of):
    cli("import", file_of({"id": -100123, "messages": []}))
    assert [row["id"] for row in cli("show", "-100123", "--json").rows] == ["-100123"]
    assert cli("show", "-100123", "--jsno").status == 2


def test_without_a_store_it_says_how_to_name_one(cli, monkeypatch):
    monkeypatch.delenv("TURNSTATE_STORE")
    assert "--store" in cli("ls").error


@pytest.mark.parametrize(
    "command",
    [
        *("ls", "show a", "log a", "export", "check", "stats", "copy a b", "sweep -y", "ui"),
        *("delete a -y", "erase-user a -y", "rewind a --to 1 -y", "drop-namespace a -y"),
        *("pending", "retry --all", "drop --all -y"),
    ],
)
def test_only_import_creates_a_store(cli, path, command):
    ran = cli(*command.split())
    assert path.name in ran.error and ran.out == ""
    assert list(path.parent.iterdir()) == []


def test_version_and_help_need_no_store(cli):
    assert cli("--version") == (0, f"turnstate {version('turnstate')}\n", "")
    assert "erase-user" in cli("--help").out == cli().out


@pytest.mark.parametrize("password", ["hunter2", "hunter2 \\'@/x"])
def test_no_error_shows_a_password(cli, shop, password):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{closed.getsockname()[1]}"
        for url in (f"postgres://me:{password}@{host}/db", f"redis://{host}?password={password}"):
            for arguments in ([url], ["ls", url], ["show", url], ["import", url]):
                assert "hunter2" not in cli(*arguments).error
            assert "hunter2" not in cli("ls", "--limit", url).error
            assert "hunter2" not in cli("ls", "--store", f"no{url}").error


@pytest.mark.parametrize(("command", "unbuffered"), [("export", ""), ("show a --json", "1")])
def test_a_closed_pipe_is_quiet(db, command, unbuffered, monkeypatch):
    monkeypatch.setenv("PYTHONUNBUFFERED", unbuffered)
    with db.turn("a") as turn:
        turn.history.extend(chat(20, "tea " * 5000))
    with spawn(*command.split()) as process:
        process.stdout.read(1)
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a full device")
def test_a_full_disk_is_an_error(shop):
    with open("/dev/full", "wb") as full:
        process = spawn("export", stdout=full)
        assert process.communicate()[1] == b"error: No space left on device.\n"
    assert process.returncode == 1


def test_a_closed_standard_output_is_an_error(shop):
    ran = subprocess.run(["sh", "-c", '"$@" >&-', "sh", *COMMAND, "export"], capture_output=True)
    assert (ran.returncode, ran.stderr) == (1, b"error: Standard output is closed.\n")


def test_a_locale_without_the_characters_gets_escapes(db):
    with db.turn("a") as turn:
        turn.history.append({"role": "user", "content": "茶 \ud83d"})
    env = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    out, err = spawn("show", "a", env=env).communicate()
    assert err == b"" and rb"user | \u8336 \ud83d" in out


def test_the_demo_goes_through_its_four_trials_and_leaves_nothing(tmp_path):
    process = spawn("demo", cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path)})
    out, err = process.communicate()
    assert (process.returncode, err) == (0, b"")
    held = re.findall(r"version (\d+) +messages (\d+) +cups (\d+)", out.decode())
    assert held == [("50", "100", "50")] * 2 + [("51", "102", "51")] * 2
    books = re.findall(r"charges (\d+) +paid (\d+) +pending (\d+)", out.decode())
    assert books == [("1", "0", "1"), ("1", "153", "0")]
    assert list(tmp_path.iterdir()) == []


def test_an_interrupted_demo_is_quiet_and_leaves_nothing(tmp_path):
    with spawn(
        "demo", stdin=subprocess.DEVNULL, env=os.environ | {"TMPDIR": str(tmp_path)}
    ) as demo:
        while b"Fifty" not in demo.stdout.readline():
            assert demo.poll() is None
        demo.send_signal(signal.SIGINT)
        # The bots share its standard error, so this also waits for the last of them.
        assert (demo.stderr.read(), demo.wait()) == (b"", 130)
    assert list(tmp_path.iterdir()) == []


def test_the_docs_have_every_command_and_option():
    page = (ROOT / "docs" / "cli.md").read_text(encoding="utf-8")
    commands = re.sub(r"^\| `?(--json|Option).*?\n\n", "", page, flags=re.M | re.S)
    sections = dict(re.findall(r"^\| `(\w[\w-]*)(.*?) \|", commands, re.M))
    group = typer.main.get_command(app)

    def options(command):
        return {name for each in command.params for name in each.opts if name.startswith("--")}

    assert sections.keys() == group.commands.keys()
    assert all(f"`{option}" in page for option in options(group))
    for name, command in group.commands.items():
        documented = set(re.findall(r"`(--[\w-]+)`", sections[name]))
        assert documented == options(command) - options(group), name


def test_help_shows_flags_as_flags(cli):
    for name in [[], *([name] for name in typer.main.get_command(app).commands)]:
        shown = cli(*name, "--help").out
        assert "--help" in shown and "bool" not in shown, name
