"""A history provider whose messages are the conversation's history."""

from collections.abc import Sequence
from typing import Any, cast

import agent_framework
from agent_framework import AgentSession, Message, SessionContext

from turnstate import History, InvalidStoredValue, Store
from turnstate.integrations.agent_framework import compaction
from turnstate.integrations.agent_framework.dumping import dump_message
from turnstate.integrations.joining import (
    again_if_deleted,
    reading,
    require_store,
    speaker,
    writing,
)
from turnstate.integrations.plain import fitted
from turnstate.integrations.summaries import mark_summaries


class HistoryProvider(agent_framework.HistoryProvider):
    """Add it to an agent's `context_providers`. Other options are those of the base class."""

    def __init__(
        self,
        store: Store,
        *,
        source_id: str = "turnstate",
        skip_excluded: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(source_id, **options)
        self.store, self.skip_excluded = require_store(store), skip_excluded

    async def before_run(
        self, *, agent: Any, session: AgentSession, context: SessionContext, state: dict[str, Any]
    ) -> None:
        providers = list(getattr(agent, "context_providers", ()))
        if any(other is not self and self._shares_history_with(other) for other in providers):
            raise ValueError(
                "Two of this agent's history providers have one store, and would store each "
                "message twice. Open the store again with another namespace= for one of them."
            )
        for provider in compaction.unserved(providers, self.source_id):
            place = providers.index(provider)
            providers.insert(place, compaction.AfterRun(provider, self._compact))
            agent.context_providers = providers  # a new list, as the agent is going through its own
        await super().before_run(agent=agent, session=session, context=context, state=state)

    def _shares_history_with(self, other: object) -> bool:
        # A store's repr is its database and namespace.
        return isinstance(other, HistoryProvider) and repr(other.store) == repr(self.store)

    async def _compact(self, session_id: str | None, strategy: compaction.Strategy) -> None:
        conversation = conversation_of(session_id)
        user = speaker(self.store, conversation)
        async with writing(self.store, conversation, user=user) as turn:
            stored = await turn.history.messages()
            shown = _shown(stored, turn.history)
            await compaction.compact(turn.history, len(stored), shown, strategy)

    @again_if_deleted
    async def get_messages(
        self, session_id: str | None, *, state: dict[str, Any] | None = None, **kwargs: Any
    ) -> list[Message]:
        view = await reading(self.store, conversation_of(session_id))
        messages = _shown(await view.history.messages(), view.history)
        if self.skip_excluded:
            return [m for m in messages if not m.additional_properties.get("_excluded")]
        return messages

    async def save_messages(
        self,
        session_id: str | None,
        messages: Sequence[Message],
        *,
        state: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        """Append `messages`, also those that equal earlier ones, but no transcript twice."""
        conversation = conversation_of(session_id)
        if messages:
            user = speaker(self.store, conversation)
            async with writing(self.store, conversation, user=user) as turn:
                new = list(map(dump_message, messages[await _replayed(turn.history, messages) :]))
                turn.history.extend(new)
                mark_summaries(turn, [each for each in new if compaction.is_summary(each)])


def conversation_of(session_id: str | None) -> str:
    if not isinstance(session_id, str) or not session_id:
        raise ValueError("session_id must be a non-empty string.")
    return fitted(session_id)


async def _replayed(history: History, messages: Sequence[Message]) -> int:
    """How many to skip, if a client sent the whole transcript again before its new message."""
    count = len(history)
    if not 0 < count < len(messages) or messages[count].role not in ("user", "tool"):
        return 0
    stored = [(m.role, m.contents) for m in map(_message, await history.messages())]
    has_reply = any(role == "assistant" for role, _ in stored)
    return count if has_reply and stored == [(m.role, m.contents) for m in messages[:count]] else 0


def _shown(stored: list[Any], history: History) -> list[Message]:
    return list(map(_message, compaction.compacted(stored, history.derived())))


def _message(stored: Any) -> Message:
    match stored:
        case {"type": "message", "contents": _}:
            return Message.from_dict(stored)
        case {"role": str(role), "content": str(text), **rest} if set(rest) <= compaction.MARKS:
            return Message(role, [text], **cast(dict[str, Any], rest))
    raise InvalidStoredValue(
        "This conversation has a message that is neither Agent Framework's nor plain text. "
        "It was left as it is. Give the agent a namespace of its own."
    )
