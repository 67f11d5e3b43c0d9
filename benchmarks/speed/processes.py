"""Runs a client, and tells what it used."""

import asyncio
import resource
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil


@dataclass
class Used:
    seconds: float
    cpu_seconds: float
    peak_mib: float
    """Resident, with its children. 0 unless it was watched."""


def _cpu_of_children():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


async def run(*command, watches_memory=False):
    with tempfile.TemporaryFile() as log:
        cpu, began, peak = _cpu_of_children(), time.monotonic(), 0
        process = await asyncio.create_subprocess_exec(*map(str, command), stdout=log, stderr=log)
        while watches_memory and process.returncode is None:
            with suppress(psutil.Error):
                root = psutil.Process(process.pid)
                peak = max(peak, sum(p.memory_info().rss for p in [root, *root.children(True)]))
            await asyncio.sleep(0.1)
        status = await process.wait()
        log.seek(0)
        assert status == 0, log.read().decode()[-3000:]
    return Used(time.monotonic() - began, _cpu_of_children() - cpu, peak / 2**20)
