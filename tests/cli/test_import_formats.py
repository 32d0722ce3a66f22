"""`import` on the files that people have: their layouts, shapes, dates and owners."""

import gzip
import json
import tracemalloc
import zipfile
from datetime import UTC, datetime, timedelta

import pytest

from tests.cli.support import chat, contents, json_lines, spawn
from turnstate.cli.importing import entries, json_array
from turnstate.cli.importing import json_lines as reader

MARCH = datetime(2024, 3, 5, 12, tzinfo=UTC)
ODD = [{"role": "user", "content": 'é \ud83d "]}, \\', "n": 10**30}, {"role": "user", "x": [[]]}]
ROWS = [{"id": "a", "messages": chat(2)}, {"id": "odd", "messages": ODD}]
LAYOUTS = {
    "array": lambda rows: json.dumps(rows).encode(),
    "indented": lambda rows: b"\xef\xbb\xbf\r\n" + json.dumps(rows, indent=2).encode(),
    "objects": lambda rows: "\n".join(json.dumps(row, indent=1) for row in rows).encode(),
    "arrays": lambda rows: json_lines(*([row] for row in rows)),
    "gzip": lambda rows: gzip.compress(json_lines(*rows)),
    "gzipped array": lambda rows: gzip.compress(json.dumps(rows).encode()),
}


@pytest.fixture
def saved(tmp_path):
    def saved(raw):
        (tmp_path / "input").write_bytes(raw if type(raw) is bytes else json.dumps(raw).encode())
        return tmp_path / "input"

    return saved


def call(number, name, arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"id": f"call_{number}", "type": "function", "function": function}


def result(number, text):
    return {"role": "tool", "tool_call_id": f"call_{number}", "content": text}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_store(cli, db, saved, layout, monkeypatch):
    monkeypatch.setattr(json_array, "_CHUNK", 1)
    monkeypatch.setattr("turnstate.cli.importing.files._START", 25)
    assert cli("import", saved(LAYOUTS[layout](ROWS))).status == 0
    assert {id: messages for id, (_, messages) in contents(db).items()} == {
        "a": chat(2),
        "odd": ODD,
    }


def test_gzip_comes_through_a_pipe_and_may_hold_an_export(shop):
    with spawn("import", "-", "--namespace", "moved") as process:
        assert process.communicate(gzip.compress(b"".join(shop.export())))[1] == b""
    assert contents(shop.namespace("moved")) == contents(shop)


def test_equal_conversations_without_ids_are_all_kept_and_come_only_once(cli, db, saved):
    rows = [{"messages": chat(1)}, {"messages": chat(2)}, {"messages": chat(1)}]
    assert cli("import", saved(json_lines(*rows))).out.startswith("Imported 3 ")
    assert "Imported 1 " in cli("import", saved([{"messages": chat(3)}, *reversed(rows)])).out
    assert sorted(contents(db).values(), key=lambda c: c[0]) == [(n, chat(n)) for n in (1, 1, 2, 3)]
    assert cli("import", saved(rows), "--user", "ada").out.startswith("Imported 3 ")


@pytest.mark.parametrize("role", ["User", " user", "USER\t", "human"])
def test_a_role_is_known_however_it_is_written(cli, db, file_of, role):
    messages = [m | {"role": role if m["role"] == "user" else "Assistant"} for m in chat(2)]
    assert cli("import", file_of({"ID": "a", "Messages": messages})).err == ""
    assert contents(db) == {"a": (2, chat(2))}


def test_a_bad_item_is_named_and_a_cut_array_keeps_what_came_before(cli, db, saved):
    raw = b'[%b,\n7,\n{"id": nope},\n{"id": "b", "messages": []},\n{"id": "c", "mess'
    ran = cli("import", saved(raw % json.dumps(ROWS[0]).encode()))
    places = [line.split(": ")[1] for line in ran.err.splitlines()[:-1]]
    assert places == ["item 2 (line 2)", "item 3 (line 3)", "item 5 (line 5)"]
    assert ran.status == 1 and "cut off" in ran.err and contents(db).keys() == {"a", "b"}


def test_a_cut_gzip_is_one_error(cli, saved):
    assert "cannot be unpacked" in cli("import", saved(LAYOUTS["gzip"](ROWS)[:-12])).error


def test_too_many_values_are_refused_before_they_are_parsed(cli, db, file_of, monkeypatch):
    monkeypatch.setattr(entries, "MAX_VALUES", 1000)
    many = b'{"id": "x", "messages": [%b{}]}' % (b"{}," * 300_000)
    prose = {"id": "a", "messages": [{"role": "user", "content": '",[{' * 5000}]}
    file = file_of(prose, many)
    cli("import", file)
    tracemalloc.start()
    ran, (_, peak) = cli("import", file), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert "line 2: It is over the limit of 1,000 values" in ran.err and peak < 8 * len(many)
    assert contents(db).keys() == {"a"}


