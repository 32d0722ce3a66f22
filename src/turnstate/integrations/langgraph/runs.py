"""`Run`: what one run of a graph has seen of its thread, carried between calls in its config."""

import asyncio
from collections import defaultdict
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from langchain_core.runnables import RunnableConfig

from turnstate import Store, Turn
from turnstate.integrations.langgraph.outlines import Outlines
from turnstate.integrations.langgraph.saves import Saves

_KEY = "__pregel_turnstate"  # LangGraph keeps such keys out of metadata and streams


@dataclass(eq=False)
class Run:
    """Its subgraphs share it."""

    store: Store
    thread_id: str
    has_turn: bool
    outlines: Outlines | None = None
    born: str | None = None
    """Tells the thread from one that has its id after a deletion."""
    is_deleted: bool = False
    saves: dict[asyncio.AbstractEventLoop, Saves] = field(
        default_factory=lambda: defaultdict(Saves)
    )

    @classmethod
    def of(cls, config: RunnableConfig, store: Store) -> "Run | None":
        asked = config["configurable"]
        run: Run | None = asked[_KEY][0] if _KEY in asked else None
        return run if run and run.store is store and run.thread_id == asked["thread_id"] else None

    @classmethod
    def begin(cls, config: RunnableConfig, store: Store) -> "Run | None":
        """`None` for a call that only looks, such as `get_state`."""
        asked = config["configurable"]
        if "__pregel_runtime" not in asked:
            return None
        outer = cls.of(config, store) if asked.get("checkpoint_ns") else None
        turn = store.current(asked["thread_id"])
        run = outer or cls(store, asked["thread_id"], turn is not None)
        asked[_KEY] = run, turn or store.current()
        return run

    def __deepcopy__(self, memo: object) -> "Run":
        return self


def rejoin(config: RunnableConfig) -> AbstractContextManager[None]:
    """Enter the run's turn. A blocking graph makes its writes with no context variables."""
    turn: Turn[Any] | None = config["configurable"].get(_KEY, (None, None))[1]
    return nullcontext() if turn is None else turn.bind()
