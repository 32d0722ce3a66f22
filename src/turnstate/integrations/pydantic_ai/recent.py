"""Chooses the stored messages that a run starts from."""

from dataclasses import replace
from itertools import takewhile
from typing import Any, cast

from pydantic_ai import ModelMessage, ModelRequest, RunContext, SystemPromptPart
from pydantic_ai.conversation_store import ConversationRecord
from pydantic_ai.models import Model

from turnstate.integrations.pydantic_ai.log import Log


async def recent_messages(
    log: Log, record: ConversationRecord, limit: int | None, ctx: RunContext[Any]
) -> list[ModelMessage]:
    """The last `limit`, with the calls that wait for an answer, after the system prompt.

    Pydantic AI keeps that in the first message only, which a limit or an erasure takes away.
    """
    if (tip := await log.find(record.head_id)) is None:
        return []
    if limit is not None and record.deferred_tool_requests is not None:
        limit = max(limit, 2)  # the calls, and the results of those that did not have to wait
    messages = [_apart(entry.message, ctx.run_id) for entry in await log.entries(tip, limit)]
    if not messages or _system_prompt(messages[0]):
        return messages
    if (first := await log.first(tip)) is not None:
        prompt = _system_prompt(first)
    else:
        model = ctx.model if isinstance(ctx.model, Model) else None
        prompt = (
            []
            if ctx.agent is None
            else await ctx.agent.system_prompt_parts(
                deps=ctx.deps,
                model=model,
                message_history=messages,
                prompt=ctx.prompt,
                usage=ctx.usage,
            )
        )
    return [ModelRequest(prompt), *messages] if prompt else messages


def _apart(message: ModelMessage, run_id: str | None) -> ModelMessage:
    """Whatever has the run's id counts as its work, but another user may have had that id."""
    if message.run_id != run_id:
        return message
    other = f"{run_id} (earlier)"
    parts: list[Any] = [
        replace(cast(Any, part), origin_run_id=other)
        if getattr(part, "origin_run_id", None) == run_id
        else part
        for part in message.parts
    ]
    return cast(ModelMessage, replace(cast(Any, message), run_id=other, parts=parts))


def _system_prompt(message: ModelMessage) -> list[SystemPromptPart]:
    opening = takewhile(lambda part: part.part_kind == "system-prompt", message.parts)
    return [p for p in opening if isinstance(p, SystemPromptPart) and p.scope != "request"]
