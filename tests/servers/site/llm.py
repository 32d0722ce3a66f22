"""A model that counts the messages, and that a message can tell to wait or to kill its process."""

import os
import signal
import time
from pathlib import Path


def die_once(name):
    if not Path(name).exists():
        Path(name).touch()
        os.kill(os.getpid(), signal.SIGKILL)


def model(messages):
    text = messages[-1]["content"]
    if text.startswith("die"):
        die_once(text)
    if text.startswith("hold"):
        Path(f"{text}.began").touch()
        while not Path(f"{text}.go").exists():
            time.sleep(0.01)
    return f"I have read {len(messages)}."
