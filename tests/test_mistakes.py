"""A newcomer's usual mistakes get an error that says what to write or install."""

import asyncio
import copy
import subprocess
import sys
import tomllib
from unittest import mock

import pytest

import turnstate
from tests.support.needs import ROOT


def test_a_module_without_its_extra_names_the_extra():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    with_no_module = {"all", "postgres", "redis", "encryption", "search", "importing"}
    extras = sorted({*project["optional-dependencies"]} - with_no_module)
    script = """
import importlib, sys
absent = "agent_framework agents anyio fastapi google jinja2 langchain_core langgraph"
absent += " microsoft_agents microsoft_teams pydantic_ai pytest starlette uvicorn"
sys.modules.update(dict.fromkeys(absent.split()))
for extra in sys.argv[1:]:
    name = extra if extra in ("ui", "testing") else "integrations." + extra.replace("-", "_")
    try:
        importlib.import_module("turnstate." + name)
    except ModuleNotFoundError as error:
        print(str(error).partition("For ")[2].split()[0])
"""
    said = subprocess.check_output([sys.executable, "-c", script, *extras], text=True)
    assert said.split() == [f"turnstate[{extra}]," for extra in extras]


def test_a_plain_with_is_told_both_forms():
    store = turnstate.open("memory://")
    for context in (store, store.turn("chat"), store.scope("totals", per="namespace")):
        with pytest.raises(TypeError, match=r"async with .*\.sync"), context:
            pass


async def test_a_misspelt_member_of_a_turn_cannot_be_set(open_store):
    async with open_store("memory://").turn("chat") as turn:
        for form in (turn, turn.sync):
            with pytest.raises(AttributeError, match="reslt"):
                form.reslt = "lost"
            with mock.patch.object(form, "save") as save:
                assert copy.copy(form).save is save


@pytest.mark.parametrize("first", ["import turnstate", "pass"])
def test_a_process_that_gevent_has_patched_is_told_what_to_use(first):
    script = f"""
{first}
from gevent import monkey
monkey.patch_all()
import turnstate
turnstate.open("memory://").sync.read("chat")
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert "StorageError" in ran.stderr and "gthread" in ran.stderr


def test_an_unset_url_is_named():
    with pytest.raises(TypeError, match=r"URL .* not NoneType"):
        turnstate.open(None)


async def test_storing_a_call_that_was_not_awaited_asks_for_the_await(open_store):
    async with open_store("memory://").turn("chat") as turn:
        reply = asyncio.sleep(0)
        with pytest.raises(turnstate.UnsupportedValue, match="await missing"):
            turn.result = reply
        with pytest.raises(turnstate.UnsupportedValue, match=r"content .* await missing"):
            turn.history.append({"role": "assistant", "content": reply})
        with pytest.raises(TypeError, match="await missing"):
            turn.history.append(reply)
        await reply


async def test_looping_over_a_history_is_told_how_to_read_it(open_store):
    async with open_store("memory://").turn("chat") as turn:
        for history in (turn.history, turn.sync.history):
            with pytest.raises(TypeError, match=r"messages\(\)"):
                list(history)
            with pytest.raises(TypeError, match=r"messages\(\)"):
                history[-1]
