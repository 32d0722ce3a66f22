"""Tells whose a storage key is.

The SDK joins ids with "/" and ":" and does not escape them, so a key can have several readings.
A record stays with the owner that it was first written to.
"""

import re
from typing import Any

from turnstate import Store
from turnstate.integrations.activities import account_id
from turnstate.integrations.keyed import Owner, running_turn
from turnstate.integrations.plain import fitted

_SIGN_IN = re.compile(r"auth:_SignInState:[^:]+:(.+)", re.DOTALL)
_FLOW = re.compile(r"auth/[^/]+/(.+)/[^/]+", re.DOTALL)
_STATE = re.compile(r".+?/(conversations|users)/(.+)", re.DOTALL)
_SUFFIXES = 3


def possible_owners(store: Store, key: str) -> list[Owner]:
    """The running turn's reading comes first, and otherwise the plainest."""
    if found := _SIGN_IN.fullmatch(key):  # the channel may be "msteams:COPILOT", the user "29:1x"
        owners = _users([found[1], found[1].partition(":")[2]])
        # Every turn looks for this key, and it never has to look further than its own user.
        return [owner for owner in owners if running_turn(store, owner) is not None] or owners
    if found := _FLOW.fullmatch(key):
        owners = _users(_without_suffixes(found[1]))
    elif not (found := _STATE.fullmatch(key)):
        return [Owner()]
    elif found[1] == "users":
        owners = _users(_without_suffixes(found[2]))
    else:
        conversation, _, user = found[2].rpartition("/users/")
        member = [Owner(fitted(conversation), fitted(user))] if conversation and user else []
        owners = member + [Owner(fitted(text)) for text in _without_suffixes(found[2]) if text]
    return sorted(owners, key=lambda owner: running_turn(store, owner) is None)


def named_user(item: Any) -> str | None:
    """The user that a sign-in record or a proactive reference says it is about."""
    match item:
        case {"user_id": str(user)} if user:
            return fitted(user)
        case {"continuation_activity": {"from": account}}:
            return account_id(account)
        case {"conversation_reference": {"user": account}}:
            return account_id(account)
    return None


def _users(ids: list[str]) -> list[Owner]:
    return [Owner(user=fitted(text)) for text in ids if text]


def _without_suffixes(text: str) -> list[str]:
    """A custom `AgentState` may add its name to the key, as in `test/users/ann/settings`."""
    return list(dict.fromkeys(text.rsplit("/", count)[0] for count in range(_SUFFIXES + 1)))
