"""One activity's way through the adapter, and the turn that it has or shares."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, Self

from microsoft_agents.hosting.core import AgentState, ChannelAdapter, TurnContext

from turnstate import Store, Turn, TurnStateSealedError
from turnstate.integrations.activities import account_id, note_group

running: ContextVar["Delivery | None"] = ContextVar("turnstate.m365.delivery", default=None)


class Delivery:
    """Its turn begins when it is first asked for, and commits when the block ends."""

    def __init__(self, store: Store, context: TurnContext, hold_user: bool) -> None:
        self.store, self.context, self.hold_user = store, context, hold_user
        self.outer = running.get()
        self.states: dict[AgentState, Any] = {}
        """What each of the SDK's state objects has loaded for this delivery."""
        self.failed = self.ended = self.is_inbound = False
        self.conversation = account_id(context.activity.conversation)
        self.user = account_id(context.activity.from_property)
        self.task, self._opening = asyncio.current_task(), asyncio.Lock()
        self._exit = AsyncExitStack()
        self.own_turn: Turn[Any] | None = None
        self._host: Delivery | None = None

    async def __aenter__(self) -> Self:
        self._token = running.set(self)
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        running.reset(self._token)
        if error is not None:
            await self.fail(error)
        self.ended = True
        await self._exit.aclose()

    async def turn(self, turn_id: str | None = None) -> Turn[Any]:
        async with self._opening:
            if self.own_turn is None:
                self.own_turn = await self._open(turn_id)
                note_group(self.own_turn, self.context.activity.conversation)
            return self.own_turn

    def _open_outer(self) -> Iterator["Delivery"]:
        outer = self.outer
        while outer is not None:
            if outer.own_turn is not None and not outer.ended and outer.store is self.store:
                yield outer
            outer = outer.outer

    def join(self) -> "Delivery | None":
        """Share the turn of a handler that awaits this. Another task may outlive it, so queues."""
        for outer in self._open_outer():
            if outer.conversation == self.conversation and outer.task is self.task:
                self._host, self.own_turn = outer, outer.own_turn
                break
        return self._host

    async def _open(self, turn_id: str | None) -> Turn[Any]:
        assert self.conversation is not None
        if self.join() is not None and self.own_turn is not None:
            return self.own_turn
        # A handler that has this user in another conversation may be waiting for this one.
        hold_user = self.hold_user and not any(
            outer.user == self.user and outer.conversation != self.conversation
            for outer in self._open_outer()
        )
        around = self.store.current(self.conversation)
        if around is not None and (self.outer is None or (around.incoming and self.outer.failed)):
            return around
        return await self._exit.enter_async_context(
            self.store.turn(self.conversation, user=self.user, id=turn_id, hold_user=hold_user)
        )

    async def fail(self, error: BaseException) -> None:
        """Roll back now, and take back the responses that have not left yet."""
        if self.failed:
            return
        self.failed = self.ended = True
        withdraw_responses(self.context)
        if self.own_turn is not None and self.own_turn.incoming:  # the SDK tells no worker
            self.own_turn.transaction.doom(error)
        await self._exit.__aexit__(type(error), error, error.__traceback__)
        if self._host is not None:
            await self._host.fail(error)


def withdraw_responses(context: TurnContext) -> None:
    context.turn_state.pop(ChannelAdapter.INVOKE_RESPONSE_KEY, None)
    context.buffered_reply_activities.clear()


@asynccontextmanager
async def in_its_turn(*, writing: bool) -> AsyncIterator[None]:
    """Make the running delivery's turn the current one, if there is such a delivery."""
    delivery = running.get()
    if delivery is not None and delivery.failed and writing:
        raise TurnStateSealedError(
            "This activity's turn has failed, so nothing more of it is kept."
        )
    turn = None if delivery is None or delivery.ended else await delivery.turn()
    with nullcontext() if turn is None else turn.bind():
        yield
