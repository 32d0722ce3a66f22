"""One scope's pending changes over its stored keys, and how they merge with other changes."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import Any, NamedTuple

from turnstate.errors import ConflictError
from turnstate.format.cells import NO_CELLS, Cells, Changes, patched
from turnstate.format.codec import VERSIONED
from turnstate.state.keys import PLAIN, Form

Modifier = Callable[[bytes | None], bytes]

_IMMUTABLE = frozenset({str, bytes, int, float, bool, type(None)})  # so they need no watching
_QUICK_TO_DECODE = 1024


class Delta(NamedTuple):
    """A layer's changes at one moment, with what it takes to apply them to other stored keys."""

    base: Cells
    changes: Changes
    depends: Set[str]
    """The changed keys whose stored value was read."""
    modifiers: Mapping[str, Sequence[Modifier]]
    defaults: Mapping[str, bytes]
    """What was read, and stored, in place of absent keys."""
    reruns: Mapping[tuple[str, bytes | None], bytes | None] = {}
    """What a key's modifiers make of another value."""

    def differs_from(self, cells: Cells) -> bool:
        return list(map(cells.get, self.changes)) != list(self.changes.values())

    def due(self, fresh: Cells) -> list[tuple[str, bytes | None]]:
        """The keys whose modifiers have yet to run on these values."""
        return [
            (name, now)
            for name in self.modifiers.keys() - self.depends
            if (now := fresh.get(name)) != self.base.get(name) and (name, now) not in self.reruns
        ]

    def rerun(self, fresh: Cells) -> "Delta":
        """Runs the user's functions, so that `onto` need not."""
        due = {(name, now): _modified(now, self.modifiers[name]) for name, now in self.due(fresh)}
        return self._replace(reruns={**self.reruns, **due})

    def onto(self, fresh: Cells) -> Changes:
        """The changes to `fresh`, for which nothing may be `due`."""
        if fresh is self.base:
            return self.changes
        merged = dict(self.changes)
        for name in merged:
            if (now := fresh.get(name)) == self.base.get(name):
                continue
            if name in self.depends and name in self.defaults:
                if merged[name] == self.defaults[name]:  # it was only read
                    merged[name] = now
                    continue
                if now == self.defaults[name]:
                    continue
            if name in self.depends:
                raise _conflict(
                    name,
                    "was read and changed here, and changed by another turn or branch meanwhile. "
                    "Nothing was applied. Try again, or use modify(), which merges.",
                )
            if name in self.modifiers:
                merged[name] = self.reruns[name, now]
        return merged


class Lent:
    """A value that was handed out, and may be changed in place.

    `source` is what its key held then. It has changed once it no longer dumps as `baseline`.
    `retakes` counts how often it was handed out again.
    """

    __slots__ = ("baseline", "form", "name", "retakes", "source", "value")

    def __init__(
        self, name: str, form: Form, value: Any, source: bytes | None, baseline: bytes
    ) -> None:
        self.name, self.form, self.value = name, form, value
        self.source, self.baseline, self.retakes = source, baseline, 0

    def dump(self) -> bytes:
        return self.form.dump(self.value, self.name, self.source)


