"""`View`: what a process knows of one document at one stamp."""

from collections.abc import Iterable, Mapping

from turnstate.backends.contract import Document, Write
from turnstate.format import kinds, layout
from turnstate.format.cells import NO_CELLS, Cells, Changes, patched
from turnstate.format.chunks import ENTRY_BYTES, KnownMessages
from turnstate.format.envelope import Envelope
from turnstate.format.ranges import Ranges, read_ranges
from turnstate.format.records import Head

_VIEW_BYTES = 1500
_SMALL_KEYS, _SMALL_BYTES = 8, 4096
_ABSENT, _NO_GAPS = Head(), Ranges()
_NO_SCOPES = dict.fromkeys(layout.EAGER, NO_CELLS)


class View:
    """More of it may become known. Once others can see it, nothing in it changes."""

    __slots__ = (
        "envelope",
        "gaps",
        "head",
        "messages",
        "name",
        "scopes",
        "sizes",
        "stamp",
        "updated",
    )

    def __init__(self, envelope: Envelope, like: "View | None" = None) -> None:
        """Of an absent document; or, to be changed into a later or earlier view, `like` another."""
        self.envelope, self.name = envelope, envelope.document
        self.stamp, self.head, self.updated = b"", _ABSENT, 0
        self.scopes: dict[bytes, Cells] = dict(like.scopes if like else _NO_SCOPES)
        self.sizes: dict[bytes, int] = dict(like.sizes) if like else {}
        """About how many bytes of memory each scope takes."""
        self.gaps: Ranges = like.gaps if like else _NO_GAPS
        self.messages: KnownMessages = like.messages if like else KnownMessages()

    @classmethod
    def of(cls, document: Document, envelope: Envelope, further: Iterable[bytes] = ()) -> "View":
        """From a document read with `EAGER_SPAN` and the spans of these further scopes."""
        view = cls(envelope)
        view.stamp, view.updated = document.stamp, document.updated
        view.head = envelope.head(document.head)
        view.learn(document, [*layout.EAGER, *further])
        if view.eager_count() != view.head.eager:
            raise envelope.damaged(b"", "counts keys that are missing")
        return view

    def annotated(self, document: Document) -> "View":
        """The same version, with the meta and the stamp that its document has now."""
        view = View(self.envelope, self)
        view.stamp, view.updated = document.stamp, document.updated
        view.head = self.envelope.head(document.head)
        return view

    def unchanged(self) -> Write:
        """For a user: it changes nothing, but fails its commit if this view is out of date."""
        return Write(self.name, self.stamp, self.stamp, self.envelope.pack(b"", self.head))

    def learn(self, document: Document, prefixes: Iterable[bytes]) -> None:
        """Take these whole scopes from a document that was read with their spans."""
        found: dict[bytes, dict[str, bytes]] = {prefix: {} for prefix in prefixes}
        for key, stored in document.cells.items():
            if (prefix := key[:1]) not in found:
                prefix = kinds.key_prefix(key)
            if prefix in found and not (len(prefix) > 1 and kinds.is_count(key)):
                name = key[len(prefix) :].decode("utf-8", "surrogatepass")
                found[prefix][name] = self.envelope.unwrap(key, stored)
        for prefix, values in found.items():
            if kinds.kind_of(prefix).is_labelled:
                self.envelope.require_count(document.cells, prefix, len(values))
            if prefix == layout.GAPS:
                self.change(prefix, {**dict.fromkeys(self.scopes[prefix]), **values})
            else:
                self.scopes[prefix] = NO_CELLS.update(values)
                self.sizes[prefix] = sum(map(len, values.values())) + ENTRY_BYTES * len(values)

    def change(self, prefix: bytes, changes: Mapping[str, bytes | None]) -> Changes:
        """Returns what the names that really changed held before."""
        cells, before, size = self.scopes.get(prefix, NO_CELLS), {}, self.sizes.get(prefix, 0)
        for name, raw in changes.items():
            if (old := cells.get(name)) != raw:
                before[name] = old
                size += (len(raw) + ENTRY_BYTES if raw else 0) - (
                    len(old) + ENTRY_BYTES if old else 0
                )
        self.sizes[prefix] = size
        self.scopes[prefix] = cells = patched(cells, changes) if before else cells
        if prefix == layout.GAPS and before:
            now = read_ranges(*map(changes.get, before))
            covered = Ranges(now).within
            if all(covered(a, b) == b - a for a, b in read_ranges(*before.values())):
                self.gaps = self.gaps.union(now)
            else:
                self.gaps = Ranges(read_ranges(*cells.values()))
        return before

    def has(self, prefix: bytes) -> bool:
        return prefix in self.scopes or not self.stamp

    def cells(self, prefix: bytes) -> Cells:
        # Noted, so that the first version knows of the empty scopes that its turn opened.
        return self.scopes[prefix] if self.stamp else self.scopes.setdefault(prefix, NO_CELLS)

    def is_small(self, prefix: bytes) -> bool:
        """Whether reading this scope whole costs no more than picking from it."""
        return len(self.scopes[prefix]) <= _SMALL_KEYS and self.sizes.get(prefix, 0) <= _SMALL_BYTES

    def eager_count(self) -> int:
        scopes = self.scopes
        return len(scopes[layout.STATE]) + len(scopes[layout.NOTES]) + len(scopes[layout.GAPS])

    def length(self) -> int:
        """How many messages the history has."""
        return self.head.end - self.gaps.below(self.head.end)

    def removed_cells(self) -> dict[str, bytes]:
        """The lists of messages that were popped, cleared or rewound."""
        return dict(self.scopes[layout.GAPS].discard(layout.ERASED).items())

    def weight(self) -> int:
        """About how many bytes of memory it takes."""
        return _VIEW_BYTES + sum(self.sizes.values()) + self.messages.weight