def test_an_item_over_the_limit_ends_the_import(cli, db, saved, monkeypatch):
    monkeypatch.setattr(reader, "MAX_LINE_BYTES", 20_000)
    ran = cli("import", saved([ROWS[0], {"messages": chat(2000)}]))
    assert "item 2 (line 1): It is over the limit" in ran.err and contents(db).keys() == {"a"}


def test_sharegpt_becomes_chat_messages_with_its_tool_calls(cli, db, saved):
    weather = [{"name": "weather", "arguments": {"city": city}} for city in ("Oslo", "Rome")]
    said = [
        ("human", "Weather?"),
        ("function_call", json.dumps(weather)),
        ("observation", '["snow", "sun"]'),
        ("gpt", f"Again.\n<tool_call>\n{json.dumps(weather[0])}\n</tool_call>"),
        ("tool", "<tool_response>\nrain\n</tool_response>"),
        ("GPT", "Rain."),
    ]
    row = {
        "id": "a",
        "system": "Be brief.",
        "conversations": [{"from": f, "value": v} for f, v in said],
    }
    ran = cli("import", saved([row, {"conversations": [{"from": "Bob", "value": "Hi"}]}]))
    assert "Message 1 is from 'bob'" in ran.err
    calls = [call(n, **weather[city]) for n, city in ((1, 0), (2, 1), (3, 0))]
    expected = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Weather?"},
        {"role": "assistant", "content": None, "tool_calls": calls[:2]},
        result(1, "snow"),
        result(2, "sun"),
        {"role": "assistant", "content": "Again.", "tool_calls": calls[2:]},
        result(3, "rain"),
        {"role": "assistant", "content": "Rain."},
    ]
    assert contents(db) == {"a": (1, expected)}
    assert db.read("a").history.window() == expected


def chatgpt_chat():
    def text(*parts):
        return {"content_type": "text", "parts": parts}

    picture = {"content_type": "image_asset_pointer", "asset_pointer": "file-service://f1"}
    steps = [
        ("system", text(""), "all"),
        ("user", {"content_type": "user_editable_context", "user_profile": "I am Ada"}, "all"),
        ("user", text(picture, "Sum this"), "all"),
        ("tool", {"content_type": "tether_quote", "title": "a.csv", "text": "2,2"}, "all"),
        ("assistant", {"content_type": "thoughts", "thoughts": [{"content": "Add."}]}, "all"),
        ("assistant", {"content_type": "code", "text": "2+2"}, "container.exec"),
        ("tool", {"content_type": "execution_output", "text": "4"}, "all"),
        ("assistant", text("Four."), "all"),
        ("assistant", text("A draft that was regenerated."), "all"),
    ]
    nodes = {"0": {"message": None, "parent": None}}
    for n, (role, content, to) in enumerate(steps, 1):
        author = {"role": role, "name": "files" if role == "tool" else None}
        time = MARCH.timestamp() + n if n > 2 else None
        message = {"author": author, "content": content, "recipient": to, "create_time": time}
        nodes[str(n)] = {"message": message, "parent": str(min(n - 1, 7))}
    about = {"title": "Sums", "create_time": MARCH.timestamp(), "conversation_id": "c"}
    return about | {"mapping": nodes, "current_node": "8", "is_archived": False}


