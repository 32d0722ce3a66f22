"""`open` and `Store`: the front door."""

import os
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NoReturn, Self, TypeVar, overload

from turnstate.backends import BackendFactory, factory_for
from turnstate.engine import expiry, versions
from turnstate.engine.settings import (
    Id,
    Seconds,
    Settings,
    checked_id,
    checked_seconds,
    optional_id,
)
from turnstate.engine.thread import Connector, Engine
from turnstate.errors import TurnStateSealedError
from turnstate.format import layout
from turnstate.format.keyring import Keyring, Keys
from turnstate.format.view import View
from turnstate.operate import delete as deleting
from turnstate.operate import listing
from turnstate.operate.check import Damage, check
from turnstate.operate.copy import copy
from turnstate.operate.erase import Erasure, erase_user
from turnstate.operate.export import export
from turnstate.operate.listing import ConversationInfo
from turnstate.operate.log import Version, log
from turnstate.operate.namespace import Place, Progress
from turnstate.operate.reader import Lines
from turnstate.operate.reencrypt import reencrypt
from turnstate.operate.restore import Restored, restore
from turnstate.operate.rewind import rewind
from turnstate.operate.stats import Stats, stats
from turnstate.state.turn_state import TurnState
from turnstate.turn import frames
from turnstate.turn.contexts import AsyncOnly, ScopeContext, TurnContext
from turnstate.turn.snapshot import Snapshot
from turnstate.turn.transaction import Transaction
from turnstate.turn.turn import BaseTurn, Parts, Turn, asynchronous

if TYPE_CHECKING:
    from turnstate.sync import SyncStore

TurnT = TypeVar("TurnT", bound=BaseTurn[Any])


def open(
    url: str | os.PathLike[str] | BackendFactory,
    *,
    namespace: Id = "default",
    lease: Seconds = 15,
    wait: Seconds = 300,
    max_hold: Seconds = 3600,
    ttl: Seconds | None = None,
    key: Keys | None = None,
    create: bool = True,
) -> "Store":
    """A store, which connects on first use.

    `url` is a SQLite file's path, or a `sqlite://`, `memory://`, `postgresql://` or `redis://`
    URL. A holder that dies is waited for `lease`; a turn waits its turn for `wait`, and holds for
    up to `max_hold`. With `ttl`, a conversation expires that long after its last commit. Without
    `create`, a store that does not exist is `StoreNotFound`. With `key`, records are encrypted;
    a list of keys, the newest first, is for rotation.
    """
    settings = Settings(
        lease=checked_seconds(lease, "lease"),
        wait=checked_seconds(wait, "wait", zero=True),
        max_hold=checked_seconds(max_hold, "max_hold"),
        ttl=None if ttl is None else checked_seconds(ttl, "ttl"),
        create=create,
        cipher=None if key is None else Keyring(key),
    )
    return Store(Connector(url if callable(url) else factory_for(url), settings), namespace)


def _name(conversation: Id) -> bytes:
    return layout.conversation_name(checked_id(conversation, "conversation id"))


