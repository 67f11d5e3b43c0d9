"""Keeps sandboxed Python programs running between jobs."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from redraft_core.base.errors import Failure
from redraft_core.sandbox.base import MIB, Access, Limits, Process, Sandbox
from redraft_core.sandbox.commands import START_SECONDS

READY = b'"ready"\n'


@dataclass
class Checkout:
    process: Process
    is_reusable: bool = False
    """Unless the caller sets this, the process is stopped."""


class Pool:
    """The program gets its limit on memory and then `arguments`, and says READY once it is."""

    def __init__(
        self,
        sandbox: Sandbox,
        program: Path,
        *arguments: str,
        hidden: Sequence[Path] = (),
        spare: int = 0,
    ) -> None:
        """`spare` idle processes may stay while one is started for a job that none of them fits."""
        self._sandbox, self._program, self._arguments = sandbox, program, arguments
        self._access, self._spare = Access(hidden=hidden), spare
        self._idle: dict[Process, object] = {}
        """Each with the key of the jobs that it suits, the longest idle first."""

    async def close(self) -> None:
        while self._idle:
            await self._idle.popitem()[0].stop()

    @asynccontextmanager
    async def check_out(self, limits: Limits, purpose: object = None) -> AsyncIterator[Checkout]:
        """A process is reused only for the same purpose."""
        key = purpose, limits, self._access.cpu_list  # A model server may have come or gone.
        checkout = Checkout(await self._take(key) or await self._start(limits))
        try:
            yield checkout
        finally:
            if checkout.is_reusable:
                self._idle[checkout.process] = key
            else:
                await checkout.process.stop()

    async def _take(self, key: object) -> Process | None:
        while process := next((p for p, own in reversed(self._idle.items()) if own == key), None):
            del self._idle[process]
            if not process.stdout.at_eof():
                return process
            await process.stop()
        if len(self._idle) > self._spare:
            del self._idle[oldest := next(iter(self._idle))]
            await oldest.stop()
        return None

    async def _start(self, limits: Limits) -> Process:
        argv = [self._sandbox.python, "-s", "-P", "-c", self._program.read_text()]
        argv += [str(limits.memory_mib * MIB), *self._arguments]
        process = await self._sandbox.start(argv, limits, self._access)
        try:
            async with asyncio.timeout(START_SECONDS):
                if await process.stdout.readline() == READY:
                    return process
                error = (await process.stderr.read(20_000)).decode(errors="replace").strip()
        except TimeoutError:
            error = f"no answer in {START_SECONDS} s"
        except BaseException:
            await process.stop()
            raise
        await process.stop()
        raise Failure("sandbox", f"Python did not start: {error.rpartition(chr(10))[2]}")
