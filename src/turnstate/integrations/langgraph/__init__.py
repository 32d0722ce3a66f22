"""A checkpointer for LangGraph. A thread is a conversation, and its messages are the history."""

from turnstate.extras import needing

with needing("langgraph"):
    from turnstate.integrations.langgraph.checkpointer import Checkpointer
    from turnstate.integrations.langgraph.store import MemoryStore

__all__ = ["Checkpointer", "MemoryStore"]
