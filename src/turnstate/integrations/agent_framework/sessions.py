"""Keeps an `AgentSession` in its conversation's state.

A session object is often older than what is stored. So each remembers what it last had from the
store, and only what has changed in it since then is applied.
"""

import warnings
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, ref

import agent_framework
from agent_framework import AgentSession

from turnstate import Store, Turn
from turnstate.integrations.agent_framework import records
from turnstate.integrations.agent_framework.history import conversation_of
from turnstate.integrations.agent_framework.records import KEY, Record
from turnstate.integrations.joining import (
    again_if_deleted,
    reading,
    require_store,
    speaker,
    writing,
)
from turnstate.integrations.plain import copied, same


class Seen(NamedTuple):
    record: Record
    user: str | None = None
    in_run: bool = False


NOTHING = Seen({"service_session_id": None, "state": {}})
seen: WeakKeyDictionary[AgentSession, Seen] = WeakKeyDictionary()


class _Fallback(NamedTuple):
    """What a session goes back to if the turn that took its changes does not commit."""

    turn: Turn[Any]
    version: int
    seen: Seen | None
    edited: Record
    """What it would hold had no run touched it."""


_fallbacks: WeakKeyDictionary[AgentSession, _Fallback] = WeakKeyDictionary()


def hand_over(turn: Turn[Any], session: AgentSession, before: Seen | None, edited: Record) -> None:
    """The turn has taken what differs between `before` and `edited`, and may yet fail."""
    if (earlier := _fallbacks.get(session)) is not None and earlier.version == turn.version:
        edited = merged(earlier.edited, (before or NOTHING).record, edited)
        before = earlier.seen
    _fallbacks[session] = _Fallback(turn, turn.version, before, edited)
    turn.after_commit(partial(_confirm, ref(session), turn))


def _confirm(session: ref[AgentSession], turn: Turn[Any]) -> None:
    if (live := session()) is not None and live in _fallbacks and _fallbacks[live].turn is turn:
        del _fallbacks[live]


def settle(turn: Turn[Any], session: AgentSession) -> None:
    """If its last turn failed, take that turn's runs out of the session, and keep the edits."""
    if (fallback := _fallbacks.get(session)) is None:
        return
    if fallback.turn.version != fallback.version:  # it has saved
        del _fallbacks[session]
    elif fallback.turn.history is not turn.history:  # which a turn's two forms share
        del _fallbacks[session]
        now = record_of(session)
        restore(session, merged(fallback.edited, seen.pop(session).record, now), keeping=now)
        if fallback.seen is not None:
            seen[session] = fallback.seen


def record_of(session: AgentSession) -> Record:
    record: Record = AgentSession.to_dict(session)
    if not isinstance(record["service_session_id"], str | None):
        record["service_session_id"] = copied(dict(record["service_session_id"]))
    return copied(record) if record["state"] else record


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
    loaded = AgentSession.from_dict(copied(record) if record["state"] else record)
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

        @again_if_deleted
        async def get(self, session_id: str) -> AgentSession | None:
            record = await records.load(await reading(self._store, conversation_of(session_id)))
            if record is None:
                return None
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
                    settle(turn, session)
                    if KEY in turn.conversation:  # or the next run would not see the changes
                        await _apply(turn, session)
            user = (before or NOTHING).user or speaker(self._store, conversation)
            async with writing(self._store, conversation, user=user) as turn:
                if conversation == own:
                    await _apply(turn, session)
                else:
                    await records.save(turn, record_of(session))

        async def delete(self, session_id: str) -> None:
            """Remove the session's state. Its history stays: `store.delete` removes both."""
            async with writing(self._store, conversation_of(session_id), words=False) as turn:
                await records.save(turn, None)


async def _apply(turn: Turn[Any], session: AgentSession) -> None:
    stored = await records.load(turn)
    settle(turn, session)
    now, before = record_of(session), seen.get(session)
    record = now if before is None or stored is None else merged(stored, before.record, now)
    await records.save(turn, record)
    hand_over(turn, session, before, now)
    seen[session] = (before or NOTHING)._replace(record=now)
