"""Reads a conversation as it was, by undoing the commits since. Runs on the engine's loop."""

from collections.abc import Sequence

from turnstate.backends.contract import Document, Load
from turnstate.engine.database import Database
from turnstate.errors import VersionUnavailable
from turnstate.format import layout, records
from turnstate.format.ranges import Gaps
from turnstate.format.view import View


def deleted(name: bytes) -> VersionUnavailable:
    return VersionUnavailable(
        f"{layout.describe(name)} was deleted, or erased from, after this snapshot was taken. "
        "Read it again."
    )


def absent(name: bytes) -> VersionUnavailable:
    return VersionUnavailable(f"{layout.describe(name)} does not exist, or has expired.")


def checked_version(value: int, what: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"{what} must be a version number, not {type(value).__name__}.")
    return value


def check_kept(view: View, version: int) -> None:
    head = view.head
    if not head.oldest <= version <= head.version:
        raise VersionUnavailable(
            f"{layout.describe(view.name)} has no version {version}: the oldest kept is "
            f"{head.oldest}, and the newest is {head.version}."
        )


def changed_since(seen: View, document: Document) -> list[bytes]:
    """The cells that commits after `seen` changed. `document` was read with its undo records."""
    head = records.read_head(seen.envelope, document.head)
    if head.epoch != seen.head.epoch:
        raise deleted(seen.name)
    check_kept(View(seen.name, seen.envelope, head=head), seen.head.version)
    later = range(seen.head.version + 1, head.version + 1)
    return [key for each in later for key in records.read_undo(seen.envelope, document.cells, each)]


async def view_at(
    database: Database, namespace: bytes, seen: View, version: int, further: Sequence[bytes] = ()
) -> View:
    """The conversation of which `seen` is a view, at `version`, with these further scopes."""
    spans = [layout.EAGER_SPAN, *map(layout.scope_span, further), layout.kind_span(layout.UNDO)]
    load = Load(seen.name, spans, [layout.commit_key(version)])
    [document] = await database.read(namespace, [load])
    view = None if document is None else View.of(document, seen.envelope, further)
    if document is None or view is None or view.head.epoch != seen.head.epoch:
        raise deleted(seen.name)
    check_kept(view, version)
    if version == 0:
        return View(seen.name, seen.envelope)
    scopes = {prefix: dict(cells) for prefix, cells in view.scopes.items()}
    for undone in range(view.head.version, version, -1):
        for key, raw in records.read_undo(view.envelope, document.cells, undone).items():
            prefix, name = layout.split_state_key(key)
            if prefix in scopes and raw is None:
                scopes[prefix].pop(name, None)
            elif prefix in scopes and raw is not None:
                scopes[prefix][name] = raw
    commit = records.read_commit(view.envelope, document.cells, version)
    head = view.head._replace(version=version, end=commit.end)
    gaps = Gaps(scopes[layout.GAPS], commit.end)
    return View(view.name, view.envelope, commit.stamp, head, commit.time, {**scopes}, gaps)
