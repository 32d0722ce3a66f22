"""The shipped conformance suite, on each backend of ours."""

import pytest

from turnstate.backends import factory_for
from turnstate.backends.contract import Backend
from turnstate.backends.memory import MemoryBackend
from turnstate.testing import BackendConformance
from turnstate.testing.conformance.bell import BellTests


class TestInProcess(BackendConformance):
    durable = False

    @pytest.fixture(params=["memory"])
    def backend_factory(self):
        # Its leases live in the instance, so one instance stands for the database.
        backend = MemoryBackend()
        return lambda: backend


class TestWithoutABell(BellTests):
    @pytest.fixture
    def backend_factory(self):
        class Silent(MemoryBackend):
            ring, listen = Backend.ring, Backend.listen

        return Silent


class TestDurable(BackendConformance):
    @pytest.fixture
    def backend_factory(self, durable_url):
        return factory_for(durable_url)
