"""Gives each request the store as it is now."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from turnstate import Store
from turnstate.display.lookups import location_of, namespace_of
from turnstate.sync import SyncStore


@contextmanager
def afresh(store: Store, *, may_create: bool = False) -> Iterator[SyncStore]:
    """A file is open only meanwhile, so that it can be replaced, as by a backup.

    A connection that stayed would go on reading the old file, and would keep that one's log
    beside the new one.
    """
    if not Path(location_of(store)).is_absolute():
        yield store.sync
        return
    connector = store.documents.connector
    another = connector.another(create=may_create and connector.settings.create)
    with Store(another, namespace_of(store), store.indexes).sync as opened:
        yield opened
