"""Begins a turn: takes its lease, loads its documents, and looks for an earlier try of its id."""

from collections.abc import Sequence
from typing import NamedTuple

from turnstate.backends.contract import Load
from turnstate.engine.commit import Committer
from turnstate.engine.leases import Hold
from turnstate.engine.sending import lease_lost
from turnstate.engine.thread import Engine
from turnstate.format import layout
from turnstate.format.meta import is_same_version
from turnstate.format.records import Commit
from turnstate.format.refresh import Refresh


class Begun(NamedTuple):
    committer: Committer
    earlier: Commit | None
    """The last commit of this turn id."""
    has_item: bool
    """Whether the conversation's inbox has a message, steps or a save under this turn id."""


async def begin(
    hold: Hold,
    conversation: bytes | None,
    names: Sequence[bytes],
    id_key: bytes | None,
    engine: Engine,
) -> Begun:
    """Load the documents with these `names`, of which the conversation is the first."""
    engine.start_chores()
    database, namespace = engine.database, hold.lease.namespace
    refreshes: list[Refresh] = []

    def loads() -> list[Load]:  # anew for each try, since the turn ahead may have committed
        refreshes[:] = [database.refresh(namespace, name) for name in names]
        first, *others = map(Refresh.load, refreshes)
        if id_key is None:
            return [first, *others]
        inbox = Load(layout.INBOX + first.name[1:], (), (layout.BY_ID + id_key[1:],))
        return [Load(first.name, first.spans, (id_key,), first.known), *others, inbox]

    documents, has_item = await engine.leases.take(hold, loads), False
    if id_key is not None:
        engine.agendas.notice(namespace, layout.INBOX + names[0][1:], inbox := documents.pop())
        has_item = inbox is not None and bool(inbox.cells)
    views = await database.refreshed(namespace, refreshes, documents)
    committer = Committer(engine, hold, conversation, views)
    if id_key is None or documents[0] is None or id_key not in documents[0].cells:
        return Begun(committer, None, has_item)
    view = views[0]
    version = view.envelope.unpack(id_key, documents[0].cells[id_key])[0]
    await database.confirm(namespace)
    [found] = await database.read(namespace, [Load(view.name, keys=[layout.commit_key(version)])])
    if found is None or not is_same_version(found.stamp, view.stamp):
        raise lease_lost(view.name)
    return Begun(committer, view.envelope.commit(found.cells, version), has_item)
