"""`store.reencrypt`: rewrites every record that is not under the store's first key."""

import contextlib
from collections.abc import Awaitable, Callable
from functools import partial

from turnstate.backends.contract import Document, Lease, Load, Write
from turnstate.engine import expiry, key_check
from turnstate.engine.sending import apply
from turnstate.errors import CorruptRecord, EncryptionKeyError
from turnstate.format import layout
from turnstate.format.records import new_stamp
from turnstate.turn.documents import ALL_CELLS, Changed, Documents, Progress

_Send = Callable[[Write], Awaitable[bool]]


async def reencrypt(documents: Documents, progress: Progress | None) -> int:
    if documents.connector.settings.cipher is None:
        raise EncryptionKeyError("reencrypt() needs a store that was opened with key=.")
    await documents.require_key()
    rewriter = _Rewriter(documents)
    async for document in documents.each([ALL_CELLS], progress=progress):
        if isinstance(document, Document):
            await rewriter.rewrite(document)
        else:
            rewriter.damage = document.error
    if rewriter.damage is None:
        found = await documents.read(layout.KEY_CHECK)
        await documents.run(lambda database: key_check.renew(database, documents.namespace, found))
    # What has expired was out of sight, and old bytes linger in files.
    await documents.run(expiry.sweep)
    if rewriter.damage is not None:
        rewriter.damage.add_note("All other records were rewritten. Keep the old key for now.")
        raise rewriter.damage
    return rewriter.count


class _Rewriter:
    """A write keeps the document's stamp, as it means the same: open turns notice nothing."""

    def __init__(self, documents: Documents) -> None:
        self._documents = documents
        self._unheld = Lease(
            documents.namespace, (), new_stamp(), documents.connector.settings.lease
        )
        self.count = 0
        self.damage: CorruptRecord | None = None

    async def rewrite(self, first: Document) -> None:
        documents, name = self._documents, first.name

        async def unheld(write: Write) -> bool:
            return await documents.run(partial(apply, self._unheld, [write]))

        if await self._pages(first, unheld):
            return
        # Turns are committing to it, and could win every race.
        async with documents.holding([name], [Load(name, [ALL_CELLS])]) as held:
            [document] = held.documents
            while document and not await self._pages(document, lambda w: held.try_writes([w])):
                document = await documents.read(name, [ALL_CELLS])

    async def _pages(self, first: Document, send: _Send) -> bool:
        """False if the document changed between the read of a page and its write."""
        try:
            with contextlib.suppress(Changed):
                async for page in self._documents.pages(first, ALL_CELLS):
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
        envelope, put = self._documents.envelope(page.name), {}
        for key, stored in {b"": page.head, **page.cells}.items():
            if not envelope.is_current(stored):
                try:
                    put[key] = envelope.wrap(key, envelope.unwrap(key, stored))
                except CorruptRecord as error:
                    self.damage = error
        return put
