"""A stand-in for a chat service and a bank, on loopback. It runs webhook_bot.py and talks to it."""

import json
import os
import queue
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx

shown, refunds, answers = queue.Queue(), [], {}


class Service(BaseHTTPRequestHandler):
    """Like a real one, it does nothing twice for one idempotency key."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if (key := self.headers["Idempotency-Key"]) not in answers:
            answers[key] = f"R-{len(refunds) + 1}" if self.path == "/refunds" else "sent"
            (refunds.append if self.path == "/refunds" else shown.put)(body)
        with suppress(ConnectionError):  # the bot may have been killed
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(answers[key]).encode())

    def log_message(self, *_):
        pass


@contextmanager
def running_bot(service, folder):
    """Gives a client for its webhooks, and ends by killing it."""
    settings = {"REMINDER_SECONDS": "1", "LEASE_SECONDS": "2"}
    settings["CHAT_SERVICE_URL"] = f"http://127.0.0.1:{service.server_port}"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "uvicorn", "webhook_bot:app", "--log-level", "error"]
        command += ["--app-dir", Path(__file__).resolve().parent, "--fd", str(listener.fileno())]
        bot = subprocess.Popen(
            command, cwd=folder, env=os.environ | settings, pass_fds=[listener.fileno()]
        )
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    with bot, httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
        try:
            yield client
        finally:
            bot.kill()


def write(bot, id, text):
    body = {"chat": "support", "user": "ann", "id": id, "text": text}
    is_new = bot.post("/message", json=body).json()["new"]
    print(f"ann: {text}" if is_new else f"({id} is delivered again, and ignored)")


def approve(bot, user, button):
    body = {"chat": "support", "user": user, "button": button, "approved": True}
    counts = bot.post("/click", json=body).json()["counted"]
    print(f"({user} approves{'' if counts else ', which does not count'})")


def read_until(words):
    while True:
        message = shown.get(timeout=60)
        print("bot:", message["text"])
        if words in message["text"]:
            return message


def main():
    with HTTPServer(("127.0.0.1", 0), Service) as service, tempfile.TemporaryDirectory() as folder:
        threading.Thread(target=service.serve_forever, daemon=True).start()
        with running_bot(service, folder) as bot:
            write(bot, "m1", "My teapot came broken.")
            write(bot, "m2", "Please refund order 17.")
            write(bot, "m2", "Please refund order 17.")
            button = read_until("may I refund")["button"]
            read_until("still waits")
        print("(the bot is killed, and started again)")
        with running_bot(service, folder) as bot:
            for user in ("ann", "mia", "mia"):
                approve(bot, user, button)
            read_until("receipt")
        print("The bank has paid:", refunds)
        service.shutdown()


if __name__ == "__main__":
    main()
