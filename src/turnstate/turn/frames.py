"""The one context variable that says which run, turn and branch the running code belongs to."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar, Token
from types import FrameType
from typing import TYPE_CHECKING, Any

from turnstate.turn import stack

if TYPE_CHECKING:
    from turnstate.turn.transaction import Transaction
    from turnstate.turn.turn import BaseTurn
    from turnstate.turn.work import Work


class Frame:
    outer: "Frame | None" = None
    abandoned = False
    generator: FrameType | None = None
    """The plain generator that entered it, and in `runner` the task or thread that ran that."""
    runner = 0
    peers: "Sequence[Frame]" = ()
    """The frames of generators that were suspended, in the same task, when this was entered."""

    def __init__(
        self,
        variables: dict[Any, Any],
        turns: "tuple[BaseTurn[Any], ...]" = (),
        branches: "Mapping[Transaction, Work] | None" = None,
    ) -> None:
        self.variables = variables
        """The run: each `RunVar`'s value."""
        self.turns = turns
        """The turns that this code is inside, the innermost last."""
        self.branches = branches or {}
        """For each turn that this code sees through a branch, that branch's work."""


_frame: ContextVar[Frame | None] = ContextVar("turnstate.frame", default=None)


def active() -> Frame | None:
    frame = _frame.get()
    while frame is not None:
        if frame.peers or (frame.generator and frame.outer):
            suspects = {each.generator: each for each in (frame, *frame.peers) if each.generator}
            for caller in stack.callers():
                if caller in suspects:
                    return suspects[caller]
            if frame.generator and frame.runner == stack.runner():  # the consumer
                frame = frame.outer
                continue
            if frame.generator and len(suspects) > 1:  # started by one of them, but which?
                return None
        if not frame.abandoned:
            return frame
        frame = frame.outer
    return None


def turns() -> "list[BaseTurn[Any]]":
    """The open turns that the running code is inside, the innermost last."""
    frame = active()
    return [turn for turn in frame.turns if turn._transaction.is_open] if frame else []


def failed_turns() -> "list[BaseTurn[Any]]":
    """The turns that the running code was started in, and that have failed since."""
    frame = _frame.get()  # an abandoned one too: that is how a dropped stream ends
    return [turn for turn in frame.turns if turn._transaction.failed] if frame else []


def enter(frame: Frame) -> Token[Frame | None]:
    """Each frame is entered once."""
    frame.outer = active()
    return _frame.set(frame)


def enter_run(
    variables: dict[Any, Any], turn: "BaseTurn[Any] | None" = None
) -> tuple[Frame, Token[Frame | None]]:
    """Enter a new run, for a `with` statement. It stays inside the caller's turns and branch."""
    generator, outer = stack.entering_generator(sys._getframe(1)), active()
    peers: list[Frame] = []
    if (last := _frame.get()) is not None and (last.generator or last.peers):
        running, runner = set(stack.callers()), stack.runner()
        peers = [
            each
            for each in (last, *last.peers)
            if each.generator and each.generator not in running and each.runner == runner
        ]
        while generator and outer in peers:
            outer = outer.outer
    turns = (
        [each for each in outer.turns if turn is None or each._transaction.is_open] if outer else []
    )
    frame = Frame(
        variables, (*turns, turn) if turn else (*turns,), outer.branches if outer else None
    )
    frame.outer, frame.peers = outer, peers
    if generator:
        frame.generator, frame.runner = generator, stack.runner()
    return frame, _frame.set(frame)


def leave(frame: Frame, token: Token[Frame | None]) -> None:
    frame.generator = None
    if _frame.get() is frame:
        try:
            _frame.reset(token)
        except ValueError:
            pass
        else:
            frame.outer = None
            return
    # Left from another context or out of order, so those who still have it must look past it.
    frame.abandoned = True


class Resumable:
    """The frames of code that runs in steps, as a generator does. Enter it around each step."""

    def __init__(self, frame: Frame) -> None:
        self._frame: Frame | None = frame

    def __enter__(self) -> None:
        self._token = _frame.set(self._frame)

    def __exit__(self, *_: object) -> None:
        self._frame = _frame.get()
        with suppress(ValueError):  # closed by the garbage collector, in some other context
            _frame.reset(self._token)
