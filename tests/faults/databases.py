"""A database that a test has to itself, so that it may crash it and cut its connections."""

from contextlib import contextmanager
from typing import NamedTuple

from tests.support.postgres import PostgresPair, PostgresServer
from tests.support.proxy import Proxy
from tests.support.redis import RedisServer

SERVERS = {"postgres": PostgresServer, "redis": RedisServer}
BACKENDS = ["sqlite", *SERVERS]
WITH_STANDBY = "postgres-standby"
IMPATIENT = "&connect_timeout=1&command_timeout=1"


class Database(NamedTuple):
    url: str
    server: object = None
    proxy: Proxy | None = None
    pair: PostgresPair | None = None

    @property
    def proxied_url(self):
        return self.proxy.url(self.url) if self.proxy else self.url


@contextmanager
def private_database(backend, folder):
    if backend == "sqlite":
        yield Database(str(folder / "store.db"))
        return
    if backend == WITH_STANDBY:
        with PostgresPair() as pair:
            yield Database(pair.new_url() + IMPATIENT, pair=pair)
        return
    with SERVERS[backend]() as server, Proxy(server.port) as proxy:
        yield Database(server.new_url(), server, proxy)
