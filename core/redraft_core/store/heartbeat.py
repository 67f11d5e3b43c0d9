"""A file by which a reader on any machine tells a run that is at work from one that was killed.

The run's lock cannot serve, since trying it could refuse a command that starts just then.
"""

import asyncio
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from redraft_core.base.files import write_whole

HEARTBEAT = ".running"
BEAT_SECONDS, SILENCE_SECONDS = 2, 30


class Beat(NamedTuple):
    since: float
    """When the command took up the run."""
    latest: float


@contextmanager
def beating(run: Path) -> Iterator[None]:
    path, loop = run / HEARTBEAT, asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def beat() -> None:
        nonlocal timer
        timer = loop.call_later(BEAT_SECONDS, beat)
        with suppress(OSError):
            os.utime(path)

    write_whole(path, repr(time.time()).encode())
    timer = loop.call_later(BEAT_SECONDS, beat)
    try:
        yield
    finally:
        timer.cancel()
        path.unlink(missing_ok=True)


def read_beat(run: Path) -> Beat | None:
    # Opening the file makes NFS fetch its time anew.
    with suppress(OSError, ValueError), (run / HEARTBEAT).open("rb") as file:
        return Beat(float(file.read(40)), os.fstat(file.fileno()).st_mtime)
    return None
