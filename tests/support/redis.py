"""A private Redis server for the tests. TURNSTATE_TEST_REDIS names another binary, like Valkey."""

import asyncio
import itertools
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support.needs import missing
from tests.support.servers import Server, free_port
from turnstate.backends import factory_for
from turnstate.backends.contract import Disconnected, Lease, Load, Span, Write

DATABASES = 2048


class RedisServer(Server):
    """Listens on loopback, and keeps every acknowledged write across `stop` and `crash`.

    Keyword arguments are server settings: `RedisServer(maxmemory_policy="allkeys-lru")`.
    Use it in a `with`, which starts it, and in the end stops it and removes its files.
    """

    def __init__(self, **settings):
        name = os.environ.get("TURNSTATE_TEST_REDIS", "redis-server")
        self.binary = shutil.which(name) or missing(
            f"{name} is absent: run `apt-get install redis-server`, or set TURNSTATE_TEST_REDIS"
        )
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="turnstate-redis-"))
        self.settings = {
            "bind": "127.0.0.1",
            "port": self.port,
            "dir": self.folder,
            "logfile": self.folder / "log",
            "databases": DATABASES,
            "save": "",
            "appendonly": "yes",
            "appendfsync": "always",
            **settings,
        }
        self.arguments = []
        self.process = None
        self._stores = itertools.count()

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self.folder)

    def start(self):
        """Start on the same port and files as before, and return once commands are answered."""
        command = [self.binary, *self.arguments]
        for name, value in self.settings.items():
            command += ["--" + name.replace("_", "-"), str(value)]
        self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL)
        deadline = time.monotonic() + 60
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                self.command("PING")
                return
            except redis.ConnectionError:
                time.sleep(0.01)
        log = self.folder / "log"
        raise RuntimeError(f"Redis did not start.\n{log.read_text() if log.exists() else ''}")

    def stop(self):
        if self.process:
            self.process.terminate()
            self.process.wait()

    def crash(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def command(self, *words, db=0):
        """Run one command as the server's administrator, and return the reply unparsed."""
        connection = redis.Connection(
            host="127.0.0.1",
            port=self.port,
            db=db,
            password=self.settings.get("requirepass"),
            protocol=2,
            socket_timeout=60,
            retry=Retry(NoBackoff(), 0),
        )
        try:
            connection.send_command(*words)
            return connection.read_response()
        finally:
            connection.disconnect()

    def logs(self, words):
        """Whether its append-only files hold these bytes, or are just being replaced."""
        try:
            files = (self.folder / "appendonlydir").iterdir()
            return any(words in file.read_bytes() for file in files)
        except FileNotFoundError:
            return True

    def new_url(self):
        """An empty store. Each has a database to itself, until all have been handed out once."""
        lap, db = divmod(next(self._stores), DATABASES)
        if lap:
            self.command("FLUSHDB", db=db)
        return f"redis://127.0.0.1:{self.port}/{db}"


class RedisSentinel(RedisServer):
    """Watches `primary` as "bots". `lines` are more of its configuration."""

    def __init__(self, primary, *lines, **settings):
        super().__init__()
        config = self.folder / "sentinel.conf"
        config.write_text("\n".join([f"sentinel monitor bots 127.0.0.1 {primary.port} 2", *lines]))
        self.arguments = [config, "--sentinel"]
        self.settings = {n: self.settings[n] for n in ("bind", "port", "dir", "logfile")} | settings


@pytest.fixture(scope="session")
def redis_server():
    with RedisServer() as server:
        yield server


@pytest.fixture
def redis_url(redis_server):
    return redis_server.new_url()


@pytest.fixture
async def connect_redis():
    """Gives a URL's backend, connected, and closes it after the test."""
    made = []

    async def connect(url, create=True):
        made.append(backend := factory_for(url)())
        await backend.connect(create=create)
        return backend

    yield connect
    for backend in made:
        await backend.close()


async def write(backend, *writes, namespace=b"ns"):
    return await backend.commit(Lease(namespace, [], b"none", 60), writes, release=True)


async def save(backend, name=b"doc", namespace=b"ns", **cells):
    put = {key.encode(): value for key, value in cells.items()}
    return await write(backend, Write(name, b"", b"1", put=put), namespace=namespace)


async def cells_of(backend, name=b"doc", namespace=b"ns"):
    [document] = await backend.read(namespace, [Load(name, [Span(b"", b"\xff")])])
    return document and document.cells


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


async def retried(call):
    async with asyncio.timeout(60):
        while True:
            try:
                return await call()
            except Disconnected:
                await asyncio.sleep(0.02)
