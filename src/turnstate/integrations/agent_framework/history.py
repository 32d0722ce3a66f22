"""A history provider whose messages are the conversation's history."""

from collections.abc import Sequence
from typing import Any

import agent_framework
from agent_framework import Message

from turnstate import InvalidStoredValue, Store
from turnstate.integrations.joining import (
    again_if_deleted,
    reading,
    require_store,
    speaker,
    writing,
)
from turnstate.integrations.plain import fitted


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
        self._store, self.skip_excluded = require_store(store), skip_excluded

    @again_if_deleted
    async def get_messages(
        self, session_id: str | None, *, state: dict[str, Any] | None = None, **kwargs: Any
    ) -> list[Message]:
        view = await reading(self._store, conversation_of(session_id))
        messages = list(map(_message, await view.history.messages()))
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
        """Append all of `messages`, also those that equal earlier ones."""
        conversation = conversation_of(session_id)
        if messages:
            user = speaker(self._store, conversation)
            async with writing(self._store, conversation, user=user) as turn:
                turn.history.extend(message.to_dict() for message in messages)


def conversation_of(session_id: str | None) -> str:
    if not isinstance(session_id, str) or not session_id:
        raise ValueError("session_id must be a non-empty string.")
    return fitted(session_id)


def _message(stored: Any) -> Message:
    match stored:
        case {"type": "message", "contents": _}:
            return Message.from_dict(stored)
        case {"role": str(role), "content": str(text), **rest} if not rest:
            return Message(role, [text])
    raise InvalidStoredValue(
        "This conversation has a message that is neither Agent Framework's nor plain text. "
        "It was left as it is. Give the agent a namespace of its own."
    )
