"""The caller's side of a hold: asks the engine for it, and sees that it ends."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, Self, TypeVar

from turnstate.backends.contract import Document, Lease, Load, Write
from turnstate.engine.connector import Connector
from turnstate.engine.jobs import finish, is_blocking, require_asyncio
from turnstate.engine.leases import Hold
from turnstate.engine.sending import apply, apply_held
from turnstate.engine.thread import Engine
from turnstate.format.agenda.agenda import Edit
from turnstate.turn import deadlocks, frames

T = TypeVar("T")


async def new_hold(
    connector: Connector,
    namespace: bytes,
    names: Sequence[bytes],
    wait: float | None,
    owner: object,
) -> Hold:
    require_asyncio()
    settings, own = connector.settings, deadlocks.standing()
    if stuck := deadlocks.standing(blocking=True) if is_blocking() else own:
        await deadlocks.refuse_own(stuck, connector.location, namespace, names)
        own, stuck = ([claim for claim in some if claim.stands()] for some in (own, stuck))
    if wait is None:
        wait = settings.wait
        # Branches may well queue for one conversation, each for longer than a second turn would.
        if stuck and not all(claim.is_inherited for claim in stuck):
            wait = min(wait, deadlocks.SECOND_TURN_SECONDS)
    lease = Lease(namespace, names, b"", settings.lease)
    return Hold(lease, wait, owner=owner, senior=bool(own or frames.open_turns()))


async def take(
    connector: Connector, hold: Hold, work: Callable[[Engine], Awaitable[T]]
) -> tuple[Engine, T]:
    """Run `work`, which takes the hold. If it fails or the caller is cancelled, nothing is held."""
    engine, job = connector.start(work)
    try:
        if hold.lease.names:
            deadlocks.claim(connector.location, engine, hold)
        return engine, await job.wait()
    except BaseException as error:
        await let_go(engine, hold, error)
        raise


async def let_go(engine: Engine, hold: Hold, cause: BaseException | None = None) -> None:
    job = engine.release(hold)
    # A coroutine that is being closed may not wait. Whoever comes next allows for that.
    if job is not None and not isinstance(cause, GeneratorExit):
        await finish(job)


class Held:
    """Holds some names as a turn would, for work on their documents as they are stored."""

    documents: list[Document | None]
    """One for each load, read with the lease."""

    def __init__(
        self,
        connector: Connector,
        namespace: bytes,
        names: Sequence[bytes],
        loads: Sequence[Load] = (),
        wait: float | None = None,
    ) -> None:
        self._connector, self._asked, self._loads = connector, (namespace, names, wait), loads

    async def __aenter__(self) -> Self:
        hold = self._hold = await new_hold(self._connector, *self._asked, self)
        begin = partial(_begin, hold, self._loads)
        self._engine, self.documents = await take(self._connector, hold, begin)
        self.database = self._engine.database
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        if not self._hold.leaving:
            await let_go(self._engine, self._hold, error)

    async def write(self, write: Write, *, erased: str | None = None) -> None:
        """For a conversation. It keeps what was annotated meanwhile, but not of `erased`."""
        await finish(self._engine.submit(partial(_write, self._hold, write, erased)))

    async def try_writes(self, writes: Sequence[Write]) -> bool:
        """False, with nothing written, if one of the documents has changed."""
        return await finish(self._engine.submit(partial(_send, self._hold, writes)))

    async def edit(self, name: bytes, edit: Edit, *, release: bool = False) -> Any:
        """Edit an agenda. With `release`, the lease goes in the same write."""
        return await finish(self._engine.submit(partial(_edit, self._hold, name, edit, release)))

    async def delete(self) -> None:
        """Delete the documents that it loaded, and wipe their bytes."""
        await finish(self._engine.submit(partial(_delete, self._hold, self._loads, self.documents)))


async def _delete(
    hold: Hold, loads: Sequence[Load], found: Sequence[Document | None], engine: Engine
) -> None:
    while writes := [Write(each.name, each.stamp, b"") for each in found if each]:
        if await _send(hold, writes, engine):
            break
        found = await engine.database.read(hold.lease.namespace, loads)  # some are never held
    # Also when it was gone already: an earlier try may have been killed just before this.
    await engine.database.scrub()


async def _edit(hold: Hold, name: bytes, edit: Edit, release: bool, engine: Engine) -> Any:
    edited = await engine.agendas.edit(hold.lease, name, edit, release=release)
    if release:
        hold.leaving = True
        engine.leases.forget(hold)
    return edited.result


async def _begin(hold: Hold, loads: Sequence[Load], engine: Engine) -> list[Document | None]:
    engine.start_chores()
    return await engine.leases.take(hold, lambda: loads)


async def _write(hold: Hold, write: Write, erased: str | None, engine: Engine) -> None:
    async with hold.lock:
        await apply_held(hold.lease, write, erased, engine.database)


async def _send(hold: Hold, writes: Sequence[Write], engine: Engine) -> bool:
    async with hold.lock:
        return await apply(hold.lease, writes, engine.database)
