"""Gathers the writes that arrive together into one transaction, and waits for the file lock."""

import asyncio
import time
from collections.abc import Callable
from sqlite3 import Connection
from typing import Any, NamedTuple, TypeVar

from turnstate.backends.sqlite.file import Blocked, File, Work
from turnstate.errors import StorageError, Unreachable

T = TypeVar("T")

PATIENCE = 30.0
"""How many seconds a call waits for another process before it fails."""

_BATCH = 256
_BATCH_SECONDS = 0.05
"""A transaction takes no more jobs after this long, so renewals and other processes get a turn."""


class _Job(NamedTuple):
    work: Work[Any]
    durable: bool
    adds: bool
    since: float
    answer: asyncio.Future[Any]


def _pause(waited: float) -> float:
    return 0.001 if waited < 1 else 0.01


def _gave_up(file: File, blocked: Blocked) -> StorageError:
    return Unreachable(f"Gave up on {file.path} after {PATIENCE:g} s: {blocked}.")


async def patiently(file: File, attempt: Callable[[], T]) -> T:
    since = time.monotonic()
    while True:
        try:
            return attempt()
        except Blocked as blocked:
            if (waited := time.monotonic() - since) > PATIENCE:
                raise _gave_up(file, blocked) from None
        await asyncio.sleep(_pause(waited))


class Writer:
    def __init__(self, file: File) -> None:
        self._file = file
        self._jobs: list[_Job] = []
        self._next: asyncio.Handle | None = None

    async def submit(
        self, work: Work[T], *, durable: bool, adds: bool = False, first: bool = False
    ) -> T:
        """`work` may be rolled back and run again. Its answer comes once it has committed."""
        loop = asyncio.get_running_loop()
        answer: asyncio.Future[T] = loop.create_future()
        job = _Job(work, durable, adds, time.monotonic(), answer)
        self._jobs.insert(0 if first else len(self._jobs), job)
        if self._next is None:
            self._next = loop.call_soon(self._flush)
        try:
            # This resumes right behind the flush, one round of the loop before `answer` would.
            await asyncio.sleep(0)
            return await answer
        finally:
            answer.cancel()

    def close(self) -> None:
        if self._next is not None:
            self._next.cancel()
        for job in self._jobs:
            _fail(job, StorageError(f"The store {self._file.path} was closed."))
        self._jobs, self._next = [], None

    def _flush(self) -> None:
        pause = 0.0
        try:
            self._run([job for job in self._jobs[:_BATCH] if not job.answer.done()])
        except Blocked as blocked:
            now = time.monotonic()
            pause = _pause(now - self._jobs[0].since)
            for job in self._jobs[:_BATCH]:
                if now - job.since > PATIENCE:
                    _fail(job, _gave_up(self._file, blocked))
        self._jobs[:_BATCH] = [job for job in self._jobs[:_BATCH] if not job.answer.done()]
        self._next = None
        if self._jobs:
            self._next = asyncio.get_running_loop().call_later(pause, self._flush)

    def _run(self, jobs: list[_Job]) -> None:
        try:
            self._together(jobs)
        except Blocked:
            raise
        except Exception:
            # Failures are rare, so running each job again by itself beats a savepoint for each.
            for job in jobs:
                try:
                    self._together([job])
                except Blocked:
                    raise
                except Exception as error:
                    _fail(job, error)

    def _together(self, jobs: list[_Job]) -> None:
        # Quoted, or the type would be built at each call.
        def work(db: Connection) -> "list[tuple[_Job, object]]":
            done, deadline = [], time.monotonic() + _BATCH_SECONDS
            for job in jobs:
                done.append((job, job.work(db)))
                if time.monotonic() > deadline:
                    break
            return done

        durable, adds = any(job.durable for job in jobs), any(job.adds for job in jobs)
        for job, result in self._file.write(work, durable=durable, adds=adds):
            job.answer.set_result(result)


def _fail(job: _Job, error: Exception) -> None:
    if not job.answer.done():
        job.answer.set_exception(error)
