"""All that showing a conversation knows of how the adapters store one.

It needs none of an application's own classes.
"""

from contextlib import suppress
from typing import Any

from turnstate.display.frameworks.adk import ADK
from turnstate.display.frameworks.framework import NOT_AS_EXPECTED, Framework
from turnstate.display.frameworks.langgraph import LangGraph
from turnstate.display.frameworks.pydantic_ai import PydanticAI
from turnstate.sync import SyncSnapshot

__all__ = ["Framework", "framework_of"]


def framework_of(snapshot: SyncSnapshot[Any], *, like: Framework | None = None) -> Framework:
    """A scope that only has an adapter's name is shown as any other is."""
    for kind in (LangGraph, PydanticAI, ADK) if like is None else (type(like),):
        if record := snapshot.scope(kind.scope, per="conversation").to_dict():
            with suppress(*NOT_AS_EXPECTED):
                return kind.of(snapshot, record)
    return Framework()
