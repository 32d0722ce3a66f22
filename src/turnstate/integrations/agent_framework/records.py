"""A session as it is stored. Calls that wait for approval are kept apart, each its author's."""

from typing import Any

from turnstate import Snapshot, Turn
from turnstate.integrations.deposits import deposit, redeem
from turnstate.integrations.plain import copied, put

Record = dict[str, Any]

KEY = "agent_framework.session"
_APPROVALS = "tool_approval"
_SCOPE = "agent_framework.approvals"


async def load(view: Turn[Any] | Snapshot[Any]) -> Record | None:
    if KEY not in view.conversation:
        return None
    record: Record = copied(view.conversation[KEY])
    if tickets := record.pop("tickets", None):
        approvals = record["state"][_APPROVALS]
        for label, value in redeem(await view.scope(_SCOPE, per="conversation"), tickets).items():
            index, _, field = label.partition("/")
            approvals[field] = [*approvals[field], value] if index else value
    return record


async def save(turn: Turn[Any], record: Record | None) -> None:
    """With `None`, remove it."""
    approvals = None if record is None else record["state"].get(_APPROVALS)
    values: dict[str, Any] = {}
    rest: dict[str, Any] = {}
    for field, value in approvals.items() if isinstance(approvals, dict) else ():
        if isinstance(value, list):
            values |= {f"{index}/{field}": item for index, item in enumerate(value)}
            rest[field] = []
        elif isinstance(value, dict):
            values[f"/{field}"] = value
        else:
            rest[field] = value
    if values or "tickets" in turn.conversation.get(KEY, ()):
        tickets = deposit(await turn.scope(_SCOPE, per="conversation", authored=True), values)
        if record is not None and tickets:
            record = {**record, "state": {**record["state"], _APPROVALS: rest}, "tickets": tickets}
    if record is None:
        turn.conversation.pop(KEY, None)
    else:
        put(turn.conversation, KEY, record)
