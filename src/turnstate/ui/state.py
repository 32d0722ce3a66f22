"""The scopes that are shown beside a conversation."""

from typing import Any, NamedTuple

from turnstate import TurnstateError
from turnstate.display.lookups import further_scopes, notes_of
from turnstate.sync import SyncSnapshot, SyncStore


class Scope(NamedTuple):
    per: str
    name: str | None
    values: dict[str, Any]
    problem: str | None = None


def of_conversation(store: SyncStore, snapshot: SyncSnapshot[Any], user: str | None) -> list[Scope]:
    """The conversation's scopes at the snapshot's version, and the user's as they are now."""
    conversation, at = snapshot.conversation_id or "", snapshot.version
    scopes: list[Scope] = []
    try:
        scopes.append(Scope("conversation", None, snapshot.conversation.to_dict()))
        if user is not None:
            snapshot = store.read(conversation, user=user, at=at)
            scopes.append(Scope("user", None, snapshot.user.to_dict()))
        for per, name in further_scopes(store.asynchronous, conversation, user, at):
            if values := snapshot.scope(name, per=per).to_dict():
                scopes.append(Scope(per, name, values))
    except TurnstateError as error:
        scopes.append(Scope("", None, {}, str(error)))
    return scopes


def of_user(store: SyncStore, user: str) -> Scope:
    try:
        return Scope("user", None, store.read(user=user).user.to_dict())
    except TurnstateError as error:
        return Scope("user", None, {}, str(error))


def notes(store: SyncStore, user: str) -> Scope:
    try:
        return Scope("user", "notes", notes_of(store.asynchronous, user))
    except TurnstateError as error:
        return Scope("user", "notes", {}, str(error))
