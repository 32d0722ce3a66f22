"""`Refresh`: brings a cached view up to date, reading only what others have changed."""

from collections.abc import Collection

from turnstate.backends.contract import Document, Load, Span
from turnstate.format import chunks, journal, kinds, layout
from turnstate.format.chunks import KnownMessages
from turnstate.format.envelope import Envelope
from turnstate.format.meta import is_same_version
from turnstate.format.records import Head
from turnstate.format.view import View

_MOST_READS = 4  # a document that changes between any two reads is read whole
_LIKELY_KEYS, _LIKELY_BYTES = 4, 32 * 1024
_MOST_ENTRIES = 2000
_NEW_CHUNKS = 16
_PAST_MESSAGES = layout.kind_span(layout.MESSAGES).high


class Refresh:
    """Read `load()` and pass the answer to `take`, until that gives the view.

    Where others are `expected` to have written, the first load asks for what changed lately, which
    is most often what changes next. If the cached stamp is still current, the database skips that.
    """

    _reads = 0
    _wanted: Collection[bytes] = ()
    _asked: Collection[bytes] = ()

    def __init__(
        self, envelope: Envelope, cached: View | None, further: Collection[bytes], expected: bool
    ) -> None:
        """The view is to have these `further` scopes."""
        self._envelope, self.cached, self._further = envelope, cached, further
        self._expected = expected
        self.lacking = further and [at for at in further if not cached or at not in cached.scopes]

    def load(self) -> Load:
        name, view = self._envelope.document, self.cached
        if view is None:
            return Load(name, [layout.EAGER_SPAN, *map(layout.scope_span, self._further)])
        if not (self._expected or self._reads or self.lacking):
            return Load(name, (), (), view.stamp)
        self._asked = self._wanted or _likely(view)
        spans = [*map(_span, self._asked), *map(layout.scope_span, self.lacking)]
        if self._reads:
            spans.append(journal.pages_since(view.head))
        if view.messages.are_read:
            spans.append(Span(layout.chunk_key(view.head.end + 1), _PAST_MESSAGES, _NEW_CHUNKS))
        return Load(name, spans, (), b"" if self.lacking else view.stamp)

    def take(self, document: Document | None) -> View | None:
        view = self.cached
        if document is None:
            self.cached = None
            return View(self._envelope)
        if view is None:
            view = View.of(document, self._envelope, self._further)
        else:
            if document.stamp != view.stamp and not (view := self._caught_up(view, document)):
                return None
            if self.lacking:
                view.learn(document, self.lacking)
        self.cached = view
        return view

    def _caught_up(self, seen: View, document: Document) -> View | None:
        if is_same_version(document.stamp, seen.stamp):
            return seen.annotated(document)
        head = self._envelope.head(document.head)
        self._reads += 1
        changed = None
        if head.version > seen.head.version and self._reads <= _MOST_READS:
            changed = journal.changed_since(seen.head, head, self._envelope, document.cells)
            if changed is None and self._reads == 1 and head.page > seen.head.page:
                return None  # the next load has the pages
        if changed is not None and len(changed) <= _MOST_ENTRIES:
            self._wanted = wanted = _needed(seen, changed)
            if not wanted.issubset(self._asked):
                return None
            view = self._later(seen, document, head)
            if view.eager_count() == head.eager:
                return view
        self.cached = None
        return None

    def _later(self, seen: View, document: Document, head: Head) -> View:
        envelope, cells = self._envelope, document.cells
        view = View(envelope, seen)
        view.stamp, view.head, view.updated = document.stamp, head, document.updated
        whole, counted = [], []
        for entry in self._wanted:
            if entry.endswith(journal.WHOLE):
                whole.append(entry[:-1])
            elif kinds.is_count(entry):
                counted.append(entry[:-1])
            else:
                prefix, name = kinds.split_key(entry)
                raw = envelope.unwrap(entry, cells[entry]) if entry in cells else None
                view.change(prefix, {name: raw})
        view.learn(document, whole)
        for prefix in counted:
            envelope.require_count(cells, prefix, len(view.scopes[prefix]))
        if head.epoch != seen.head.epoch or not head.comes_from(seen.stamp, seen.head.version):
            view.messages = KnownMessages()
        if head.end > seen.head.end:
            view.messages.add(chunks.numbered(envelope, cells).items(), view.gaps.number(0))
        return view


def _needed(view: View, changed: Collection[bytes]) -> set[bytes]:
    """What to read of these entries: those in scopes that the view has, and their counts."""
    needed = set()
    for entry in changed:
        prefix = kinds.key_prefix(entry)
        if prefix not in view.scopes:
            continue
        if (whole := prefix + journal.WHOLE) in changed:
            needed.add(whole)
        else:
            needed.update([entry] if prefix in layout.EAGER else [entry, layout.count_key(prefix)])
    return needed


def _likely(view: View) -> Collection[bytes]:
    whole, keys = [], []
    for entry in view.head.recent:
        if entry.endswith(journal.WHOLE):
            if entry[:-1] in view.scopes and view.is_small(entry[:-1]):
                whole.append(entry)
        else:
            prefix, name = kinds.split_key(entry)
            if prefix in view.scopes and len(view.scopes[prefix].get(name) or b"") < _LIKELY_BYTES:
                keys.append(entry)
    return _needed(view, whole + keys[-_LIKELY_KEYS:]) if keys else whole


def _span(entry: bytes) -> Span:
    return Span(entry[:-1], entry) if entry.endswith(journal.WHOLE) else Span(entry, entry + b"\0")
