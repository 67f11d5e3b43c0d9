"""Runs a client, and tells what it used."""

import asyncio
import os
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil

os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each client would compile Redraft anew.


@dataclass
class Used:
    seconds: float
    last_line: str
    peak_mib: float
    """Resident, with its children. 0 unless it was watched."""


async def run(*command, watches_memory=False):
    with tempfile.TemporaryFile() as log:
        began, peak = time.monotonic(), 0
        process = await asyncio.create_subprocess_exec(*map(str, command), stdout=log, stderr=log)
        while watches_memory and process.returncode is None:
            with suppress(psutil.Error):
                root = psutil.Process(process.pid)
                peak = max(peak, sum(p.memory_info().rss for p in [root, *root.children(True)]))
            await asyncio.sleep(0.1)
        status = await process.wait()
        log.seek(0)
        said = log.read().decode()
    assert status == 0, said[-3000:]
    return Used(time.monotonic() - began, said.strip().rpartition("\n")[2], peak / 2**20)
