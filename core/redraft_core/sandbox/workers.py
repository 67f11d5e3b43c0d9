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

from redraft_core.errors import Failure
from redraft_core.sandbox.base import MIB, Access, Limits, Process, Sandbox
from redraft_core.sandbox.commands import START_SECONDS

_READY, _RUNNING = b'"ready"\n', b'"running"\n'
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


@dataclass
class _Worker:
    process: Process
    cpu_list: str
    """As of its start. A model server may have come or gone since."""

    async def run(self, code: str, files: Mapping[str, bytes], collect: Sequence[str]) -> Outcome:
        sizes = {name: len(body) for name, body in files.items()}
        header = msgspec.json.encode({"code": code, "files": sizes, "collect": collect})
        with suppress(ConnectionError):
            self.process.stdin.write(b"".join([header, b"\n", *files.values()]))
            await self.process.stdin.drain()
        if await self.process.stdout.readline() != _RUNNING:
            raise Failure("sandbox", "a worker died while it took in the job's files")
        try:
            report = msgspec.json.decode(await self.process.stdout.readline(), type=_Report)
            if sum(report.files.values()) > self.process.limits.disk_mib * MIB:
                return Outcome("crashed")
            read = self.process.stdout.readexactly
            found = {name: await read(size) for name, size in report.files.items()}
        except (ValueError, EOFError):  # The job took its worker down with it.
            if self.process.stdout.at_eof():
                await self.process.wait()  # Raises if it was the sandbox that broke.
            return Outcome("crashed")
        return Outcome("crashed" if report.exit_code else "ok", report.output, found)

    async def is_clean(self) -> bool:
        with suppress(TimeoutError, ValueError):
            line = await asyncio.wait_for(self.process.stdout.readline(), 5)
            return line == _READY
        return False


class Workers:
    """`preload` runs once in each worker, and its names are every job's globals."""

    def __init__(self, sandbox: Sandbox, preload: str = "", hidden: Sequence[Path] = ()) -> None:
        self._sandbox = sandbox
        self._preload = preload
        self._access = Access(hidden=hidden)
        self._idle: list[_Worker] = []

    async def close(self) -> None:
        while self._idle:
            await self._idle.pop().process.stop()

    async def run(
        self,
        code: str,
        limits: Limits,
        files: Mapping[str, bytes] | None = None,
        collect: Sequence[str] = (),
    ) -> Outcome:
        """Run `code` beside `files`, and bring back those of `collect` that it wrote."""
        async with self._sandbox.cores.take():
            worker = await self._take(limits)
            began = time.monotonic()
            job = asyncio.create_task(worker.run(code, files or {}, collect))
            watch = asyncio.create_task(worker.process.watch())
            try:
                await asyncio.wait([job, watch], return_when=asyncio.FIRST_COMPLETED)
                if not job.done():
                    return Outcome(watch.result())
                outcome = replace(job.result(), seconds=time.monotonic() - began)
                if await worker.is_clean():
                    self._idle.append(worker)
                return outcome
            finally:
                job.cancel()
                watch.cancel()
                if worker not in self._idle:
                    await asyncio.wait([job])
                    await worker.process.stop()

    async def _take(self, limits: Limits) -> _Worker:
        cpu_list = self._access.cpu_list
        while self._idle:
            worker = self._idle.pop()
            fits = (worker.process.limits, worker.cpu_list) == (limits, cpu_list)
            if fits and not worker.process.stdout.at_eof():
                return worker
            await worker.process.stop()
        process = await start_python(self._sandbox, _SERVER, limits, self._access, self._preload)
        return _Worker(process, cpu_list)


async def start_python(
    sandbox: Sandbox, program: Path, limits: Limits, access: Access, *arguments: str
) -> Process:
    """Returns once it has said `"ready"`. Its first argument is its limit on memory."""
    argv = [sandbox.python, "-s", "-P", "-c", program.read_text(), str(limits.memory_mib * MIB)]
    process = await sandbox.start([*argv, *arguments], limits, access)
    try:
        async with asyncio.timeout(START_SECONDS):
            if await process.stdout.readline() == _READY:
                return process
            said = (await process.stderr.read(20_000)).decode(errors="replace").strip()
    except TimeoutError:
        said = f"no answer in {START_SECONDS} s"
    except BaseException:
        await process.stop()
        raise
    await process.stop()
    raise Failure("sandbox", f"Python did not start: {said.rpartition(chr(10))[2]}")
