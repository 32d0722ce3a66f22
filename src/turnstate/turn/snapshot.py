"""`Snapshot`: a conversation and a user as of one moment, to read without waiting for a turn."""

import threading
from collections.abc import Mapping
from functools import partial
from typing import Generic, cast

from turnstate.backends.contract import Load
from turnstate.engine import versions
from turnstate.engine.jobs import block
from turnstate.engine.settings import checked_id
from turnstate.engine.stored_history import StoredHistory
from turnstate.engine.thread import Connector, Engine
from turnstate.format import layout
from turnstate.format.layout import Address, Per
from turnstate.format.view import View
from turnstate.history.timeline import Timeline
from turnstate.state.layer import Layer
from turnstate.state.turn_state import TurnState
from turnstate.turn.history import History, SyncHistory
from turnstate.turn.turn import UserT


def _read_only(cells: Mapping[str, bytes]) -> TurnState:
    layer = Layer(cells, threading.RLock())
    return TurnState._over(lambda: layer, read_only=True)


class Snapshot(Generic[UserT]):
    def __init__(
        self,
        connector: Connector,
        namespace: bytes,
        ids: tuple[str | None, str | None],
        conversation: View,
        user: View | None,
    ) -> None:
        self._connector, self._namespace, self._view = connector, namespace, conversation
        self.conversation_id, self.user_id = ids
        self.version = conversation.head.version
        self.conversation = _read_only(conversation.cells(layout.STATE))
        self.user = cast(UserT, user and _read_only(user.cells(layout.STATE)))
        stored = StoredHistory(connector, namespace, conversation, versions.deleted)
        notes = conversation.cells(layout.NOTES)
        timeline = Timeline(stored, notes, threading.RLock(), "snapshot")
        self.history = History(lambda: timeline)

    async def scope(self, name: str, *, per: Per) -> TurnState:
        """A further scope. The conversation's are this version's; the others are as of now."""
        at = layout.address(per, checked_id(name, "scope name"), self.conversation_id, self.user_id)
        return _read_only(await self._connector.submit(partial(self._load, at)).wait())

    async def _load(self, address: Address, engine: Engine) -> Mapping[str, bytes]:
        database, namespace, view, wanted = (
            engine.database,
            self._namespace,
            self._view,
            [address.prefix],
        )
        if address.document != view.name:
            view = await database.view(namespace, address.document, wanted)
        elif not (view.has(address.prefix) or await database.extend(namespace, view, wanted)):
            view = await versions.view_at(database, namespace, view, self.version, wanted)
        return view.cells(address.prefix)

    async def members(self, name: str) -> list[TurnState]:
        """Every user's `per="member"` scope of this name that has keys, without saying whose."""
        label = checked_id(name, "scope name")
        anyones = layout.address("member", label, self.conversation_id, "anyone")
        found = await self._connector.submit(partial(self._load_members, anyones)).wait()
        return [_read_only(cells) for cells in found if cells]

    async def _load_members(self, like: Address, engine: Engine) -> list[Mapping[str, bytes]]:
        database, namespace, view = engine.database, self._namespace, self._view
        if not self.version:
            return []
        spans = [layout.kind_span(layout.MEMBER)]
        [document] = await database.read(namespace, [Load(view.name, spans)])
        if document is not None and document.stamp != view.stamp:  # some may have left since
            spans.append(layout.kind_span(layout.UNDO))
            [document] = await database.read(namespace, [Load(view.name, spans)])
        if document is None:
            raise versions.deleted(view.name)
        keys = [*document.cells, *versions.changed_since(view, document)]
        prefixes = {layout.key_prefix(key) for key in keys if key[:1] == layout.MEMBER}
        user_end = len(layout.MEMBER + layout.digest(""))
        wanted = sorted(each for each in prefixes if each[user_end:] == like.prefix[user_end:])
        if wanted and not await database.extend(namespace, view, wanted):
            view = await versions.view_at(database, namespace, view, self.version, wanted)
        return [view.cells(prefix) for prefix in wanted]

    def __repr__(self) -> str:
        return f"<Snapshot conversation_id={self.conversation_id!r} version={self.version}>"


class SyncSnapshot(Generic[UserT]):
    """A `Snapshot` whose calls block."""

    def __init__(self, snapshot: Snapshot[UserT]) -> None:
        self._snapshot = snapshot
        self.conversation_id, self.user_id = snapshot.conversation_id, snapshot.user_id
        self.conversation, self.user = snapshot.conversation, snapshot.user
        self.version = snapshot.version
        self.history = SyncHistory(snapshot.history)

    def scope(self, name: str, *, per: Per) -> TurnState:
        return block(self._snapshot.scope(name, per=per))

    def members(self, name: str) -> list[TurnState]:
        return block(self._snapshot.members(name))

    def __repr__(self) -> str:
        return repr(self._snapshot)
