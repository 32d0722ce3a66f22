"""For Pydantic AI: a `ConversationStore`, and a capability that makes each run a turn."""

from turnstate.extras import needing

with needing("pydantic-ai"):
    from turnstate.integrations.pydantic_ai.capability import Turns
    from turnstate.integrations.pydantic_ai.conversations import ConversationStore
    from turnstate.integrations.pydantic_ai.memory import memory_tools

__all__ = ["ConversationStore", "Turns", "memory_tools"]
