"""Keeps the users' words out of a record that they share, so that each is erased with its author.

The words go into an authored scope, and the record has only a random ticket for each.
"""

from collections.abc import Mapping
from secrets import token_hex
from typing import Any

from turnstate import TurnState
from turnstate.integrations.plain import put, same


def deposit(scope: TurnState, values: Mapping[str, Any]) -> dict[str, str]:
    """Make `scope` hold just these, and give their tickets. One that it has stays its author's."""
    held, tickets = scope.to_dict(), {}
    for label, value in values.items():
        ticket = next((t for t, old in held.items() if old == value and same(old, value)), None)
        if ticket is None:
            put(scope, ticket := token_hex(8), value)
        tickets[label] = ticket
    for ticket in held.keys() - tickets.values():
        del scope[ticket]
    return tickets


def redeem(scope: TurnState, tickets: Mapping[str, str]) -> dict[str, Any]:
    """Copies of the values, without those that were erased."""
    held = scope.to_dict()
    return {label: held[ticket] for label, ticket in tickets.items() if ticket in held}
