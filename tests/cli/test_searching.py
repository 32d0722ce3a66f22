import json
import sys

import pytest


def lines(ran):
    assert ran.status == 0, ran.err
    return [json.loads(line) for line in ran.out.splitlines()]


def test_search_prints_one_users_best_hits_as_text(cli, shop):
    with shop.turn("order", user="ada") as turn:
        turn.memory.add("Likes sencha\x1b[2J\nhot", key="tea")
    note, first, second, said, text = cli("search", "sencha?", "--user", "ada").out.splitlines()
    assert note.startswith("order  note tea  20") and said.startswith("order  #2 user  20")
    assert (first, second, text) == ("  Likes sencha\\x1b[2J", "  hot", "  One sencha")
    [hit] = lines(cli("search", "sencha", "--user", "ada", "--kind", "message", "--json"))
    assert (hit["conversation"], hit["position"], hit["text"]) == ("order", 2, "One sencha")
    assert cli("search", "sencha", "--user", "bob").out == "Nothing was found.\n"


def test_show_has_a_users_notes(cli, shop):
    with shop.memory("ada") as memory:
        memory.add("Likes sencha", key="tea")
    assert '"Likes sencha"' in cli("show", "order", "--user", "ada").out
    assert lines(cli("show", "order", "--user", "ada", "--json"))[0]["notes"] == {
        "tea": "Likes sencha"
    }


def test_find_looks_through_everyones_messages(cli, shop):
    def found(*options):
        return [hit["text"] for hit in lines(cli("find", "O", "--json", *options))]

    assert found() == ["Hello", "One assam", "One sencha", "One chai"]
    assert found("--user", "ada", "--limit", 1, "--since", "2001-02-03") == ["One assam"]
    assert found("--until", "2001-02-03T04:05Z") == []


def test_index_embeds_with_the_applications_embedder(cli, shop, tmp_path, monkeypatch):
    source = "from tests.memory.tools import Model\nmodel = Model()\nembedder = model.embedder"
    (tmp_path / "my_bot.py").write_text(source)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    assert "for 1 conversation." in cli("index", "--user", "bob").out
    assert "for 2 conversations." in cli("index", "--embed", "my_bot:embedder").out
    assert cli("search", "chai", "--user", "ada", "--embed", "my_bot:embedder").status == 0
    assert sys.modules.pop("my_bot").model.asked[7:] == ["chai"]


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["search", "x"], 2, "--user"),
        (["search", "x", "--user", "a", "--kind", "notes"], 2, "'note', 'message'"),
        (["find", "x", "--since", "yesterday"], 2, "2030-01-31"),
        (["find", " "], 1, "empty"),
        (["index", "--embed", "no_such_module:x"], 1, "no_such_module"),
        (["index", "--embed", "os:getcwd"], 1, "not a turnstate.Embedder"),
    ],
)
def test_a_wrong_argument_is_named(cli, shop, arguments, status, cause):
    ran = cli(*arguments)
    assert ran.status == status and cause in ran.err


@pytest.mark.parametrize("command", [["search", "tea", "--user", "ada"], ["index"]])
def test_a_missing_extra_is_named_without_a_traceback(cli, shop, monkeypatch, command):
    for module in ("turnstate.memory.search", "turnstate.memory.indexing"):
        monkeypatch.setitem(sys.modules, module, None)
    assert "[search]" in cli(*command).error
