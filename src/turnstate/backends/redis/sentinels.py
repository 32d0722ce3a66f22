"""Asks the Sentinels which server is the primary."""

import asyncio
from dataclasses import replace
from typing import Any

from redis.exceptions import AuthenticationError, ResponseError

from turnstate.backends.contract import Disconnected
from turnstate.backends.redis.client import client_for
from turnstate.backends.redis.refusals import error_for
from turnstate.backends.redis.url import Address, Target
from turnstate.errors import StorageError

_PROMOTING = ("select_slave", "send_slaveof_noone", "wait_promotion")


async def find_primary(target: Target) -> Address:
    """All are asked. redis-py's `Sentinel` believes the first, which during a failover may still
    name the old primary: that takes commits for some seconds more, and then discards them."""
    asking = [_ask(target, address) for address in target.addresses]
    answers = await asyncio.gather(*asking, return_exceptions=True)
    views = [answer for answer in answers if isinstance(answer, tuple)]
    if any(state.get("failover-state") in _PROMOTING for state, _ in views):
        raise Disconnected(f"{target.location} is in a failover.", maybe_applied=False)
    if views:
        _, (host, port) = max(views, key=lambda view: int(view[0]["config-epoch"]))
        return host, int(port)
    if any(isinstance(answer, AuthenticationError) for answer in answers):
        raise StorageError(
            f"The Sentinels of {target.location} refused to sign us in. "
            "Give the URL their sentinel_password, and any sentinel_username."
        )
    errors = [answer for answer in answers if isinstance(answer, Exception)]
    raise error_for(max(errors, key=lambda error: isinstance(error, ResponseError)), target)


async def _ask(target: Target, address: Address) -> tuple[dict[str, Any], Any]:
    login = {name: target.options.get(f"sentinel_{name}") for name in ("username", "password")}
    # One that is frozen must not hold up a failover for long.
    hasty = replace(target, timeout=target.timeout / 4)
    settings = {"db": 0, "credential_provider": None, "decode_responses": True, **login}
    async with client_for(hasty, address, **settings) as sentinel:
        ask: Any = sentinel.execute_command
        state = await ask("SENTINEL MASTER", target.service)
        return state, await ask("SENTINEL GET-MASTER-ADDR-BY-NAME", target.service)
