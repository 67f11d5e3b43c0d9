"""Warm Python workers in the sandbox, because imports cost far more than a small job.

A worker takes one job at a time, each in a fresh fork and an empty folder. It is thrown away if a
job passes a limit or leaves anything behind.
"""

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from redraft_core.base.errors import Failure
from redraft_core.sandbox.base import MIB, Limits, Process, Sandbox
from redraft_core.sandbox.pool import READY, Pool

_RUNNING = b'"running"\n'
_SERVER = Path(__file__).with_name("fork_server.py")


@dataclass(frozen=True)
class Outcome:
    status: str
    """`ok`, `crashed`, `time_limit`, `memory_limit` or `process_limit`."""
    output: str = ""
    """The end of what was printed."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    seconds: float = field(default=0, compare=False)


class _Report(msgspec.Struct):
    exit_code: int
    output: str
    files: dict[str, int]


class Workers:
    """`preload` runs once in each worker, and its names are every job's globals."""

    def __init__(self, sandbox: Sandbox, preload: str = "", hidden: Sequence[Path] = ()) -> None:
        self._cores = sandbox.cores
        self._pool = Pool(sandbox, _SERVER, preload, hidden=hidden)

    async def close(self) -> None:
        await self._pool.close()

    async def run(
        self,
        code: str,
        limits: Limits,
        files: Mapping[str, bytes] | None = None,
        collect: Sequence[str] = (),
    ) -> Outcome:
        """Run `code` beside `files`, and bring back those of `collect` that it wrote."""
        async with self._cores.take(), self._pool.check_out(limits) as checkout:
            began = time.monotonic()
            job = asyncio.create_task(_run_job(checkout.process, code, files or {}, collect))
            watch = asyncio.create_task(checkout.process.watch())
            try:
                await asyncio.wait([job, watch], return_when=asyncio.FIRST_COMPLETED)
                if not job.done():
                    return Outcome(watch.result())
                outcome = replace(job.result(), seconds=time.monotonic() - began)
                checkout.is_reusable = await _is_clean(checkout.process)
                return outcome
            finally:
                watch.cancel()
                if job.cancel():
                    await asyncio.wait([job])


async def _run_job(
    worker: Process, code: str, files: Mapping[str, bytes], collect: Sequence[str]
) -> Outcome:
    sizes = {name: len(body) for name, body in files.items()}
    header = msgspec.json.encode({"code": code, "files": sizes, "collect": collect})
    with suppress(ConnectionError):
        worker.stdin.write(b"".join([header, b"\n", *files.values()]))
        await worker.stdin.drain()
    if await worker.stdout.readline() != _RUNNING:
        raise Failure("sandbox", "a worker died while it took in the job's files")
    try:
        report = msgspec.json.decode(await worker.stdout.readline(), type=_Report)
        if sum(report.files.values()) > worker.limits.disk_mib * MIB:
            return Outcome("crashed")
        found = {name: await worker.stdout.readexactly(size) for name, size in report.files.items()}
    except (ValueError, EOFError):  # The job took its worker down with it.
        if worker.stdout.at_eof():
            await worker.wait()  # Raises if it was the sandbox that broke.
        return Outcome("crashed")
    return Outcome("crashed" if report.exit_code else "ok", report.output, found)


async def _is_clean(worker: Process) -> bool:
    with suppress(TimeoutError, ValueError):
        return await asyncio.wait_for(worker.stdout.readline(), 5) == READY
    return False
