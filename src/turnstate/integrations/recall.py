"""Memory as a model gets it, whatever the framework. The application names the user, never it."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager

from turnstate import Hit, Memory, Store
from turnstate.arguments import Id, optional_id
from turnstate.integrations.joining import require_store


def quoted(hits: Iterable[Hit]) -> str:
    """A line of JSON for each, so that no text can pass for another speaker's."""
    return "\n".join(
        json.dumps(
            {
                "time": hit.time.isoformat(timespec="minutes"),
                **({"note": hit.key} if hit.kind == "note" else {"from": hit.role}),
                "text": hit.text,
            },
            ensure_ascii=False,
        )
        for hit in hits
    )


class MemoryTools:
    """The docstrings of the three tools are what the model reads."""

    def __init__(self, store: Store, *, everywhere: bool, user: Id | None, limit: int) -> None:
        self._store, self._everywhere, self._limit = require_store(store), everywhere, limit
        self._user = optional_id(user, "user id")

    def functions(self) -> list[Callable[[str], Awaitable[str]]]:
        return [self.search_memory, self.remember, self.forget_note]

    @asynccontextmanager
    async def memory(self) -> AsyncIterator[Memory]:
        turn = self._store.current(writing=True)
        if turn is not None and turn.user_id is not None:
            if self._user not in (None, turn.user_id):
                raise ValueError("These memory tools are for another user than the running turn's.")
            yield turn.memory.everywhere if self._everywhere else turn.memory
        elif self._user is not None and self._everywhere:
            async with self._store.memory(self._user) as memory:
                yield memory
        else:
            raise ValueError(
                "Whose memory this is is not known. Run the agent in a turn that has a user, or "
                "pass user= and everywhere=True."
            )

    async def search_memory(self, query: str) -> str:
        """Search what the user and you said earlier, and your notes about the user.

        Args:
            query: A question, or the words to look for.
        """
        async with self.memory() as memory:
            return quoted(await memory.search(query, limit=self._limit)) or "Nothing was found."

    async def remember(self, fact: str) -> str:
        """Keep a note about the user for later.

        Args:
            fact: One fact, in a sentence that stands alone.
        """
        async with self.memory() as memory:
            return f"Kept as note {memory.add(fact)}."

    async def forget_note(self, note: str) -> str:
        """Remove a note that is wrong, or that the user wants forgotten.

        Args:
            note: Its name, as `search_memory` or `remember` gave it.
        """
        async with self.memory() as memory:
            # Only one that this conversation may see.
            if not 0 < len(note) <= 256 or await memory.get(note) is None:
                return "There is no such note."
            memory.remove(note)
            return "Removed."
