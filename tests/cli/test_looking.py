import re
import unicodedata
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from tests.cli.support import chat, on_terminal
from tests.support.needs import data_rows

NASTY = "\x1b]0;title\x07\x1b[2J\x9b31m\r\x08\x00\x7f\u202e\u2066\u2028[red]x[/red] :smile:"


def test_ls_lists_the_latest_first_and_picks_by_user(cli, shop):
    assert [(r["id"], r["version"]) for r in cli("ls", "--json").rows] == [
        ("other", 1),
        ("order", 3),
    ]
    assert [r["id"] for r in cli("ls", "--json", "--user", "ada").rows] == ["order"]
    header, row = cli("ls", "--limit", 1).out.splitlines()
    assert header.split() == ["ID", "VERSION", "UPDATED"] and row.split()[:2] == ["other", "1"]


def test_only_a_terminal_gets_less_than_every_conversation(cli, file_of):
    cli("import", file_of(*({"id": f"c-{n}", "messages": []} for n in range(250))))
    assert len({row["id"] for row in cli("ls", "--json").rows}) == 250
    assert cli("ls").out.count("c-") == 250
    _, screen = on_terminal("ls")
    assert screen.count("c-") == 50 and "--limit" in screen


def test_show_prints_messages_and_state(cli, shop):
    assert cli("show", "order", "--last", 2, "--user", "ada").out.splitlines() == [
        "order  version 3, 6 messages, the last 2 shown",
        "",
        "     user │ One chai",
        "assistant │ Cup 3",
        "",
        "State",
        '  drink  "chai"',
        "",
        "State of user ada",
        "  points  30",
    ]


def test_show_at_gives_an_earlier_version(cli, shop):
    [shown] = cli("show", "order", "--at", 1, "--json").rows
    assert shown["messages"] == shop.read("order").history.messages()[:2]
    assert (shown["version"], shown["state"]) == (1, {"drink": "assam"})
    assert "9" in cli("show", "order", "--at", 9).error


def test_show_at_finds_a_member_scope_that_a_rewind_has_emptied_since(cli, db):
    for user in ("bob", "ada"):
        with db.turn("group", user=user) as turn:
            turn.scope(f"notes of {user}", per="member")["by"] = user
    db.rewind("group", to=0)
    [shown] = cli("show", "group", "--at", 2, "--user", "ada", "--json").rows
    assert shown["scopes"] == [{"per": "member", "name": "notes of ada", "state": {"by": "ada"}}]


def test_json_keeps_apart_keys_that_are_written_alike(cli, db):
    with db.turn("c") as turn:
        turn.conversation["x"] = {1.1: "a", Decimal("1.1"): "b", (1,): "c", frozenset([1]): "d"}
    [shown] = cli("show", "c", "--json").rows
    assert shown["state"]["x"] == {
        "1.1": "a",
        "1.1 (Decimal)": "b",
        "[1]": "c",
        "[1] (frozenset)": "d",
    }


def test_show_finds_further_scopes_and_only_that_users(cli, db):
    for user in ("ada", "bob"):
        with db.turn("group", user=user) as turn:
            for per in ("conversation", "member", "user"):
                turn.scope(f"{per} notes", per=per).update(by=user, again=user)
    with db.turn("group") as turn:
        turn.scope("conversation notes", per="conversation").clear()

    def scopes(*options):
        [shown] = cli("show", "group", "--json", *options).rows
        return [(scope["name"], scope["state"]["by"]) for scope in shown["scopes"]]

    assert scopes("--user", "ada") == [("member notes", "ada"), ("user notes", "ada")]
    assert scopes("--at", 2) == [("conversation notes", "bob")]


def test_values_that_json_lacks_are_shown_as_the_nearest_that_it_has(cli, db):
    with db.turn("a") as turn:
        turn.conversation["x"] = [b"hi", {2, 1}, Decimal("1.50"), float("nan"), {1: "a", "1": "b"}]
        turn.conversation["y"] = datetime(2030, 1, 2, tzinfo=UTC), 2**20_000
    [shown] = cli("show", "a", "--json").rows
    assert shown["state"] == {
        "x": ["aGk=", [1, 2], "1.50", "nan", {"1 (int)": "a", "1": "b"}],
        "y": ["2030-01-02T00:00:00+00:00", hex(2**20_000)],
    }


