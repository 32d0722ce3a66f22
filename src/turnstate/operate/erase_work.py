"""Takes a user out of pending work: theirs goes, and others' loses their name."""

from functools import partial

from turnstate.backends.contract import Load
from turnstate.format import layout
from turnstate.format.agenda import accepting
from turnstate.format.agenda.agenda import Agenda
from turnstate.format.agenda.excerpt import ITEMS
from turnstate.turn.documents import Documents

_AT_ONCE = 500
_ROUNDS = 5  # an agenda that never rests keeps its tag, until it is empty
_SPAN = ITEMS._replace(limit=_AT_ONCE)


async def erase_work(documents: Documents, name: bytes, user: str) -> int:
    """From one agenda, once no turn is working on it for them. Says how many items went."""
    held_names = [layout.conversation_name(layout.id_of(name)), layout.user_name(user)]
    async with documents.holding(held_names, [Load(name, [_SPAN])]) as held:
        [first], count = held.documents, 0
        for _ in range(_ROUNDS):
            if first is None:
                break
            theirs = [item async for item in documents.items(first, _SPAN) if user in item.people()]
            if not theirs and await held.edit(name, partial(_untag, user, first.stamp)):
                break
            count += sum(item.user == user and item.kind != "gone" for item in theirs)
            for start in range(0, len(theirs), _AT_ONCE):
                cells = [item.cell for item in theirs[start : start + _AT_ONCE]]
                await held.edit(name, partial(accepting.erase, user, cells))
            first = await documents.read(name, [_SPAN])
    return count


def _untag(user: str, stamp: bytes, agenda: Agenda) -> bool:
    """Only if nothing has come, or moved past the reader, since it was found to be clean."""
    if agenda.before.stamp == stamp:
        agenda.untag(user)
    return agenda.before.stamp == stamp