class Layer:
    """Callers take `lock`, since a turn's threads share its layers."""

    __slots__ = (
        "_assigned",
        "_changes",
        "_defaults",
        "_lent",
        "_modifiers",
        "_outdated",
        "_read",
        "_read_all",
        "base",
        "is_frozen",
        "lock",
    )

    def __init__(self, base: Cells, lock: "threading.RLock", is_frozen: bool = False) -> None:
        self.base, self.lock, self.is_frozen = base, lock, is_frozen
        self._changes: Changes = {}
        self._defaults: dict[str, bytes] = {}
        self._lent: dict[str, dict[Form, Lent]] = {}
        self._outdated: list[Lent] = []  # no longer their keys' values, so they must not change
        self._modifiers: dict[str, list[Modifier]] = {}
        self._read: set[str] = set()
        self._read_all = False
        self._assigned: set[str] = set()  # before any read, so their stored value does not matter

    def get(self, name: str, form: Form, default: Callable[[], Any] | None) -> Any:
        self._read.add(name)
        forms = self._lent.get(name, {})
        if len(forms) > (form in forms):  # it was also lent under another key of this name
            self._collect(name)
        raw = self._raw(name)
        if (lent := forms.get(form)) is not None:
            if lent.source == raw:
                lent.retakes += 1
                return lent.value
            self._outdated.append(forms.pop(form))
        own = form.form()
        if raw is not None:
            value = own.load(raw, name)
        elif default is not None:
            value = default()
        else:
            raise KeyError(name)
        if form is PLAIN and type(value) in _IMMUTABLE and raw and len(raw) < _QUICK_TO_DECODE:
            return value
        exact = form is PLAIN and raw is not None and not raw.startswith(VERSIONED)
        baseline = raw if exact and raw else own.dump(value, name, raw)
        self._lent.setdefault(name, forms)[form] = Lent(name, own, value, raw, baseline)
        return value

    def has(self, name: str) -> bool:
        self._read.add(name)
        return self.exists(name)

    def exists(self, name: str) -> bool:
        if name in self._lent and self._raw(name) is None:
            self._collect(name)  # a default is stored once it has been changed
        return self._raw(name) is not None

    def names(self) -> list[str]:
        self._read_all = True
        return sorted(filter(self.exists, {*self.base, *self._changes, *self._lent}))

    def count(self) -> int:
        self._read_all = True
        touched = {*self._changes, *self._lent}
        return len(self.base) + sum(self.exists(name) - (name in self.base) for name in touched)

    def assign(self, name: str, form: Form, value: Any) -> None:
        # The new value may hold objects that were lent, and their form knows where they came from.
        lent = self._lent.get(name, {}).get(form)
        own = lent.form if lent else form.form()
        raw = own.dump(value, name, self._raw(name))
        own.verify(value, name, raw)
        self.put(name, raw)
        if form is not PLAIN or type(value) not in _IMMUTABLE:
            self._lent[name] = {form: Lent(name, own, value, raw, raw)}

    def assign_default(self, name: str, form: Form, value: Any) -> None:
        """Fill an absent key. For merging, that counts as having read `value` there."""
        self.assign(name, form, value)
        self._note_default(name, self._changes[name])

    def put(self, name: str, raw: bytes | None) -> None:
        self._put(name, raw)
        self._lent.pop(name, None)

    def clear(self, keep: Iterable[str] = ()) -> None:
        for name in {*self.base, *self._changes, *self._lent}.difference(keep):
            self.put(name, None)
        self._outdated.clear()

    def modify(self, name: str, modifier: Modifier) -> None:
        self._collect(name)
        self._put_modified(name, modifier(self._raw(name)), [modifier])
        self._lent.pop(name, None)

    def contents(self, *, is_read: bool = True) -> Cells:
        self.collect()
        self._read_all |= is_read
        return patched(self.base, self._changes)

    def lent(self) -> list[Lent]:
        return [lent for forms in self._lent.values() for lent in forms.values()]

    def take_back(self, lent: Lent, baseline: bytes) -> None:
        """Stop storing this value's changes. From now on, to differ from `baseline` is an error."""
        forms = self._lent.get(lent.name, {})
        for form in [form for form, each in forms.items() if each is lent]:
            lent.baseline = baseline
            self._outdated.append(forms.pop(form))

    def collect(self) -> None:
        """Find the changes that were made in place."""
        for name in self._lent:
            self._collect(name)
        for lent in self._outdated:
            if lent.dump() != lent.baseline:
                raise _outdated(lent.name)

    def delta(self) -> Delta:
        if self._lent or self._outdated:
            self.collect()
        changes, depends = {}, set()
        for name, raw in self._changes.items():
            if self._depends_on(name):
                if raw == self.base.get(name) and name not in self._modifiers:
                    continue
                depends.add(name)
            changes[name] = raw
        modifiers = {}
        for name, found in self._modifiers.items():
            modifiers[name] = tuple(found)
        return Delta(self.base, changes, depends, modifiers, self._defaults.copy())

    def saved(self, delta: Delta, stored: Changes) -> None:
        """`delta` was committed as `stored`. What was changed since then stays pending."""
        for name, raw in stored.items():
            self._defaults.pop(name, None)
            later = self._modifiers.pop(name, [])[len(delta.modifiers.get(name, ())) :]
            if later:
                self._modifiers[name] = later
                self._changes[name] = _modified(raw, later)
            elif name in self._changes and self._changes[name] == delta.changes[name]:
                del self._changes[name]
                self._assigned.discard(name)
        self.base = patched(self.base, stored)

    def reset(self) -> None:
        """The stored keys were deleted, and the pending ones go with them."""
        for pending in (self._changes, self._lent, self._outdated, self._modifiers, self._assigned):
            pending.clear()
        self._defaults.clear()
        self.base = NO_CELLS

    def reload(self, base: Cells) -> None:
        """Start again from these stored keys, with nothing read or changed."""
        self.reset()
        self._read.clear()
        self.base, self._read_all = base, False

    def plan_join(self, branches: Sequence["Layer"]) -> Callable[[], None]:
        """Raise if the branches clash; otherwise return what applies them all, in order."""
        self.collect()
        fresh = patched(self.base, self._changes)
        steps = []
        for branch in branches:
            delta = branch.delta()
            changes = delta.rerun(fresh).onto(fresh)
            fresh = patched(fresh, changes)
            steps.append((branch, delta, changes))

        def apply() -> None:
            for branch, delta, changes in steps:
                read, read_all = branch.reads()
                self._read |= read
                self._read_all |= read_all
                for name, raw in changes.items():
                    if self._raw(name) is None:
                        self._note_default(name, delta.defaults.get(name))
                    if name in delta.modifiers and name not in delta.depends:
                        self._put_modified(name, raw, delta.modifiers[name])
                    else:
                        self._put(name, raw)

        return apply

    def reads(self) -> tuple[set[str], bool]:
        """The keys whose stored value was read, and whether all were."""
        return self._read - self._assigned, self._read_all

    def _raw(self, name: str) -> bytes | None:
        return self._changes[name] if name in self._changes else self.base.get(name)

    def _note_default(self, name: str, raw: bytes | None) -> None:
        if raw is not None and name not in self.base:
            self._defaults.setdefault(name, raw)

    def _depends_on(self, name: str) -> bool:
        return (self._read_all or name in self._read) and name not in self._assigned

    def _put(self, name: str, raw: bytes | None) -> None:
        if not self._depends_on(name):
            self._assigned.add(name)
        self._modifiers.pop(name, None)
        self._changes[name] = raw

    def _put_modified(self, name: str, raw: bytes | None, modifiers: Sequence[Modifier]) -> None:
        if name not in self._assigned:
            self._modifiers.setdefault(name, []).extend(modifiers)
        self._changes[name] = raw

    def _collect(self, name: str) -> None:
        for lent in self._lent.get(name, {}).values():
            if (raw := lent.dump()) != lent.baseline:
                if lent.source != self._raw(name):
                    raise _outdated(name)
                lent.form.verify(lent.value, name, raw)
                self._read.add(name)
                self._modifiers.pop(name, None)
                self._changes[name] = lent.source = lent.baseline = raw


def _modified(raw: bytes | None, modifiers: Sequence[Modifier]) -> bytes | None:
    for modifier in modifiers:
        raw = modifier(raw)
    return raw


def _conflict(name: str, what: str) -> ConflictError:
    error = ConflictError(f"The key {name!r} {what}")
    error.key = name
    return error


def _outdated(name: str) -> ConflictError:
    return _conflict(
        name,
        "was changed through a value that was taken before a fork, or before another typed key "
        "of that name changed it. Take the value from the scope again, in a branch too.",
    )
