"""The examples run as their README says, with the real SDKs and no key."""

import asyncio
import os
import runpy
import socket
import subprocess
import sys
from contextlib import contextmanager

import httpx
import pytest

from tests.support.needs import ROOT

EXAMPLES = ROOT / "examples"
SDKS = ["openai", "anthropic", "gemini"]


@pytest.fixture(autouse=True)
def no_real_model(monkeypatch, tmp_path):
    for name in list(os.environ):
        ours = name.startswith(("OPENAI_", "ANTHROPIC_", "GEMINI_", "GOOGLE_"))
        if ours or name == "MODEL" or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)


def run(example, *words):
    command = [sys.executable, EXAMPLES / example, *words]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


@contextmanager
def bot(sdk):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = ["--app-dir", EXAMPLES, "--fd", str(listener.fileno()), "--log-level", "error"]
        server = subprocess.Popen(
            [sys.executable, "-m", "uvicorn", *options, "fastapi_bot:app"],
            env={**os.environ, "SDK": sdk},
            pass_fds=[listener.fileno()],
        )
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/chats/one"
    try:
        yield url
    finally:
        server.kill()
        server.wait()


def text_of(message):
    return message["parts"][0]["text"] if "parts" in message else message["content"]


@pytest.mark.parametrize("sdk", SDKS)
async def test_a_loop_runs_from_the_command_line_and_remembers_the_cart(sdk, open_store):
    store = open_store("shop.db")
    async with store.turn(f"with {sdk}") as turn:
        turn.conversation["cart"] = ["tea"]
    printed = await asyncio.to_thread(run, f"with_{sdk}.py", "Buy", "a", "cup")
    assert printed == ["The cart holds tea, a cup."]
    assert len((await store.read(f"with {sdk}")).history) == 4


@pytest.mark.parametrize("sdk", SDKS)
def test_the_bot_applies_a_message_once_and_keeps_a_partial_answer(sdk, open_store):
    much = "very " * 3000 + "hot water"
    with bot(sdk) as url, httpx.Client(timeout=120) as client:
        for _ in range(2):
            reply = client.post(url, json={"id": "m1", "text": "Buy tea"})
            assert reply.text == "The cart holds tea."
        assert client.get(url).json() == {"cart": ["tea"], "messages": 4}

        with client.stream("POST", url, json={"id": "m2", "text": f"Buy {much}"}) as reply:
            seen = next(reply.iter_text())
        assert client.post(url, json={"id": "m2", "text": "Again"}).status_code == 409

        with open_store("shop.db").sync.namespace(sdk).turn("one", wait=0) as turn:
            question, _, _, partial = turn.history.messages(last=4)
            assert turn.conversation.pop("cart") == ["tea", much]
        assert text_of(question) == f"Buy {much}"
        assert text_of(partial).startswith(seen) and "water" not in text_of(partial)

        reply = client.post(url, json={"id": "m3", "text": "Buy milk"})
        assert reply.text == "The cart holds milk."


def test_the_webhook_bot_pays_one_refund_on_an_approval_that_outlasts_a_kill():
    # On a slow machine, the first message may have had an answer of its own.
    assert [line for line in run("chat_service.py") if "Which one?" not in line] == [
        "ann: My teapot came broken.",
        "ann: Please refund order 17.",
        "(m2 is delivered again, and ignored)",
        "bot: @mia, may I refund order 17?",
        "bot: @mia, the refund of order 17 still waits for you.",
        "(the bot is killed, and started again)",
        "(ann approves, which does not count)",
        "(mia approves)",
        "(mia approves, which does not count)",
        "bot: Order 17 is refunded. Your receipt is R-1.",
        "The bank has paid: [{'order': 17}]",
    ]


def test_each_run_and_each_researcher_has_its_own_to_do_list():
    assert run("researchers.py") == [
        f"To do: visit {city}{own}"
        for city in ["Oslo", "Rome"]
        for own in [", trains", ", hotels", ""]
    ]


def test_a_key_or_base_url_in_the_environment_takes_the_mocks_place(monkeypatch):
    endpoint = runpy.run_path(EXAMPLES / "mock_models.py")["endpoint"]
    monkeypatch.setenv("OPENAI_API_KEY", "key")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1/own")
    assert endpoint("OPENAI_API_KEY", "OPENAI_BASE_URL") == ("key", None)
    assert endpoint("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL") == ("none", "http://127.0.0.1/own")