def test_chatgpts_zip_gives_the_current_branch_with_its_title_dates_and_owner(cli, db, tmp_path):
    with zipfile.ZipFile(tmp_path / "e.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("chat.html", "<html>")
        archive.writestr("conversations.json", json.dumps([chatgpt_chat()]))
    assert cli("import", tmp_path / "e.zip", "--user", "ada")[::2] == (0, "")
    history = db.read("c").history
    run = [call(2, "container_exec", {"input": "2+2"})]
    assert history.messages() == [
        {"role": "system", "content": "I am Ada"},
        {"role": "user", "content": "[image: file-service://f1]\nSum this"},
        {"role": "assistant", "content": None, "tool_calls": [call(1, "files", {})]},
        result(1, "a.csv\n2,2"),
        {"role": "assistant", "content": None, "reasoning_content": "Add.", "tool_calls": run},
        result(2, "4"),
        {"role": "assistant", "content": "Four."},
    ]
    assert [(e.time - MARCH).seconds for e in history.entries()] == [0, 3, 4, 4, 6, 7, 8]
    [listed] = db.conversations(user="ada")
    assert (listed.meta, listed.created_at) == ({"title": "Sums"}, MARCH)
    assert listed.updated_at == MARCH + timedelta(seconds=8)
    assert list(db.check()) == []


@pytest.mark.parametrize(("parent", "cause"), [("8", "a circle"), ("gone", "not in")])
def test_a_broken_chatgpt_tree_is_refused(cli, saved, parent, cause):
    row = chatgpt_chat()
    row["mapping"]["2"]["parent"] = parent
    assert cause in cli("import", saved([row])).err


@pytest.mark.parametrize(
    "time", ["2024-03-05T13:00+01:00", "2024-03-05 12:00", 1709640000, 17096400e5]
)
def test_dates_in_a_file_are_kept(cli, db, file_of, time):
    stamped = [message | {"timestamp": time} for message in chat(1)]
    cli("import", file_of(ROWS[0] | {"created_at": time}, {"id": "b", "messages": stamped}))
    assert [found.updated_at for found in db.conversations()] == [MARCH, MARCH]


def test_a_ttl_counts_from_the_last_message(cli, db, file_of):
    recent = datetime.now(UTC) - timedelta(days=29)
    rows = [
        row | {"updated_at": str(time)} for row, time in zip(ROWS, (recent, MARCH), strict=True)
    ]
    assert "Expired, and left out: 1." in cli("import", file_of(*rows), "--ttl", "30d").out
    [line] = [row for row in map(json.loads, db.export()) if row.get("expires")]
    assert datetime.fromisoformat(line["expires"]) == recent + timedelta(days=30)


def test_an_owner_is_the_files_or_in_the_id_or_the_one_given(cli, db, file_of):
    rows = [{"id": "bob:1"}, {"id": "bob:2", "user": "eve"}, {"id": "3"}]
    file = file_of(*(row | {"messages": chat(1)} for row in rows))
    assert "line 3: --user-in-id finds no user" in cli("import", file, "--user-in-id", "(.+):").err
    assert cli("import", file, "--user-in-id", "(.+):", "--user", "ada").status == 0
    erased = [db.erase_user(user).deleted for user in ("bob", "eve", "ada")]
    assert erased == [["bob:1"], ["bob:2"], ["3"]]


def test_a_dry_run_says_what_would_come_and_changes_nothing(cli, path, open_store, file_of):
    ran = cli("import", file_of(ROWS[0]), "--dry-run")
    assert ran.out == "Would import 1 conversation: 2 turns, 4 messages.\n" and not path.exists()
    cli("import", file_of(ROWS[0]))
    before = list((db := open_store(path).sync).export())
    ran = cli("import", file_of({"id": "a", "messages": chat(3)}), "--dry-run")
    assert ran.out == "Would import 0 conversations and add to 1: 1 turn, 2 messages.\n"
    ran = cli("import", file_of(*map(bytes.strip, before)), "--dry-run", "--namespace", "other")
    assert ran.out.startswith("Would restore up to 1 conversation,")
    assert list(db.export()) == before and contents(db.namespace("other")) == {}


def test_a_user_id_names_the_owner_and_a_timestamp_the_date(cli, db, file_of):
    ran = cli("import", file_of(ROWS[0] | {"user_id": 7, "timestamp": str(MARCH)}), "--user", "ada")
    assert ran.err == "" and [found.created_at for found in db.conversations(user="7")] == [MARCH]


def test_an_unknown_role_and_an_unreadable_time_are_each_pointed_out_once(cli, db, file_of):
    messages = [{"role": "Customer", "content": "Hi", "timestamp": "5 March"}] * 2
    ran = cli("import", file_of(*({"id": id, "messages": messages} for id in "ab")))
    role, time = ran.err.splitlines()
    assert "the role 'Customer'" in role and "'timestamp' is neither ISO 8601" in time
    assert contents(db) == dict.fromkeys("ab", (1, messages))


def test_sharegpt_whose_first_message_lacks_its_speaker_is_refused(cli, saved):
    row = {"conversations": [{"value": "Hi"}, {"from": "gpt", "value": "Hello"}]}
    assert 'Message 1 lacks "from"' in cli("import", saved([row])).err


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [{}] * 2000},
        {"conversations": [{"from": "function_call", "value": json.dumps([{}] * 2000)}]},
        {"conversations": [{"from": "tool", "value": "<tool_response></tool_response>" * 2000}]},
    ],
)
def test_the_limit_on_values_holds_in_an_array_and_within_a_text(cli, saved, monkeypatch, row):
    monkeypatch.setattr(entries, "MAX_VALUES", 1000)
    assert (
        "item 1 (line 1): It is over the limit of 1,000 values" in cli("import", saved([row])).err
    )
