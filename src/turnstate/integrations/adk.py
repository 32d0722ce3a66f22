"""A session service for Google ADK. A session is a conversation, and its events are the history."""

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any, NamedTuple
from urllib.parse import unquote
from uuid import uuid4

from pydantic import ValidationError

from turnstate import InvalidStoredValue, Snapshot, Store, Turn, TurnState, UnsupportedValue
from turnstate.extras import needing
from turnstate.integrations.adk_state import WatchedState
from turnstate.integrations.joining import again_if_deleted, reading, require_store, writing

with needing("adk"):
    from google.adk.errors import StaleSessionError
    from google.adk.errors.already_exists_error import AlreadyExistsError
    from google.adk.errors.session_not_found_error import SessionNotFoundError
    from google.adk.events import Event, EventActions
    from google.adk.platform.time import get_time
    from google.adk.platform.uuid import new_uuid
    from google.adk.sessions import BaseSessionService, Session, State
    from google.adk.sessions.base_session_service import GetSessionConfig, ListSessionsResponse

_RECORD = "adk"  # a scope of the conversation: the session exists while it has keys
_NO_EVENTS = GetSessionConfig(num_recent_events=0)


def conversation_id(app_name: str, user_id: str, session_id: str) -> str:
    """`app/user/session`. ADK's session ids are only unique within one app and user."""
    names = {"app_name": app_name, "user_id": user_id, "session_id": session_id}
    for name, value in names.items():
        if not isinstance(value, str):
            raise TypeError(f"{name} must be a str, not {type(value).__name__}.")
    return "/".join(value.replace("%", "%25").replace("/", "%2F") for value in names.values())


def scope_name(app_name: str) -> str:
    """The scope that holds an app's `user:` keys (per user) and `app:` keys (per namespace)."""
    return f"adk/{app_name}"


class _Key(NamedTuple):
    app: str
    user: str
    session: str


class SessionService(BaseSessionService):
    """Pass it to `Runner` as `session_service=`, and run the agent inside its `turn(...)`."""

    def __init__(self, store: Store) -> None:
        self._store = require_store(store)

    def turn(
        self, *, app_name: str, user_id: str, session_id: str, **options: Any
    ) -> AbstractAsyncContextManager[Turn[TurnState]]:
        """`store.turn` on this session and its user. `options` are its `id=`, `wait=` and so on."""
        conversation = conversation_id(app_name, user_id, session_id)
        return self._store.turn(conversation, user=user_id, **options)

    async def create_session(
        self,
        *,
        app_name: str,
        user_id: str,
        state: dict[str, Any] | None = None,
        session_id: str | None = None,
    ) -> Session:
        key = _Key(app_name, user_id, session_id or new_uuid())
        values = _storable(state or {})
        async with writing(self._store, self._conversation(key), user=user_id) as turn:
            await _open_scopes(turn, key)
            record = await turn.scope(_RECORD, per="conversation")
            if record:
                raise AlreadyExistsError(f"Session with id {key.session} already exists.")
            record.update(revision=uuid4().hex, last_update_time=get_time())
            await _apply(turn, key, values)
            return await _session(turn, key, record)

    async def get_session(
        self,
        *,
        app_name: str,
        user_id: str,
        session_id: str,
        config: GetSessionConfig | None = None,
    ) -> Session | None:
        key = _Key(app_name, user_id, session_id)
        conversation = self._conversation(key)
        return await self._get(conversation, key, config or GetSessionConfig()) if user_id else None

    @again_if_deleted
    async def _get(self, conversation: str, key: _Key, config: GetSessionConfig) -> Session | None:
        view = await reading(self._store, conversation, user=key.user)
        record = await view.scope(_RECORD, per="conversation")
        if not record:
            return None
        session = await _session(view, key, record)
        session.events = await _events(view, config)
        return session

    async def list_sessions(
        self, *, app_name: str, user_id: str | None = None
    ) -> ListSessionsResponse:
        if user_id == "":
            return ListSessionsResponse()
        conversations = {info.id async for info in self._store.conversations(user=user_id)}
        if turn := self._store.current():
            conversations.add(turn.conversation_id)
        sessions = []
        for conversation in conversations:
            key = key_of(conversation)
            if key is None or key.app != app_name or user_id not in (None, key.user):
                continue
            if found := await self._get(conversation, key, _NO_EVENTS):
                sessions.append(found)
        sessions.sort(key=lambda session: (session.last_update_time, session.user_id, session.id))
        return ListSessionsResponse(sessions=sessions)

    async def delete_session(self, *, app_name: str, user_id: str, session_id: str) -> None:
        """Remove the conversation. Inside its turn, empty it as a part of that turn."""
        conversation = self._conversation(_Key(app_name, user_id, session_id))
        if (turn := self._store.current(conversation, writing=True)) is None:
            await self._store.delete(conversation)
            return
        record = await turn.scope(_RECORD, per="conversation")
        await turn.history.clear()
        turn.conversation.clear()
        record.clear()

    async def get_user_state(self, *, app_name: str, user_id: str) -> dict[str, Any]:
        view: Turn[Any] | Snapshot[Any] | None = self._store.current()
        if view is None or view.user_id != user_id:
            view = await self._store.read(user=user_id)
        return (await view.scope(scope_name(app_name), per="user")).to_dict()

    async def append_event(self, session: Session, event: Event) -> Event:
        await self._append(session, [event])
        return event

    async def append_events(self, session: Session, events: list[Event]) -> list[Event]:
        if type(self).append_event is not SessionService.append_event:  # a subclass must see each
            return await super().append_events(session, events)
        await self._append(session, events)
        return list(events)

    async def _append(self, session: Session, events: list[Event]) -> None:
        events = [event for event in events if not event.partial]
        if not events:
            return
        key = _Key(session.app_name, session.user_id, session.id)
        messages = [_message(event) for event in events]
        values = _storable({k: v for event in events for k, v in event.actions.state_delta.items()})
        revision = uuid4().hex
        async with writing(self._store, self._conversation(key), user=key.user) as turn:
            if values:
                await _open_scopes(turn, key)
            record = await turn.scope(_RECORD, per="conversation")
            _require_fresh(session, record)
            turn.history.extend(messages)
            await _apply(turn, key, values)
            # Until the outcome is known, another append through this object may meet either one.
            either = session._storage_update_marker = f"{record['revision']} {revision}"
            record.update(revision=revision, last_update_time=events[-1].timestamp)
        if session._storage_update_marker == either:
            session._storage_update_marker = revision
        session.last_update_time = events[-1].timestamp
        for event in events:
            await super().append_event(session, event)

    def _conversation(self, key: _Key) -> str:
        """Its id. A turn that was meant to wrap this session, and would not, is refused."""
        conversation = conversation_id(*key)
        turn = self._store.current(conversation)
        if turn is not None and turn.user_id == key.user:
            return conversation
        turn = turn or self._store.current()
        if turn is not None and turn.conversation_id in (conversation, key.session):
            raise ValueError(
                f"The running turn is not that of the ADK session {key.session!r}, which is named "
                "by its app and user too. Open it with SessionService.turn(app_name=..., "
                "user_id=..., session_id=...)."
            )
        return conversation


