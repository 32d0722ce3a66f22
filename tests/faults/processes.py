"""Worker processes that start in milliseconds, and are killed and frozen by their process id."""

import multiprocessing
import os
import signal

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    [
        "tests.faults.databases",  # with pytest, which each child would import for its __main__
        "tests.faults.jobs",
        "tests.faults.workload",
        "tests.faults.work_load",
        *(f"turnstate.backends.{name}" for name in ("sqlite", "postgres", "redis")),
    ]
)


class Processes:
    """Whatever `start` started is dead after the `with` block."""

    def __init__(self):
        self._running = set()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill(*self._running)

    def start(self, function, *arguments):
        process = CONTEXT.Process(target=function, args=arguments, daemon=True)
        process.start()
        self._running.add(process)
        return process

    def kill(self, *processes):
        for process in processes:
            process.kill()
        for process in processes:
            process.join()
            process.close()
            self._running.remove(process)


def freeze(process):
    os.kill(process.pid, signal.SIGSTOP)


def thaw(process):
    os.kill(process.pid, signal.SIGCONT)
