"""Listing a namespace's documents, by name and by time."""

import itertools

from turnstate.backends.contract import (
    Backend,
    Document,
    Write,
)
from turnstate.testing.conformance import kit
from turnstate.testing.conformance.kit import NAMESPACE, ODD_BYTES, Fixtures

NOW = 1_798_761_600_000_000


class ListingTests(Fixtures):
    async def test_lists_give_headers_without_cells(self, backend: Backend) -> None:
        header = (b"stamp", b"head", NOW + 1, NOW * 4)
        await kit.apply(backend, Write(b"a", b"", *header, put={b"k": b"v"}, tag=[b"t"]))
        expected = [Document(b"a", *header, {})]
        for tag in (None, b"t"):
            assert await backend.scan(NAMESPACE, tag=tag, after=b"", limit=9) == expected
            assert await backend.recent(NAMESPACE, tag=tag, before=None, limit=9) == expected

    async def test_scan_pages_through_names_bytewise(self, backend: Backend) -> None:
        await kit.apply(backend, *(kit.create(name, tag=[b"t"]) for name in reversed(ODD_BYTES)))
        for tag in (None, b"t"):
            for index, after in enumerate([b"", *ODD_BYTES]):
                page = await backend.scan(NAMESPACE, tag=tag, after=after, limit=3)
                assert kit.names(page) == ODD_BYTES[index : index + 3]

    async def test_recent_pages_by_time_and_then_name_highest_first(self, backend: Backend) -> None:
        times = itertools.cycle([NOW + 1, 9, NOW, 256, NOW + 2, 10])
        order = sorted(zip(times, ODD_BYTES, strict=False), reverse=True)
        await kit.apply(
            backend, *(kit.create(name, updated=updated, tag=[b"t"]) for updated, name in order)
        )
        for tag in (None, b"t"):
            for index, before in enumerate([None, *order]):
                page = await backend.recent(NAMESPACE, tag=tag, before=before, limit=3)
                assert [(found.updated, found.name) for found in page] == order[index : index + 3]

    async def test_a_page_can_start_at_a_document_that_is_gone(self, backend: Backend) -> None:
        await kit.apply(backend, kit.create(b"a", updated=5), kit.create(b"c", updated=5))
        assert kit.names(await backend.scan(NAMESPACE, tag=None, after=b"b", limit=9)) == [b"c"]
        page = await backend.recent(NAMESPACE, tag=None, before=(5, b"b"), limit=9)
        assert kit.names(page) == [b"a"]

    async def test_a_write_moves_its_document_in_recent_under_every_tag(
        self, backend: Backend
    ) -> None:
        await kit.apply(
            backend, *(kit.create(b"%d" % n, updated=n, tag=[b"t", b"u"]) for n in range(4))
        )
        await kit.apply(backend, kit.change(b"1", updated=9), kit.change(b"2", updated=0))
        for tag in (None, b"t", b"u"):
            assert await kit.latest(backend, tag) == [b"1", b"3"]
            assert await kit.scanned(backend, tag) == [b"0", b"1", b"2", b"3"]
        await kit.apply(backend, kit.change(b"0", updated=5))
        assert await kit.latest(backend, b"t") == [b"1", b"0", b"3"]

    async def test_tags_are_a_set_that_writes_add_to_and_take_from(self, backend: Backend) -> None:
        await kit.apply(
            backend,
            kit.create(b"a", updated=1, tag=[b"kept", b"twice", b"gone"]),
            kit.create(b"b", updated=2, tag=[b"gone"]),
        )
        await kit.apply(
            backend, kit.change(b"a", updated=3, tag=[b"twice", b"new"], untag=[b"gone", b"never"])
        )
        for tag, tagged in {
            b"kept": [b"a"],
            b"twice": [b"a"],
            b"new": [b"a"],
            b"gone": [b"b"],
            b"never": [],
        }.items():
            assert await kit.scanned(backend, tag) == await kit.latest(backend, tag) == tagged

    async def test_namespaces_names_each_that_has_a_document(self, backend: Backend) -> None:
        for namespace in ODD_BYTES:
            await kit.apply(backend, kit.create(b"a", tag=[b"t:"]), namespace=namespace)
        found = await backend.namespaces()
        if type(backend).namespaces is Backend.namespaces:
            assert found is None
        else:
            assert set(found or ()) >= set(ODD_BYTES)

    async def test_a_lease_alone_lists_nothing(self, backend: Backend) -> None:
        await kit.hold(backend, b"a")
        assert await kit.scanned(backend) == await kit.latest(backend) == []
