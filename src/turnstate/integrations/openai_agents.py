"""For the OpenAI Agents SDK: a session whose items are the history, and tools for memory."""

from typing import Any, cast

from turnstate import Store
from turnstate.extras import needing
from turnstate.integrations.joining import (
    again_if_deleted,
    reading,
    require_store,
    speaker,
    writing,
)
from turnstate.integrations.recall import MemoryTools

with needing("openai-agents"):
    from agents import ModelBehaviorError, SessionSettings, Tool, TResponseInputItem, function_tool
    from agents.memory.session_settings import coerce_session_settings, resolve_session_limit


class Session:
    """Pass it to `Runner.run` as `session=`, inside `store.turn(session_id, ...)` or alone.

    `user` is whose messages these are when no turn says so.
    """

    def __init__(
        self,
        session_id: str,
        store: Store,
        *,
        user: str | None = None,
        session_settings: SessionSettings | dict[str, Any] | None = None,
    ) -> None:
        self.session_id = session_id
        self.session_settings: SessionSettings | None = coerce_session_settings(
            session_settings or {}
        )
        self._store, self._user = require_store(store), user
        self._cleared: dict[int, bytes] = {}
        """What `clear_session` removed by itself, until it is plain whether that comes back."""

    @again_if_deleted
    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """The items as they were stored, or the newest `limit` of them."""
        self._cleared = {}  # a run begins, where a compaction would have added its items
        limit = resolve_session_limit(limit, self.session_settings)
        view = await reading(self._store, self.session_id)
        return await view.history.messages(None if limit is None else max(limit, 0))

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        if items:
            user = speaker(self._store, self.session_id, self._user)
            async with writing(self._store, self.session_id, user=user) as turn:
                turn.history.extend(items)
                turn.transaction.provenance.seen.update(self._cleared)
            self._cleared = {}

    async def pop_item(self) -> TResponseInputItem | None:
        async with writing(self._store, self.session_id, user=self._user, words=False) as turn:
            return cast(TResponseInputItem | None, await turn.history.pop())

    async def clear_session(self) -> None:
        """Remove the items for good, with the turn if there is one. State and turn ids stay."""
        alone = self._store.current(self.session_id) is None
        async with writing(self._store, self.session_id, user=self._user, words=False) as turn:
            if alone:  # so that items which are added again stay their authors'
                await turn.history.messages()
                self._cleared = self._cleared | turn.transaction.provenance.seen
            await turn.history.clear()
            turn.transaction.forgets = True


def memory_tools(
    store: Store, *, everywhere: bool = False, user: str | None = None, limit: int = 10
) -> list[Tool]:
    """For an agent's `tools=`: `search_memory`, `remember` and `forget_note`.

    They reach the running turn's user in its conversation or, where only that user reads the
    reply, `everywhere`. `user` is whose memory it is when no turn says so.
    """
    tools = MemoryTools(store, everywhere=everywhere, user=user, limit=limit)
    return [
        function_tool(each, failure_error_function=_if_the_models) for each in tools.functions()
    ]


def _if_the_models(_: object, error: Exception) -> str:
    """The SDK would tell the model of any failure, and the run would go on without its memory."""
    if not isinstance(error, ModelBehaviorError):
        raise error
    return "The arguments were not valid. Try again."
