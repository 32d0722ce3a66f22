"""The backend contract as tests, one module a subject."""

from turnstate.testing.conformance.bell import BellTests
from turnstate.testing.conformance.concurrency import ConcurrencyTests
from turnstate.testing.conformance.documents import DocumentTests
from turnstate.testing.conformance.expiry import ExpiryTests
from turnstate.testing.conformance.leases import LeaseTests
from turnstate.testing.conformance.lifecycle import LifecycleTests
from turnstate.testing.conformance.listing import ListingTests


class BackendConformance(
    LifecycleTests,
    DocumentTests,
    ListingTests,
    LeaseTests,
    ExpiryTests,
    BellTests,
    ConcurrencyTests,
):
    """Subclass this as `Test...`, and give it the fixture `backend_factory`.

    The fixture returns a function without arguments. Each call makes a new, unconnected backend on
    the same database, which holds no store when the test starts.
    """