class Store(AsyncOnly):
    """One namespace of a database. Share it between tasks, threads and event loops."""

    _advice = "Write `async with turnstate.open(...)`, or `with turnstate.open(...).sync`."

    def __init__(self, connector: Connector, namespace: Id) -> None:
        self._connector = connector
        self._namespace = checked_id(namespace, "namespace").encode()

    def namespace(self, name: Id) -> "Store":
        """Another tenant or bot, on the same connections."""
        return Store(self._connector, name)

    @property
    def sync(self) -> "SyncStore":
        """The same calls, blocking."""
        from turnstate.sync import SyncStore  # which imports this module

        return SyncStore(self)

    @overload
    def turn(
        self,
        conversation: Id,
        *,
        user: Id,
        id: Id | None = None,
        wait: Seconds | None = None,
        hold_user: bool = True,
        resume: bool = False,
    ) -> TurnContext[Turn[TurnState]]: ...
    @overload
    def turn(
        self,
        conversation: Id,
        *,
        user: Id | None = None,
        id: Id | None = None,
        wait: Seconds | None = None,
        hold_user: bool = True,
        resume: bool = False,
    ) -> TurnContext[Turn[TurnState | None]]: ...
    def turn(
        self,
        conversation: Id,
        *,
        user: Id | None = None,
        id: Id | None = None,
        wait: Seconds | None = None,
        hold_user: bool = True,
        resume: bool = False,
    ) -> TurnContext[Turn[Any]]:
        """Wait for the conversation and the user, and commit the block's changes together.

        An `id` that has committed before raises `DuplicateTurn`. One that saved and then failed
        raises `UnfinishedTurn`, unless `resume` is true.
        """
        return self._turn(Turn, conversation, user, id, wait, hold_user, resume)

    def _turn(
        self,
        make_turn: Callable[[Parts], TurnT],
        conversation: Id,
        user: Id | None,
        turn_id: Id | None,
        wait: Seconds | None,
        hold_user: bool,
        resume: bool,
    ) -> TurnContext[TurnT]:
        transaction = Transaction(
            self._connector,
            self._namespace,
            checked_id(conversation, "conversation id"),
            optional_id(user, "user id"),
            optional_id(turn_id, "turn id"),
        )
        seconds = None if wait is None else checked_seconds(wait, "wait", zero=True)
        return TurnContext(transaction, make_turn, seconds, hold_user, resume)

    def current(self, conversation: Id | None = None, *, writing: bool = False) -> Turn[Any] | None:
        """The innermost running turn of this store, on `conversation` if that is given.

        Code that would otherwise write by itself passes `writing`. In a task or thread that has
        outlived a failed turn, it then gets `TurnStateSealedError`: no half turn is kept.
        """
        wanted = optional_id(conversation, "conversation id")

        def matches(turn: BaseTurn[Any]) -> bool:
            open_on = turn._transaction.connector.location, turn._transaction.namespace
            ours = open_on == (self._connector.location, self._namespace)
            return ours and wanted in (None, turn.conversation_id)

        for turn in filter(matches, reversed(frames.turns())):
            return asynchronous(turn)
        if writing and any(map(matches, frames.failed_turns())):
            raise TurnStateSealedError(
                "The turn that started this work has failed, so nothing more of it is kept. "
                "For work that stands alone, open a turn of its own."
            )
        return None

    def scope(
        self, name: str | None = None, *, per: Literal["user", "namespace"], user: Id | None = None
    ) -> ScopeContext:
        """Change a user's or a shared scope outside any conversation, without waiting.

        With no `name`, it is the user's main state. Changes merge key by key when the block ends.
        """
        user_id = optional_id(user, "user id")
        address = layout.address(per, optional_id(name, "scope name"), None, user_id)
        return ScopeContext(Transaction(self._connector, self._namespace, None, user_id), address)

    @overload
    async def read(
        self, conversation: Id | None = None, *, user: Id, at: int | None = None
    ) -> Snapshot[TurnState]: ...
    @overload
    async def read(
        self, conversation: Id | None = None, *, user: Id | None = None, at: int | None = None
    ) -> Snapshot[TurnState | None]: ...
    async def read(
        self, conversation: Id | None = None, *, user: Id | None = None, at: int | None = None
    ) -> Snapshot[Any]:
        """What was last committed, or the conversation `at` a version. It never waits."""
        ids = optional_id(conversation, "conversation id"), optional_id(user, "user id")
        at = None if at is None else versions.checked_version(at, "at")
        if at is not None and conversation is None:
            raise ValueError("Only conversations have versions: pass one with at=.")
        return await self._connector.submit(partial(self._read, *ids, at)).wait()

    async def _read(
        self, conversation: str | None, user: str | None, at: int | None, engine: Engine
    ) -> Snapshot[Any]:
        database, namespace = engine.database, self._namespace
        names = [] if conversation is None else [layout.conversation_name(conversation)]
        names += [] if user is None else [layout.user_name(user)]
        views = await database.views(namespace, names) if names else []
        view = views[0] if conversation else View(b"", database.envelopes.of(namespace, b""))
        if at is not None and at != view.head.version:
            versions.check_kept(view, at)
            view = await versions.view_at(database, namespace, view, at)
        ids = conversation, user
        return Snapshot(self._connector, namespace, ids, view, views[-1] if user else None)

    def conversations(self, *, user: Id | None = None) -> AsyncIterator[ConversationInfo]:
        """Every conversation, or those that `user` had a turn in, the latest first."""
        return listing.conversations(self._connector, self._namespace, optional_id(user, "user id"))

    async def delete(self, conversation: Id, *, if_version: int | None = None) -> bool:
        """Remove all of a conversation, once no turn holds it, and say whether it existed.

        With `if_version`, one that is at another version by then stays: that is a `ConflictError`.
        """
        version = None if if_version is None else versions.checked_version(if_version, "if_version")
        return await deleting.delete(self._connector, self._namespace, _name(conversation), version)

    def log(self, conversation: Id, *, before: int | None = None) -> AsyncIterator[Version]:
        """What each commit did, the newest first; with `before`, only the versions below it."""
        before = None if before is None else versions.checked_version(before, "before")
        return log(self._place(), _name(conversation), before)

    async def copy(self, conversation: Id, new: Id, *, at: int | None = None) -> int:
        """Make `new` a copy of the conversation, as it is or `at` a version, which is returned."""
        at = None if at is None else versions.checked_version(at, "at")
        return await copy(self._place(), _name(conversation), _name(new), at)

    async def rewind(self, conversation: Id, *, to: int) -> int:
        """Commit the state and history of version `to` again, and return the new version."""
        return await rewind(self._place(), _name(conversation), versions.checked_version(to, "to"))

    async def erase_user(self, user: Id) -> Erasure:
        """Remove the user's state, their own conversations, and their turns from all others."""
        return await erase_user(self._place(), checked_id(user, "user id"))

    async def sweep(self) -> int:
        """Delete the expired conversations of every namespace now, and say how many."""
        return await self._place().run(expiry.sweep)

    def export(
        self, *, user: Id | None = None, progress: Progress | None = None
    ) -> AsyncIterator[bytes]:
        """The namespace, or one user's data, as JSON Lines, each with its newline.

        Here and below, `progress` is called with the number of conversations, users and shared
        scopes done so far.
        """
        return export(self._place(), optional_id(user, "user id"), progress)

    async def restore(self, lines: Lines, *, progress: Progress | None = None) -> Restored:
        """Store what `export` gave. Nothing is replaced, and running it again finishes the job."""
        return await restore(self._place(), lines, progress)

    def check(self, *, progress: Progress | None = None) -> AsyncIterator[Damage]:
        """Read the whole namespace, and give each record that is damaged or missing."""
        return check(self._place(), progress)

    async def stats(self, *, progress: Progress | None = None) -> Stats:
        """Counts and sizes, for which the whole namespace is read."""
        return await stats(self._place(), progress)

    async def reencrypt(self, *, progress: Progress | None = None) -> int:
        """Put the namespace's records under the first key, and say how many were rewritten."""
        return await reencrypt(self._place(), progress)

    def _place(self) -> Place:
        return Place(self._connector, self._namespace)

    async def close(self) -> None:
        """Close the connections, now or when the last open turn ends. Later use reopens them."""
        await self._connector.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        """A store is a handle, so a copy of whatever holds one shares it."""
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("A store cannot be pickled. Pass its URL, and open it in each process.")

    def __repr__(self) -> str:
        return f"<Store {self._connector.location} namespace={self._namespace.decode()!r}>"
