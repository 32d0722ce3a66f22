"""Deletes expired conversations in the background, so that `ttl` needs no cron job."""

import asyncio
import logging

from turnstate.engine.database import Database
from turnstate.errors import StorageError

SWEEP_SECONDS = 60.0
_AT_ONCE = 100


async def sweep(database: Database, *, scrub: bool = True) -> int:
    """Delete what has expired, in every namespace, and say how many conversations that was.

    With `scrub`, files are wiped even if that was none: a turn deletes an expired conversation
    that it meets, and an earlier sweep may have been killed.
    """
    total = 0
    while swept := await database.call(lambda: database.backend.sweep(_AT_ONCE)):
        total += swept
        await asyncio.sleep(0)  # a backend that never suspends must not hold up the turns
    if total or scrub:
        await database.call(database.backend.scrub)
    return total


async def keep_sweeping(database: Database) -> None:
    ttl = database.settings.ttl
    interval = min(SWEEP_SECONDS, max(ttl or SWEEP_SECONDS, database.backend.sweep_pause))
    if ttl is None:  # otherwise at once, for processes that live only a moment
        await asyncio.sleep(interval)
    while True:
        try:
            await sweep(database, scrub=ttl is not None and database.backend.scrubs_in_case)
        except StorageError:
            pass  # the next round tries again
        except Exception:
            logging.getLogger("turnstate").exception("A sweep failed, and will be tried again.")
        await asyncio.sleep(interval)
