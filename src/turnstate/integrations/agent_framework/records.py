"""A session as it is stored. Its state's parts, and calls that wait, are each their author's."""

from typing import Any

from turnstate import Snapshot, Turn
from turnstate.integrations.deposits import deposit, redeem
from turnstate.integrations.plain import copied, put
from turnstate.integrations.shares import Shares

Record = dict[str, Any]

KEY = "agent_framework.session"
_APPROVALS = "tool_approval"
_SCOPE = "agent_framework.approvals"
_WORDS = "agent_framework.state"


async def load(view: Turn[Any] | Snapshot[Any]) -> Record | None:
    if KEY not in view.conversation:
        return None
    record: Record = copied(view.conversation[KEY])
    if outline := record.pop("outline", None):
        shares = Shares(await view.scope(_WORDS, per="conversation"))
        record["state"] = shares.whole(outline) | record["state"]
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
    old = turn.conversation.get(KEY, {"state": {}})
    state = {} if record is None else _without_approvals(record)
    if "outline" in old or (turn.user_id is not None and any(state.values())):
        shares = Shares(await turn.scope(_WORDS, per="conversation", authored=True))
        before = old.get("outline") or ["value", _without_approvals(old)]
        user = turn.user_id if state else None
        outline = shares.split(state, before, user, lambda v: v is not state and "type" in v)
        if record is not None:
            rest = {key: value for key, value in record["state"].items() if key not in state}
            record = {**record, "state": rest, "outline": outline}
    if record is None:
        turn.conversation.pop(KEY, None)
    else:
        put(turn.conversation, KEY, record)


def _without_approvals(record: Record) -> dict[str, Any]:
    return {key: value for key, value in record["state"].items() if key != _APPROVALS}
