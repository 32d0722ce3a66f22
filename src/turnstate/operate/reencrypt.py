"""`store.reencrypt`: rewrites every record that is not under the store's first key."""

import contextlib
from collections.abc import Awaitable, Callable
from functools import partial

from turnstate.backends.contract import Document, Lease, Load, Write
from turnstate.engine import expiry, key_check
from turnstate.errors import CorruptRecord, EncryptionKeyError
from turnstate.format import layout
from turnstate.format.draft import new_stamp
from turnstate.operate.namespace import ALL_CELLS, Changed, Place, Progress, apply

_Send = Callable[[Write], Awaitable[bool]]


async def reencrypt(place: Place, progress: Progress | None) -> int:
    if place.connector.settings.cipher is None:
        raise EncryptionKeyError("reencrypt() needs a store that was opened with key=.")
    await place.require_key()
    rewriter = _Rewriter(place)
    async for document in place.documents([ALL_CELLS], progress=progress):
        if isinstance(document, Document):
            await rewriter.rewrite(document)
        else:
            rewriter.damage = document.error
    if rewriter.damage is None:
        found = await place.read(layout.KEY_CHECK)
        await place.run(lambda database: key_check.renew(database, place.namespace, found))
    # What has expired was out of sight, and old bytes linger in files.
    await place.run(expiry.sweep)
    if rewriter.damage is not None:
        rewriter.damage.add_note("All other records were rewritten. Keep the old key for now.")
        raise rewriter.damage
    return rewriter.count


class _Rewriter:
    """A write keeps the document's stamp, as it means the same: open turns notice nothing."""

    def __init__(self, place: Place) -> None:
        self._place = place
        self._unheld = Lease(place.namespace, (), new_stamp(), place.connector.settings.lease)
        self.count = 0
        self.damage: CorruptRecord | None = None

    async def rewrite(self, first: Document) -> None:
        place, name = self._place, first.name

        async def unheld(write: Write) -> bool:
            return await place.run(partial(apply, self._unheld, [write]))

        if await self._pages(first, unheld):
            return
        # Turns are committing to it, and could win every race.
        async with place.holding([name], [Load(name, [ALL_CELLS])]) as (held, [document]):
            while document and not await self._pages(document, lambda w: held.try_writes([w])):
                document = await place.read(name, [ALL_CELLS])

    async def _pages(self, first: Document, send: _Send) -> bool:
        """False if the document changed between the read of a page and its write."""
        try:
            with contextlib.suppress(Changed):
                async for page in self._place.pages(first, ALL_CELLS):
                    put = self._rewrapped(page)
                    if count := len(put):
                        head = put.pop(b"", page.head)
                        stamp, times = page.stamp, (page.updated, page.expires)
                        if not await send(Write(page.name, stamp, stamp, head, *times, put)):
                            return False
                        self.count += count
        except CorruptRecord as error:
            self.damage = error
        return True

    def _rewrapped(self, page: Document) -> dict[bytes, bytes]:
        envelope, put = self._place.envelope(page.name), {}
        for key, stored in {b"": page.head, **page.cells}.items():
            if not envelope.is_current(stored):
                try:
                    put[key] = envelope.wrap(key, envelope.unwrap(key, stored))
                except CorruptRecord as error:
                    self.damage = error
        return put
