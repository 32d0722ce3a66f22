"""Puts one process's turns in order of arrival, so that only the first asks the database.

The gate is for order and economy. What keeps turns apart is the lease.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from itertools import count, repeat

_arrivals = count()


class Ticket:
    """Asks for a conversation, a user, or both in that order."""

    __slots__ = ("arrival", "called", "keys", "leaving", "senior")

    def __init__(self, namespace: bytes, names: Sequence[bytes], senior: bool) -> None:
        self.keys: tuple[Hashable, ...] = tuple(zip(repeat(namespace), names))
        if len(names) > 1:
            # Kept when a waiter lends out the others, so that its like cannot overtake it.
            self.keys += ((namespace, *names),)
        self.arrival = next(_arrivals)
        self.senior = senior
        """Opened inside another turn: those who wait for that one must not stand in its way."""
        self.leaving = False
        self.called: asyncio.Future[None] | None = None


class Gate:
    def __init__(self) -> None:
        self._owners: dict[Hashable, Ticket] = {}
        self._queues: dict[Hashable, OrderedDict[Ticket, None]] = {}
        # A ticket that found its conversation free and its user busy is next for that user.
        # Otherwise it could starve, with the two never free at once.
        self._next_for_user: dict[Hashable, Ticket] = {}

    def enter(self, ticket: Ticket) -> asyncio.Future[None] | None:
        """Pass at once, or join the queues and get what to wait for."""
        if self._may_pass(ticket):
            for key in ticket.keys:
                self._owners[key] = ticket
            return None
        for key in ticket.keys:
            self._queues.setdefault(key, OrderedDict())[ticket] = None
        ticket.called = asyncio.get_running_loop().create_future()
        return ticket.called

    def owner(self, key: Hashable) -> Ticket | None:
        return self._owners.get(key)

    def leave(self, ticket: Ticket, keys: Sequence[Hashable] | None = None) -> None:
        """Give up some keys, or all of them and any place in a queue."""
        freed = ticket.keys if keys is None else keys
        for key in freed:
            if self._owners.get(key) is ticket:
                del self._owners[key]
        if self._queues:
            self._dequeue(ticket)
            self._call_next(freed)

    def _call_next(self, freed: Sequence[Hashable]) -> None:
        while ready := [ticket for key in freed if (ticket := self._first_ready(key))]:
            first = min(ready, key=lambda candidate: candidate.arrival)
            for key in first.keys:
                self._owners[key] = first
            self._dequeue(first)

    def _first_ready(self, key: Hashable) -> Ticket | None:
        if key in self._owners:
            return None
        return next(filter(self._may_pass, self._queues.get(key, ())), None)

    def _may_pass(self, ticket: Ticket) -> bool:
        keys = ticket.keys
        if keys[0] in self._owners:
            return False
        if len(keys) == 1:
            return True
        ahead = self._next_for_user.get(keys[1], ticket)
        if keys[1] in self._owners:
            if ticket.arrival <= ahead.arrival:
                self._next_for_user[keys[1]] = ticket
            return False
        return keys[2] not in self._owners and (ticket.arrival <= ahead.arrival or ticket.senior)

    def _dequeue(self, ticket: Ticket) -> None:
        if ticket.called is None:
            return
        for key in ticket.keys:
            del self._queues[key][ticket]
            if not self._queues[key]:
                del self._queues[key]
            if self._next_for_user.get(key) is ticket:
                del self._next_for_user[key]
        ticket.called.set_result(None)
        ticket.called = None
