"""Pending work, a page at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

from turnstate import Pending, TurnstateError
from turnstate.sync import SyncStore

PAGE = 50
_OF_EACH = 10


@dataclass
class Waiting:
    items: list[Pending] = field(default_factory=list)
    has_more: bool = False
    problem: str | None = None

    def take(self, found: Iterator[Pending], most: int) -> None:
        try:
            self.items += islice(found, most)
            self.has_more |= next(found, None) is not None
        except TurnstateError as error:
            self.problem = str(error)


def page(store: SyncStore, conversation: str | None, only_parked: bool, skip: int) -> Waiting:
    found = Waiting()
    found.take(islice(store.pending(conversation, parked=only_parked or None), skip, None), PAGE)
    return found


def in_conversation(store: SyncStore, conversation: str) -> Waiting:
    """Some of each sort, so that a backlog hides neither what is parked nor the replies."""
    found = Waiting()
    found.take(store.pending(conversation, parked=True), _OF_EACH)
    found.take(store.pending(conversation, parked=False), _OF_EACH)
    found.take(store.pending(conversation, kind="reply", parked=False), _OF_EACH)
    found.items = list({(each.kind, each.user, each.id): each for each in found.items}.values())
    return found