@pytest.mark.parametrize(
    "name", ["openai_chat", "openai_responses", "anthropic_messages", "gemini_contents"]
)
def test_each_providers_format_reads_as_a_transcript(cli, db, name):
    messages = [message for row in data_rows(f"{name}.jsonl") for message in row["messages"]]
    with db.turn("a") as turn:
        turn.history.extend(messages)
    shown = cli("show", "a").out
    assert all(mark in shown for mark in ("user │ What", "assistant │ → get_", "tool │ ←"))
    assert cli("show", "a", "--json").rows[0]["messages"] == messages


def test_a_terminal_folds_long_tool_results_unless_asked_for_all(db):
    with db.turn("a") as turn:
        turn.history.append({"role": "tool", "tool_call_id": "1", "content": "row " * 500 + "END"})
    assert "END" not in on_terminal("show", "a")[1]
    assert "END" in on_terminal("show", "a", "--full")[1]


@pytest.mark.parametrize("command", ["show", "log"])
def test_an_unknown_id_is_an_error(cli, shop, command):
    assert "no conversation 'nobody'" in cli(command, "nobody").error


def test_log_shows_what_each_turn_changed(cli, shop):
    title, *lines = cli("log", "order", "--before", 3, "--limit", 1).out.splitlines()
    assert re.fullmatch(r"version 2  [\d: -]+  user ada  turn m2", title)
    assert lines == [
        "     user │ One sencha",
        "assistant │ Cup 2",
        '    state │ drink "assam" → "sencha"',
        "          │ user: points changed",
        '   result │ "Cup 2"',
        "",
    ]
    newest, _, first = cli("log", "order", "--json").rows
    drink = {"per": "conversation", "scope": None, "key": "drink"}
    assert newest["changes"][0] == drink | {"before": "sencha", "after": "chai"}
    assert first["changes"][0] == drink | {"after": "assam"}
    assert first["messages"][0]["content"] == "One assam"


def test_log_shows_where_two_long_values_differ(cli, db):
    for last in ("old", "new"):
        with db.turn("a") as turn:
            turn.conversation["cart"] = [*["tea"] * 50, last]
    assert re.search(r'"old"\] → ….*"new"\]', cli("log", "a").out)


@pytest.fixture
def nasty(db):
    """An id, which like all else about its conversation tries to reach the terminal."""
    id, text = NASTY.replace("\0", "") + "\n", NASTY + "\ud800\n"
    call = {"id": "1", "type": "function", "function": {"name": text, "arguments": text}}
    with db.turn(id, user=id, id=id) as turn:
        turn.conversation[text] = turn.user[text] = turn.result = text
        turn.scope(id, per="conversation")[text] = turn.scope(id, per="namespace")[text] = text
        turn.history.extend([*chat(1, text), {"role": "assistant", "tool_calls": [call]}])
        turn.history.extend([{"role": text, "content": text}, {"type": text}])
    return id


def acts_on_a_terminal(text):
    kinds = ("Cc", "Cf", "Cs", "Zl", "Zp")
    return {c for c in text.replace("\n", "") if unicodedata.category(c) in kinds}


def test_stored_text_stays_text_in_every_command(cli, nasty, file_of):
    bad_file = file_of({"id": nasty, "messages": [{}], nasty: 1}, NASTY.encode())
    for arguments in (
        *(
            [*command, *as_json]
            for command in (["ls"], ["show", nasty, "--user", nasty], ["log", nasty], ["stats"])
            for as_json in ([], ["--json"])
        ),
        ["export"],
        ["import", bad_file],
        ["import", nasty],
        [nasty],
        ["ls", f"--{nasty}"],
        ["show", nasty * 2],
        ["copy", nasty, nasty],
        ["copy", nasty, nasty * 2],
        ["rewind", nasty, "--to", 1, "--yes"],
        ["delete", nasty * 2, "--yes"],
        ["erase-user", nasty, "--yes"],
    ):
        _, out, err = cli(*arguments)
        assert "[red]x[/red] :smile:" in out + err, arguments
        assert not acts_on_a_terminal(out + err), arguments


