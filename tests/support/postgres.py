"""A private PostgreSQL server on loopback, and fixtures that give each test an empty store."""

import contextlib
import os
import pwd
import secrets
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from tests.support.needs import missing
from tests.support.servers import Server, free_port

HOW_TO_GET = (
    "PostgreSQL is absent: run `apt-get install postgresql`, "
    "or set TURNSTATE_TEST_POSTGRES_BIN to the folder that holds initdb"
)
ROLE, PASSWORD, DATABASE = "turnstate", "pg-test-s3cret", "turnstate"
_ADMIN_PASSWORD = secrets.token_hex(12)


def find_binaries():
    """The folder of the server's programs, or None."""
    if chosen := os.environ.get("TURNSTATE_TEST_POSTGRES_BIN"):
        return Path(chosen) if Path(chosen, "initdb").exists() else None
    if debian := list(Path("/usr/lib/postgresql").glob("*/bin/initdb")):
        return max(debian, key=lambda path: float(path.parts[-3])).parent
    on_path = shutil.which("initdb")
    return Path(on_path).resolve().parent if on_path else None


def unprivileged(folder):
    """Popen's arguments for a server that owns `folder` and refuses to run as root."""
    if os.geteuid() != 0:
        return {"cwd": folder}
    nobody = pwd.getpwnam("nobody")
    os.chown(folder, nobody.pw_uid, nobody.pw_gid)
    return {"cwd": folder, "user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


class PostgresServer(Server):
    """`with PostgresServer() as server:` runs one, with real fsync. Keywords are its settings."""

    def __init__(self, **settings):
        self.binaries = find_binaries() or missing(HOW_TO_GET)
        self.port = free_port()
        self.settings = {"max_connections": 200, **settings}
        self.folder = None
        self._process = None

    def __exit__(self, *error):
        self.stop()
        if self.folder:
            shutil.rmtree(self.folder, ignore_errors=True)
            self.folder = None

    def start(self):
        """Start, or start again with the same data and port, and wait until it answers."""
        if self._process:
            return
        new = self.folder is None
        if new:
            self._initialize()
        settings = {
            "port": self.port,
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            "dynamic_shared_memory_type": "mmap",  # a crash leaves nothing in /dev/shm
            **self.settings,
        }
        command = [self.binaries / "postgres", "-D", "data"]
        command += [f"--{name}={value}" for name, value in settings.items()]
        with (self.folder / "log").open("ab") as log:
            self._process = subprocess.Popen(
                command, stdout=log, stderr=log, **unprivileged(self.folder)
            )
        deadline = time.monotonic() + 90
        while self._psql("select", "postgres", "postgres").returncode:
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"PostgreSQL did not start:\n{self.log()[-2000:]}")
            time.sleep(0.03)
        if new:
            self.sql(f"create role {ROLE} login password '{PASSWORD}'", database="postgres")
            self.sql(f"create database {DATABASE} owner {ROLE}", database="postgres")

    def stop(self):
        """Shut down cleanly. The data stays until the `with` block ends."""
        if self._process:
            self.thaw()
            self._process.send_signal(signal.SIGINT)
            try:
                self._process.wait(30)
            except subprocess.TimeoutExpired:
                self.crash()
            self._process = None

    def crash(self):
        """Kill all the server's processes with SIGKILL."""
        pids = self._signal(signal.SIGKILL)
        self._process.wait()
        self._process = None
        while any(_state_and_parent(pid)[0] not in "ZX" for pid in pids):
            time.sleep(0.01)

    def freeze(self):
        self._signal(signal.SIGSTOP)

    def thaw(self):
        self._signal(signal.SIGCONT)

    def follow(self, primary):
        """Throw this server's data away, and start it as a standby of `primary`."""
        self.__exit__()
        self.folder = Path(tempfile.mkdtemp(prefix="turnstate-postgres-"))
        source = f"postgresql://postgres:{_ADMIN_PASSWORD}@127.0.0.1:{primary.port}"
        command = [self.binaries / "pg_basebackup", "-D", "data", "-d", source, "-R", "--no-sync"]
        subprocess.run([*command, "--checkpoint=fast"], check=True, **unprivileged(self.folder))
        self.start()

    def url(self, database=DATABASE):
        """A URL for a role that owns the database and is no superuser."""
        return f"postgresql://{ROLE}:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_url(self):
        """The URL of an empty store, in a schema of its own."""
        return f"{self.url()}?schema=test_{secrets.token_hex(6)}"

    def sql(self, statement, *, database=DATABASE, user="postgres"):
        """Run SQL, as the superuser unless told otherwise, and return what psql prints."""
        done = self._psql(statement, database, user)
        if done.returncode:
            raise RuntimeError(done.stderr)
        return done.stdout.strip()

    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def _initialize(self):
        self.folder = Path(tempfile.mkdtemp(prefix="turnstate-postgres-"))
        command = [self.binaries / "initdb", "-D", "data", "-U", "postgres", "--no-sync"]
        command += ["--encoding=UTF8", "--locale=C", "--auth=trust"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **unprivileged(self.folder))
        (self.folder / "data" / "pg_hba.conf").write_text(
            "host all all 127.0.0.1/32 md5\nhost replication all 127.0.0.1/32 md5\n"
        )
        # md5 accepts SCRAM too. A password stored as md5 makes each login ten times cheaper.
        self.settings.setdefault("password_encryption", "md5")
        subprocess.run(
            [self.binaries / "postgres", "--single", "-D", "data", "-F", "postgres"],
            input=f"alter role postgres password '{_ADMIN_PASSWORD}'\n".encode(),
            check=True,
            capture_output=True,
            **unprivileged(self.folder),
        )

    def _psql(self, statement, database, user):
        password = _ADMIN_PASSWORD if user == "postgres" else PASSWORD
        command = [self.binaries / "psql", "-XqAtw", "-v", "ON_ERROR_STOP=1", "-c", statement]
        command += ["-h", "127.0.0.1", "-p", str(self.port), "-U", user, "-d", database]
        environment = {k: v for k, v in os.environ.items() if not k.startswith("PG")}
        return subprocess.run(
            command, capture_output=True, text=True, env={**environment, "PGPASSWORD": password}
        )

    def _signal(self, number):
        leader = self._process.pid
        os.kill(leader, signal.SIGSTOP)  # so that it starts no process that we would miss
        while _state_and_parent(leader)[0] not in "TZX":
            time.sleep(0.001)
        every = (int(name) for name in os.listdir("/proc") if name.isdigit())
        pids = [*(pid for pid in every if _state_and_parent(pid)[1] == leader), leader]
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
        return pids


