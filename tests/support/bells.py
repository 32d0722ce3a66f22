"""Waits until a backend's bell is connected."""

import asyncio


async def quiet(backend, *namespaces):
    """From then on, only a ring or a lost connection says to look."""
    async with asyncio.timeout(60):
        while any(await asyncio.gather(*(backend.listen(each, 0.02) for each in namespaces))):
            pass
