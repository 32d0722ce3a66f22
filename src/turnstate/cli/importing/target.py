"""`Target`: where a framework's state is replayed through its adapter, under its own dates."""

import contextlib
from collections.abc import AsyncIterator, Callable
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import turnstate
from turnstate import Store, Turn
from turnstate.cli.importing.entries import Copied, Entry, Problem
from turnstate.engine.commit import Dates
from turnstate.format import layout
from turnstate.format.records import microseconds
from turnstate.operate.backfill import Backfilled, Refused, Terms

_OF_ONE_CONVERSATION = (
    *(Refused, turnstate.UnsupportedValue, turnstate.InvalidStoredValue),
    *(turnstate.CorruptRecord, turnstate.TurnBusy, ValueError),
)


class Target(NamedTuple):
    store: Store
    terms: Terms

    async def expiry(self, conversation: str, last: datetime) -> int | None:
        """By `--ttl`, or else by the ttl that it has."""
        if self.terms.ttl is not None:
            return microseconds(last) + self.terms.ttl // timedelta(microseconds=1)
        stored = await self.store.documents.read(layout.conversation_name(conversation))
        if stored is None or stored.expires is None:
            return None
        return stored.expires + max(microseconds(last) - stored.updated, 0)

    @contextlib.asynccontextmanager
    async def turn(
        self, conversation: str, user: str | None, dates: Dates
    ) -> AsyncIterator[Turn[Any]]:
        async with self.store.turn(conversation, user=user, hold_user=False) as turn:
            turn.transaction.dates = dates
            yield turn


def outcome(place: str, copy: Callable[[], Backfilled]) -> Entry:
    try:
        return Copied(place, copy())
    except _OF_ONE_CONVERSATION as error:
        return Problem(place, str(error))


def differs(conversation: str) -> Refused:
    return Refused(
        f"The conversation {conversation!r} is stored already, and differs. Delete it first."
    )
