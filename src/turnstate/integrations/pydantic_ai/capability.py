"""The capability that makes each run of an agent one turn, from loading to saving."""

from contextlib import suppress
from copy import copy
from dataclasses import KW_ONLY, dataclass
from typing import Any, cast

from pydantic import TypeAdapter
from pydantic_ai import AgentRunResult, RunContext
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, WrapRunHandler
from pydantic_ai.exceptions import UserError
from pydantic_core import PydanticSerializationError, to_jsonable_python

from turnstate import Store, Turn
from turnstate.integrations.joining import speaker
from turnstate.integrations.pydantic_ai.conversations import ConversationStore
from turnstate.integrations.pydantic_ai.log import Log
from turnstate.integrations.pydantic_ai.recent import recent_messages

_RESULT = TypeAdapter(AgentRunResult[Any])


@dataclass
class Turns(AbstractCapability[Any]):
    """A run's `conversation_id`, `user_id` and `run_id` are its turn's conversation, user and id.

    The run gets the stored messages, or the system prompt and the last `limit`, and those that it
    adds commit when it succeeds. A `run_id` that has committed raises `DuplicateTurn`, with the
    run's output in JSON form. Inside a turn on its conversation, a run joins that turn.
    """

    store: Store
    _: KW_ONLY
    limit: int | None = None
    hold_user: bool = True

    def __post_init__(self) -> None:
        self._conversations = ConversationStore(self.store)
        if self.limit is not None and self.limit < 0:
            raise UserError("`limit` must not be negative.")

    @classmethod
    def get_serialization_name(cls) -> None:
        """A store cannot be written in an agent's spec."""

    def get_ordering(self) -> CapabilityOrdering:
        """Outside the others, so that what they raise, recover or change is within the turn."""
        return CapabilityOrdering(position="outermost")

    async def wrap_run(
        self, ctx: RunContext[Any], *, handler: WrapRunHandler
    ) -> AgentRunResult[Any]:
        conversation = cast(str, ctx.conversation_id)
        if (turn := self.store.current(conversation)) is not None:
            if ctx.user_id not in (None, turn.user_id):
                raise UserError(
                    "The run's user_id is not the user of the turn around it. Pass the same "
                    "user= to store.turn(), so that erase_user finds what they said."
                )
            return await self._run(turn, ctx, handler)
        # A run that a tool starts inherits its user, and must not wait for the run that it serves.
        hold_user = self.hold_user and self.store.current() is None
        user = speaker(self.store, conversation, ctx.user_id)
        async with self.store.turn(
            conversation, user=user, id=ctx.run_id, hold_user=hold_user
        ) as turn:
            result = await self._run(turn, ctx, handler)
            if turn.result is None:
                with suppress(PydanticSerializationError):  # an output function can return anything
                    turn.result = to_jsonable_python(result.output, bytes_mode="base64")
        return result

    async def _run(
        self, turn: Turn[Any], ctx: RunContext[Any], handler: WrapRunHandler
    ) -> AgentRunResult[Any]:
        conversation, log = turn.conversation_id, await Log.of(turn)
        if (stored := log.record()) is None:
            await log.require_no_other_messages()
        elif ctx.messages:
            raise UserError(
                f"Turns loads the messages of conversation {conversation!r} by itself. Pass "
                "conversation_id= in place of message_history= or conversation=."
            )
        else:
            ctx.messages.extend(await recent_messages(log, stored, self.limit, ctx))
        usage_before = copy(ctx.usage)
        result = await handler()

        update = result.conversation
        if result.run_id != ctx.run_id:  # another capability answered in its place, as a cache does
            return result
        update.revision, update.new_message_index = None, 0
        summaries = []
        if stored is not None and update.messages == result.all_messages():
            update.messages = result.new_messages()
        elif stored is not None:  # a capability cut or rewrote the history
            update.messages = update.messages[_start_of(result) :]
            summaries = [message for message in update.messages if message.run_id != ctx.run_id]
        # Read again, since a run that a tool started may have added to this conversation.
        if record := await self._conversations.read_record(conversation):
            update.revision = record.revision
            # The run counted from zero, so that its usage limits are its own.
            update.usage = record.usage + (update.usage - usage_before)
        await self._conversations.save_run(update, summaries)
        return result


def _start_of(result: AgentRunResult[Any]) -> int:
    """Only a result's dumped form says where in its conversation the run began."""
    return int(_RESULT.dump_python(result, exclude={"output"})["conversation_run_start"])
