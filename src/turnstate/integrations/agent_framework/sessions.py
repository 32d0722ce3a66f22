"""Keeps an `AgentSession` in its conversation's state.

A session object is often older than what is stored. So each remembers what it last had from the
store, and only what has changed in it since then is applied.
"""

import warnings
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, ref

import agent_framework
from agent_framework import AgentSession

from turnstate import History, Store, Turn
from turnstate.integrations.agent_framework.history import conversation_of
from turnstate.integrations.joining import reading, require_store, speaker, writing
from turnstate.integrations.plain import copied, put, same

KEY = "agent_framework.session"
Record = dict[str, Any]


class Seen(NamedTuple):
    record: Record
    user: str | None = None
    in_run: bool = False


NOTHING = Seen({"service_session_id": None, "state": {}})
seen: WeakKeyDictionary[AgentSession, Seen] = WeakKeyDictionary()


class _Pending(NamedTuple):
    """What a session will have seen once the turn that `set` it commits."""

    turn: ref[History]
    """Its history stands for it, being one object in a turn's async and blocking form."""
    before: Seen
    after: Seen


_pending: WeakKeyDictionary[AgentSession, _Pending] = WeakKeyDictionary()


def seen_in(turn: Turn[Any], session: AgentSession) -> Seen | None:
    """What the session last had from the store, or gave to this turn."""
    pending = _pending.get(session)
    if pending and pending.turn() is turn.history and pending.before is seen.get(session, NOTHING):
        return pending.after
    return seen.get(session)


def record_of(session: AgentSession) -> Record:
    record: Record = AgentSession.to_dict(session)
    if not isinstance(record["service_session_id"], str | None):
        record["service_session_id"] = dict(record["service_session_id"])
    return copied(record)


def merged(stored: Record | None, before: Record, now: Record) -> Record:
    """`stored`, with what differs between `before` and `now`."""
    stored = stored or NOTHING.record
    old, new = before["state"], now["state"]
    state = {key: value for key, value in stored["state"].items() if key in new or key not in old}
    state |= {key: new[key] for key in new if key not in old or not same(old[key], new[key])}
    moved = now["service_session_id"] != before["service_session_id"]
    service = (now if moved else stored)["service_session_id"]
    return {**now, "service_session_id": service, "state": state}


def restore(session: AgentSession, record: Record, keeping: Record | None = None) -> None:
    """Make the session hold `record`. Values that are as in `keeping` stay the same objects."""
    loaded = AgentSession.from_dict(copied(record))
    for key, value in (keeping or NOTHING.record)["state"].items():
        if key in record["state"] and same(record["state"][key], value):
            loaded.state[key] = session.state[key]
    session.service_session_id = loaded.service_session_id
    session.state.clear()
    session.state.update(loaded.state)


with warnings.catch_warnings():
    # The base class calls itself experimental when subclassed, which would be on every import.
    warnings.filterwarnings("ignore", message=".*SessionStore.*experimental")

    class SessionStore(agent_framework.SessionStore):
        """For sessions outside a run. `TurnMiddleware` loads and saves them around one."""

        def __init__(self, store: Store) -> None:
            self._store = require_store(store)

        async def get(self, session_id: str) -> AgentSession | None:
            view = await reading(self._store, conversation_of(session_id))
            if KEY not in view.conversation:
                return None
            record = copied(view.conversation[KEY])
            session = AgentSession.from_dict(copied(record))
            seen[session] = Seen(record)
            return session

        async def set(self, session_id: str, session: AgentSession) -> None:
            """Store a new session whole, and of one from this store what has changed in it."""
            if type(session) is not AgentSession:
                raise TypeError("Only an AgentSession itself can be stored and come back the same.")
            conversation, own = conversation_of(session_id), conversation_of(session.session_id)
            before = seen.get(session)
            if conversation != own and before is not None:
                async with writing(self._store, own, user=before.user) as turn:
                    if KEY in turn.conversation:  # or the next run would not see the changes
                        _apply(turn, session)
            user = (before or NOTHING).user or speaker(self._store, conversation)
            async with writing(self._store, conversation, user=user) as turn:
                if conversation == own:
                    _apply(turn, session)
                else:
                    turn.conversation[KEY] = record_of(session)

        async def delete(self, session_id: str) -> None:
            """Remove the session's state. Its history stays: `store.delete` removes both."""
            async with writing(self._store, conversation_of(session_id)) as turn:
                turn.conversation.pop(KEY, None)


def _apply(turn: Turn[Any], session: AgentSession) -> None:
    now, before, stored = record_of(session), seen_in(turn, session), turn.conversation.get(KEY)
    record = now if before is None or stored is None else merged(stored, before.record, now)
    put(turn.conversation, KEY, record)
    after = (before or NOTHING)._replace(record=now)
    pending = _pending[session] = _Pending(ref(turn.history), seen.get(session, NOTHING), after)
    turn.after_commit(lambda: _advance(session, pending))


def _advance(session: AgentSession, pending: _Pending) -> None:
    if _pending.get(session) is pending:
        del _pending[session]
        if seen.get(session, NOTHING) is pending.before:  # no run has had the session since
            seen[session] = pending.after
