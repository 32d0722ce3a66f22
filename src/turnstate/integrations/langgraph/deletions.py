"""`Deletions`: tells a write that goes on from a deleted thread, which must not bring it back.

A thread's root has a random "born", which tells it from one that has its id after a deletion.
"""

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakSet

from turnstate.integrations.langgraph.runs import Run
from turnstate.integrations.langgraph.thread import Thread

_REMEMBERED = 4096


class Deletions:
    def __init__(self) -> None:
        self._runs: WeakSet[Run] = WeakSet()
        self._seen: OrderedDict[tuple[str | None, str | None], str | None] = OrderedDict()
        """The "born" of the thread of each checkpoint that was lately put or read."""

    def watch(self, run: Run, thread: Thread) -> None:
        if not run.has_turn:
            run.born = run.born or thread.root.get("born")
            self._runs.add(run)

    def stop_runs(self, thread_id: str) -> None:
        for run in [*self._runs]:  # which may not have stored anything yet
            run.is_deleted |= run.thread_id == thread_id

    def saw(self, thread: Thread, checkpoint_id: str) -> None:
        self._seen[thread.view.conversation_id, checkpoint_id] = thread.root.get("born")
        if len(self._seen) > _REMEMBERED:
            self._seen.popitem(last=False)

    @contextmanager
    def guard(
        self, thread: Thread, run: Run | None, after: str | None, new_id: str | None
    ) -> Iterator[bool]:
        """Whether a write is stale. To put back a checkpoint that was read before is not."""
        name = thread.view.conversation_id
        born = None if (name, new_id) in self._seen else self._seen.get((name, after))
        born = run.born if run else born
        is_stale = bool(run and run.is_deleted) or born not in (None, thread.root.get("born"))
        yield is_stale
        if run and not is_stale:
            self.watch(run, thread)
        if new_id and not is_stale:
            self.saw(thread, new_id)
