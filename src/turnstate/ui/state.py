"""The scopes that are shown beside a conversation, and on a user's page."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from turnstate import Note, TurnstateError
from turnstate.display.frameworks import Framework
from turnstate.display.lookups import further_scopes
from turnstate.sync import SyncSnapshot, SyncStore


class Scope(NamedTuple):
    per: str
    """Or the name of the framework whose state this is."""
    name: str | None
    values: Mapping[str, Any]
    problem: str | None = None


class User(NamedTuple):
    scopes: list[Scope]
    notes: list[Note]
    problem: str | None = None


def of_conversation(
    store: SyncStore, snapshot: SyncSnapshot[Any], user: str | None, framework: Framework
) -> list[Scope]:
    """The conversation's scopes at the snapshot's version, and the others as they are now."""
    conversation, at = snapshot.conversation_id or "", snapshot.version
    own = Scope(framework.name, None, framework.state, framework.problem)
    scopes = [own] if own.values or own.problem else []
    try:
        scopes.append(Scope("conversation", None, snapshot.conversation.to_dict()))
        if user is not None:
            snapshot = store.read(conversation, user=user, at=at)
            scopes.append(Scope("user", None, snapshot.user.to_dict()))
        names = further_scopes(store.asynchronous, conversation, user, at, framework)
        names += [("namespace", name) for name in framework.shared_scopes]
        for per, name in names:
            if values := snapshot.scope(name, per=per).to_dict():
                scopes.append(Scope(per, name, values))
    except TurnstateError as error:
        scopes.append(Scope("", None, {}, str(error)))
    return without_empty(scopes)


def of_user(store: SyncStore, user: str) -> User:
    found = User([], [])
    try:
        snapshot = store.read(user=user)
        found.scopes.append(Scope("user", None, snapshot.user.to_dict()))
        for per, name in further_scopes(store.asynchronous, None, user, None):
            found.scopes.append(Scope(per, name, snapshot.scope(name, per=per).to_dict()))
        with store.memory(user) as memory:
            found.notes.extend(reversed(memory.list()))
    except TurnstateError as error:
        found = found._replace(problem=str(error))
    return found._replace(scopes=without_empty(found.scopes))


def without_empty(scopes: list[Scope]) -> list[Scope]:
    """ "No keys" is said only where there are none at all."""
    return [each for each in scopes if each.values or each.problem] or scopes[:1]
