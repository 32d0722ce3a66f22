"""`Steps`: effects whose results are recorded at once, so that another try does not repeat them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from hashlib import blake2b
from typing import Any

from turnstate.arguments import Id, checked_id
from turnstate.engine.jobs import finish, settle
from turnstate.errors import StepError, UnsupportedValue
from turnstate.format.agenda import trying
from turnstate.format.codec import decode, encode
from turnstate.format.item import StepRecord
from turnstate.state.keys import PLAIN, Form, Key
from turnstate.turn import frames
from turnstate.turn.frames import Frame
from turnstate.turn.transaction import Transaction
from turnstate.turn.work import Fork

_ANY_CLASS: Key[Any] = Key("args", Any)


def idempotency_key(transaction: Transaction, name: Id) -> str:
    ids = transaction.conversation, transaction.user, _turn_id(transaction)
    whose = encode([transaction.namespace, *ids, checked_id(name, "step name")])
    return blake2b(whose, digest_size=16).hexdigest()


def _turn_id(transaction: Transaction) -> str:
    if transaction.turn_id is None:
        raise StepError(
            "A step needs a turn id, to be known at the next try. Pass id= to the turn."
        )
    return transaction.turn_id


async def step(
    transaction: Transaction, name: Id, fn: Callable[..., Any], args: Sequence[Any], returns: Any
) -> Any:
    name, turn = checked_id(name, "step name"), (transaction.user, _turn_id(transaction))
    if not callable(fn):
        raise TypeError("A step takes a function and its arguments, not what calling it returns.")
    form = (PLAIN if returns is None else _typed(returns)).form()
    arguments = _digest(args, f"The step {name!r}: args")
    progress, result = transaction.begin_step(name), "its result"
    if progress.recorded is None:
        found = await transaction.aside(partial(trying.recorded_steps, *turn)).wait()
        progress.recorded = {each.name: each for each in found}
    if (record := progress.recorded.get(name)) is None:
        try:
            transaction.hold.steps.add(name)  # first, so that no release slips in after the check
            await transaction.require_lease()
            with _unable_to_write(transaction):
                value = await settle(fn(*args))
            record = StepRecord(name, arguments, _stored(form, value, name))
            result = f"its result, of type {type(value).__name__},"
            progress.is_hopeless |= record.result is None
            await finish(transaction.aside(partial(trying.record_step, *turn, record)))
        finally:
            transaction.hold.steps.discard(name)
    if record.arguments != arguments:
        raise StepError(
            f"The step {name!r} was recorded with other arguments. Give a step that does something "
            "else another name."
        )
    if record.result is None:
        progress.is_hopeless = True
        raise StepError(
            f"The step {name!r} has run, but {result} could not be stored, so it does not run "
            "again. Have it return a value, or pass its class as returns=."
        )
    return form.form().load(record.result, name)


@lru_cache(256)
def _typed(kind: Any) -> Form:
    return Key("result", kind)


def _stored(form: Form, value: Any, name: str) -> bytes | None:
    try:
        raw = form.dump(value, name, None)
        form.verify(value, name, raw)
    except Exception:  # also a validator's: the effect has happened either way
        return None
    return raw


def _digest(args: Sequence[Any], path: str) -> bytes:
    try:
        raw = encode(list(args), path)
    except UnsupportedValue:
        raw = _ANY_CLASS.dump(list(args), path, None)
    return blake2b(encode(_in_order(decode(raw))), digest_size=16).digest()


def _in_order(value: Any) -> Any:
    """The order of a dict's keys is no difference."""
    if type(value) is dict:
        return {key: _in_order(value[key]) for key in sorted(value, key=encode)}
    return type(value)(map(_in_order, value)) if type(value) in (list, tuple) else value


@contextmanager
def _unable_to_write(transaction: Transaction) -> Iterator[None]:
    """A replay would not repeat what the function does to the turn, so it gets a frozen branch."""
    here, work = frames.active() or Frame({}), Fork(transaction.work()).branch(is_frozen=True)
    frame = Frame(here.variables, here.turns, {**here.branches, transaction: work})
    transaction.has_forked = True
    token = frames.enter(frame)
    try:
        yield
    finally:
        frames.leave(frame, token)
