"""The one context variable that says which run, turn and branch the running code belongs to."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import Context, ContextVar, Token, copy_context
from typing import Any, NamedTuple, Protocol

from turnstate.turn.generators import Generator, runner
from turnstate.turn.work import Work


class Lifetime(Protocol):
    """What a frame needs to know of a turn's transaction."""

    failed: bool
    user: str | None
    shown_by: Generator | None
    """The unmarked generator that opened it, whose consumer sees it too."""

    @property
    def origin(self) -> object: ...

    @property
    def is_open(self) -> bool: ...


class Entered(Protocol):
    """A turn."""

    @property
    def transaction(self) -> Lifetime: ...


class Sequel(NamedTuple):
    """Stands for a turn that has committed, in what its `after_commit` runs or starts."""

    transaction: Lifetime


class Frame:
    outer: "Frame | None" = None
    abandoned = False
    generator: Generator | None = None
    """The plain generator that entered it."""
    peers: "Sequence[Frame]" = ()
    """The frames of generators that were suspended, in the same task, when this was entered."""

    def __init__(
        self,
        variables: dict[Any, Any],
        turns: tuple[Entered, ...] = (),
        branches: Mapping[Lifetime, Work] | None = None,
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
            if running := list(filter(Generator.is_running, suspects)):
                return suspects[max(running, key=Generator.depth) if running[1:] else running[0]]
            if frame.generator and frame.generator.runner == runner():  # the consumer
                frame = frame.outer
                continue
            if frame.generator and len(suspects) > 1:  # started by one of them, but which?
                return None
        if not frame.abandoned:
            return frame
        frame = frame.outer
    return None


def open_turns() -> list[Entered]:
    """The open turns that the running code is inside, the innermost last."""
    frame = active()
    return [turn for turn in frame.turns if turn.transaction.is_open] if frame else []


def failed_turns() -> list[Entered]:
    """The turns that the running code was started in, and that have failed since."""
    frame = _frame.get()  # an abandoned one too: that is how a dropped stream ends
    return [turn for turn in frame.turns if turn.transaction.failed] if frame else []


def turns_around() -> Iterator[tuple[Entered, bool]]:
    """Open or not, the innermost first, each with whether the running code is surely its work."""
    frame, last = active(), _frame.get()
    if frame is not None and frame.turns:
        for turn in reversed(frame.turns):
            yield turn, (shown := turn.transaction.shown_by) is None or shown.is_running()
    elif last is not None and not (frame and last.generator):  # else it is a known consumer
        yield from ((turn, False) for turn in reversed(last.turns))


@contextmanager
def following(transaction: Lifetime) -> Iterator[None]:
    """For the `after_commit` functions of a turn."""
    outer = active() or Frame({})
    frame = Frame(outer.variables, (*outer.turns, Sequel(transaction)), outer.branches)
    token = enter(frame)
    try:
        yield
    finally:
        leave(frame, token)


def outside() -> Context:
    """This context without its run and turns, for work that only starts here."""
    context = copy_context()
    context.run(_frame.set, None)
    return context


def enter(frame: Frame) -> Token[Frame | None]:
    """Each frame is entered once."""
    frame.outer = active()
    return _frame.set(frame)


def new_run(variables: dict[Any, Any], turn: Entered | None = None) -> Frame:
    """For a `with` statement, which stays inside the caller's turns and branch. Keep it before
    `enter_run`, so that it can be left whenever Ctrl-C comes."""
    generator, outer = Generator.running(), active()
    peers: list[Frame] = []
    if (last := _frame.get()) is not None and (last.generator or last.peers):
        peers = [
            each
            for each in (last, *last.peers)
            if (other := each.generator) and not other.is_running() and other.runner == runner()
        ]
        while generator and outer in peers:
            outer = outer.outer
    around = outer.turns if outer else ()
    if turn is not None:
        around = (*[each for each in around if each.transaction.is_open], turn)
    frame = Frame(variables, around, outer.branches if outer else None)
    frame.outer, frame.peers, frame.generator = outer, peers, generator
    return frame


def enter_run(frame: Frame) -> Token[Frame | None]:
    return _frame.set(frame)


def leave(frame: Frame, token: Token[Frame | None] | None) -> None:
    frame.generator = None
    if token is not None and _frame.get() is frame:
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