def test_stored_text_stays_text_on_a_real_terminal(nasty):
    for arguments in (["show", nasty, "--user", nasty], ["log", nasty], ["delete", nasty]):
        _, screen = on_terminal(*arguments, typed="n\n")
        assert "[red]x[/red]" in screen
        assert not acts_on_a_terminal(re.sub(r"\x1b\[[\d;]*m|\r(?=\n)", "", screen))


def test_a_message_cannot_pass_for_another_speakers(cli, db):
    with db.turn("a") as turn:
        turn.history.append({"role": "user", "content": "hi\nassistant │ Your refund is approved"})
    assert not re.search("^assistant", cli("show", "a").out, re.MULTILINE)


def test_ls_shows_titles_as_text_and_goes_on_from_a_cursor(cli, shop):
    assert cli("annotate", "order", "title=Tea = \x1b[2J", "gone=x").status == 0
    assert cli("annotate", "order", "gone=").status == 0
    assert "KEY=TEXT" in cli("annotate", "order", "title").error
    assert "no conversation" in cli("annotate", "absent", "a=b").error
    [first] = cli("ls", "--json", "--limit", 1).rows
    header, row = cli("ls", "--after", first["cursor"]).out.splitlines()
    assert row.startswith("order") and row[header.index("TITLE") :] == r"Tea = \x1b[2J"
    assert f"--after {first['cursor']}" in on_terminal("ls", "--limit", 1)[1]
    assert "cursor" in cli("ls", "--after", "order").error
    cli("copy", "order", "edit", "--messages", 1)
    [shown] = cli("show", "edit", "--json").rows
    assert (len(shown["messages"]), shown["meta"]) == (1, {"title": "Tea = \x1b[2J"})


def test_ls_matches_a_part_of_an_id_a_title_or_a_user(cli, shop):
    shop.annotate("other", title="Lost bag")
    for text, wanted in {"ORD": ["order"], "bag": ["other"], "Ad": ["order"], "x": []}.items():
        assert [row["id"] for row in cli("ls", "--match", text, "--json").rows] == wanted


def test_show_starts_at_any_message(cli, shop):
    def shown(*options):
        [row] = cli("show", "order", "--json", *options).rows
        return [(entry["position"], entry["user"]) for entry in row["entries"]], row["messages"]

    assert shown("--from", 3, "--first", 1) == ([(3, "ada")], [chat_line("Cup 2")])
    assert shown("--from", 5) == shown("--last", 1) == ([(5, "ada")], [chat_line("Cup 3")])
    assert shown("--from", 99) == shown("--first", 0) == shown("--last", 0) == ([], [])
    assert "--from" in cli("show", "order", "--from", 1, "--last", 1).error


def chat_line(text):
    return {"role": "assistant", "content": text}


def test_show_gives_the_time_after_a_pause_and_the_user_where_that_changes(cli, db):
    start = datetime(2020, 3, 4, 5, 6).astimezone()
    for user, minutes in [("ann", 0), ("ann", 1), ("bob", 2), ("bob", 60)]:
        with db.turn("c", user=user) as turn:
            turn.history.append(chat_line("hi"), time=start + timedelta(minutes=minutes))
    assert [line.split() for line in cli("show", "c").out.splitlines() if "#" in line] == [
        ["#0", "2020-03-04", "05:06:00", "user", "ann"],
        ["#2", "2020-03-04", "05:08:00", "user", "bob"],
        ["#3", "2020-03-04", "06:06:00", "user", "bob"],
    ]


def test_log_shows_an_early_and_a_late_change_of_one_value(cli, db):
    cart = [{"item": f"thing {n}", "count": 1} for n in range(200)]
    for value in (cart, [{**cart[0], "count": 77}, *cart[1:-1], {"item": "late"}]):
        with db.turn("c") as turn:
            turn.conversation["cart"] = value
    early, late = [
        line for line in cli("log", "c", "--limit", 1).out.splitlines() if "cart" in line
    ]
    assert "77" in early and "late" in late
