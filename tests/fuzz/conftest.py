"""Caps on memory and time, so that an input that runs away fails its test and nothing else."""

import re
import signal
from pathlib import Path

import pytest

from tests.fuzz.mutations import SCALE

resource = pytest.importorskip("resource")

_MEMORY = 512 * 2**20
_CPU_SECONDS = 10


def pytest_collection_modifyitems(items):
    for item in items if SCALE > 1 else ():
        item.add_marker(pytest.mark.timeout(0))


def _ran_away(*_):
    pytest.fail(f"One input took over {_CPU_SECONDS} s of CPU time.")


@pytest.fixture
def capped():
    """Call it before each input. Past the cap on memory, there is a `MemoryError`."""
    limits, handler = resource.getrlimit(resource.RLIMIT_DATA), signal.getsignal(signal.SIGPROF)
    signal.signal(signal.SIGPROF, _ran_away)

    def begin(memory=_MEMORY):
        used = re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())
        resource.setrlimit(resource.RLIMIT_DATA, (int(used[1]) * 1024 + memory, limits[1]))
        signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS)

    yield begin
    signal.setitimer(signal.ITIMER_PROF, 0)
    signal.signal(signal.SIGPROF, handler)
    resource.setrlimit(resource.RLIMIT_DATA, limits)
