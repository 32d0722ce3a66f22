"""`Dispatcher`: decides which of a worker's inboxes, or outboxes, is visited next."""

import asyncio
import contextlib
import random
import time
from collections import deque
from collections.abc import Callable

from turnstate.engine.bell import Listener
from turnstate.engine.thread import Engine
from turnstate.errors import CommitUnknown, LeaseLost, Unreachable
from turnstate.format.agenda.due import Band, Due
from turnstate.format.kinds import describe
from turnstate.turn import frames
from turnstate.turn.documents import Documents
from turnstate.work import backlog
from turnstate.work.finding import Found, find
from turnstate.work.visit import Visit, log

LOOK_SECONDS = 2.0
"""How often it looks when it has heard nothing."""

_LEAST_SECONDS = 0.002
_FOUND_AT_ONCE = 500
_MOST_IN_LINE, _LINE_SECONDS = 100, 5.0
_RIVAL_SECONDS, _SHARES = 60.0, 8
_AWAY_SECONDS, _BROKEN_SECONDS = 0.5, 30.0


class _Place:
    """A visit's place among those under way, which it gives up while it stands in line."""

    seconds = _LINE_SECONDS

    def __init__(
        self, give_up: Callable[["_Place"], bool], ask_back: Callable[["_Place"], None]
    ) -> None:
        self._give_up, self._ask_back = give_up, ask_back
        self.is_taken = True
        self.is_back = asyncio.Event()

    def in_line(self) -> "_Place | None":
        return self if self._give_up(self) else None

    async def leave(self) -> None:
        self._ask_back(self)
        await self.is_back.wait()


