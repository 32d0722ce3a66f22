"""Keeps a framework's key-value records with the conversation or user that they belong to.

A record's whole key is its key in that scope, so two keys never collide, however they are placed.
A group's state is split into `Shares`, and its record has their outline.
"""

from functools import partial
from typing import Any, NamedTuple

from turnstate import Snapshot, Store, Turn, TurnState
from turnstate.integrations.activities import is_in_a_group
from turnstate.integrations.joining import again_if_deleted, writing
from turnstate.integrations.plain import fitted
from turnstate.integrations.shares import Shares

ABSENT: Any = object()
MEMBER_SCOPE = "storage"


class Owner(NamedTuple):
    """With both ids it is that user in that conversation, and with neither it is everybody."""

    conversation: str | None = None
    user: str | None = None


def running_turn(store: Store, owner: Owner) -> Turn[Any] | None:
    """The running turn, if it has the owner's scope."""
    turn = store.current(owner.conversation)
    return turn if turn is not None and owner.user in (None, turn.user_id) else None


@again_if_deleted
async def load(store: Store, owner: Owner, key: str) -> Any:
    """The value, which must not be changed, or `ABSENT`."""
    turn = running_turn(store, owner)
    view = await store.read(owner.conversation, user=owner.user) if turn is None else turn
    record = (await _scope(view, owner, key)).get(fitted(key), ABSENT)
    if owner.user is not None or owner.conversation is None or not _is_split(record):
        return record
    state = Shares(await view.scope(_words_name(key), per="conversation")).whole(record["outline"])
    return record["shell"] | {record["field"]: state} if record["field"] else state or ABSENT


async def save(store: Store, owner: Owner, key: str, value: Any, *, is_state: bool = False) -> None:
    """Store a value that nobody else refers to, or remove the record if it is `ABSENT`."""
    store.current(writing=True)  # refuses what has outlived a failed turn
    if (turn := running_turn(store, owner)) is not None:
        await _put_in_turn(turn, owner, key, value, is_state)
    elif owner.conversation is None:
        if owner.user is None:
            transaction = store.scope(_shared_name(key), per="namespace")
        else:
            transaction = store.scope(per="user", user=owner.user)
        async with transaction as scope:
            _put(scope, key, value)
    elif (holder := store.current(owner.conversation)) is not None:
        # Another member's scope, which only a turn of theirs can write.
        holder.after_commit(partial(save, store, owner, key, value))
    else:
        words = value is not ABSENT
        async with writing(store, owner.conversation, user=owner.user, words=words) as own:
            await _put_in_turn(own, owner, key, value, is_state)


async def _put_in_turn(turn: Turn[Any], owner: Owner, key: str, value: Any, is_state: bool) -> None:
    scope = await _scope(turn, owner, key)
    is_common = is_state and owner.conversation is not None and owner.user is None
    if is_common and (is_in_a_group(turn) or _is_split(scope.get(fitted(key)))):
        words = await turn.scope(_words_name(key), per="conversation", authored=True)
        value = _split(words, scope.get(fitted(key)), value, turn.user_id)
    _put(scope, key, value)


def _split(words: TurnState, old: Any, new: Any, user: str | None) -> Any:
    if type(new) is not dict:
        words.clear()
        return new
    field, before = _field(new), old["outline"] if _is_split(old) else ["value", _state(old)]
    outline = Shares(words).split(_state(new), before, user, lambda value: "$class" in value)
    shell = new | {field: None} if field else {}
    return {"$class": "split", "shell": shell, "field": field, "outline": outline}


def _is_split(record: Any) -> bool:
    return type(record) is dict and record.get("$class") == "split"


def _field(record: Any) -> str | None:
    """Where it has its state, if it only wraps that."""
    match record:
        case {"$class": "objects", "data": dict()}:
            return "data"
        case {"json": dict(), **rest} if not rest:
            return "json"
    return None


def _state(record: Any) -> Any:
    return record[field] if (field := _field(record)) else record


def _words_name(key: str) -> str:
    return fitted(f"storage.words/{key}")


async def _scope(view: Turn[Any] | Snapshot[Any], owner: Owner, key: str) -> TurnState:
    if owner.conversation is not None and owner.user is not None:
        return await view.scope(MEMBER_SCOPE, per="member")
    if owner.conversation is None and owner.user is None:
        return await view.scope(_shared_name(key), per="namespace")
    return view.conversation if owner.user is None else view.user


def _shared_name(key: str) -> str:
    """A scope is loaded whole, so each shared record has its own."""
    return fitted(f"storage/{key}")


def _put(scope: TurnState, key: str, value: Any) -> None:
    name = fitted(key)
    scope[name] = None if value is ABSENT else value
    if value is ABSENT:  # assigned first, since looking for it could conflict
        del scope[name]
