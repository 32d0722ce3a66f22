"""Storage for the Teams SDK, and a turn around each activity that its app receives."""

import json
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from pydantic_core import to_jsonable_python

from turnstate import DuplicateTurn, GiveUp, InvalidStoredValue, RunVar, Store, Turn, TurnstateError
from turnstate.extras import needing
from turnstate.integrations import keyed
from turnstate.integrations.activities import RollBack, account_id, is_failure, note_group, turn_id
from turnstate.integrations.joining import require_store
from turnstate.integrations.keyed import ABSENT, Owner
from turnstate.integrations.plain import copied, fitted
from turnstate.sync import block

with needing("teams"):
    from microsoft_teams import common
    from microsoft_teams.api import InvokeResponse
    from microsoft_teams.apps import App
    from microsoft_teams.apps.events import ActivityEvent, ErrorEvent
    from microsoft_teams.apps.plugins import StreamCancelledError
    from microsoft_teams.apps.state import StateOptions

__all__ = ["Storage", "install"]

_STATE_KEY = re.compile(r"(.*?):(?:user:([^:]+):([^:]+)|conv:([^:]+))", re.DOTALL)
_Handler = Callable[[ActivityEvent], Awaitable[InvokeResponse[Any]]]
_stopped = RunVar(bool)


class Storage(common.Storage[str, Any]):
    """Pass it to `App` as `storage=`."""

    def __init__(self, store: Store) -> None:
        self.store = require_store(store)

    async def async_get(self, key: str) -> Any:
        record = await keyed.load(self.store, _owner(key), key)
        match record:
            case {"json": dict(state)}:
                return json.dumps(state)
            case {"value": value}:
                return copied(value)
        if record is ABSENT:
            return None
        # The SDK would delete what it cannot read.
        raise InvalidStoredValue(f"{key!r} was not written by this storage. It was left as it is.")

    async def async_set(self, key: str, value: Any) -> None:
        await keyed.save(self.store, _owner(key), key, _record(key, value), is_state=True)

    async def async_delete(self, key: str) -> None:
        await keyed.save(self.store, _owner(key), key, ABSENT, is_state=True)

    def get(self, key: str) -> Any:
        return block(self.async_get(key))

    def set(self, key: str, value: Any) -> None:
        block(self.async_set(key, value))

    def delete(self, key: str) -> None:
        block(self.async_delete(key))


def _owner(key: str) -> Owner:
    if not isinstance(key, str):
        raise TypeError(f"A storage key must be a str, not {type(key).__name__}.")
    if (found := _STATE_KEY.fullmatch(key)) is None:
        return Owner()
    return Owner(*(fitted(unquote(part)) for part in found.groups()[1:] if part))


def _record(key: str, value: Any) -> dict[str, Any]:
    """State is kept as data, for people to read, where that gives the same text back."""
    state = value
    if isinstance(value, str):
        with suppress(ValueError):
            state = json.loads(value)
        if isinstance(state, dict) and json.dumps(state) == value:
            return {"json": state}
    found = _STATE_KEY.fullmatch(key)
    readable = isinstance(state, dict) and all(isinstance(name, str) for name in state)
    if found and found[1] == StateOptions.key_prefix and not readable:
        raise ValueError(f"{key!r} is turn state, which must be a JSON object.")
    return {"value": copied(value)}


async def install(app: App, store: Store, *, hold_user: bool = True) -> None:
    """Initialize `app`, and make each activity that it receives a turn."""
    require_store(store)
    state = app.options.state
    storage = state.storage if isinstance(state, StateOptions) else None
    storage = app.storage if storage is None else storage
    # A store's repr is its database and namespace.
    if not isinstance(storage, Storage) or repr(storage.store) != repr(store):
        raise ValueError(
            "This app keeps its state elsewhere, so a turn could not roll it back. "
            "Create it with App(storage=Storage(store), state=True)."
        )
    if app.server.on_request is None:
        await app.initialize()
    handle = app.server.on_request
    if handle is not None and not isinstance(handle, _InTurns):
        app.server.on_request = _InTurns(app, store, handle, hold_user)


class _InTurns:
    """Goes outside the app's middleware, since state is loaded before that and saved after it."""

    def __init__(self, app: App, store: Store, handle: _Handler, hold_user: bool) -> None:
        self._app, self._store, self._handle, self._hold_user = app, store, handle, hold_user
        self._run_handlers = app.activity_processor.execute_middleware_chain
        app.activity_processor.execute_middleware_chain = self._watch  # type: ignore[method-assign]

    async def _watch(self, ctx: Any, handlers: Any) -> Any:
        """The app takes a handler that the user's "stop" cut short for one that finished."""
        try:
            return await self._run_handlers(ctx, handlers)
        except StreamCancelledError:
            if self._store.current() is not None:
                _stopped.value = True
            raise

    async def __call__(self, event: ActivityEvent) -> InvokeResponse[Any]:
        activity = dict(event.body)
        conversation = account_id(activity.get("conversation"))
        if conversation is None:
            return await self._handle(event)  # for the SDK to refuse
        user, handling = account_id(activity.get("from")), False
        if (around := self._store.current(conversation)) is not None and around.incoming:
            note_group(around, activity["conversation"])
            return await self._in_a_workers_turn(around, user, event)
        try:
            async with self._store.turn(
                conversation, user=user, id=turn_id(activity), hold_user=self._hold_user
            ) as turn:
                note_group(turn, activity["conversation"])
                handling = True
                response = await self._handle(event)
                handling = False
                turn.result = to_jsonable_python(response, by_alias=True, exclude_none=True)
                if _stopped.value or is_failure(turn.result.get("status", 200)):
                    raise RollBack
        except RollBack:
            pass
        except DuplicateTurn as earlier:
            if handling:  # of some turn that a handler opened
                raise
            return InvokeResponse[Any].model_validate(earlier.result or {})
        except TurnstateError as error:
            if not handling:  # the app has reported its own
                await self._app.event_manager.on_error(ErrorEvent(error), self._app.plugins)
            raise
        return response

    async def _in_a_workers_turn(
        self, turn: Turn[Any], user: str | None, event: ActivityEvent
    ) -> InvokeResponse[Any]:
        """The worker hears of a failure only by an exception."""
        if user != turn.user_id:
            raise ValueError(
                "The activity is not from the user of the worker's turn. Post it with its "
                "sender's id as user=, so that erase_user finds what they said."
            )
        response = await self._handle(event)
        if _stopped.value:
            raise GiveUp("The user stopped the reply.")
        if is_failure(status := to_jsonable_python(response).get("status") or 200):
            raise RuntimeError(f"The app answered the activity with status {status}.")
        return response
