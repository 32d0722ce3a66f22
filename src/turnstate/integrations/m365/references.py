"""Proactive references, which are looked up by conversation but describe a user.

One is kept in its user's member scope, where erasure and export find it. The conversation has only
a random ticket, which says which member's is the current one.
"""

from secrets import token_hex
from typing import Any

from turnstate import Store
from turnstate.integrations import keyed
from turnstate.integrations.joining import again_if_deleted, writing
from turnstate.integrations.keyed import ABSENT, MEMBER_SCOPE, Owner
from turnstate.integrations.m365.owners import named_user
from turnstate.integrations.plain import fitted

_PREFIX = "proactive/conversations/"


def is_reference(key: str) -> bool:
    return key.startswith(_PREFIX) and key != _PREFIX


@again_if_deleted
async def load(store: Store, key: str) -> Any:
    conversation, name = fitted(key.removeprefix(_PREFIX)), fitted(key)
    snapshot, turn = await store.read(conversation), store.current(conversation)
    current = (snapshot if turn is None else turn).conversation.get(name)
    if current is None or "item" in current:
        return ABSENT if current is None else current["item"]
    members = await snapshot.members(MEMBER_SCOPE)
    if turn is not None and turn.user_id is not None:
        members.insert(0, await turn.scope(MEMBER_SCOPE, per="member"))
    records = (member[name] for member in members if name in member)
    return next((r["item"] for r in records if r["ticket"] == current["ticket"]), ABSENT)


async def save(store: Store, key: str, item: Any) -> None:
    conversation = fitted(key.removeprefix(_PREFIX))
    user = named_user(await load(store, key) if item is ABSENT else item)
    current = record = ABSENT
    if item is not ABSENT:
        ticket = {"ticket": token_hex(8)}
        current, record = ticket if user else {"item": item}, {**ticket, "item": item}
    async with writing(store, conversation, user=user):
        await keyed.save(store, Owner(conversation), key, current)
        if user is not None:
            await keyed.save(store, Owner(conversation, user), key, record)
