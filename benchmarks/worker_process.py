"""A worker in a process of its own, which answers each line of its input with a report."""

import asyncio
import json
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import turnstate

PROBE = "probe"
"""The conversation whose messages say when they were posted."""


class WorkerProcess:
    def __init__(self, url, model_seconds=0.0, limit=100):
        command = [sys.executable, "-m", __name__, url, str(model_seconds), str(limit)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._process:
            self._process.kill()

    def wait_until_connected(self):
        assert self._process.stdout.readline()

    def report(self):
        """The first one starts the worker."""
        self._process.stdin.write(b"\n")
        self._process.stdin.flush()
        return SimpleNamespace(**json.loads(self._process.stdout.readline()))


def peak_mebibytes():
    """Not by `getrusage`, which starts from the parent's."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


async def serve(url, model_seconds, limit):
    report = {"waits": [], "sent": 0}

    async def handle(turn):
        [message] = turn.incoming
        if turn.conversation_id == PROBE:
            report["waits"].append(time.time() - message.payload)
        elif model_seconds:
            await asyncio.sleep(model_seconds)
        turn.send(await turn.step("pay", lambda: "receipt"))

    async def send(reply):
        report["sent"] += 1

    async with turnstate.open(url) as store:
        await store.read(PROBE)
        print(flush=True)
        line = await asyncio.to_thread(sys.stdin.readline)
        async with store.worker(handle, send=send, limit=limit):
            while line:
                used = {"processor": time.process_time(), "memory": peak_mebibytes()}
                print(json.dumps(report | used), flush=True)
                line = await asyncio.to_thread(sys.stdin.readline)


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1], float(sys.argv[2]), int(sys.argv[3])))
