"""A far server and a slow disk, the same for every contender. It needs Linux and `cc`."""

import multiprocessing
import os
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar
from unittest.mock import patch

T = TypeVar("T")

SYNC_DELAY = 0.001
ANSWER_DELAY = 0.0009
"""Passing through the proxy takes the rest of a millisecond."""


@contextmanager
def _built(name: str, delay: float, *flags: str) -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="turnstate-bench-") as folder:
        os.chmod(folder, 0o755)  # PostgreSQL may run as another user
        source, program = Path(__file__).with_name(f"{name}.c"), f"{folder}/{name}"
        options = ["-O2", f"-DDELAY_NS={delay * 1e9:.0f}", *flags]
        subprocess.run(["cc", *options, "-o", program, source], check=True)
        yield program


def with_slow_syncs(work: Callable[[], T]) -> T:
    """Do the work in a process whose syncs are slow, as are those of the servers that it starts."""
    with (
        _built("slow_sync", SYNC_DELAY, "-shared", "-fPIC") as library,
        patch.dict(os.environ, LD_PRELOAD=library),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
    ):
        return process.submit(work).result()


@contextmanager
def far_away(port: int) -> Iterator[int]:
    """Another loopback port, at which the same server is a millisecond away."""
    with (
        _built("far_away", ANSWER_DELAY, "-pthread") as program,
        socket.create_server(("127.0.0.1", 0), backlog=1024) as listener,
        subprocess.Popen([program, str(port)], stdin=listener.fileno()) as proxy,
    ):
        try:
            yield listener.getsockname()[1]
        finally:
            proxy.kill()


def median_seconds(call: Callable[[], object]) -> float:
    times = []
    for _ in range(100):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return statistics.median(times)
