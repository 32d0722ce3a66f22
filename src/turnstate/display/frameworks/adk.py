"""An ADK session. Its `user:` and `app:` keys are in scopes that are named for its app."""

from typing import Any, Self
from urllib.parse import unquote

from turnstate.display.frameworks.framework import Framework
from turnstate.sync import SyncSnapshot


class ADK(Framework):
    name, records, scope = "ADK", "ADK's records", "adk"

    @classmethod
    def of(cls, snapshot: SyncSnapshot[Any], record: dict[str, Any]) -> Self:
        app, _user, _session = (snapshot.conversation_id or "").split("/")
        session = cls()
        session.shared_scopes = [f"adk/{unquote(app)}"]
        return session
