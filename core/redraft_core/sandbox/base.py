"""What every sandbox offers: a process with streams, under limits."""

import asyncio
import os
import signal
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol, Self

import psutil
from pydantic import PositiveFloat, PositiveInt

from redraft_core.config import Settings

MIB = 2**20
POLL_SECONDS = 0.05


class Limits(Settings):
    seconds: PositiveFloat = 60
    memory_mib: PositiveInt = 2048
    processes: PositiveInt = 64
    disk_mib: PositiveInt = 256
    """The scratch folder's size. Whatever the code prints counts too."""


class Process:
    """A sandboxed process and all that it started."""

    def __init__(self, child: asyncio.subprocess.Process, limits: Limits) -> None:
        assert child.stdin
        assert child.stdout
        assert child.stderr
        self.stdin, self.stdout, self.stderr = child.stdin, child.stdout, child.stderr
        self.limits = limits
        self._child = child

    @classmethod
    async def start(cls, argv: Sequence[str], limits: Limits) -> Self:
        pipe = asyncio.subprocess.PIPE
        # In its own session, Ctrl-C cannot kill it and pass for the candidate's crash.
        child = await asyncio.create_subprocess_exec(
            *argv, stdin=pipe, stdout=pipe, stderr=pipe, env={}, start_new_session=True
        )
        return cls(child, limits)

    def family(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            root = psutil.Process(self._child.pid)
            return [root, *root.children(recursive=True)]
        return []

    async def watch(self) -> str:
        """Return the name of the first limit to be passed, counting time from now.

        The kernel's limits hold for one process at a time, so the totals are polled.
        """
        with suppress(TimeoutError):
            async with asyncio.timeout(self.limits.seconds):
                while True:
                    await asyncio.sleep(POLL_SECONDS)
                    family = self.family()
                    if len(family) >= self.limits.processes:
                        return "process_limit"
                    if _is_above(family, self.limits.memory_mib * MIB):
                        return "memory_limit"
        return "time_limit"

    async def stop(self) -> None:
        if self._child.returncode is None:
            for member in self.family():
                with suppress(psutil.Error):
                    member.kill()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._child.pid, signal.SIGKILL)
        self.stdin.close()
        with suppress(TimeoutError):  # Unconfined, a stray process can hold the pipes open.
            await asyncio.wait_for(self._child.communicate(), 5)


def _is_above(family: Sequence[psutil.Process], limit: int) -> bool:
    resident = {}
    for member in family:
        with suppress(psutil.Error):
            resident[member] = member.memory_info().rss
    if sum(resident.values()) <= limit:
        return False
    # Forks share pages. Counting each once is exact but slow, so it comes second.
    for member in resident:
        with suppress(psutil.Error):
            resident[member] = member.memory_full_info().pss
    return sum(resident.values()) > limit


class Sandbox(Protocol):
    async def start(
        self, argv: Sequence[str], limits: Limits, hidden: Sequence[Path] = ()
    ) -> Process:
        """Start `argv` in an empty scratch folder, with the `hidden` folders looking empty."""

    def reveals(self, path: Path) -> bool:
        """Whether `path` lies among the system and Python folders that the sandbox shows."""
