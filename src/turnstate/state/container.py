"""`TurnStateContainer`: a turn's two main scopes, and the identity that they were loaded for."""

from collections.abc import Awaitable, Callable

from turnstate.state.turn_state import TurnState


class TurnStateContainer:
    """The ids are read-only, so a save can never go under another key than its load.

    Its arguments are those of the Teams SDK's class. A `Turn` needs neither of the two hooks.
    """

    def __init__(
        self,
        *,
        conversation: TurnState,
        conversation_id: str,
        user: TurnState | None = None,
        user_id: str | None = None,
        _deleter: Callable[[], Awaitable[None]] | None = None,
        _saver: Callable[["TurnStateContainer"], Awaitable[None]] | None = None,
    ) -> None:
        self.conversation, self.user = conversation, user
        self._conversation_id, self._user_id = conversation_id, user_id
        self._deleter, self._saver = _deleter, _saver

    @property
    def conversation_id(self) -> str:
        return self._conversation_id

    @property
    def user_id(self) -> str | None:
        return self._user_id

    def seal(self) -> None:
        """Make every further use of the scopes raise."""
        for scope in self._main_scopes():
            scope.seal()

    async def save(self) -> None:
        if self._saver is not None:
            await self._saver(self)

    async def delete(self) -> None:
        """Remove both scopes from the store at once, and then clear them."""
        for scope in self._main_scopes():
            scope.writable_layer()  # a sealed container must fail before anything is removed
        if self._deleter is not None:
            await self._deleter()
        for scope in self._main_scopes():
            scope.clear()

    def _main_scopes(self) -> list[TurnState]:
        return [scope for scope in (self.conversation, self.user) if scope is not None]

    def __repr__(self) -> str:
        ids = f"conversation_id={self.conversation_id!r} user_id={self.user_id!r}"
        return f"<{type(self).__name__} {ids}>"
