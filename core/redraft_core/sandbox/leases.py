"""Hands out cores or GPUs, so that work never shares one and waiting costs no time."""

import asyncio
import random
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager

from redraft_core import clock


class Leases:
    def __init__(self, devices: Collection[int]) -> None:
        self._size = len(devices)
        self._free: asyncio.Queue[int] = asyncio.Queue()
        self._turn = asyncio.Lock()
        # Shuffled, so that two commands on one machine do not both begin with core 0.
        for device in random.SystemRandom().sample(list(devices), self._size):
            self._free.put_nowait(device)

    @asynccontextmanager
    async def take(self, count: int = 1) -> AsyncIterator[list[int]]:
        """`count` devices, or all if there are fewer."""
        held: list[int] = []
        try:
            with clock.stopped():
                async with self._turn:
                    while len(held) < min(count, self._size):
                        held.append(await self._free.get())
            yield held
        finally:
            for device in held:
                self._free.put_nowait(device)
