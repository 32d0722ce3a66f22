"""`Cache`: the views used last. One is only ever served after the database confirmed its stamp."""

from collections import OrderedDict

from turnstate.format.view import View

SMALL_BYTES = 32 * 1024 * 1024
LARGE_BYTES = 256 * 1024 * 1024
_IS_LARGE = 4 * 1024 * 1024

_Key = tuple[bytes, bytes]


class Cache:
    """Large views are kept apart, so that they and the many small ones never evict each other."""

    def __init__(self) -> None:
        self._small: OrderedDict[_Key, tuple[View, int]] = OrderedDict()
        self._large: OrderedDict[_Key, tuple[View, int]] = OrderedDict()
        self._room = [SMALL_BYTES, LARGE_BYTES]

    def get(self, namespace: bytes, name: bytes) -> View | None:
        for shelf in (self._small, self._large):
            if entry := shelf.get((namespace, name)):
                shelf.move_to_end((namespace, name))
                return entry[0]
        return None

    def put(self, namespace: bytes, view: View) -> None:
        self.drop(namespace, view.name)
        if view.stamp:
            is_large = (weight := view.weight()) > _IS_LARGE
            shelf = self._large if is_large else self._small
            shelf[namespace, view.name] = view, weight
            self._room[is_large] -= weight
            while self._room[is_large] < 0 and len(shelf) > 1:
                self._room[is_large] += shelf.popitem(last=False)[1][1]

    def reweigh(self, namespace: bytes, view: View) -> None:
        if self.get(namespace, view.name) is view:
            self.put(namespace, view)

    def drop(self, namespace: bytes, name: bytes) -> None:
        key = namespace, name
        if entry := self._small.pop(key, None) or self._large.pop(key, None):
            self._room[entry[1] > _IS_LARGE] += entry[1]