class PostgresPair(Server):
    """A primary and its synchronous standby, which swap roles in a failover."""

    def __init__(self, **settings):
        settings = {"wal_retrieve_retry_interval": 100, "wal_keep_size": "256MB", **settings}
        self.primary, self.standby = PostgresServer(**settings), PostgresServer(**settings)

    def __exit__(self, *error):
        self.primary.__exit__()
        self.standby.__exit__()

    def start(self):
        self.primary.start()
        self.primary.sql("alter system set synchronous_standby_names = '*'")
        self.primary.sql("select pg_reload_conf()")
        self.standby.follow(self.primary)

    def new_url(self):
        both = f":{self.primary.port},127.0.0.1:{self.standby.port}/"
        return self.primary.new_url().replace(f":{self.primary.port}/", both)

    def promote(self):
        """The new primary's commits wait until `rebuild` has given it a standby."""
        self.standby.start()
        assert self.standby.sql("select pg_promote()") == "t"
        self.primary, self.standby = self.standby, self.primary

    def rebuild(self):
        self.standby.follow(self.primary)


def _state_and_parent(pid):
    try:
        state, parent = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[:2]
    except (OSError, ValueError):
        return "X", 0
    return state, int(parent)


@pytest.fixture(scope="session")
def postgres_server():
    """Shared by all tests, so it skips fsync. A test that crashes a server starts its own."""
    with PostgresServer(fsync="off", full_page_writes="off") as server:
        yield server


@pytest.fixture
def postgres_url(postgres_server):
    return postgres_server.new_url()
