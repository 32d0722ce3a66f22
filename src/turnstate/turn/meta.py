"""`turn.meta`: a scope that refuses a large value as it is set, and not only at the commit."""

from typing import Any

from turnstate.format.codec import encode
from turnstate.format.meta import require_small
from turnstate.state.keys import Key
from turnstate.state.turn_state import TurnState


class MetaState(TurnState):
    __slots__ = ()

    def __setitem__(self, key: str | Key[Any], value: Any) -> None:
        if isinstance(key, str):
            layer = self.writable_layer()
            with layer.lock:
                require_small(layer.contents(is_read=False).insert(key, encode(value, key)))
        super().__setitem__(key, value)
