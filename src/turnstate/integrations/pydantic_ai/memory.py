"""Tools with which a Pydantic AI agent searches its user's memory, and keeps notes in it."""

from typing import Any

from pydantic_ai import Tool

from turnstate import Store
from turnstate.integrations.recall import MemoryTools


def memory_tools(
    store: Store, *, everywhere: bool = False, user: str | None = None, limit: int = 10
) -> list[Tool[Any]]:
    """For an agent's `tools=`: `search_memory`, `remember` and `forget_note`.

    They reach the running turn's user in its conversation or, where only that user reads the
    reply, `everywhere`. `user` is whose memory it is when no turn says so.
    """
    tools = MemoryTools(store, everywhere=everywhere, user=user, limit=limit)
    return [Tool(function) for function in tools.functions()]
