"""What a turn, or one branch of it, has done and not yet committed."""

import threading
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from turnstate.errors import BranchError, UnsupportedValue
from turnstate.format import layout
from turnstate.format.cells import Cells, Changes
from turnstate.format.layout import Address
from turnstate.format.memos import MemoChanges
from turnstate.history.timeline import Timeline
from turnstate.state.layer import Layer
from turnstate.turn.orders import Order


class Work:
    is_used = False
    is_over = False
    """True for a branch that has been joined."""
    is_frozen = False
    """True for what a step's function sees."""

    def __init__(
        self,
        loaded: Mapping[Address, Cells],
        timeline: Timeline,
        lock: "threading.RLock",
    ) -> None:
        self.loaded = loaded
        """Each scope that the turn has opened, as it was then."""
        self.timeline, self.lock = timeline, lock
        self.layers: dict[Address, Layer] = {}
        self.callbacks: list[Callable[[], object]] = []
        self.orders: list[Order] = []
        self.memos: MemoChanges = {}
        self.earlier_memos: MemoChanges = {}
        """For a branch, its turn's changes to notes before the fork."""

    def layer(self, address: Address) -> Layer:
        layer = self.layers.get(address)
        if layer is None:
            layer = self.layers.setdefault(
                address, Layer(self.loaded[address], self.lock, self.is_frozen)
            )
        return layer

    def change_memo(self, owner: bytes, key: str, raw: bytes | None) -> None:
        with self.lock:
            self.memos[owner, key] = raw

    def memos_of(self, owner: bytes, key: str | None = None) -> Changes:
        """The changes to one user's notes, or to one of them."""
        with self.lock:
            seen = ChainMap(self.memos, self.earlier_memos)
            places = seen if key is None else [(owner, key)]
            return {at[1]: seen[at] for at in places if at[0] == owner and at in seen}

    def memo_owners(self) -> set[str]:
        with self.lock:
            return {layout.id_of(owner) for owner, _ in (*self.memos, *self.earlier_memos)}

    def memos_saved(self, saved: MemoChanges) -> None:
        self.memos = {at: raw for at, raw in self.memos.items() if saved.get(at, b"") != raw}


class Fork:
    """A turn's work at one moment, for branches to start from and come back to."""

    def __init__(self, parent: Work) -> None:
        self._parent = parent
        with parent.lock:
            layers = list(parent.layers.items())
            self._contents = {address: layer.contents(is_read=False) for address, layer in layers}
            self._timeline = parent.timeline.branch()
            self._memos = parent.earlier_memos | parent.memos
            self._lent = [
                (layer, lent, lent.source, lent.baseline, lent.retakes)
                for _, layer in layers
                for lent in layer.lent()
            ]

    def branch(self, *, is_frozen: bool = False) -> Work:
        parent, is_frozen = self._parent, is_frozen or self._parent.is_frozen
        work = Work(
            parent.loaded, self._timeline.branch("step" if is_frozen else "branch"), parent.lock
        )
        work.is_frozen = is_frozen
        work.layers = {
            at: Layer(cells, parent.lock, is_frozen) for at, cells in self._contents.items()
        }
        work.earlier_memos = self._memos
        return work

    def abandon(self) -> None:
        """The fork failed. What it changed through values taken before it must not commit."""
        with suppress(UnsupportedValue):  # which stops the commit by itself
            self._take_back(is_reported=False)

    def _take_back(self, *, is_reported: bool) -> list[str]:
        """Drop the changes to values taken before the fork. Unless reported, they fail the turn."""
        changed = []
        with self._parent.lock:
            for layer, lent, source, baseline, retakes in self._lent:
                if lent.retakes != retakes:
                    continue  # a task beside the fork has taken it since, and may change it
                if (now := lent.form.dump(lent.value, lent.name, source)) != baseline:
                    layer.take_back(lent, now if is_reported else baseline)
                    changed.append(lent.name)
        return changed

    def plan_join(self, branches: Sequence[Work]) -> Callable[[], None]:
        """Raise if the branches clash; otherwise return what applies them all, in order."""
        parent = self._parent
        if changed := self._take_back(is_reported=True):
            raise BranchError(
                f"The value of {changed[0]!r} was taken from the turn before the fork, and "
                "changed during it. Take it from the turn inside the branch."
            )
        joins = [
            parent.layer(at).plan_join([b.layers[at] for b in branches if at in b.layers])
            for at in {address: None for branch in branches for address in branch.layers}
        ]

        def apply() -> None:
            for join in joins:
                join()
            for branch in branches:
                parent.timeline.join(branch.timeline)
                parent.callbacks += branch.callbacks
                parent.orders += branch.orders
                parent.memos |= branch.memos

        return apply
