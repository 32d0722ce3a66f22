"""Every test that takes `url` or `store` runs on all four backends."""

import signal

import pytest
from hypothesis import HealthCheck, settings

import turnstate

pytest_plugins = ["tests.support.postgres", "tests.support.redis"]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

DURABLE = ["sqlite", "postgres", "redis"]


@pytest.fixture
def memory_url():
    return "memory://"


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path / 'store.db'}"


@pytest.fixture(params=["memory", *DURABLE])
def url(request):
    """An empty store's URL, on each backend."""
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture(params=DURABLE)
def durable_url(request):
    """An empty store's URL, on each backend that processes can share."""
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def open_store():
    """`turnstate.open`, and the stores are closed after the test."""
    opened = []

    def open_store(url, **options):
        opened.append(turnstate.open(url, **options))
        return opened[-1]

    yield open_store
    for store in opened:
        store.sync.close()


@pytest.fixture
def store(url, open_store):
    return open_store(url)