class Dispatcher:
    """Each agenda has one try and then goes to the back, so a flood in one starves no other."""

    def __init__(
        self,
        documents: Documents,
        kind: bytes,
        limit: int,
        visit: Callable[[bytes], Visit],
        listener: Listener,
    ) -> None:
        self._documents, self.kind, self._free = documents, kind, limit
        self._visit, self._listener = visit, listener
        self.visits: dict[bytes, tuple[Visit, asyncio.Task[None]]] = {}
        self._due: dict[bytes, None] = {}  # in the order in which they are to be visited
        self._offered_again: set[bytes] = set()  # while they were being visited
        self._found_again: set[bytes] = set()  # likewise
        self._resting: dict[bytes, asyncio.TimerHandle] = {}
        self._broken: set[bytes] = set()  # those that rest after an error, and hold up no drain
        self._in_line: set[_Place] = set()
        self._returning: deque[_Place] = deque()
        self._has_more = self._has_waiting = self._is_closed = self._has_its_share = False
        self._next_look = self._rivals_until = 0.0
        self._woken = asyncio.Event()
        self._context = frames.outside()  # its turns are not inside one that started the worker
        self.changes = 0
        """Counts what may have made new work."""

    def has_room(self) -> bool:
        return self._free > len(self._due)

    def hear(self, name: bytes, due: Due) -> None:
        if due.band is Band.READY:
            self._offer(name)
        else:
            self.look_at(due.time / 1e6)

    def look_at(self, when: float) -> None:
        if when < self._next_look:
            self._next_look = when
            self._woken.set()

    async def look(self) -> None:
        namespace, skip = self._documents.namespace, {*self._due, *self._resting}
        most = _FOUND_AT_ONCE + len(self.visits)

        async def look(engine: Engine) -> Found:
            engine.start_chores()
            backlog.watch(engine, namespace)
            engine.agendas.bell.subscribe(namespace, self._listener)
            return await find(engine, namespace, self.kind, skip, most)

        self._next_look = time.time() + LOOK_SECONDS
        found = await self._documents.connector.submit(look).wait()
        self._has_more, self._has_waiting = found.has_more, found.has_waiting
        # A visit may have had its own look already, before what was found now.
        self._found_again.update(self.visits.keys() & found.names)
        self._due.update((name, None) for name in found.names if name not in self.visits)
        self._has_its_share = False
        self._avoid_rivals()
        self.look_at(found.next_due)
        self._start_visits()

    async def keep_looking(self) -> None:
        while True:
            await self.pause(LOOK_SECONDS)
            if 0 < self._next_look - time.time() < LOOK_SECONDS:  # more if the clock was set back
                continue
            if self._due:  # it has no room, and looks once it has got through these
                self._has_more, self._next_look = True, time.time() + LOOK_SECONDS
                continue
            try:
                await self.look()
            except Exception as error:
                log.warning("A worker could not look for work, and will try again: %s", error)
            await asyncio.sleep(_LEAST_SECONDS)

    async def pause(self, most: float) -> None:
        self._woken.clear()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(min(most, self._next_look - time.time())):
                await self._woken.wait()

    def is_busy(self) -> bool:
        return bool(self.visits or self._due or self._resting.keys() - self._broken)

    def is_idle(self) -> bool:
        """As of the last look."""
        return not (self.is_busy() or self._has_more or self._has_waiting)

    def close(self) -> None:
        self._is_closed = True
        for timer in self._resting.values():
            timer.cancel()

    def _offer(self, name: bytes) -> None:
        if timer := self._resting.pop(name, None):
            timer.cancel()
        if name in self.visits:
            self._offered_again.add(name)
        elif not self._has_more:  # otherwise its place is behind those not yet found
            self._has_more = len(self._due) >= _FOUND_AT_ONCE
            self._due[name] = None
        self._start_visits()

    def _avoid_rivals(self) -> None:
        """Workers find the same agendas, and in the same order would collide on each.

        So it takes a random share, and then looks for what the others have left.
        """
        if time.monotonic() < self._rivals_until and not self._has_its_share:
            share = min(len(self._due), max(len(self._due) // _SHARES, _SHARES))
            self._has_more |= share < len(self._due)
            self._due = dict.fromkeys(random.sample(list(self._due), share))
            self._has_its_share = True

    def _start_visits(self) -> None:
        while self._free and self._returning:
            if (place := self._returning.popleft()) in self._in_line:
                self._in_line.remove(place)
                place.is_taken, self._free = True, self._free - 1
                place.is_back.set()
        while self._free and self._due and not self._is_closed:
            del self._due[name := next(iter(self._due))]
            self._free, visit = self._free - 1, self._visit(name)
            self.visits[name] = (
                visit,
                asyncio.create_task(self._run(name, visit), context=self._context.copy()),
            )
        if self._has_more and not self._due:
            self.look_at(0)

    def _stand_in_line(self, place: _Place) -> bool:
        if len(self._in_line) >= _MOST_IN_LINE:
            return False
        self._in_line.add(place)
        place.is_taken, self._free = False, self._free + 1
        self._start_visits()
        return True

    def _return(self, place: _Place) -> None:
        self._returning.append(place)
        self._start_visits()

    async def _run(self, name: bytes, visit: Visit) -> None:
        place, rest = _Place(self._stand_in_line, self._return), None
        self._broken.discard(name)
        try:
            rest = await visit.run(place.in_line)
        except (Unreachable, CommitUnknown, LeaseLost):
            rest = _AWAY_SECONDS
        except Exception:
            log.exception("%s cannot be worked on.", describe(name))
            self._broken.add(name)
            rest = _BROKEN_SECONDS
        finally:
            self._in_line.discard(place)
            self._free += place.is_taken
            self.changes += 1
            del self.visits[name]
        if visit.was_refused:
            self._rivals_until = time.monotonic() + _RIVAL_SECONDS
            self._avoid_rivals()
        is_stirred = name in self._offered_again or (name in self._found_again and rest is None)
        self._offered_again.discard(name)
        self._found_again.discard(name)
        if is_stirred or rest == 0:
            self._offer(name)
        elif rest is not None and not self._is_closed:
            self._resting[name] = asyncio.get_running_loop().call_later(rest, self._offer, name)
        self._start_visits()
