"""Pending work, a page at a time."""

from itertools import islice

from turnstate import Pending
from turnstate.sync import SyncStore
from turnstate.ui.listing import Listing

PAGE = 50
_OF_EACH = 10


def page(
    store: SyncStore, conversation: str | None, only_parked: bool, skip: int
) -> Listing[Pending]:
    found = store.pending(conversation, parked=only_parked or None)
    return Listing[Pending]().take(islice(found, skip, None), PAGE)


def in_conversation(store: SyncStore, conversation: str) -> Listing[Pending]:
    """Some of each sort, so that a backlog hides neither what is parked nor the replies."""
    found = Listing[Pending]()
    found.take(store.pending(conversation, parked=True), _OF_EACH)
    found.take(store.pending(conversation, parked=False), _OF_EACH)
    found.take(store.pending(conversation, kind="reply", parked=False), _OF_EACH)
    found.rows = list({(each.kind, each.user, each.id): each for each in found.rows}.values())
    return found
