"""`Cache`: the views used last. One is only ever served after the database confirmed its stamp."""

from collections import OrderedDict

from turnstate.format.view import View

SMALL_BYTES = 32 * 1024 * 1024
LARGE_BYTES = 256 * 1024 * 1024
_IS_LARGE = 4 * 1024 * 1024

_Key = tuple[bytes, bytes]


class _Shelf:
    def __init__(self, capacity: int) -> None:
        self.views: OrderedDict[_Key, tuple[View, int]] = OrderedDict()
        self._capacity, self._weight = capacity, 0

    def add(self, key: _Key, view: View, weight: int) -> None:
        self.views[key] = view, weight
        self._weight += weight
        while self._weight > self._capacity and len(self.views) > 1:
            self._weight -= self.views.popitem(last=False)[1][1]

    def drop(self, key: _Key) -> None:
        if entry := self.views.pop(key, None):
            self._weight -= entry[1]


class Cache:
    """Large views are kept apart, so that they and the many small ones never evict each other."""

    def __init__(self) -> None:
        self._small, self._large = _Shelf(SMALL_BYTES), _Shelf(LARGE_BYTES)

    def get(self, namespace: bytes, name: bytes) -> View | None:
        entry = self._small.views.get((namespace, name)) or self._large.views.get((namespace, name))
        return entry[0] if entry else None

    def put(self, namespace: bytes, view: View) -> None:
        self.drop(namespace, view.name)
        if view.stamp:
            shelf = self._large if (weight := view.weight()) > _IS_LARGE else self._small
            shelf.add((namespace, view.name), view, weight)

    def reweigh(self, namespace: bytes, view: View) -> None:
        if self.get(namespace, view.name) is view:
            self.put(namespace, view)

    def drop(self, namespace: bytes, name: bytes) -> None:
        self._small.drop((namespace, name))
        self._large.drop((namespace, name))
