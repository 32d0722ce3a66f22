"""History, sessions and a turn around each run, for Microsoft Agent Framework."""

from turnstate.extras import needing

with needing("agent-framework"):
    from turnstate.integrations.agent_framework.history import HistoryProvider
    from turnstate.integrations.agent_framework.memory import MemoryProvider
    from turnstate.integrations.agent_framework.middleware import TurnMiddleware
    from turnstate.integrations.agent_framework.sessions import SessionStore

__all__ = ["HistoryProvider", "MemoryProvider", "SessionStore", "TurnMiddleware"]
