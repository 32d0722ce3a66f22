"""The rule of every adapter: inside a turn it joins that turn; outside one, each call is its own
small transaction."""

from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from turnstate import Snapshot, Store, Turn, VersionUnavailable
from turnstate.turn.speakers import current_user

P = ParamSpec("P")
T = TypeVar("T")


def require_store(store: object) -> Store:
    """Says at once what would otherwise fail deep inside a framework's run."""
    if not isinstance(store, Store):
        raise TypeError(f"Expected the store from turnstate.open(), not a {type(store).__name__}.")
    return store


async def reading(
    store: Store, conversation: str, *, user: str | None = None
) -> Turn[Any] | Snapshot[Any]:
    """The running turn on `conversation`, or else what was last committed. It never waits.

    Both have `conversation`, `user`, `history`, `version` and `scope`. A running turn keeps its
    own user, whatever `user` is.
    """
    turn = store.current(conversation)
    return await store.read(conversation, user=user) if turn is None else turn


def again_if_deleted(
    read: Callable[P, Coroutine[Any, Any, T]],
) -> Callable[P, Coroutine[Any, Any, T]]:
    """Start `read` again if its conversation is deleted after it has taken its snapshot."""

    @wraps(read)
    async def rereading(*arguments: P.args, **options: P.kwargs) -> T:
        while True:
            with suppress(VersionUnavailable):
                return await read(*arguments, **options)

    return rereading


def speaker(store: Store, conversation: str, user: str | None = None) -> str | None:
    """Whose the words are that go into `conversation`, so that `erase_user` finds them.

    `user` is the one that the framework names. Without one, they are those of the user whose turn
    is running, also on another conversation: a sub-agent's has that user's words too. Where that
    is not certain, as after the turn's end, they are refused with `TurnStateSealedError`.
    """
    if (turn := store.current(conversation)) is None:
        if user is None:
            store.current(writing=True)
        return user or current_user(store.documents.origin)
    if turn.user_id is None and user is not None:
        raise ValueError(
            "This run names a user, and the turn around it has none. Pass the same user= to "
            "store.turn(), so that erase_user finds what they said."
        )
    return turn.user_id


@asynccontextmanager
async def writing(
    store: Store,
    conversation: str,
    *,
    user: str | None = None,
    words: bool = True,
) -> AsyncIterator[Turn[Any]]:
    """The running turn on `conversation`, or else a turn for just this block.

    A turn of its own is `user`'s, or else as `speaker` says, and does not wait for that user's
    other turns. A block that only removes passes `words=False`, and needs no user. Work that has
    outlived a failed turn gets `TurnStateSealedError`.
    """
    turn = store.current(conversation, writing=True)
    if turn is None:
        if words and user is None:
            user = current_user(store.documents.origin)
        async with store.turn(conversation, user=user, hold_user=False) as own:
            yield own
    else:
        yield turn
