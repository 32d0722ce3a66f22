"""`open`, `Store` and its blocking twin: the front door."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractContextManager
from datetime import datetime
from functools import partial
from typing import Any, Literal, NoReturn, Self, overload

from turnstate.arguments import (
    Id,
    Seconds,
    checked_id,
    checked_seconds,
    checked_version,
    optional_id,
    optional_version,
    require_count,
)
from turnstate.backends import BackendFactory, factory_for
from turnstate.engine import expiry
from turnstate.engine.connector import Connector
from turnstate.engine.jobs import block, iterate
from turnstate.engine.password import in_own_thread
from turnstate.engine.settings import Settings
from turnstate.errors import TurnStateSealedError
from turnstate.format import layout
from turnstate.format.agenda import accepting
from turnstate.format.keyring import Keyring, Keys
from turnstate.memory.embedder import Embedder
from turnstate.memory.find import find
from turnstate.memory.indexes import Indexes
from turnstate.memory.period import Period
from turnstate.memory.phrase import Phrase
from turnstate.operate.annotate import annotate
from turnstate.operate.check import Damage, check
from turnstate.operate.copy import copy
from turnstate.operate.delete import delete
from turnstate.operate.erase import Erasure, erase_user
from turnstate.operate.export import export
from turnstate.operate.export_reader import Lines
from turnstate.operate.listing import ConversationInfo, conversations, place_of
from turnstate.operate.log import SyncVersion, Version, log
from turnstate.operate.namespaces import drop_namespace, namespaces
from turnstate.operate.reencrypt import reencrypt
from turnstate.operate.restore import Restored, restore
from turnstate.operate.rewind import rewind
from turnstate.operate.stats import Stats, stats
from turnstate.state.turn_state import TurnState
from turnstate.turn import orders, tracing
from turnstate.turn.contexts import AsyncOnly, Blocking, MemoryContext, ScopeContext, TurnContext
from turnstate.turn.documents import Documents, Progress
from turnstate.turn.memory import Hit, HitKind, Query, Reach, SyncMemory
from turnstate.turn.snapshot import Snapshot, SyncSnapshot, read
from turnstate.turn.transaction import Transaction
from turnstate.turn.turn import BaseTurn, SyncTurn, Turn, asynchronous, failed_turns, open_turns
from turnstate.work import posting
from turnstate.work.outcome import Outcome, outcome
from turnstate.work.pending import Pending, PendingKind, act, pending
from turnstate.work.worker import Handle, Send, SyncWorker, Worker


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
    password: Callable[[], str | Awaitable[str]] | None = None,
    embed: Embedder | None = None,
) -> "Store":
    """A store, which connects on first use.

    `url` is a SQLite file's path, or a `sqlite://`, `memory://`, `postgresql://` or `redis://`
    URL. A holder that dies is waited for `lease`; a turn waits its turn for `wait`, and holds for
    up to `max_hold`. With `ttl`, a conversation expires that long after its last commit. Without
    `create`, a store that does not exist is `StoreNotFound`. With `key`, records are encrypted;
    a list of keys, the newest first, is for rotation. `password` gives a server's password for
    each new connection, where that expires. With `embed`, `search` also goes by meaning.
    """
    settings = Settings(
        lease=checked_seconds(lease, "lease"),
        wait=checked_seconds(wait, "wait", zero=True),
        max_hold=checked_seconds(max_hold, "max_hold"),
        ttl=None if ttl is None else checked_seconds(ttl, "ttl"),
        create=create,
        cipher=None if key is None else Keyring(key),
    )
    if callable(url) and password is not None:
        raise ValueError("password= is for a server's URL. A backend of your own logs in itself.")
    factory = url if callable(url) else factory_for(url, password and in_own_thread(password))
    return Store(Connector(factory, settings), namespace, Indexes(embed))


def _name(conversation: Id) -> bytes:
    return layout.conversation_name(checked_id(conversation, "conversation id"))


class Store(AsyncOnly):
    """One namespace of a database. Share it between tasks, threads and event loops."""

    _advice = "Write `async with turnstate.open(...)`, or `with turnstate.open(...).sync`."

    def __init__(self, connector: Connector, namespace: Id, indexes: Indexes) -> None:
        self._connector = connector
        self._namespace = checked_id(namespace, "namespace").encode()
        # These two are for turnstate's own use.
        self.documents = Documents(connector, self._namespace)
        self.indexes = indexes

    def namespace(self, name: Id) -> "Store":
        """Another tenant or bot, on the same connections."""
        return Store(self._connector, name, self.indexes)

    def namespaces(self) -> AsyncIterator[str]:
        """The database's namespaces that hold anything, by name."""
        return namespaces(self.documents)

    async def drop_namespace(self, name: Id, *, progress: Progress | None = None) -> bool:
        """Remove all of a namespace for good, as its turns end, and say whether it held any."""
        documents = self.namespace(name).documents
        try:
            return await drop_namespace(documents, progress)
        finally:
            self.indexes.cache.drop(documents.namespace)

    @property
    def sync(self) -> "SyncStore":
        """The same calls, blocking."""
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
        transaction = Transaction(
            self._connector,
            self._namespace,
            checked_id(conversation, "conversation id"),
            optional_id(user, "user id"),
            optional_id(id, "turn id"),
        )
        seconds = None if wait is None else checked_seconds(wait, "wait", zero=True)
        return TurnContext(transaction, Turn, seconds, hold_user, resume, self.indexes)

    def current(self, conversation: Id | None = None, *, writing: bool = False) -> Turn[Any] | None:
        """The innermost running turn of this store, on `conversation` if that is given.

        Code that would otherwise write by itself passes `writing`. In a task or thread that has
        outlived a failed turn, it then gets `TurnStateSealedError`: no half turn is kept.
        """
        wanted = optional_id(conversation, "conversation id")

        def matches(turn: BaseTurn[Any]) -> bool:
            ours = turn.transaction.origin == self.documents.origin
            return ours and wanted in (None, turn.conversation_id)

        for turn in filter(matches, reversed(open_turns())):
            return asynchronous(turn)
        if writing and any(map(matches, failed_turns())):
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
        at = optional_version(at, "at")
        if at is not None and conversation is None:
            raise ValueError("Only conversations have versions: pass one with at=.")
        return await self._connector.submit(
            partial(read, self._connector, self._namespace, ids, at)
        ).wait()

    def conversations(
        self, *, user: Id | None = None, limit: int | None = None, after: str | None = None
    ) -> AsyncIterator[ConversationInfo]:
        """Every conversation, or those that `user` had a turn in, the latest first.

        For a page, pass `limit`, and as `after` the `cursor` of the last one of the page before.
        """
        if limit is not None:
            require_count("limit", limit, 0)
        place = None if after is None else place_of(after)
        return conversations(self.documents, optional_id(user, "user id"), limit, place)

    async def annotate(self, conversation: Id, **meta: Any) -> bool:
        """Merge into the conversation's meta, where `None` removes, and say whether it exists.

        It waits for no turn, makes no version, and does not move the conversation in the list.
        """
        return await annotate(self.documents, _name(conversation), meta)

    async def delete(self, conversation: Id, *, if_version: int | None = None) -> bool:
        """Remove all of a conversation, once no turn holds it, and say whether it existed.

        With `if_version`, one that is at another version by then stays: that is a `ConflictError`.
        """
        version = optional_version(if_version, "if_version")
        return await delete(self.documents, _name(conversation), version)

    async def post(
        self,
        conversation: Id,
        payload: Any,
        *,
        user: Id | None = None,
        id: Id | None = None,
        after: Seconds | None = None,
        at: datetime | None = None,
        key: Id | None = None,
    ) -> bool:
        """Accept a message for a worker; with `after` or `at`, a timer. It waits for no turn.

        False, with no change, if this user has posted or committed this `id` there before.
        """
        chat, whose = checked_id(conversation, "conversation id"), optional_id(user, "user id")
        with tracing.span("post", self._namespace, chat):
            order = orders.post(chat, payload, whose, id, after, at, key)
            return await posting.post(self.documents, order)

    async def outcome(
        self, conversation: Id, id: Id, *, user: Id | None = None, wait: Seconds = 0
    ) -> Outcome:
        """What has become of this user's message or turn id, with its turn's `result` once done.

        It holds nothing, and waits up to `wait` for it to be done or parked.
        """
        chat, whose = checked_id(conversation, "conversation id"), optional_id(user, "user id")
        seconds = checked_seconds(wait, "wait", zero=True)
        return await outcome(self.documents, chat, whose, checked_id(id, "message id"), seconds)

    async def answer(self, conversation: Id, question_id: Id, value: Any, *, by: Id) -> bool:
        """True for the first answer to an open question by one who may give it."""
        ids = checked_id(conversation, "conversation id"), checked_id(question_id, "question id")
        return await posting.answer(self.documents, *ids, value, checked_id(by, "user id in by"))

    def worker(
        self,
        handle: Handle | None = None,
        *,
        send: Send | None = None,
        merge: Seconds | None = None,
        interrupt: bool = False,
        attempts: int = 10,
        backoff: Seconds = 1,
        timeout: Seconds = 900,
        limit: int = 100,
        hold_user: bool = True,
    ) -> Worker:
        """Runs `handle(turn)` for what was posted, and `send(reply)` for what was committed.

        With `merge`, a user's messages in a row share a turn once they pause for that long; with
        `interrupt` too, their next one starts it over. What fails is tried again after `backoff`,
        doubling, and parked after `attempts`. At most `limit` turns, and sends, run at once.
        """
        options = merge, interrupt, attempts, backoff, timeout, limit, hold_user
        return Worker(self.documents, self.indexes, handle, send, *options)

    def pending(
        self,
        conversation: Id | None = None,
        *,
        kind: PendingKind | None = None,
        parked: bool | None = None,
    ) -> AsyncIterator[Pending]:
        """Work that is not done yet, also while it is under way."""
        return pending(self.documents, optional_id(conversation, "conversation id"), kind, parked)

    async def retry(self, item: Pending) -> bool:
        """Try parked or waiting work again now, from its first attempt. False if it is neither."""
        return await act(self.documents, accepting.retry, item)

    async def drop(self, item: Pending) -> bool:
        """Remove pending work with its steps, and say whether it was still there."""
        return await act(self.documents, accepting.drop, item)

    def log(self, conversation: Id, *, before: int | None = None) -> AsyncIterator[Version]:
        """What each commit did, the newest first; with `before`, only the versions below it."""
        before = optional_version(before, "before")
        return log(self.documents, _name(conversation), before)

    async def copy(
        self, conversation: Id, new: Id, *, at: int | None = None, messages: int | None = None
    ) -> int:
        """Make `new` a copy of the conversation, as it is or `at` a version, and give its version.

        With `messages`, it has only that many of the first, and no state.
        """
        at = optional_version(at, "at")
        return await copy(self.documents, _name(conversation), _name(new), at, messages)

    async def rewind(self, conversation: Id, *, to: int) -> int:
        """Commit the state and history of version `to` again, and return the new version."""
        return await rewind(self.documents, _name(conversation), checked_version(to, "to"))

    async def erase_user(self, user: Id) -> Erasure:
        """Remove the user's state, their own conversations, and their turns from all others."""
        whose = checked_id(user, "user id")
        try:
            return await erase_user(self.documents, whose)
        finally:
            self.indexes.cache.drop(self._namespace, whose)

    def memory(self, user: Id) -> MemoryContext:
        """All of a user's memory, as `turn.memory.everywhere` has it, from anywhere.

        Its notes commit with the running turn, or outside one when the block ends.
        """

        def joined() -> Transaction | None:
            turn = self.current(writing=True)
            return None if turn is None else turn.transaction

        own = Transaction(self._connector, self._namespace, None, checked_id(user, "user id"))
        return MemoryContext(own, joined, self.indexes)

    async def search(
        self,
        query: str,
        *,
        user: Id,
        limit: int = 10,
        kind: HitKind | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> list[Hit]:
        """The best of the user's notes, and of what they and the model said in their turns."""
        reach, asked = Reach(checked_id(user, "user id")), Query(query, limit, kind, since, until)
        return await self.indexes.search(self.documents, reach, asked)

    def find(
        self,
        text: str,
        *,
        user: Id | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> AsyncIterator[Hit]:
        """The messages that hold this phrase in any letter case, the latest conversation first."""
        whose = optional_id(user, "user id")
        return find(self.documents, Phrase(text), whose, Period.of(since, until))

    async def index(self, user: Id | None = None, *, progress: Progress | None = None) -> int:
        """Bring the indexes of a user, or of all, up to date. Says of how many conversations."""
        return await self.indexes.index(self.documents, optional_id(user, "user id"), progress)

    async def sweep(self) -> int:
        """Delete the expired conversations of every namespace now, and say how many."""
        return await self.documents.run(expiry.sweep)

    def export(
        self, *, user: Id | None = None, progress: Progress | None = None
    ) -> AsyncIterator[bytes]:
        """The namespace, or one user's data, as JSON Lines, each with its newline.

        Here and below, `progress` is called with the number of conversations, users and shared
        scopes done so far.
        """
        return export(self.documents, optional_id(user, "user id"), progress)

    async def restore(self, lines: Lines, *, progress: Progress | None = None) -> Restored:
        """Store what `export` gave. Nothing is replaced, and running it again finishes the job."""
        return await restore(self.documents, lines, progress)

    def check(self, *, progress: Progress | None = None) -> AsyncIterator[Damage]:
        """Read the whole namespace, and give each record that is damaged or missing."""
        return check(self.documents, progress)

    async def stats(self, *, progress: Progress | None = None) -> Stats:
        """Counts and sizes, for which the whole namespace is read."""
        return await stats(self.documents, progress)

    async def reencrypt(self, *, progress: Progress | None = None) -> int:
        """Put the namespace's records under the first key, and say how many were rewritten."""
        return await reencrypt(self.documents, progress)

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


class SyncStore:
    """The same calls, blocking. Each runs the async one on the caller's thread, with no loop."""

    def __init__(self, store: Store) -> None:
        self.asynchronous = store

    def namespace(self, name: Id) -> "SyncStore":
        return SyncStore(self.asynchronous.namespace(name))

    def namespaces(self) -> Iterator[str]:
        return iterate(self.asynchronous.namespaces())

    def drop_namespace(self, name: Id, *, progress: Progress | None = None) -> bool:
        return block(self.asynchronous.drop_namespace(name, progress=progress))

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
    ) -> Blocking[SyncTurn[TurnState]]: ...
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
    ) -> Blocking[SyncTurn[TurnState | None]]: ...
    def turn(
        self,
        conversation: Id,
        *,
        user: Id | None = None,
        id: Id | None = None,
        wait: Seconds | None = None,
        hold_user: bool = True,
        resume: bool = False,
    ) -> Blocking[SyncTurn[Any]]:
        return self.asynchronous.turn(
            conversation, user=user, id=id, wait=wait, hold_user=hold_user, resume=resume
        ).blocking()

    def current(
        self, conversation: Id | None = None, *, writing: bool = False
    ) -> SyncTurn[Any] | None:
        turn = self.asynchronous.current(conversation, writing=writing)
        return None if turn is None else turn.sync

    def scope(
        self, name: str | None = None, *, per: Literal["user", "namespace"], user: Id | None = None
    ) -> Blocking[TurnState]:
        return Blocking(self.asynchronous.scope(name, per=per, user=user))

    @overload
    def read(
        self, conversation: Id | None = None, *, user: Id, at: int | None = None
    ) -> SyncSnapshot[TurnState]: ...
    @overload
    def read(
        self, conversation: Id | None = None, *, user: Id | None = None, at: int | None = None
    ) -> SyncSnapshot[TurnState | None]: ...
    def read(
        self, conversation: Id | None = None, *, user: Id | None = None, at: int | None = None
    ) -> SyncSnapshot[Any]:
        return SyncSnapshot(block(self.asynchronous.read(conversation, user=user, at=at)))

    def conversations(
        self, *, user: Id | None = None, limit: int | None = None, after: str | None = None
    ) -> Iterator[ConversationInfo]:
        return iterate(self.asynchronous.conversations(user=user, limit=limit, after=after))

    def annotate(self, conversation: Id, **meta: Any) -> bool:
        return block(self.asynchronous.annotate(conversation, **meta))

    def delete(self, conversation: Id, *, if_version: int | None = None) -> bool:
        return block(self.asynchronous.delete(conversation, if_version=if_version))

    def post(
        self,
        conversation: Id,
        payload: Any,
        *,
        user: Id | None = None,
        id: Id | None = None,
        after: Seconds | None = None,
        at: datetime | None = None,
        key: Id | None = None,
    ) -> bool:
        store = self.asynchronous
        return block(
            store.post(conversation, payload, user=user, id=id, after=after, at=at, key=key)
        )

    def outcome(
        self, conversation: Id, id: Id, *, user: Id | None = None, wait: Seconds = 0
    ) -> Outcome:
        return block(self.asynchronous.outcome(conversation, id, user=user, wait=wait))

    def answer(self, conversation: Id, question_id: Id, value: Any, *, by: Id) -> bool:
        return block(self.asynchronous.answer(conversation, question_id, value, by=by))

    def worker(
        self,
        handle: Handle | None = None,
        *,
        send: Send | None = None,
        merge: Seconds | None = None,
        interrupt: bool = False,
        attempts: int = 10,
        backoff: Seconds = 1,
        timeout: Seconds = 900,
        limit: int = 100,
        hold_user: bool = True,
    ) -> SyncWorker:
        options = merge, interrupt, attempts, backoff, timeout, limit, hold_user
        store = self.asynchronous
        return Worker(store.documents, store.indexes, handle, send, *options).sync

    def pending(
        self,
        conversation: Id | None = None,
        *,
        kind: PendingKind | None = None,
        parked: bool | None = None,
    ) -> Iterator[Pending]:
        return iterate(self.asynchronous.pending(conversation, kind=kind, parked=parked))

    def retry(self, item: Pending) -> bool:
        return block(self.asynchronous.retry(item))

    def drop(self, item: Pending) -> bool:
        return block(self.asynchronous.drop(item))

    def log(self, conversation: Id, *, before: int | None = None) -> Iterator[SyncVersion]:
        return map(SyncVersion, iterate(self.asynchronous.log(conversation, before=before)))

    def copy(
        self, conversation: Id, new: Id, *, at: int | None = None, messages: int | None = None
    ) -> int:
        return block(self.asynchronous.copy(conversation, new, at=at, messages=messages))

    def rewind(self, conversation: Id, *, to: int) -> int:
        return block(self.asynchronous.rewind(conversation, to=to))

    def erase_user(self, user: Id) -> Erasure:
        return block(self.asynchronous.erase_user(user))

    def memory(self, user: Id) -> AbstractContextManager[SyncMemory]:
        return self.asynchronous.memory(user).blocking()

    def search(
        self,
        query: str,
        *,
        user: Id,
        limit: int = 10,
        kind: HitKind | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> list[Hit]:
        search = self.asynchronous.search
        return block(search(query, user=user, limit=limit, kind=kind, since=since, until=until))

    def find(
        self,
        text: str,
        *,
        user: Id | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> Iterator[Hit]:
        return iterate(self.asynchronous.find(text, user=user, since=since, until=until))

    def index(self, user: Id | None = None, *, progress: Progress | None = None) -> int:
        return block(self.asynchronous.index(user, progress=progress))

    def sweep(self) -> int:
        return block(self.asynchronous.sweep())

    def export(
        self, *, user: Id | None = None, progress: Progress | None = None
    ) -> Iterator[bytes]:
        return iterate(self.asynchronous.export(user=user, progress=progress))

    def restore(self, lines: Lines, *, progress: Progress | None = None) -> Restored:
        return block(self.asynchronous.restore(lines, progress=progress))

    def check(self, *, progress: Progress | None = None) -> Iterator[Damage]:
        return iterate(self.asynchronous.check(progress=progress))

    def stats(self, *, progress: Progress | None = None) -> Stats:
        return block(self.asynchronous.stats(progress=progress))

    def reencrypt(self, *, progress: Progress | None = None) -> int:
        return block(self.asynchronous.reencrypt(progress=progress))

    def close(self) -> None:
        block(self.asynchronous.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"{self.asynchronous!r}.sync"
