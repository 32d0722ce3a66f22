"""Makes each run of an agent a turn on its session's conversation."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from contextvars import ContextVar
from functools import partial
from typing import Any, cast
from uuid import UUID

from agent_framework import (
    AgentContext,
    AgentMiddleware,
    AgentResponse,
    AgentSession,
    MiddlewareTermination,
)

from turnstate import DuplicateTurn, Store, Turn
from turnstate.arguments import optional_id
from turnstate.integrations.agent_framework import records, sessions
from turnstate.integrations.agent_framework.dumping import dump_response
from turnstate.integrations.agent_framework.history import conversation_of
from turnstate.integrations.agent_framework.sessions import NOTHING, Seen, seen
from turnstate.integrations.agent_framework.streaming import Next, Relay, Response
from turnstate.integrations.joining import require_store, speaker
from turnstate.integrations.plain import fitted

_FindId = Callable[[AgentContext], str | int | UUID | None]
_running: ContextVar[tuple[object, ...]] = ContextVar("turnstate.agent_framework.runs", default=())


def _user_id(context: AgentContext) -> Any:
    return context.function_invocation_kwargs.get("user_id")


def _message_id(context: AgentContext) -> str | None:
    last = context.messages[-1] if context.messages else None
    if last is None or last.role != "user" or not last.message_id:
        return None
    # Several agents may be given one message in one session.
    name = context.agent.name
    return fitted(f"{name}/{last.message_id}" if name else last.message_id)


class TurnMiddleware(AgentMiddleware):
    """Put it first in an agent's `middleware`. It loads the session and saves it with the history.

    `user` and `id` find a run's user and turn id. By default they are `user_id` in
    `function_invocation_kwargs`, and the `message_id` of the user's message.
    """

    def __init__(
        self,
        store: Store,
        *,
        user: _FindId = _user_id,
        id: _FindId = _message_id,
        hold_user: bool = True,
    ) -> None:
        if not (callable(user) and callable(id)):
            raise TypeError("user and id are functions that take the run's AgentContext.")
        self._store, self._user, self._id = require_store(store), user, id
        self._hold_user = hold_user

    async def process(self, context: AgentContext, call_next: Next) -> None:
        if context.session is None and self._user(context) is not None:
            context.session = AgentSession()  # so that what is stored is known to be theirs
        if context.session is None:
            return await call_next()
        conversation = conversation_of(context.session.session_id)
        turn = self._store.current(conversation, writing=True)
        if turn is not None and any(turn.conversation is scope for scope in _running.get()):
            return await call_next()  # a sub-agent, with a part of its caller's session
        user = speaker(self._store, conversation, cast(str | None, self._user(context)))
        transact = partial(self._transact, context, context.session, user, turn)
        if context.stream:
            return await Relay(context, call_next).start(transact)
        terminations = []

        async def run() -> Response:
            try:
                await call_next()
            except MiddlewareTermination as termination:  # an answer, not a failure
                terminations.append(termination)
                context.result = context.result or termination.result
            return context.result if isinstance(context.result, AgentResponse) else None

        try:
            context.result = await transact(run) or context.result
        except BaseException:
            context.result = None
            raise
        if terminations:
            raise terminations[0]
        return None

    async def _transact(
        self,
        context: AgentContext,
        session: AgentSession,
        user: str | None,
        turn: Turn[Any] | None,
        run: Callable[[], Awaitable[Response]],
    ) -> Response:
        seen.setdefault(session, NOTHING)
        loan = _Loan(session)
        try:
            async with AsyncExitStack() as stack:
                joined = turn is not None
                if turn is None:
                    try:
                        turn = await stack.enter_async_context(self._turn(context, session, user))
                    except DuplicateTurn as earlier:
                        return _earlier_response(context, earlier.result)
                stack.callback(_running.reset, _running.set((*_running.get(), turn.conversation)))
                await loan.load(turn)
                try:
                    response = await run()
                    await loan.save(turn, joined=joined)
                except BaseException:
                    loan.undo()  # while the turn still keeps other runs off the session
                    raise
                if not joined and turn.id is not None and response is not None:
                    turn.result = dump_response(response)
        except BaseException:
            loan.undo()
            raise
        return response

    def _turn(self, context: AgentContext, session: AgentSession, user: str | None) -> Any:
        caller = self._store.current()
        # A sub-agent's caller has the user already, and is waiting for this run.
        held = caller is not None and caller.user_id == optional_id(user, "user id")
        return self._store.turn(
            conversation_of(session.session_id),
            user=user,
            id=self._id(context),
            hold_user=self._hold_user and not held,
        )


class _Loan:
    """Brings a live session up to date for a run, and takes a failed run's changes out again."""

    def __init__(self, session: AgentSession) -> None:
        self._session = session
        self._mine: Seen | None = None

    async def load(self, turn: Turn[Any]) -> None:
        session, stored = self._session, await records.load(turn)
        sessions.settle(turn, session)
        before, now = self._given = seen.get(session, NOTHING), sessions.record_of(session)
        # One that has not been in a run here, as when it is moved from another id, comes whole.
        moved = stored is None and not before.in_run
        self._start = now if moved else sessions.merged(stored, before.record, now)
        sessions.restore(session, self._start, keeping=now)
        self._loaded = Seen(stored or NOTHING.record, turn.user_id, in_run=True)
        self._mine = seen[session] = self._loaded

    async def save(self, turn: Turn[Any], *, joined: bool) -> None:
        record = sessions.record_of(self._session)
        await records.save(turn, record)
        if joined:  # a turn of its own fails within the run, which then calls `undo`
            sessions.hand_over(turn, self._session, *self._given)
        self._mine = seen[self._session] = self._loaded._replace(record=record)

    def undo(self) -> None:
        if self._mine is not None and seen.get(self._session) is self._mine:
            sessions.restore(self._session, self._start)
            seen[self._session], self._mine = self._loaded, None


def _earlier_response(context: AgentContext, stored: Any) -> Response:
    if stored is None:
        return AgentResponse()
    options = {**getattr(context.agent, "default_options", {}), **(context.options or {})}
    return AgentResponse.from_dict({**stored, "response_format": options.get("response_format")})
