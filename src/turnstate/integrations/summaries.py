"""A framework's summary has the words of everyone before it, whoever's turn made it."""

from collections.abc import Iterable
from typing import Any

from turnstate import Turn
from turnstate.turn.history import encode_messages


def mark_summaries(turn: Turn[Any], messages: Iterable[object]) -> None:
    """Have these messages, which the turn adds, erased with any message from before the turn."""
    turn.transaction.provenance.summaries.update(encode_messages(messages))
