"""`redis://` and `rediss://`: a store in Redis or Valkey, on one server or in a cluster."""

import redis

from turnstate.errors import StorageError
from turnstate.extras import advice

OLDEST_CLIENT = (8, 2)

# Another package, such as Celery, may have brought an older one, on which a turn would hang.
if redis.VERSION[:2] < OLDEST_CLIENT:
    raise StorageError(f"redis-py {redis.__version__} is too old for a store. {advice('redis')}")

from turnstate.backends.redis.backend import RedisBackend  # noqa: E402

__all__ = ["RedisBackend"]
