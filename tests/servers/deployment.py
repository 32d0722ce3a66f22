"""The files of docs/django-flask-celery.md in a folder, with real servers running them."""

import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx

import turnstate
from tests.support.needs import ROOT
from tests.test_docs import BLOCK

PAGE = ROOT / "docs" / "django-flask-celery.md"


def until(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


class Deployment(contextlib.ExitStack):
    """Only the arguments of `turnstate.open` differ from the page."""

    def __init__(self, folder, url, lease=15, **environment):
        super().__init__()
        self.folder, self._environment = folder, environment
        self.store = self.enter_context(turnstate.open(url).sync)
        shutil.copytree(Path(__file__).with_name("site"), folder, dirs_exist_ok=True)
        for block in BLOCK.findall(PAGE.read_text(encoding="utf-8")):
            code = block.replace('open("agent.db")', f"open({url!r}, lease={lease})")
            (folder / re.match(r"# (\S+\.py)", block)[1]).write_text(code, encoding="utf-8")

    def start(self, *command, **options):
        process = subprocess.Popen(
            [sys.executable, "-m", *command],
            cwd=self.folder,
            env=os.environ | self._environment,
            stdin=subprocess.DEVNULL,
            start_new_session=True,
            **options,
        )
        self.enter_context(process)
        self.callback(_kill_with_children, process)
        return process

    def gunicorn(self, *arguments):
        """A client, whose requests wait in the socket's queue until a worker is up."""
        with socket.create_server(("127.0.0.1", 0)) as listener:
            bind, port = f"--bind=fd://{listener.fileno()}", listener.getsockname()[1]
            self.start(
                "gunicorn", bind, "--no-control-socket", *arguments, pass_fds=[listener.fileno()]
            )
        client = httpx.Client(
            base_url=f"http://127.0.0.1:{port}",
            headers={"Connection": "close"},
            timeout=60,
            trust_env=False,
            verify=False,
        )
        return self.enter_context(client)

    def until_model_has(self, text):
        until((self.folder / f"{text}.began").exists)

    def let_model_answer(self, text):
        (self.folder / f"{text}.go").touch()

    def said(self, chat):
        messages = self.store.read(chat).history.messages()
        return [each["content"] for each in messages if each["role"] == "user"]


def _kill_with_children(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
