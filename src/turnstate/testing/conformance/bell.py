"""`ring` and `listen`. A backend without a bell passes, since it always says to look."""

import asyncio

import pytest

from turnstate.backends import BackendFactory
from turnstate.backends.contract import Backend
from turnstate.testing.conformance import kit
from turnstate.testing.conformance.kit import BRIEF, NAMESPACE, Fixtures


async def hears(backend: Backend, namespace: bytes = NAMESPACE) -> bool:
    return await asyncio.wait_for(backend.listen(namespace, 600), 30)


async def settle(backend: Backend, namespace: bytes = NAMESPACE) -> None:
    """Use up what a bell says only to be safe, as it connects."""
    for _ in range(4):
        if not await backend.listen(namespace, BRIEF / 2):
            return


class BellTests(Fixtures):
    async def test_listening_ends_by_itself(self, backend: Backend) -> None:
        await asyncio.wait_for(settle(backend), 30)

    async def test_a_ring_before_the_first_listen_is_heard(
        self, backend: Backend, other: Backend
    ) -> None:
        await other.ring(NAMESPACE)
        assert await hears(backend)

    async def test_a_ring_ends_every_backends_listen(
        self, backend: Backend, other: Backend, unconnected: BackendFactory
    ) -> None:
        await (third := unconnected()).connect(create=False)
        await asyncio.gather(settle(backend), settle(third))
        listening = asyncio.gather(hears(backend), hears(third))
        await asyncio.sleep(BRIEF / 2)
        await other.ring(NAMESPACE)
        assert all(await listening)

    async def test_a_ring_between_two_listens_is_heard(
        self, backend: Backend, other: Backend
    ) -> None:
        await settle(backend)
        for pause in (0, BRIEF):
            await other.ring(NAMESPACE)
            await asyncio.sleep(pause)
            assert await hears(backend)

    async def test_one_namespaces_listen_takes_no_ring_from_another(
        self, backend: Backend, other: Backend
    ) -> None:
        namespaces = [*kit.ODD_BYTES, kit.noise(1100)]
        await asyncio.gather(*(settle(backend, each) for each in namespaces))
        for each in namespaces:
            await other.ring(each)
        assert await hears(backend, namespaces.pop())
        assert all(await asyncio.gather(*(hears(backend, each) for each in namespaces)))

    async def test_a_cancelled_listen_loses_no_ring(self, backend: Backend, other: Backend) -> None:
        await settle(backend)
        listening = asyncio.create_task(backend.listen(NAMESPACE, 600))
        await asyncio.sleep(0)
        if listening.cancel():
            with pytest.raises(asyncio.CancelledError):
                await listening
        await other.ring(NAMESPACE)
        assert await hears(backend)
