"""`Progress`: what one try of a turn has done that a rollback would not undo."""

from collections.abc import Sequence
from functools import partial

from turnstate.format import layout
from turnstate.format.agenda import trying
from turnstate.format.agenda.agenda import Edit
from turnstate.format.item import Item, StepRecord
from turnstate.turn.orders import Incoming, Order


class GivenBack(Exception):
    """Ends a worker's turn whose try has been given back. Its cause is the try's failure."""


class Progress:
    tried: Sequence[Item] = ()
    """What a worker has claimed for this turn."""
    incoming: tuple[Incoming, ...] = ()
    has_begun = False
    """Whether it has begun a step or a save."""
    is_hopeless = False
    """Whether a step's result could not be stored, so that no try can succeed."""

    def __init__(self, has_item: bool, lease: float) -> None:
        self._lease = lease
        self.has_item = has_item
        """Whether the inbox may have something under its id, which its commit must remove."""
        self.recorded: dict[str, StepRecord] | None = None if has_item else {}
        """The steps of earlier tries, once they have been read."""
        self.names: set[str] = set()

    def edits(
        self, orders: Sequence[Order], turn: tuple[str, str | None, str | None], *, final: bool
    ) -> dict[bytes, list[Edit]]:
        """What a commit of this conversation, user and turn id does to each agenda."""
        (conversation, user, turn_id), edits = turn, dict[bytes, list[Edit]]()
        if turn_id is not None and final == self.has_item:
            own: Edit = partial(trying.discard, user, turn_id)
            if not final:
                own = partial(trying.note_turn, user, turn_id, self._lease)
            edits[layout.inbox_name(conversation)] = [
                partial(trying.finish, self.tried) if self.tried else own
            ]
        for name, edit in orders:
            edits.setdefault(name, []).append(edit)
        return edits
