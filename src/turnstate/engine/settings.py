"""A store's options."""

from typing import NamedTuple

from turnstate.format.envelope import Cipher


class Settings(NamedTuple):
    lease: float
    wait: float
    max_hold: float
    ttl: float | None
    create: bool
    cipher: Cipher | None = None
