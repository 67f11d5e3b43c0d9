"""Lets branches that work together use the machine in turns."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

SHARE_AHEAD = 0.25


class Machine:
    """One command runs at a time, so that a case needs no more cores or memory than a chain.

    If long commands simply alternated, a deadline could cut all branches short of a candidate. So
    only a share of the time that is left goes to commands of a round that is not the earliest.
    """

    def __init__(self, seconds_left: float) -> None:
        self._lock, self._spare = asyncio.Lock(), SHARE_AHEAD * seconds_left

    @asynccontextmanager
    async def turn(self, earlier: Sequence[asyncio.Event], longest: float) -> AsyncIterator[None]:
        """Each of `earlier` is set once that round has handed in."""
        async with self._lock:
            if longest < self._spare:
                began, is_ahead = time.monotonic(), not all(each.is_set() for each in earlier)
                yield
                self._spare -= is_ahead * (time.monotonic() - began)
                return
        for each in earlier:
            await each.wait()
        async with self._lock:
            yield
