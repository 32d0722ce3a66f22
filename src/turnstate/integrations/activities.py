"""What Microsoft's two bot SDKs share: the ids of an activity's turn, and what counts as failed."""

import json
from collections.abc import Mapping
from hashlib import sha256
from typing import Any
from weakref import WeakSet

from turnstate import History, Turn
from turnstate.integrations.plain import fitted

_REUSE_IDS = ("messageUpdate", "messageDelete", "messageReaction")
_CONTENT = ("name", "text", "value", "attachments", "action", "replyToId")
_CHANGES = ("reactionsAdded", "reactionsRemoved", "membersAdded", "membersRemoved")
_groups: WeakSet[History] = WeakSet()  # which all forms of a turn share


def account_id(account: Any) -> str | None:
    """Our id for an activity's `conversation` or `from`, as a dict or a model."""
    found = account.get("id") if isinstance(account, Mapping) else getattr(account, "id", None)
    return fitted(found) if found and isinstance(found, str) else None


def note_group(turn: Turn[Any], conversation: Any) -> None:
    """Remember whether an activity's `conversation`, as a dict or a model, says that it is one."""
    said = dict(conversation)
    kind = said.get("conversationType") or said.get("conversation_type")
    if said.get("isGroup") or said.get("is_group") or kind not in (None, "", "personal"):
        _groups.add(turn.history)


def is_in_a_group(turn: Turn[Any]) -> bool:
    return turn.history in _groups


def turn_id(activity: Mapping[str, Any], prefix: str = "") -> str | None:
    """The same for a redelivery and different for anything else, or None if there is no telling."""
    kind, activity_id = activity.get("type"), activity.get("id")
    if not activity_id or kind == "typing":
        return None
    if kind == "message":
        return fitted(f"{prefix}{activity_id}")
    # Only its time tells a second "like" of a message from the first one delivered again.
    time = None if kind == "invoke" else activity.get("timestamp")
    if kind in _REUSE_IDS and not time:
        return None
    channel_data = activity.get("channelData")
    event = channel_data.get("eventType") if isinstance(channel_data, Mapping) else None
    content = [time, event, *map(activity.get, _CONTENT + _CHANGES)]
    digest = sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()
    return fitted(f"{prefix}{activity_id} {kind} {digest[:24]}")


def is_failure(status: int) -> bool:
    """Whether a response asks the sender to try again. Any other is an answer, even a refusal."""
    return status >= 500 or status in (408, 429)


class RollBack(Exception):
    """Ends a turn whose failure the framework has dealt with."""
