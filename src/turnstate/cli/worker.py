"""`work`: runs a worker that the user's program defines."""

import asyncio
import contextlib
import inspect
import io
import logging
import signal
import sys
from collections.abc import Callable, Iterator
from typing import Annotated, Any, TypeGuard

import typer

from turnstate.cli.application import imported, program_failed
from turnstate.cli.commands import FlagsCommand, app
from turnstate.cli.terminal import Failure, safe_lines
from turnstate.work.visit import log
from turnstate.work.worker import STOP_SECONDS, SyncWorker, Worker


@app.command("work", cls=FlagsCommand, rich_help_panel="Work")
def work(
    context: typer.Context,
    address: Annotated[
        str,
        typer.Argument(
            metavar="MODULE:NAME", help="A store.worker(...), or a function that returns one."
        ),
    ],
    drain: Annotated[
        bool, typer.Option("--drain", help="Stop once nothing is due or under way.")
    ] = False,
) -> None:
    """Run your worker, until SIGTERM or Ctrl-C."""
    if any(option is not None for option in context.obj):
        raise Failure("A worker serves the store that made it. Leave out --store and --namespace.")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # so that its prints reach a log at once
    found = imported(address)
    handler = logging.StreamHandler()
    handler.setFormatter(_Escaping("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logging.basicConfig(level=logging.INFO, handlers=[handler])  # unless the program has set it up
    if _takes_nothing(found):
        with _calling(address):  # outside the loop, where Django's ORM would refuse to work
            found = found()
    asyncio.run(_run(address, found, drain))


@contextlib.contextmanager
def _calling(address: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise program_failed(f"Calling {address!r}", error) from None


class _Escaping(logging.Formatter):
    """An exception's text may hold a user's words."""

    def format(self, record: logging.LogRecord) -> str:
        return "\n  ".join(safe_lines(super().format(record)))


async def _worker(address: str, found: object) -> Worker:
    if inspect.isawaitable(found):
        with _calling(address):
            found = await found
    if isinstance(found, SyncWorker):
        return found.asynchronous
    if not isinstance(found, Worker):
        raise Failure(
            f"{address!r} gives a {type(found).__name__}, not a worker. Write "
            "`worker = store.worker(handle, send=deliver)` there, and name that."
        )
    return found


def _takes_nothing(found: Any) -> TypeGuard[Callable[[], object]]:
    try:
        inspect.signature(found).bind()
    except (TypeError, ValueError):
        return False
    return True


async def _run(address: str, found: object, drain: bool) -> None:
    worker, task = await _worker(address, found), asyncio.current_task()
    assert task is not None

    def stop() -> None:
        if not task.cancelling():
            log.info("Stopping. What is under way has %g s; another signal ends it.", STOP_SECONDS)
        task.cancel()

    loop, numbers = task.get_loop(), (signal.SIGINT, signal.SIGTERM)
    earlier = [signal.signal(each, lambda *_: loop.call_soon_threadsafe(stop)) for each in numbers]
    location, namespace = worker.documents.origin
    log.info("Working on namespace %r of %s.", namespace.decode(), location)
    try:
        with contextlib.suppress(asyncio.CancelledError):
            if drain:
                await worker.drain()
            else:
                async with worker:
                    await asyncio.Event().wait()
    finally:
        for number, handler in zip(numbers, earlier, strict=True):
            signal.signal(number, handler)
        await worker.documents.connector.close()
    log.info("Stopped.")
