"""`RunVar` and `isolated`: globals that every run has to itself."""

import copy
import functools
import inspect
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Mapping
from typing import Any, Generic, TypeVar, cast, overload

from turnstate.errors import NoActiveRun
from turnstate.turn import frames
from turnstate.turn.frames import Frame, Resumable
from turnstate.turn.generators import MARKING

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


class RunVar(Generic[T]):
    """A variable of which each run has its own, made by `factory` when the run first reads it.

    A branch gets `copy(value)`, by default a deep copy.
    """

    def __init__(self, factory: Callable[[], T], *, copy: Callable[[T], T] | None = None) -> None:
        if not callable(factory):
            raise TypeError("RunVar takes a factory, such as `list` or `lambda: 0`, not a value.")
        self._factory, self._copy = factory, copy

    @property
    def value(self) -> T:
        variables = _variables()
        if self not in variables:
            variables.setdefault(self, self._factory())
        return cast(T, variables[self])

    @value.setter
    def value(self, value: T) -> None:
        _variables()[self] = value

    def copy_of(self, value: T, memo: dict[int, Any]) -> T:
        """What a branch gets."""
        if self._copy is not None:
            return self._copy(value)
        try:
            return copy.deepcopy(value, memo)
        except Exception as error:
            error.add_note(
                f"A RunVar's {type(value).__name__} could not be copied for a branch. "
                "Pass copy= to the RunVar, or fork with shared=True."
            )
            raise


def _variables() -> dict[RunVar[Any], Any]:
    if (frame := frames.active()) is None:
        raise NoActiveRun(
            "A RunVar was used outside a run. Use it inside a turn, a function marked "
            "@turnstate.isolated, or `with turnstate.isolated():`."
        )
    return frame.variables


def copied(variables: Mapping[RunVar[Any], Any]) -> dict[RunVar[Any], Any]:
    memo: dict[int, Any] = {}  # one for all, so that two variables that share an object still do
    return {variable: variable.copy_of(value, memo) for variable, value in list(variables.items())}


def _fresh() -> Frame:
    """A new run, still inside whatever turn and branch the caller is in."""
    outer = frames.active()
    return Frame({}, outer.turns, outer.branches) if outer else Frame({})


class Isolated:
    """A fresh run for a `with` block, or for each call of a function that it decorates."""

    def __init__(self) -> None:
        self._frame: Frame | None = None

    def __enter__(self) -> None:
        if self._frame is not None:
            raise RuntimeError("This run is under way. Call isolated() again for each `with`.")
        self._frame = frames.new_run({})
        self._token = frames.enter_run(self._frame)

    def __exit__(self, *_: object) -> None:
        if self._frame is not None:
            frames.leave(self._frame, self._token)
        self._frame = None

    def __call__(self, fn: F) -> F:
        return isolated(fn)


@overload
def isolated() -> Isolated: ...
@overload
def isolated(fn: F, /) -> F: ...
def isolated(fn: Callable[..., Any] | None = None, /) -> Any:
    """Start a fresh run: as a decorator for each call, or as `with isolated():`."""
    if fn is None:
        return Isolated()
    # The wrapper is of the function's own kind, since frameworks choose how to call it by that.
    if inspect.isasyncgenfunction(fn):
        return functools.wraps(fn)(_for_async_generator(fn, _new_run))
    if inspect.isgeneratorfunction(fn):
        return functools.wraps(fn)(_for_generator(fn, _new_run))
    if inspect.iscoroutinefunction(fn):
        return functools.wraps(fn)(_for_coroutine(fn, _new_run))
    return functools.wraps(fn)(_for_function(fn))


def _new_run() -> Resumable:
    return Resumable(_fresh())


def _for_function(fn: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        with (run := _new_run()):
            result = fn(*args, **kwargs)
        # Under another decorator the body may not have run yet, and it belongs to this run too.
        if inspect.iscoroutine(result):
            return _for_coroutine(lambda: result, lambda: run)()
        if inspect.isgenerator(result):
            return _for_generator(lambda: result, lambda: run)()
        if inspect.isasyncgen(result):
            return _for_async_generator(lambda: result, lambda: run)()
        return result

    return call


def _for_coroutine(
    fn: Callable[..., Awaitable[Any]], start: Callable[[], Resumable]
) -> Callable[..., Any]:
    async def call(*args: Any, **kwargs: Any) -> Any:
        with start():
            return await fn(*args, **kwargs)

    return call


def _for_generator(
    fn: Callable[..., Generator[Any, Any, Any]], start: Callable[[], Resumable]
) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        run, inner = start(), fn(*args, **kwargs)
        resume: Callable[[], Any] = inner.__next__
        while True:
            try:
                with run:
                    item = resume()
            except StopIteration as finished:
                return finished.value
            try:
                resume = functools.partial(inner.send, (yield item))
            except BaseException as error:  # GeneratorExit too: its clean-up is part of the run
                resume = functools.partial(inner.throw, error)

    MARKING.add(call.__code__)
    return call


def _for_async_generator(
    fn: Callable[..., AsyncGenerator[Any, Any]], start: Callable[[], Resumable]
) -> Callable[..., Any]:
    async def call(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        run, inner = start(), fn(*args, **kwargs)
        # Hidden from the event loop, which would otherwise close it directly, outside its run.
        hooks = sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
        try:
            step = inner.asend(None)
        finally:
            sys.set_asyncgen_hooks(*hooks)
        while True:
            try:
                with run:
                    item = await step
            except StopAsyncIteration:
                return
            try:
                step = inner.asend((yield item))
            except BaseException as error:
                step = inner.athrow(error)

    MARKING.add(call.__code__)
    return call