def key_of(conversation: str) -> _Key | None:
    names = [unquote(name) for name in conversation.split("/")]
    if len(names) == 3 and names[1] and conversation_id(*names) == conversation:
        return _Key(*names)
    return None


def _require_fresh(session: Session, record: TurnState) -> None:
    if not record:
        raise SessionNotFoundError(f"Session {session.id} not found.")
    if (marker := session._storage_update_marker) is not None:
        fresh = record["revision"] in marker.split()
    else:  # rebuilt from JSON, or by hand
        fresh = record["last_update_time"] <= session.last_update_time
    if not fresh:
        raise StaleSessionError(
            f"Session {session.id} has been modified in storage since it was loaded. Get it "
            "again, or run inside SessionService.turn(...), where runs queue."
        )


async def _session(view: Turn[Any] | Snapshot[Any], key: _Key, record: TurnState) -> Session:
    shared = {
        State.APP_PREFIX: await view.scope(scope_name(key.app), per="namespace"),
        State.USER_PREFIX: await view.scope(scope_name(key.app), per="user"),
    }
    state = view.conversation.to_dict()
    for prefix, scope in shared.items():
        state |= {prefix + name: value for name, value in scope.peek().items()}
    session = Session(
        id=key.session,
        app_name=key.app,
        user_id=key.user,
        last_update_time=record["last_update_time"],
    )
    session.state = WatchedState(state, shared) if isinstance(view, Turn) else state
    session._storage_update_marker = record["revision"]
    return session


async def _events(view: Turn[Any] | Snapshot[Any], config: GetSessionConfig) -> list[Event]:
    last, since = config.num_recent_events, config.after_timestamp
    if last == 0:
        return []
    messages = await view.history.messages(last if since is None else None)
    events = [_event(view, message) for message in messages]
    if since is not None:
        events = [event for event in events if event.timestamp >= since]
    return events[-last:] if last else events


def _event(view: Turn[Any] | Snapshot[Any], message: dict[str, Any]) -> Event:
    if "author" in message:  # `Event` takes any dict, and would make an empty event of it
        with suppress(ValidationError):  # whose text shows the values
            return Event.model_validate(message)
    raise InvalidStoredValue(
        f"A message in conversation {view.conversation_id!r} is not an event that this version of "
        "ADK can read. It stays as it is. Add to a session with append_event only."
    )


def _message(event: Event) -> dict[str, Any]:
    actions = event.actions.model_copy(update={"state_delta": _lasting(event.actions.state_delta)})
    return event.model_copy(update={"actions": actions}).model_dump(mode="json", exclude_none=True)


def _lasting(state: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in state.items() if not name.startswith(State.TEMP_PREFIX)}


def _storable(state: Mapping[str, Any]) -> dict[str, Any]:
    """Checked copies. A value that a scope cannot hold takes the JSON form that ADK gives it."""
    checked = TurnState()
    for name, value in _lasting(state).items():
        try:
            checked[name] = value
        except UnsupportedValue:
            actions = EventActions(state_delta={name: value})
            checked[name] = actions.model_dump(mode="json")["state_delta"][name]
    return checked.to_dict()


async def _open_scopes(turn: Turn[Any], key: _Key) -> None:
    """Load them first, so that nothing waits, or can fail, between a check and the last change."""
    await turn.scope(scope_name(key.app), per="user")
    await turn.scope(scope_name(key.app), per="namespace")


async def _apply(turn: Turn[Any], key: _Key, values: Mapping[str, Any]) -> None:
    for name, value in values.items():
        if name.startswith(State.APP_PREFIX):
            scope = await turn.scope(scope_name(key.app), per="namespace")
            scope[name.removeprefix(State.APP_PREFIX)] = value
        elif name.startswith(State.USER_PREFIX):
            scope = await turn.scope(scope_name(key.app), per="user")
            scope[name.removeprefix(State.USER_PREFIX)] = value
        else:
            turn.conversation[name] = value
