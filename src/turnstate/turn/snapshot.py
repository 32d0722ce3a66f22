"""`Snapshot`: a conversation and a user as of one moment, to read without waiting for a turn."""

import threading
from functools import partial
from typing import Any, Generic, cast

from turnstate.arguments import checked_id
from turnstate.backends.contract import Load
from turnstate.engine.connector import Connector
from turnstate.engine.jobs import block
from turnstate.engine.stored_history import StoredHistory
from turnstate.engine.thread import Engine
from turnstate.format import kinds, layout, meta, versions
from turnstate.format.cells import Cells
from turnstate.format.layout import Address, Per
from turnstate.format.view import View
from turnstate.history.timeline import Timeline
from turnstate.state.layer import Layer
from turnstate.state.turn_state import TurnState
from turnstate.turn.history import History, SyncHistory
from turnstate.turn.turn import UserT


def _read_only(cells: Cells) -> TurnState:
    layer = Layer(cells, threading.RLock())
    return TurnState.over(lambda: layer, read_only=True)


class Snapshot(Generic[UserT]):
    def __init__(
        self,
        connector: Connector,
        namespace: bytes,
        ids: tuple[str | None, str | None],
        conversation: View,
        user: View | None,
    ) -> None:
        self._connector, self._namespace, self.view = connector, namespace, conversation
        self.conversation_id, self.user_id = ids
        self.version = conversation.head.version
        self.conversation = _read_only(conversation.cells(layout.STATE))
        self.user = cast(UserT, user and _read_only(user.cells(layout.STATE)))
        stored = StoredHistory(connector, namespace, conversation, versions.deleted)
        notes = conversation.cells(layout.NOTES)
        self.timeline = timeline = Timeline(stored, notes, threading.RLock(), "snapshot")
        self.history = History(lambda: timeline)

    @property
    def meta(self) -> TurnState:
        """The conversation's title and the like. It has no earlier versions."""
        return _read_only(meta.cells(self.view.head.meta))

    async def scope(self, name: str, *, per: Per) -> TurnState:
        """A further scope. The conversation's are this version's; the others are as of now."""
        at = layout.address(per, checked_id(name, "scope name"), self.conversation_id, self.user_id)
        return _read_only(await self._connector.submit(partial(self._load, at)).wait())

    async def _load(self, address: Address, engine: Engine) -> Cells:
        database, namespace, view, wanted = (
            engine.database,
            self._namespace,
            self.view,
            [address.prefix],
        )
        if address.document != view.name:
            view = await database.view(namespace, address.document, wanted)
        elif not (view.has(address.prefix) or await database.extend(namespace, view, wanted)):
            view = await database.view_at(namespace, view, self.version, wanted)
        return view.cells(address.prefix)

    async def members(self, name: str) -> list[TurnState]:
        """Every user's `per="member"` scope of this name that has keys, without saying whose."""
        label = checked_id(name, "scope name")
        layout.address("member", label, self.conversation_id, "anyone")  # needs a conversation
        found = await self._connector.submit(partial(self._load_members, label)).wait()
        return [_read_only(cells) for cells in found if cells]

    async def _load_members(self, label: str, engine: Engine) -> list[Cells]:
        database, namespace, view = engine.database, self._namespace, self.view
        if not self.version:
            return []
        spans = [layout.kind_span(layout.MEMBER)]
        [document] = await database.read(namespace, [Load(view.name, spans)])
        if document is not None and document.stamp != view.stamp:  # some may have left since
            [document] = await database.read(
                namespace, [Load(view.name, [*spans, versions.UNDO_SPAN])]
            )
        prefixes = {*versions.undone_since(view, document, self.version)}
        prefixes.update(map(kinds.key_prefix, document.cells if document else ()))
        members = (prefix for prefix in prefixes if prefix[:1] == layout.MEMBER)
        wanted = sorted(prefix for prefix in members if kinds.scope_name(prefix) == label)
        if wanted and not await database.extend(namespace, view, wanted):
            view = await database.view_at(namespace, view, self.version, wanted)
        return [view.cells(prefix) for prefix in wanted]

    def __repr__(self) -> str:
        return f"<Snapshot conversation_id={self.conversation_id!r} version={self.version}>"


async def read(
    connector: Connector,
    namespace: bytes,
    ids: tuple[str | None, str | None],
    at: int | None,
    engine: Engine,
) -> Snapshot[Any]:
    database, (conversation, user) = engine.database, ids
    names = [] if conversation is None else [layout.conversation_name(conversation)]
    names += [] if user is None else [layout.user_name(user)]
    views = await database.views(namespace, names) if names else []
    view = views[0] if conversation else View(database.envelope(namespace, b""))
    if at is not None and at != view.head.version:
        versions.require_kept(view.name, view.head, at)
        view = await database.view_at(namespace, view, at)
    return Snapshot(connector, namespace, ids, view, views[-1] if user else None)


class SyncSnapshot(Generic[UserT]):
    """A `Snapshot` whose calls block."""

    def __init__(self, snapshot: Snapshot[UserT]) -> None:
        self.asynchronous = snapshot
        self.conversation_id, self.user_id = snapshot.conversation_id, snapshot.user_id
        self.conversation, self.user = snapshot.conversation, snapshot.user
        self.version = snapshot.version
        self.history = SyncHistory(snapshot.history)

    @property
    def meta(self) -> TurnState:
        return self.asynchronous.meta

    def scope(self, name: str, *, per: Per) -> TurnState:
        return block(self.asynchronous.scope(name, per=per))

    def members(self, name: str) -> list[TurnState]:
        return block(self.asynchronous.members(name))

    def __repr__(self) -> str:
        return repr(self.asynchronous)
