"""A scope's encoded values by name, as a map whose next version shares all that is unchanged."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from rpds import HashTrieMap

if TYPE_CHECKING:
    Cells = HashTrieMap[str, bytes]
else:
    Cells = HashTrieMap

Changes = dict[str, bytes | None]
"""Encoded values by name. `None` deletes."""

NO_CELLS: Cells = HashTrieMap()


def patched(cells: Cells, changes: Mapping[str, bytes | None]) -> Cells:
    put = {}
    for name, raw in changes.items():
        if raw is None:
            cells = cells.discard(name)
        else:
            put[name] = raw
    return cells.update(put)
