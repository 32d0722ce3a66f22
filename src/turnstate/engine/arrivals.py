"""`Arrivals`: puts one process's turns in order, so that only the first asks the database.

This is for order and economy. What keeps turns apart is the lease.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Sequence
from heapq import heappop, heappush
from itertools import count
from typing import Generic, TypeVar

_arrivals = count()


class Ticket:
    """Asks for a conversation, a user, or both in that order."""

    __slots__ = ("arrival", "called", "keys", "senior")

    def __init__(self, namespace: bytes, names: Sequence[bytes], senior: bool) -> None:
        self.keys: tuple[Hashable, ...] = tuple([(namespace, name) for name in names])
        self.arrival = next(_arrivals)
        self.senior = senior
        """Opened inside another turn: those who wait for that one must not stand in its way."""
        self.called: asyncio.Future[None] | None = None
        """While it waits."""


T = TypeVar("T", bound=Ticket)


class Arrivals(Generic[T]):
    """Tickets for the same keys form a lane, of which only the first competes.

    That one is parked under the key that stopped it, and is not looked at until that is free. So a
    hand-over costs the same however many wait.
    """

    def __init__(self) -> None:
        self._owners: dict[Hashable, T] = {}
        self._lanes: dict[Hashable, OrderedDict[T, None]] = {}
        # Under a key, and whether they would yield it to its next.
        self._parked: dict[tuple[Hashable, bool], list[tuple[int, T]]] = {}
        # A ticket that found its conversation free and its user busy is next for that user.
        # Otherwise it could starve, with the two never free at once.
        self._next_for_user: dict[Hashable, T] = {}

    def enter(self, ticket: T) -> asyncio.Future[None] | None:
        """Pass at once, or get what to wait for."""
        lane = self._lanes.setdefault(ticket.keys, OrderedDict())
        lane[ticket] = None
        if len(lane) > 1 or not self._pass_or_park(ticket):
            ticket.called = asyncio.get_running_loop().create_future()
        return ticket.called

    def owner(self, key: Hashable) -> T | None:
        return self._owners.get(key)

    def has_followers(self, ticket: T) -> bool:
        if len(self._lanes.get(ticket.keys, ())) > 1:
            return True
        return bool(self._parked) and any(map(self._parked.get, _places(ticket.keys)))

    def lend(self, ticket: T, keys: Sequence[Hashable]) -> list[T]:
        """Let others have these keys, though not those of its own lane. Returns who passed."""
        for key in keys:
            if self._owners.get(key) is ticket:
                del self._owners[key]
        return self._call_next(keys) if self._parked else []

    def leave(self, ticket: T) -> list[T]:
        """Give up its keys or its place in line. Returns who passed."""
        lane = self._lanes.get(ticket.keys)
        if lane is None or ticket not in lane:
            return []
        was_first = next(iter(lane)) is ticket
        del lane[ticket]
        self._stop_waiting(ticket)
        if not lane:
            del self._lanes[ticket.keys]
        elif was_first:
            self._park(next(iter(lane)), ticket.keys[0], False)
        return self.lend(ticket, ticket.keys)

    def _call_next(self, freed: Sequence[Hashable]) -> list[T]:
        passed = []
        while firsts := [first for place in _places(freed) if (first := self._first(place))]:
            _, ticket, place = min(firsts)
            self._unpark(place)
            if self._pass_or_park(ticket):
                self._stop_waiting(ticket)
                passed.append(ticket)
        return passed

    def _first(self, place: tuple[Hashable, bool]) -> tuple[int, T, tuple[Hashable, bool]] | None:
        key, yields = place
        while key not in self._owners and (parked := self._parked.get(place)):
            arrival, ticket = parked[0]
            if ticket.called is not None:
                is_behind = yields and self._next_for_user.get(key, ticket).arrival < arrival
                return None if is_behind else (arrival, ticket, place)
            self._unpark(place)  # it has given up
        return None

    def _pass_or_park(self, ticket: T) -> bool:
        first, last = ticket.keys[0], ticket.keys[-1]
        if first in self._owners:
            return self._park(ticket, first, False)
        if last is not first:
            is_next = ticket.arrival <= self._next_for_user.get(last, ticket).arrival
            if last in self._owners and is_next:
                self._next_for_user[last] = ticket
            if last in self._owners or not (is_next or ticket.senior):
                return self._park(ticket, last, not ticket.senior)
        self._owners[first] = self._owners[last] = ticket
        return True

    def _park(self, ticket: T, key: Hashable, yields: bool) -> bool:
        heappush(self._parked.setdefault((key, yields), []), (ticket.arrival, ticket))
        return False

    def _unpark(self, place: tuple[Hashable, bool]) -> None:
        heappop(self._parked[place])
        if not self._parked[place]:
            del self._parked[place]

    def _stop_waiting(self, ticket: T) -> None:
        if ticket.called is not None:
            if self._next_for_user.get(ticket.keys[-1]) is ticket:
                del self._next_for_user[ticket.keys[-1]]
            ticket.called.set_result(None)
            ticket.called = None


def _places(keys: Iterable[Hashable]) -> list[tuple[Hashable, bool]]:
    return [(key, yields) for key in keys for yields in (False, True)]
