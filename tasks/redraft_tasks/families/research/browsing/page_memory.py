"""Bounds the pages that wait for a summariser, which would otherwise be most of a run's memory."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

MOST_CHARACTERS = 40_000_000
"""About ten million tokens, so the endpoint does not run out of work."""


class PageMemoryLimit:
    def __init__(self) -> None:
        self._free = MOST_CHARACTERS
        self._lock = asyncio.Lock()
        self._returned = asyncio.Event()

    def has(self, characters: int) -> bool:
        return characters <= self._free and not self._lock.locked()

    @asynccontextmanager
    async def take(self, characters: int) -> AsyncIterator[None]:
        characters = min(characters, MOST_CHARACTERS)
        async with self._lock:
            while characters > self._free:
                self._returned.clear()
                await self._returned.wait()
            self._free -= characters
        try:
            yield
        finally:
            self._free += characters
            self._returned.set()
