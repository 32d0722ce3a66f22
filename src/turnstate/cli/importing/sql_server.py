"""A connection to another library's database through SQLAlchemy, which cannot write."""

import asyncio
import contextlib
from collections.abc import Iterator

from sqlalchemy import make_url
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

from turnstate.cli.importing.entries import unreadable

_DRIVERS = {
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "postgresql+psycopg2": "postgresql+psycopg",
    "mysql": "mysql+aiomysql",
}


@contextlib.contextmanager
def connected(source: str) -> Iterator[tuple[asyncio.Runner, AsyncEngine]]:
    """Async, since the drivers that the frameworks' URLs name are."""
    try:
        url = make_url(source)
        engine = create_async_engine(url.set(_DRIVERS.get(url.drivername, url.drivername)))
        with asyncio.Runner() as runner:
            try:
                runner.run(_try(engine))
                yield runner, engine.execution_options(postgresql_readonly=True)
            finally:
                runner.run(engine.dispose())
    except SQLAlchemyError as error:
        raise unreadable(getattr(error, "orig", error)) from None


async def _try(engine: AsyncEngine) -> None:
    try:
        await (await engine.connect()).close()
    except Exception as error:  # at this point, drivers raise errors of their own
        raise unreadable(getattr(error, "orig", error)) from None
