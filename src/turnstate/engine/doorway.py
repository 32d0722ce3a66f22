"""Where work enters an engine's loop from other threads, and where its answers leave.

Each system call lets go of the GIL, and a thread that wakes while another has it goes back to
sleep. So work starts before any further call, and answers leave between the loop's rounds.
"""

import selectors
import socket
from collections import deque
from collections.abc import Callable
from contextlib import suppress

_ROUNDS_WITHOUT_POLLING = 4
"""A busy loop looks at its sockets only after this many, as most calls need a few in a row."""


class Doorway(selectors.DefaultSelector):
    """The loop's selector, since that runs first in each round and knows when the loop sleeps."""

    def __init__(self) -> None:
        super().__init__()
        self.leaving: list[Callable[[], object]] = []
        """Called once this round is over. Only for the loop's own thread."""
        self._entering: deque[Callable[[], object]] = deque()
        self._asleep = self._rung = False
        self._unpolled = 0
        self._bell, self._button = socket.socketpair()
        self._bell.setblocking(False)
        self._button.setblocking(False)
        self._bell_event = self.register(self._bell, selectors.EVENT_READ), selectors.EVENT_READ

    def post(self, callback: Callable[[], object]) -> None:
        """Call this, which must not raise, on the loop's thread before its next round."""
        self._entering.append(callback)
        if self._asleep:
            self._asleep = False
            try:  # noqa: SIM105 (Ctrl-C could land in any call before the ring)
                self._button.send(b"\0")
            except OSError:  # the loop is closed
                pass

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        events = []
        if timeout != 0 and not self._entering:
            events = self._sleep(timeout)
        else:
            self._let_out()
            self._unpolled += 1
            if self._unpolled > _ROUNDS_WITHOUT_POLLING:
                events = self._poll(0)
        while self._entering:
            self._entering.popleft()()
        return events

    def close(self) -> None:
        self._let_out()
        super().close()
        self._bell.close()
        self._button.close()

    def _sleep(self, timeout: float | None) -> list[tuple[selectors.SelectorKey, int]]:
        if self._rung:
            self._rung = False
            with suppress(BlockingIOError):
                self._bell.recv(4096)
        self._let_out()
        self._asleep = True  # before the last look, so that a `post` in between is not missed
        events = self._poll(0 if self._entering else timeout)
        self._asleep = False
        return events

    def _poll(self, timeout: float | None) -> list[tuple[selectors.SelectorKey, int]]:
        self._unpolled = 0
        events = super().select(timeout)
        if self._bell_event in events:
            events.remove(self._bell_event)
            self._rung = True
        return events

    def _let_out(self) -> None:
        if self.leaving:
            leaving, self.leaving = self.leaving, []
            for callback in leaving:
                callback()
