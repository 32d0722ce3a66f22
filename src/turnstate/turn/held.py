"""The caller's side of a hold: asks the engine for it, and sees that it ends."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import TypeVar

from turnstate.backends.contract import Document, Load
from turnstate.engine.jobs import Job
from turnstate.engine.leases import Hold
from turnstate.engine.thread import Connector, Engine
from turnstate.turn import deadlocks as claims

T = TypeVar("T")


async def take(
    connector: Connector, hold: Hold, work: Callable[[Engine], Awaitable[T]]
) -> tuple[Engine, T]:
    """Run `work`, which takes the hold. If it fails or the caller is cancelled, nothing is held."""
    engine, job = connector.start(work)
    try:
        claims.claim(connector, engine, hold)
        return engine, await job.wait()
    except BaseException as error:
        await let_go(engine, hold, error)
        raise


async def let_go(engine: Engine, hold: Hold, cause: BaseException | None = None) -> None:
    job = engine.release(hold)
    # A coroutine that is being closed may not wait. Whoever comes next allows for that.
    if job is not None and not isinstance(cause, GeneratorExit):
        await finish(job)


async def finish(job: Job[T], interruption: BaseException | None = None) -> T:
    """The job's result. A cancellation is raised only once the job has ended."""
    interruption = await job.outlast() or interruption
    try:
        return job.result()
    finally:
        if interruption is not None:
            raise interruption


@asynccontextmanager
async def holding(
    connector: Connector, namespace: bytes, names: Sequence[bytes], loads: Sequence[Load]
) -> AsyncIterator[tuple[Engine, Hold, list[Document | None]]]:
    """Hold these names as a turn would, for work on their documents as they are stored."""
    hold = claims.new_hold(connector, namespace, names, None)

    async def begin(engine: Engine) -> list[Document | None]:
        engine.start_chores()
        return await engine.holds.take(hold, lambda: loads)

    engine, documents = await take(connector, hold, begin)
    try:
        yield engine, hold, documents
    except BaseException as error:
        await let_go(engine, hold, error)
        raise
    await let_go(engine, hold)
